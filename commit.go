package etl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl/internal/commit"
	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/jobs"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/pipeline"
	"github.com/etl/etl/internal/state"
	"github.com/etl/etl/internal/supervisor"
)

// commitState is the part of a session that leads from one commit to the next.
type commitState struct {
	stream *stream
	policy *commit.Policy

	changes   int   // since the last commit
	stats     Stats // the same
	rows      rowCounter
	outcome   docindex.Outcome
	jobChunks []*pipeline.Item[chunk]

	committedPosition Position
	savedRecord       []byte
	// jobsUnknown means that the last commit did not look for jobs in time to do them, so another must follow.
	jobsUnknown bool
	// caughtUp means that the feed has said so, and that the sink has not been told yet.
	caughtUp bool
}

// errStopped ends a session that was asked to stop.
var errStopped = errors.New("stopped")

// pump moves a stream to the sink, as the commit policy says. Unless the stream is
// followed, it returns when that has caught up and all that follows from it is committed.
func (s *session) pump(ctx context.Context, st *stream) (err error) {
	superseded := s.superseded
	chunks := s.pool.Open(ctx, s.budget.Window, s.budget.Input, func(ctx context.Context, chunks *pipeline.Stream[chunk]) error {
		return s.read(ctx, st, superseded, chunks)
	})
	defer chunks.Close()
	s.stream, s.policy = st, commit.NewPolicy(commit.Config{
		Follow: st.follow, AtEnd: st.atEnd, WhenIdle: s.cfg.Shard.Count > 1 || s.cfg.CustomPartitionValue != "",
		Full: commit.Size{Changes: s.cfg.BatchSize, Bytes: s.budget.Commit},
		Hold: commit.Size{Changes: s.budget.HoldChanges, Bytes: s.budget.Hold},
		Tick: s.cfg.BatchTime, After: s.cfg.Clock.After,
	})
	stop := s.supervision.Stop()
	for err == nil {
		if s.supervision.Stopping() {
			s.policy.Stopping()
			stop = nil
		}
		switch s.policy.Next(s.batch()) {
		case commit.Done:
			return nil
		case commit.Stop:
			return s.commitEarly(ctx, errStopped)
		case commit.Commit:
			err = s.commit(ctx)
		case commit.Inspect:
			_, err = s.judge(ctx, false)
		case commit.Wait:
			select {
			case next := <-chunks.Finished():
				if next.Err != nil {
					return s.commitEarly(ctx, next.Err)
				}
				if err = s.applyNext(ctx, next.Item); err == nil {
					chunks.Release(next.Item)
				}
			case <-s.policy.Timer():
				s.policy.Tick()
			case <-stop:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return err
}

func (s *session) batch() commit.Batch {
	size := commit.Size{Changes: s.changes, Bytes: int64(s.pending.Size())}
	return commit.Batch{Size: size, FollowUp: s.jobsUnknown || s.tracker.HasJobs()}
}

// applyNext takes the stream's next chunk.
func (s *session) applyNext(ctx context.Context, item *pipeline.Item[chunk]) error {
	c := &item.Value
	if err := s.deliver(ctx, item); err != nil {
		return err
	}
	defer c.reset(s.budget.ChunkOutput)
	s.tracker.Changed(c.changed)
	if c.selector.Only == nil {
		if err := s.tracker.Defer(ctx, c.stored); err != nil {
			return err
		}
	}
	if c.position != nil {
		if err := s.stream.advance(ctx, c.position); err != nil {
			return err
		}
	}
	if !s.policy.Applied(len(c.changes), c.position != nil, c.caughtUp) {
		return nil
	}
	return s.tracker.CaughtUp(ctx, c.selector)
}

// largeBatch is the number of changes from which flushing the indexes takes a while.
const largeBatch = 1 << 14

// commit adds to the batch what follows from it, as far as one batch goes, and commits that.
func (s *session) commit(ctx context.Context) error {
	// After a large batch the indexes are flushed beside the sink's work, and the jobs that this finds wait for the next commit.
	s.jobsUnknown = s.changes >= largeBatch && !s.tracker.HasJobs() && !s.tracker.MustJudge()
	if !s.jobsUnknown {
		if err := s.runJobs(ctx); err != nil {
			return err
		}
	}
	if postponed, err := s.judge(ctx, true); err != nil || postponed {
		return err
	}
	if err := s.commitBatch(ctx); err != nil {
		return err
	}
	if s.stream.follow && s.policy.Ended() {
		s.supervision.Progressed() // A quiet feed is healthy too.
	}
	if s.stream.selector.Only == nil && s.policy.Ended() {
		s.superseded = nil
	}
	s.policy.Committed()
	return s.release(ctx)
}

// judge has the guard judge the batch. If that is not sound, more changes may yet make it so.
func (s *session) judge(ctx context.Context, mayPostpone bool) (postponed bool, err error) {
	verdict, err := s.tracker.Judge(ctx)
	switch {
	case err != nil || verdict.Level == guard.Sound:
		return false, err
	case mayPostpone && s.policy.Postpone(s.batch()):
		return true, nil
	case verdict.Level == guard.Refused:
		return false, s.refuse(ctx, verdict, s.stream.selector.Only == nil && s.policy.AtEnd() && !s.tracker.HasJobs())
	}
	return false, nil
}

// commitEarly ends a session for a reason, and first commits the batch if that can
// be done at once. It leaves alone a source that may be the reason.
func (s *session) commitEarly(ctx context.Context, reason error) error {
	if !s.policy.CanCommit() {
		return reason
	}
	if verdict, err := s.tracker.Judge(ctx); err != nil || verdict.Level != guard.Sound {
		return cmp.Or(err, reason)
	}
	s.jobsUnknown = true
	if err := s.commitBatch(ctx); err != nil {
		return err
	}
	if s.supervision.Stopping() {
		_ = s.release(ctx) // The next run repeats it.
	}
	return reason
}

// commitBatch is the two-phase commit. The save in its middle decides: before
// it, the sink's next Open removes what was prepared, and after it, finishes it.
func (s *session) commitBatch(ctx context.Context) error {
	start := s.cfg.Clock.Now()
	if err := s.prepare(ctx); err != nil {
		return err
	}
	s.state.Loaded = s.state.Loaded.With(s.cache.TakeCollections()...)
	if s.changes > 0 {
		s.state.LastCommit, s.stats.Commits = start.UTC(), 1
	}
	s.unused = false
	if err := s.save(ctx); err != nil {
		return err
	}
	if s.changes > 0 {
		s.supervision.Progressed()
	}
	s.committedPosition = s.state.Position

	s.watch.Begin(supervisor.Sink)
	err := s.writer.Commit(ctx)
	s.watch.End(supervisor.Sink)
	if s.changes > 0 {
		s.stats.CommitTime = s.cfg.Clock.Now().Sub(start)
	}
	s.rows.flush()
	s.meter.with(func(m *meter) { m.stats.add(s.stats, 1) })
	s.changes, s.stats = 0, Stats{}
	if err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	s.supervision.Committed()
	return s.save(ctx)
}

// prepare has the sink and the tracker put all of the batch in the pending state.
func (s *session) prepare(ctx context.Context) error {
	var at Checkpoint
	s.caughtUp = s.caughtUp || s.policy.CaughtUp()
	if !s.jobsUnknown && !s.tracker.HasJobs() && !s.tracker.Rebuilding() {
		at = Checkpoint{Position: s.state.Position, CaughtUp: s.caughtUp}
		s.caughtUp = false
	}
	var flush errgroup.Group
	if s.jobsUnknown {
		flush.Go(func() error { return s.tracker.Flush(ctx) })
	}
	s.watch.Begin(supervisor.Sink)
	err := s.writer.Prepare(ctx, at)
	s.watch.End(supervisor.Sink)
	if err != nil {
		err = fmt.Errorf("prepare the commit: %w", err)
	}
	if err = cmp.Or(err, flush.Wait()); err != nil {
		return err
	}
	return s.tracker.EndBatch(ctx, s.policy.Ended())
}

// save writes all pending state at once.
func (s *session) save(ctx context.Context) error {
	record, err := json.Marshal(s.state)
	// A session that was cancelled and left behind must not write, whatever the store makes of ctx.
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	if !bytes.Equal(record, s.savedRecord) {
		if err := kv.Put(ctx, s.pending, state.TaskKey, record); err != nil {
			return err
		}
	}
	if err := s.pending.Flush(ctx); err != nil {
		return fmt.Errorf("save the state: %w", err)
	}
	s.savedRecord = record
	return nil
}

// release lets the source forget what is committed, and deletes an outbox's documents there.
func (s *session) release(ctx context.Context) error {
	defer s.watch.End(s.watch.Begin(supervisor.Release))
	if s.committedPosition != nil {
		if err := s.feed.Ack(ctx, s.committedPosition); err != nil {
			return fmt.Errorf("acknowledge to the source: %w", err)
		}
	}
	if !s.traits.Outbox {
		return nil
	}
	return s.tracker.EmptyOutbox(ctx, func(stored []state.Change) error {
		docs := make([]Document, len(stored))
		for i := range stored {
			docs[i] = restoreChange(&stored[i]).Document
		}
		s.watch.Beat(supervisor.Release)
		if err := s.feed.(Deleter).Delete(ctx, docs); err != nil {
			return fmt.Errorf("delete processed documents: %w", err)
		}
		return nil
	})
}

// runJobs flushes the tracker, and adds up to BatchSize documents from its jobs to the batch.
func (s *session) runJobs(ctx context.Context) error {
	if err := s.tracker.Flush(ctx); err != nil {
		return err
	}
	before := s.changes
	room := func() int {
		// The batch itself may have filled the state, and jobs must still get on.
		if s.supervision.Stopping() || s.changes > before && int64(s.pending.Size()) >= s.budget.CommitWithJobs {
			return 0
		}
		return min(before+s.cfg.BatchSize-s.changes, int(s.chunkLength.Load())*s.budget.Window)
	}
	runner := jobs.Runner{Owns: s.cfg.Shard.Owns, Now: s.cfg.Clock.Now, Room: room, StepBytes: s.budget.Input, Cache: s.cache}
	return s.tracker.RunJobs(ctx, runner, s.deliverSteps)
}
