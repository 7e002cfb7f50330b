package etltest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/etl/etl"
)

// step is a moment in a commit. Save is the state write between Prepare and
// Commit, and Cleanup the one that follows Commit if there is anything to write.
type step string

const (
	afterOpen     step = "AfterOpen"
	beforeWrite   step = "BeforeWrite"
	afterWrite    step = "AfterWrite"
	beforePrepare step = "BeforePrepare"
	afterPrepare  step = "AfterPrepare"
	beforeSave    step = "BeforeStateWrite"
	afterSave     step = "AfterStateWrite"
	beforeCommit  step = "BeforeCommit"
	afterCommit   step = "AfterCommit"
	beforeCleanup step = "BeforeLastStateWrite"
	afterCleanup  step = "AfterLastStateWrite"
)

var errCrash = errors.New("etltest: injected crash")

// fault strikes once, at a step of the first commit that has writes. The zero fault never does.
type fault struct {
	at     step
	crash  bool               // the task ends, and saves nothing more
	cancel context.CancelFunc // called instead of failing

	fired, written, prepared, committed atomic.Bool
}

func (f *fault) reach(at step) error {
	switch {
	case f.crash && f.fired.Load():
	case at != f.at || at != afterOpen && !f.written.Load() || f.fired.Swap(true):
		return nil
	case f.cancel != nil:
		f.cancel()
		return nil
	case !f.crash:
		return errors.New("etltest: injected failure")
	}
	return etl.Permanent(errCrash)
}

func (f *fault) around(before step, call func() error, after step) error {
	if err := f.reach(before); err != nil {
		return err
	}
	if err := call(); err != nil {
		return err
	}
	return f.reach(after)
}

type faultyStore struct {
	etl.Store
	*fault
}

func (s faultyStore) Apply(ctx context.Context, writes map[string][]byte) error {
	const other step = "OtherStateWrite"
	before, after := other, other
	if s.committed.Load() {
		before, after = beforeCleanup, afterCleanup
	} else if s.prepared.Load() {
		before, after = beforeSave, afterSave
	}
	return s.around(before, func() error { return s.Store.Apply(ctx, writes) }, after)
}

type faultySink struct {
	sink etl.Sink
	*fault
}

func (s faultySink) Validate() error { return validate(s.sink) }

func (s faultySink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	w, err := s.sink.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	if err := s.reach(afterOpen); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return faultyWriter{w, s.fault}, nil
}

type faultyWriter struct {
	etl.Writer
	*fault
}

func (w faultyWriter) Write(ctx context.Context, results []etl.Result) error {
	w.written.Store(true)
	return w.around(beforeWrite, func() error { return w.Writer.Write(ctx, results) }, afterWrite)
}

func (w faultyWriter) Prepare(ctx context.Context, at etl.Checkpoint) error {
	w.committed.Store(false)
	defer w.prepared.Store(w.written.Load())
	return w.around(beforePrepare, func() error { return w.Writer.Prepare(ctx, at) }, afterPrepare)
}

func (w faultyWriter) Commit(ctx context.Context) error {
	defer w.committed.Store(w.prepared.Load())
	return w.around(beforeCommit, func() error { return w.Writer.Commit(ctx) }, afterCommit)
}
