package etl

import (
	"context"
	"errors"
	"fmt"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/tape"
)

// stateChange edits a task's state while no session is open. Its writes and st are saved together.
type stateChange func(ctx context.Context, store Store, st *taskState) error

type request struct {
	ctx    context.Context
	change stateChange
	done   chan error
}

// control carries out a change itself, or has the run do so between two sessions.
func (t *Task) control(ctx context.Context, change stateChange) error {
	req := request{ctx, change, make(chan error, 1)}
	select {
	case t.requests <- req:
		return <-req.done
	case t.owner <- struct{}{}:
		defer func() { <-t.owner }()
	case <-ctx.Done():
		return ctx.Err()
	}
	store, err := t.openStore()
	if err != nil {
		return err
	}
	if lease, ok := store.(Lease); ok {
		if holder, err := lease.Holder(ctx); err != nil {
			return err
		} else if holder != "" {
			return standbyError(ctx, lease)
		}
		_, release, err := lease.Acquire(ctx)
		if err != nil {
			return err
		}
		defer release()
	}
	return t.change(ctx, store, change)
}

func standbyError(ctx context.Context, lease Lease) error {
	if holder, err := lease.Holder(ctx); err == nil && holder != "" {
		return fmt.Errorf("%w; %s is", ErrStandby, holder)
	}
	return ErrStandby
}

func (t *Task) change(ctx context.Context, store Store, change stateChange) error {
	st, err := loadConfigured(ctx, store, &t.cfg)
	if err != nil {
		return err
	}
	pending := kv.NewBuffer(store)
	if err := change(ctx, pending, st); err != nil {
		return err
	}
	if err := kv.PutJSON(ctx, pending, taskKey, st); err != nil {
		return err
	}
	return pending.Flush(ctx)
}

func (st *taskState) transform(name string) (*transformState, error) {
	if ts := st.Transforms[name]; ts != nil && !ts.Removed {
		return ts, nil
	}
	return nil, fmt.Errorf("transform %q: %w", name, ErrNotFound)
}

// SetEnabled enables or disables a transform, or the whole task if transform is
// empty. The setting is saved. A disabled task reads nothing. The changes that a
// disabled transform misses are kept in the state, and it gets them when enabled.
func (t *Task) SetEnabled(ctx context.Context, transform string, enabled bool) error {
	return t.control(ctx, func(_ context.Context, _ Store, st *taskState) error {
		if transform == "" {
			st.Disabled = !enabled
			return nil
		}
		ts, err := st.transform(transform)
		if err == nil {
			ts.Disabled = !enabled
		}
		return err
	})
}

// Reset has a transform process every existing document again, and then delete
// the rows of those that no longer exist. The other transforms are sent nothing.
//
// With an empty name it does so for all, and starts the feed over, which is the
// way out of [ErrHistoryLost]. Only a task with [Config.FromNow] whose sink is a
// log (history tables, queues) starts over from now instead.
//
// The work starts at once if the task is running, else in its next run.
func (t *Task) Reset(ctx context.Context, transform string) error {
	return t.control(ctx, func(ctx context.Context, store Store, st *taskState) error {
		if transform == "" {
			if st.resetAll(&t.cfg); st.FromNow {
				return nil
			}
			return kv.Clear(ctx, store, parkedPrefix)
		}
		ts, err := st.transform(transform)
		if err != nil {
			return err
		}
		st.reset(ts)
		return kv.Clear(ctx, store, kv.Key(parkedPrefix, ts.Number))
	})
}

// Trigger makes a Run that is waiting for its schedule, or to retry, work now.
// If it is at work on a schedule, it runs once more afterwards.
func (t *Task) Trigger() {
	select {
	case t.trigger <- struct{}{}:
	default:
	}
}

// Ping tests the connections of the source and the sink, where they are a [Pinger].
func (t *Task) Ping(ctx context.Context) error {
	ping := func(name string, part any) error {
		if p, ok := part.(Pinger); ok {
			if err := p.Ping(ctx); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	}
	return errors.Join(ping("source", t.cfg.Source), ping("sink", t.cfg.Sink))
}

// Try runs any transformer on one document of the task's source, and delivers
// nothing. The transformer's own failure is in [Result.Err]. It needs a source with lookups.
func (t *Task) Try(ctx context.Context, transformer Transformer, id string) (Result, error) {
	store, err := t.openStore()
	if err != nil {
		return Result{}, err
	}
	st, _, err := loadState(ctx, store)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req := t.request(st, new(kv.Buffer))
	req.Rescan, req.Count = true, func(string, int64) {}
	feed, err := t.cfg.Source.Open(ctx, req)
	if err != nil {
		return Result{}, fmt.Errorf("open the source: %w", err)
	}
	defer func() { _ = feed.Close() }() // it was only read

	cache := newLookupCache(feed, &t.cfg)
	e := cache.get(ctx, id, new(tape.Parser), nil)
	switch {
	case e.failure != nil:
		return Result{}, e.failure
	case e.bad != nil:
		return Result{Doc: &e.doc, Err: e.bad}, nil
	case !e.found:
		return Result{}, fmt.Errorf("document %q: %w", id, ErrNotFound)
	}
	env := req.Env
	env.State = nil
	result, run := Result{Doc: &e.doc}, newRunner(transformer, env, cache, true)
	err = run.transform(ctx, new(arena), &result)
	return result, err
}
