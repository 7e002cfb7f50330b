package etl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/etl/etl/internal/deadletter"
	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/pipeline"
	"github.com/etl/etl/internal/supervisor"
	"github.com/etl/etl/internal/tracker"
)

// stream is a sequence of changes that a session pumps to the sink: the main feed,
// a rescan for one transform, or the changes deferred while one was disabled.
type stream struct {
	selector *tracker.Selector
	next     func(context.Context) (Batch, error)
	follow   bool
	atEnd    bool // the feed has said CaughtUp to an earlier stream
	// advance records a position, for the next commit.
	advance func(context.Context, Position) error
}

// pumpStreams lets the transforms catch up, in an order that keeps each document's
// versions in sequence, and then reads the main feed.
func (s *session) pumpStreams(ctx context.Context) error {
	var waiting []*tracker.Transform
	for _, t := range s.tracker.Transforms {
		if t.Disabled || t.Removed {
			continue
		}
		// Whatever was deferred came after the start of a rescan that is under way.
		if t.Rebuild != nil && !t.Rebuild.Main && t.Rebuild.Started {
			if err := s.rescan(ctx, t); err != nil {
				return err
			}
		}
		if t.HasDeferred {
			if err := s.pump(ctx, s.deferredStream(t)); err != nil {
				return err
			}
			t.HasDeferred = false
		}
		if t.Rebuild != nil && !t.Rebuild.Main {
			waiting = append(waiting, t)
		}
	}
	catchUp := !s.supervision.Follow || len(waiting) > 0
	if catchUp {
		// The nearer the main feed is to the present, the less it repeats of a rescan.
		if err := s.pump(ctx, s.mainStream(false, false)); err != nil {
			return err
		}
	}
	for _, t := range waiting {
		if err := s.rescan(ctx, t); err != nil {
			return err
		}
	}
	if s.supervision.Follow {
		return s.pump(ctx, s.mainStream(true, catchUp))
	}
	return nil
}

func (s *session) mainStream(follow, atEnd bool) *stream {
	return &stream{s.tracker.MainFeed(), s.feed.Next, follow, atEnd, func(_ context.Context, position Position) error {
		s.state.Position = position
		return nil
	}}
}

// rescan gives one transform the existing documents, while the main feed waits.
func (s *session) rescan(ctx context.Context, t *tracker.Transform) error {
	rebuild := t.Rebuild
	st := &stream{selector: s.tracker.BeginRescan(t), advance: func(_ context.Context, position Position) error {
		rebuild.Position = position
		return nil
	}}
	req := s.request()
	req.Rescan, req.FromNow, req.From, req.Until = true, false, rebuild.Position, s.committedPosition
	req.Collections = t.Collections.Without(rebuild.Keep)
	if len(t.Collections) > 0 && len(req.Collections) == 0 {
		// Collections were only taken away, so there is nothing to read.
		st.next = func(context.Context) (Batch, error) { return Batch{CaughtUp: true}, nil }
		return s.pump(ctx, st)
	}
	return s.withFeed(ctx, req, s.watch, func(_ context.Context, feed Feed) error {
		st.next = feed.Next
		return s.pump(ctx, st)
	})
}

// deferredStream gives a transform the changes that it missed. A position is the number of a record.
func (s *session) deferredStream(t *tracker.Transform) *stream {
	selector, records := s.tracker.Deferred(t)
	last := uint64(0)
	next := func(ctx context.Context) (Batch, error) {
		number, changes, err := records.After(ctx, last)
		if err != nil || number == 0 {
			return Batch{CaughtUp: true}, err
		}
		last = number
		batch := Batch{Position: strconv.AppendUint(nil, number, 10)}
		for i := range changes {
			batch.Changes = append(batch.Changes, restoreChange(&changes[i]))
		}
		return batch, nil
	}
	return &stream{selector, next, false, false, func(ctx context.Context, position Position) error {
		number, _ := strconv.ParseUint(string(position), 10, 64)
		return s.tracker.Delivered(ctx, t, number)
	}}
}

