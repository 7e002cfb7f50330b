package etl

import (
	"context"
	"fmt"

	"github.com/etl/etl/internal/kv"
)

// stream is a sequence of changes that a session pumps: the main feed, a
// rescan for one transform, or the changes parked while one was disabled.
type stream struct {
	lane   lane
	next   func(context.Context) (Batch, error)
	follow bool
	// advance records a position, for the next commit.
	advance func(context.Context, Position) error
	// finish is called at the first CaughtUp, before its commit.
	finish func(context.Context) error
}

func (s *session) mainStream(follow bool) *stream {
	// Workers use the lane while finish changes the routes, so it has its own copies.
	rebuilds := map[*route]*rebuild{}
	for _, r := range s.routes {
		rebuilds[r] = r.Rebuild
	}
	return &stream{
		lane: lane{reads: func(r *route, collection string) bool {
			return !r.Disabled && r.wants(collection) && !rebuilds[r].rescans(collection)
		}},
		next:   s.feed.Next,
		follow: follow,
		advance: func(_ context.Context, pos Position) error {
			s.state.Position = pos
			return nil
		},
		finish: func(ctx context.Context) error {
			for _, r := range s.routes {
				if r.Rebuild != nil && r.Rebuild.Main {
					if err := s.finishRebuild(ctx, r); err != nil {
						return err
					}
				}
			}
			return s.sweepUnreadable(ctx, resetMark)
		},
	}
}

// rescan gives one transform the existing documents, while the main feed waits.
func (s *session) rescan(ctx context.Context, r *route) error {
	b := r.Rebuild
	if !b.Started {
		b.Started, b.Below = true, r.ledger.Next()
	}
	st := &stream{
		lane: lane{only: r, partial: true, reads: func(other *route, collection string) bool {
			return other == r && r.wants(collection) && !containsFold(b.Keep, collection)
		}},
		next: func(context.Context) (Batch, error) { return Batch{CaughtUp: true}, nil },
		advance: func(_ context.Context, pos Position) error {
			b.Position = pos
			return nil
		},
		finish: func(ctx context.Context) error { return s.finishRebuild(ctx, r) },
	}
	req := s.request()
	req.Rescan, req.FromNow, req.From, req.Until, req.Collections = true, false, b.Position, s.state.Position, without(r.Collections, b.Keep)
	// If collections were only taken away, there is nothing to read.
	if len(r.Collections) == 0 || len(req.Collections) > 0 {
		feed, err := s.cfg.Source.Open(s.hooks(ctx), req)
		if err != nil {
			return fmt.Errorf("open the source to rebuild %s: %w", r.name, err)
		}
		defer func() { _ = feed.Close() }() // it was only read
		st.next = feed.Next
	}
	return s.pump(ctx, st)
}

func (s *session) finishRebuild(ctx context.Context, r *route) error {
	b := r.Rebuild
	r.Rebuild = nil
	return s.addJob(ctx, r, job{Kind: jobSweep, Below: b.Below, Keep: b.Keep})
}

// park saves a chunk's changes for a disabled transform.
func (s *session) park(ctx context.Context, r *route, c *chunk) error {
	if b := r.Rebuild; b != nil && len(b.Keep) == 0 && !b.Started {
		return nil // it will read everything anyway
	}
	var parked []storedChange
	for i := range c.changes {
		change := &c.changes[i]
		switch {
		case change.Op == OpMark || change.Op == OpSweep:
			parked = append(parked, storeChange(change))
		case change.Op == opForeign || change.Op == OpAlias || change.ID == "":
		case r.wants(change.Collection):
			parked = append(parked, storeChange(change))
		case change.Err == nil:
			parked = append(parked, storedChange{Op: opUnread, ID: change.ID})
		}
	}
	if len(parked) == 0 {
		return nil
	}
	return kv.PutJSON(ctx, s.pending, kv.Key(parkedPrefix, r.Number, s.state.nextRound()), parked)
}

// unpark gives a transform the changes that it missed while it was disabled.
func (s *session) unpark(ctx context.Context, r *route) error {
	prefix, from := kv.Key(parkedPrefix, r.Number), ""
	if key, err := firstKey(ctx, s.store, prefix, ""); err != nil || key == "" {
		return err
	}
	return s.pump(ctx, &stream{
		lane: lane{only: r, reads: func(other *route, collection string) bool {
			return other == r && r.wants(collection) && !r.Rebuild.rescans(collection)
		}},
		next: func(ctx context.Context) (Batch, error) {
			var parked []storedChange
			key, err := firstRecord(ctx, s.store, prefix, from, &parked)
			if err != nil || key == "" {
				return Batch{CaughtUp: true}, err
			}
			from = key + "\x00"
			b := Batch{Position: Position(key)}
			for _, p := range parked {
				b.Changes = append(b.Changes, p.change())
			}
			return b, nil
		},
		advance: func(ctx context.Context, key Position) error { return kv.Put(ctx, s.pending, string(key), nil) },
		finish:  func(context.Context) error { return nil },
	})
}
