package etl

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

// apply gives a transformed chunk to the sink, and records what came of it.
func (s *session) apply(ctx context.Context, c *chunk) error {
	for i := range c.results {
		s.state.Version++
		c.results[i].Version = s.state.Version
		c.results[i].env = &s.origin
		c.results[i].occasion = cmp.Or(c.lane.round, c.notes[i].route.Round)
	}
	if len(c.results) > 0 {
		if err := s.writer.Write(ctx, c.results); err != nil {
			return fmt.Errorf("write to the sink: %w", err)
		}
	}
	s.changes += len(c.changes)
	s.touched = append(s.touched, c.touched...)

	next := 0 // the first result of the change
	for i := range c.changes {
		end := next
		for end < len(c.notes) && c.notes[end].change == i {
			end++
		}
		var err error
		switch change := &c.changes[i]; change.Op {
		case OpPut, OpDelete, opWithdraw:
			err = s.applyDocument(ctx, c, change, next, end)
		case OpMark, OpSweep:
			err = s.applyListing(ctx, c.lane, change)
		case opUnread:
			c.lane.only.ledger.Displace(change.ID)
		}
		if err != nil {
			return err
		}
		next = end
	}
	for _, r := range s.routes {
		if r.Disabled && c.lane.only == nil {
			if err := s.park(ctx, r, c); err != nil {
				return err
			}
		}
	}
	return nil
}

// applyDocument records a change whose results are c.results[from:to].
func (s *session) applyDocument(ctx context.Context, c *chunk, change *Change, from, to int) error {
	if c.lane.only == nil {
		if err := s.applyUnclaimed(ctx, c.lane, change, from < to); err != nil {
			return err
		}
	}
	if to-from < len(s.routes) && change.Err == nil && change.ID != "" {
		for _, r := range s.routes {
			if c.lane.displaces(r, change.Collection) {
				r.ledger.Displace(change.ID)
			}
		}
	}
	consume := false
	for i := from; i < to; i++ {
		result, r := &c.results[i], c.notes[i].route
		if change.Op != OpPut {
			r.ledger.Delete(change.ID)
		} else {
			loadsStart := 0
			if i > 0 {
				loadsStart = c.notes[i-1].loadsEnd
			}
			r.ledger.Put(change.ID, change.Collection, c.loads[loadsStart:c.notes[i].loadsEnd])
		}
		var err error
		if result.Err != nil {
			err = s.fail(ctx, c.lane, r, result.Version, change, result.Err)
		} else {
			consume = consume || result.DeleteFromSource && change.Op == OpPut
			if s.successes++; r.Rebuild != nil {
				s.rebuilt.successes++
			}
			s.stats.countRows(result.Rows)
			err = s.dead.clear(ctx, r.Number, change.ID)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case from == to:
	case change.Op != OpPut:
		s.stats.Deleted++
	case c.lane.round != 0:
		s.stats.Refreshed++
	default:
		s.stats.Documents++
	}
	if consume {
		s.consumed = append(s.consumed, storedChange{
			ID: strings.Clone(change.ID), Collection: strings.Clone(change.Collection), Revision: strings.Clone(change.Revision),
		})
	}
	return nil
}

// applyUnclaimed keeps the dead letters of records on the main feed that reach no transform.
func (s *session) applyUnclaimed(ctx context.Context, l *lane, change *Change, claimed bool) error {
	switch {
	case change.ID == "" && s.cfg.Shard.Index > 0: // every shard sees these, and one is enough
		return nil
	case change.Err != nil && !claimed:
		s.state.Version++
		return s.fail(ctx, l, nil, s.state.Version, change, change.Err)
	case change.ID == "" && change.Line > 0:
		return s.dead.clear(ctx, 0, placeName(change))
	case change.ID == "":
		return s.dead.clearUnreadable(ctx, func(l *DeadLetter) bool { return l.ID == "" && l.Place == change.Place })
	}
	return s.dead.clear(ctx, 0, change.ID)
}

// applyListing handles OpMark and OpSweep.
func (s *session) applyListing(ctx context.Context, l *lane, change *Change) error {
	name := strings.ToLower(change.Collection)
	mark := func(marks *map[string]uint64, at uint64) {
		if *marks == nil {
			*marks = map[string]uint64{}
		}
		(*marks)[strings.Clone(name)] = at
	}
	s.state.Loaded = s.cache.mergeCollections(s.state.Loaded)
	for _, r := range s.routes {
		if !l.covers(r) {
			continue
		}
		below, marked := r.Marks[name]
		if change.Op == OpMark {
			mark(&r.Marks, r.ledger.Next())
			continue
		}
		delete(r.Marks, name)
		r.hasJobs = true // a retry may have waited for this
		if marked && r.wants(change.Collection) {
			if err := s.addJob(ctx, r, job{Kind: jobSweep, Below: below, Collection: change.Collection}); err != nil {
				return err
			}
		}
		// Nothing lists the loaded documents that vanished, so all that were transformed before the mark run again.
		if marked && r.refresh && name != "" && containsFold(s.state.Loaded, name) {
			if err := s.addJob(ctx, r, job{Kind: jobRefreshAll, Below: below}); err != nil {
				return err
			}
		}
	}
	switch {
	case l.only != nil:
		return nil
	case change.Op == OpMark:
		mark(&s.state.Marks, s.state.Version)
		return nil
	default:
		return s.sweepUnreadable(ctx, name)
	}
}

// sweepUnreadable ends a listing for the dead letters that belong to no transform.
func (s *session) sweepUnreadable(ctx context.Context, mark string) error {
	version, marked := s.state.Marks[mark]
	if !marked {
		return nil
	}
	delete(s.state.Marks, mark)
	return s.dead.clearUnreadable(ctx, func(l *DeadLetter) bool {
		return l.version <= version && (mark == "" || mark == resetMark || strings.EqualFold(l.Collection, mark))
	})
}
