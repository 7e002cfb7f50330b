package main

import (
	"context"
	"strconv"
	"time"

	"github.com/etl/etl"
)

// Source follows a Journal. A position is the number of the last entry read.
type Source struct {
	Journal    *Journal
	Collection string
}

// Open implements etl.Source. With no position, and for a rescan, the feed reads the journal from its start.
func (s Source) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	latest, err := s.Journal.Latest(ctx)
	if err != nil {
		return nil, err
	}
	f := &feed{Source: s, goal: latest}
	if req.From != nil {
		f.last, err = strconv.Atoi(string(req.From))
		if err != nil || f.last > latest {
			return nil, etl.ErrHistoryLost // the position is not from this journal
		}
	} else if req.FromNow {
		f.last = latest
	}
	return f, nil
}

type feed struct {
	Source
	last, goal int
	caughtUp   bool // what the previous batch said
}

func (f *feed) Next(ctx context.Context) (etl.Batch, error) {
	const limit = 256
	entries, err := f.Journal.After(ctx, f.last, limit)
	for err == nil && len(entries) == 0 && f.caughtUp { // wait only after saying CaughtUp
		select {
		case <-time.After(100 * time.Millisecond):
			entries, err = f.Journal.After(ctx, f.last, limit)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		return etl.Batch{}, err
	}
	before, changes := f.last, make([]etl.Change, len(entries))
	for i, e := range entries {
		changes[i].Document = etl.Document{
			ID: e.ID, Collection: f.Collection, Revision: strconv.Itoa(e.Number), Modified: e.Time, JSON: e.Body,
		}
		if e.Body == nil {
			changes[i].Op = etl.OpDelete
		}
		f.last = e.Number
	}
	// Passing the goal counts too, so that RunOnce ends while writers go on.
	f.caughtUp = len(entries) < limit || before < f.goal && f.goal <= f.last
	return etl.Batch{Changes: changes, Position: etl.Position(strconv.Itoa(f.last)), CaughtUp: f.caughtUp}, nil
}

// Ack could let the journal drop entries, if no other task or rescan needs them.
func (*feed) Ack(context.Context, etl.Position) error { return nil }

func (*feed) Close() error { return nil }