// read cuts a stream into chunks for the workers. It runs on a goroutine of its own.
func (s *session) read(ctx context.Context, st *stream, superseded guard.Superseded, chunks *pipeline.Stream[chunk]) error {
	for batch := (Batch{CaughtUp: st.atEnd}); st.follow || !batch.CaughtUp; {
		var err error
		if batch, err = s.nextBatch(ctx, st.next, batch.CaughtUp); err != nil {
			return err
		}
		for rest, whole := batch.Changes, false; !whole; {
			err := chunks.Add(ctx, func(c *chunk) (size int64) {
				rest, size = c.take(rest, int(s.chunkLength.Load()), s.budget.ChunkInput)
				c.selector, c.superseded, whole = st.selector, superseded, len(rest) == 0
				if whole {
					c.position, c.caughtUp, c.done = bytes.Clone(batch.Position), batch.CaughtUp, batch.Done
				}
				if st.selector.Only == nil && s.cache.Watching() {
					s.invalidate(c)
				}
				s.meter.with(func(m *meter) { m.stats.Read += int64(len(c.changes)) })
				return size
			})
			if err != nil {
				return err
			}
		}
		if batch.CaughtUp {
			superseded = nil // The feed has passed all that the look-ahead saw.
		}
	}
	return nil
}

// nextBatch reads a feed. One that has caught up may wait for as long as it likes.
func (s *session) nextBatch(ctx context.Context, next func(context.Context) (Batch, error), caughtUp bool) (Batch, error) {
	if !caughtUp {
		defer s.watch.End(s.watch.Begin(supervisor.Source))
	}
	batch, err := next(ctx)
	if err != nil {
		return Batch{}, fmt.Errorf("read the source: %w", err)
	}
	return batch, nil
}

// invalidate drops a chunk's documents from the lookup cache, and notes those that may have dependants.
func (s *session) invalidate(c *chunk) {
	for i := range c.changes {
		change := &c.changes[i]
		body := change.JSON
		switch {
		case change.Op == OpMark || change.Op == OpSweep:
			s.cache.InvalidateAll()
			continue
		case change.Op == OpDelete:
			body = nil
		case change.Err != nil || change.Op == OpPut && body == nil:
			body = []byte{} // unlike any state that a lookup gives
		}
		c.changed = s.cache.Invalidate(c.changed, change.ID, body)
	}
}

// scan opens a feed, and visits its changes until it has caught up or visit returns false.
func (s *session) scan(ctx context.Context, req Request, visit func(*Change) bool) error {
	return s.withFeed(ctx, req, s.watch, func(ctx context.Context, feed Feed) error { return s.drain(ctx, feed.Next, visit) })
}

func (s *session) drain(ctx context.Context, next func(context.Context) (Batch, error), visit func(*Change) bool) error {
	for {
		batch, err := s.nextBatch(ctx, next, false)
		for i := range batch.Changes {
			if !visit(&batch.Changes[i]) {
				return nil
			}
		}
		if err != nil || batch.CaughtUp {
			return err
		}
	}
}

// refusal is the error of a batch that the guard will not let through.
type refusal struct {
	error
	verdict tracker.Verdict
	ahead   *guard.LookAhead // nil if the batch reached the end of the main feed
}

func (r *refusal) Unwrap() error { return r.error }

func (s *session) refuse(ctx context.Context, verdict tracker.Verdict, atEnd bool) error {
	ahead := guard.NewLookAhead(verdict.Collection, s.superseded, 2*s.budget.HoldChanges)
	last, err := s.tracker.Failing(ctx, verdict, func(l *deadletter.Letter) {
		ahead.Failing(l.Change.ID, guard.VersionOf(l.Change.ID, l.Change.Revision, l.Change.JSON))
	})
	if err != nil {
		return err
	}
	if atEnd {
		ahead = nil
	}
	err = fmt.Errorf("%w: %s; the last was %s", ErrTooManyFailures, verdict.Reason(&last), publicLetter(&last, "", true))
	return &refusal{Permanent(err), verdict, ahead}
}

// errMended ends a session whose successor can pass over the failures that stopped it.
var errMended = errors.New("the failing documents have been mended")

// lookAhead reads from the last commit to the feed's end, to learn whether a refused batch's documents are mended there.
func (s *session) lookAhead(ctx context.Context, refused *refusal) error {
	ahead := refused.ahead
	if ahead == nil {
		return refused.error
	}
	s.logger.Warn("looking ahead in the feed for mended documents", "error", refused)
	visit := func(change *Change) bool {
		switch {
		case change.Op == OpMark:
			ahead.Mark(change.Collection)
		case change.Op == OpSweep || change.Op == OpAlias || change.ID == "" || !ahead.Watches(change.ID):
		case change.Op == OpPut:
			ahead.Put(change.ID, change.Collection, change.version())
		default:
			ahead.Delete(change.ID)
		}
		return true
	}
	if err := s.drain(ctx, s.deferredStream(refused.verdict.Transform).next, visit); err != nil {
		return err
	}
	if err := s.scan(ctx, s.request(), visit); err != nil {
		return err
	}
	var mended int
	s.superseded, mended = ahead.Result()
	if mended < refused.verdict.Excess {
		return refused.error
	}
	return errMended
}
