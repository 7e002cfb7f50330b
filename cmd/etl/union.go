package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/etl/etl"
)

// union is one source made of the aggregates' results and the documents, so
// that a script can read either and load from both.
type union struct {
	members []member
	// before runs ahead of each opening of the main feed.
	before func(context.Context) error
}

type member struct {
	name        string // of an aggregate; empty for the documents, which come last
	source      etl.Source
	collections []string
}

// A union's position is this mark, then a JSON object with each member's by its name in lower case.
// Any other is that of the documents, from before there were aggregates.
const unionMark = "\x00union1"

type positions map[string]etl.Position

func splitPosition(pos etl.Position) (positions, error) {
	all := positions{}
	if text, ok := bytes.CutPrefix(pos, []byte(unionMark)); ok {
		if err := json.Unmarshal(text, &all); err != nil {
			return nil, fmt.Errorf("the position is damaged: %w", etl.ErrHistoryLost)
		}
	} else if pos != nil {
		all[""] = pos
	}
	return all, nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func (u *union) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	from, err := splitPosition(req.From)
	until, untilErr := splitPosition(req.Until)
	if err = errors.Join(err, untilErr); err == nil && u.before != nil && !req.Rescan {
		err = u.before(ctx)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	f := &unionFeed{cancel: cancel, at: positions{}, ready: make(chan *memberFeed, len(u.members)), once: req.Rescan}
	for _, m := range u.members {
		key, sub := strings.ToLower(m.name), req
		wanted := req.Collections == nil || slices.ContainsFunc(m.collections, func(c string) bool { return containsFold(req.Collections, c) })
		if req.Rescan && !wanted {
			continue
		}
		_, known := from[key]
		sub.From, sub.Until, sub.Collections = from[key], until[key], m.collections
		// Documents that serve only lookups matter only when they change, and a wanted member that joins later is listed by a rescan.
		sub.FromNow = sub.From == nil && !req.Rescan && (req.FromNow || !wanted && key == "" || wanted && req.From != nil && !known)
		feed, err := m.source.Open(ctx, sub)
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		f.at[key] = sub.From
		f.members = append(f.members, &memberFeed{Feed: feed, key: key, ctx: ctx, fromNow: sub.FromNow})
	}
	for _, m := range f.members {
		f.ask(m)
	}
	return f, nil
}

type unionFeed struct {
	members []*memberFeed
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	ready   chan *memberFeed
	waiting []*memberFeed // they have a batch
	inside  *memberFeed   // it is where the feed cannot resume, so the others wait
	at      positions
	once    bool // members end when they have caught up
	started bool // it has said CaughtUp
}

type memberFeed struct {
	etl.Feed
	key           string
	ctx           context.Context
	fromNow       bool
	batch         etl.Batch
	err           error
	idle, started bool
}

func (f *unionFeed) ask(m *memberFeed) {
	f.wg.Go(func() {
		m.batch, m.err = m.Next(m.ctx)
		f.ready <- m
	})
}

func (f *unionFeed) take(ctx context.Context) (*memberFeed, error) {
	for {
		if i := slices.IndexFunc(f.waiting, func(m *memberFeed) bool { return f.inside == nil || f.inside == m }); i >= 0 {
			m := f.waiting[i]
			f.waiting = slices.Delete(f.waiting, i, i+1)
			return m, m.err
		}
		select {
		case m := <-f.ready:
			f.waiting = append(f.waiting, m)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (f *unionFeed) Next(ctx context.Context) (etl.Batch, error) {
	if len(f.members) == 0 {
		return etl.Batch{CaughtUp: true}, nil // a rescan for nothing that is here
	}
	m, err := f.take(ctx)
	if err != nil {
		return etl.Batch{}, err
	}
	b := m.batch
	m.idle, m.started = b.CaughtUp, m.started || b.CaughtUp
	if !f.once || !m.idle {
		f.ask(m)
	}
	if m.key == "" { // an aggregate hides a collection of its name
		b.Changes = slices.DeleteFunc(b.Changes, func(c etl.Change) bool { return f.member(c.Collection) != m })
	}
	if b.Position != nil {
		f.at[m.key] = bytes.Clone(b.Position)
	}
	if b.Position == nil && !b.CaughtUp {
		f.inside = m
		return b, nil
	}
	f.inside = nil
	b.CaughtUp = !slices.ContainsFunc(f.members, func(m *memberFeed) bool { return !m.started || f.started && !m.idle })
	f.started = f.started || b.CaughtUp
	// Until each member has said where it starts, a restart could not tell what is new.
	if slices.ContainsFunc(f.members, func(m *memberFeed) bool { return m.fromNow && !m.started }) {
		b.Position = nil
		return b, nil
	}
	text, err := json.Marshal(f.at)
	b.Position = append([]byte(unionMark), text...)
	return b, err
}

// member returns the aggregate with a name, or else the documents, or nil.
func (f *unionFeed) member(name string) *memberFeed {
	for _, m := range f.members {
		if m.key == "" || strings.EqualFold(m.key, name) {
			return m
		}
	}
	return nil
}

func (f *unionFeed) Lookup(ctx context.Context, ids []string) ([]*etl.Document, error) {
	docs := make([]*etl.Document, len(ids))
	for _, m := range f.members {
		var own []string
		var slots []int
		for i, id := range ids {
			if prefix, _, _ := strings.Cut(id, "/"); f.member(prefix) == m {
				own, slots = append(own, id), append(slots, i)
			}
		}
		if len(own) == 0 {
			continue
		}
		found, err := lookup(ctx, m.Feed, own)
		if err != nil {
			return nil, err
		}
		for i, doc := range found {
			docs[slots[i]] = doc
		}
	}
	return docs, nil
}

func (f *unionFeed) Ack(ctx context.Context, pos etl.Position) error {
	at, err := splitPosition(pos)
	for _, m := range f.members {
		if err == nil && at[m.key] != nil {
			err = m.Ack(ctx, at[m.key])
		}
	}
	return err
}

// Lag is that of the members together.
func (f *unionFeed) Lag() (total etl.Lag) {
	for _, m := range f.members {
		if lagger, ok := m.Feed.(etl.Lagger); ok {
			lag := lagger.Lag()
			total = etl.Lag{Bytes: total.Bytes + lag.Bytes, Time: max(total.Time, lag.Time)}
		}
	}
	return total
}

func (f *unionFeed) Close() (err error) {
	f.cancel()
	f.wg.Wait()
	for _, m := range f.members {
		err = errors.Join(err, m.Close())
	}
	return err
}
