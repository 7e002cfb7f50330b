package etl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl/internal/kv"
)

const largeBatch = 1 << 14

// commit adds to the batch what follows from it, as far as one batch goes, and commits that.
func (s *session) commit(ctx context.Context, caughtUp bool) error {
	// After a large batch the ledgers take a while, so they work beside the sink, and what they find waits for the next commit.
	s.unsettled = s.changes >= largeBatch && !s.hasJobs()
	if !s.unsettled {
		if err := s.findJobs(ctx); err != nil {
			return err
		}
		if err := s.runJobs(ctx); err != nil {
			return err
		}
	}
	if err := s.commitBatch(ctx, caughtUp); err != nil {
		return err
	}
	if err := s.acknowledge(ctx); err != nil {
		return err
	}
	return s.consume(ctx)
}

// commitEarly ends a session for a reason, first keeping the batch if keep is
// set. It leaves alone the source, which may be the reason.
func (s *session) commitEarly(ctx context.Context, keep bool, reason error) error {
	if !keep {
		return reason
	}
	s.unsettled = true
	if err := s.commitBatch(ctx, false); err != nil {
		return err
	}
	if s.stopping() {
		// The next run repeats both.
		if err := s.acknowledge(ctx); err == nil {
			_ = s.consume(ctx)
		}
	}
	return reason
}

// commitBatch is the two-phase commit. The save in its middle decides: before
// it, the sink's next Open removes what was prepared, and after it, finishes it.
func (s *session) commitBatch(ctx context.Context, caughtUp bool) error {
	if err := s.checkFailures(); err != nil {
		return err
	}
	if s.successes >= s.failures {
		s.failures, s.successes = 0, 0
	}
	start := s.cfg.Clock.Now()
	for docs := range slices.Chunk(s.consumed, 4*chunkSize) {
		if err := kv.PutJSON(ctx, s.pending, kv.Key(consumePrefix, s.state.nextRound()), docs); err != nil {
			return err
		}
	}
	settled := !s.hasJobs() && !slices.ContainsFunc(s.routes, func(r *route) bool { return r.Rebuild != nil && !r.Disabled })
	var at Checkpoint
	s.caughtUp = s.caughtUp || caughtUp
	if settled && !s.unsettled {
		at, s.caughtUp = Checkpoint{Position: s.state.Position, CaughtUp: s.caughtUp}, false
	}
	var ledgers errgroup.Group
	if s.unsettled {
		ledgers.Go(func() error { return s.findJobs(ctx) })
	}
	err := s.writer.Prepare(ctx, at)
	if err != nil {
		err = fmt.Errorf("prepare the commit: %w", err)
	}
	if err = cmp.Or(err, ledgers.Wait()); err != nil {
		return err
	}
	s.state.Loaded = s.cache.mergeCollections(s.state.Loaded)
	if s.changes > 0 {
		s.state.LastCommit, s.stats.Commits = start.UTC(), 1
	}
	if err := s.save(ctx); err != nil {
		return err
	}
	s.progressed = s.progressed || s.changes > 0
	stats := s.stats
	s.batch = batch{touched: s.touched[:0]}

	err = s.writer.Commit(ctx)
	if stats.Commits > 0 {
		stats.CommitTime = s.cfg.Clock.Now().Sub(start)
	}
	s.task.observe(func(o *observed) { o.committed(stats, s.dead, err == nil) })
	if err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	return s.save(ctx)
}

func (s *session) checkFailures() error {
	limit := s.cfg.MaxFailures
	// A reset in which documents that had rows all fail would empty the tables, however few they are.
	emptying := s.traits.Current && s.rebuilt.failures > 0 && s.rebuilt.successes == 0
	if limit > 0 && (emptying || s.failures >= limit && s.failures > s.successes) {
		return Permanent(fmt.Errorf("%w: %d failed and %d succeeded; the last was %s", ErrTooManyFailures, s.failures, s.successes, s.lastFailure))
	}
	return nil
}

// save writes all pending state at once.
func (s *session) save(ctx context.Context) error {
	s.state.DeadLetters = len(s.dead.versions)
	state, err := json.Marshal(s.state)
	if err != nil {
		return err
	}
	if !bytes.Equal(state, s.saved) {
		if err := kv.Put(ctx, s.pending, taskKey, state); err != nil {
			return err
		}
	}
	if err := s.pending.Flush(ctx); err != nil {
		return fmt.Errorf("save the state: %w", err)
	}
	s.saved = state
	return nil
}

func (s *session) acknowledge(ctx context.Context) error {
	if s.state.Position == nil {
		return nil
	}
	if err := s.feed.Ack(ctx, s.state.Position); err != nil {
		return fmt.Errorf("acknowledge to the source: %w", err)
	}
	return nil
}

// consume deletes from the source the documents that committed batches marked for that.
func (s *session) consume(ctx context.Context) error {
	deleter, ok := s.feed.(Deleter)
	// A transform that is behind may yet need the documents.
	behind := slices.ContainsFunc(s.routes, func(r *route) bool { return r.Disabled || r.parked || r.Rebuild != nil && !r.Rebuild.Main })
	for ok && s.traits.Outbox && !behind {
		var stored []storedChange
		key, err := firstRecord(ctx, s.store, consumePrefix, "", &stored)
		if err != nil || key == "" {
			return err
		}
		var docs []Document
		for _, c := range stored {
			// The delete would clear a dead letter, which is undelivered work.
			if !slices.ContainsFunc(s.routes, func(r *route) bool { return s.dead.versions[newLetterID(r.Number, c.ID)] != 0 }) {
				docs = append(docs, c.change().Document)
			}
		}
		if err := deleter.Delete(ctx, docs); err != nil {
			return fmt.Errorf("delete processed documents: %w", err)
		}
		if err := kv.Put(ctx, s.store, key, nil); err != nil {
			return err
		}
	}
	return nil
}
