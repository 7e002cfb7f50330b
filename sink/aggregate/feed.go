package aggregate

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/tape"
)

// Results is an index's results as an [etl.Source], for any number of tasks.
//
// Each result is a document in the collection that the index names, with the id
// <name>/<key>. A group that vanishes is a delete, and one on which reduce failed
// is a dead letter. A reader that has fallen behind the index's change log, or
// whose index was rebuilt, gets all results again, and deletes for those that are gone.
type Results struct{ ix *Index }

// Results returns the source of the index's results. It can be read from when
// the index's task has started to run until that task is closed.
func (ix *Index) Results() *Results { return &Results{ix} }

// startWait is how long a reader waits for an index whose task starts at the same time.
const startWait = 10 * time.Second

// Open implements [etl.Source]. The feed is an [etl.Lookuper].
func (s *Results) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	f := &feed{ix: s.ix, rescan: req.Rescan, started: req.From != nil}
	if f.started {
		at, ok := parseCursor(req.From)
		if !ok {
			return nil, s.ix.errorf("the position is another source's: %w", etl.ErrHistoryLost)
		}
		f.at = at
	}
	wait, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	_ = s.ix.saved.await(wait, func(*storage) (bool, error) { return true, nil }) // The next call reports a failure.
	v, err := s.ix.storage()
	if err != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	m, head, err := v.head(ctx)
	f.target = m.LogHead
	if req.FromNow && !f.started && m.readable() {
		f.at, f.started = head, true
	}
	return f, err
}

// Head returns the position after the last committed change, for [Index.Wait] on an index that reads s.
func (s *Results) Head(ctx context.Context) (etl.Position, error) {
	v, err := s.ix.storage()
	if err != nil {
		return nil, err
	}
	_, head, err := v.head(ctx)
	return head.encode(), err
}

// readable reports whether the index has results to pass on. Those of half a
// rebuild would make readers delete groups that are about to come back.
func (m meta) readable() bool { return m.Generation != 0 && !m.Rebuilding }

// head returns the meta record, and the position after the last change.
func (v *storage) head(ctx context.Context) (meta, cursor, error) {
	for {
		m, err := v.meta(ctx)
		head := cursor{generation: v.generation, page: m.LogHead, phase: following, pageHash: m.Seed}
		if err != nil || m.LogHead == 0 {
			return m, head, err
		}
		page, err := v.logPage(ctx, m.LogHead)
		if err != nil || page != nil { // Otherwise a commit has trimmed it meanwhile.
			head.pageHash = xxh3.HashSeed(page, m.Seed)
			return m, head, err
		}
	}
}

// A feed first takes a snapshot: it gives the results, in key order, that were last
// changed at or before one page of the log. Then it follows the log from that page on.
//
// A reader whose position the log cannot serve gets another snapshot. That one starts
// with an [etl.OpMark], and an [etl.OpSweep] follows once the feed has caught up, so
// that the reader deletes the groups that are gone.
type phase uint64

const (
	firstSnapshot phase = iota
	laterSnapshot
	awaitingSweep
	following
)

// cursor is a feed's position: four numbers of eight bytes, then the key that a snapshot goes on from.
type cursor struct {
	generation, page uint64
	phase            phase
	// pageHash tells the page from one with the same number in another history: that of
	// another state, or of this one before it was put back to an earlier time. Before
	// the first page, and in positions that the first release saved, it is meta.Seed.
	pageHash uint64
	from     string
}

func (c cursor) encode() etl.Position {
	return etl.Position(kv.Key("", c.generation, c.page, uint64(c.phase), c.pageHash) + c.from)
}

func parseCursor(pos etl.Position) (c cursor, ok bool) {
	if len(pos) < 32 {
		return c, false
	}
	number := func(i int) uint64 { return binary.BigEndian.Uint64(pos[8*i:]) }
	c = cursor{number(0), number(1), phase(number(2)), number(3), string(pos[32:])}
	return c, c.phase <= following
}

type feed struct {
	ix      *Index
	rescan  bool
	at      cursor
	started bool // at is set
	// target is the page that the feed must reach before it first says CaughtUp, or sweeps.
	target   uint64
	caughtUp bool // Some batch has said CaughtUp.
	idle     bool // The last batch said CaughtUp.
}

func (f *feed) Next(ctx context.Context) (b etl.Batch, err error) {
	err = f.ix.saved.await(ctx, func(v *storage) (bool, error) {
		m, head, err := v.head(ctx)
		if err != nil {
			return false, err
		}
		if !m.readable() {
			b = etl.Batch{CaughtUp: true}
			return !f.idle, nil
		}
		if f.idle && f.at == head {
			return false, nil
		}
		b, err = f.read(ctx, v, m, head)
		return true, err
	})
	if err != nil {
		return etl.Batch{}, err
	}
	f.idle, f.caughtUp = b.CaughtUp, f.caughtUp || b.CaughtUp
	return b, nil
}

// canResume reports whether the feed's position is in this state's history, and the log still has what came after it.
func (f *feed) canResume(ctx context.Context, v *storage, m meta) (bool, error) {
	switch {
	case !f.started || f.at.generation != m.Generation || f.at.page > m.LogHead:
		return false, nil
	case f.at.page <= m.LogTrimmed && f.rescan: // A rescan does not read the log.
		return true, nil
	case f.at.pageHash == m.Seed:
		return f.at.page >= m.LogTrimmed, nil
	case f.at.page <= m.LogTrimmed:
		return false, nil
	}
	page, err := v.logPage(ctx, f.at.page)
	return f.at.pageHash == xxh3.HashSeed(page, m.Seed), err
}

func (f *feed) read(ctx context.Context, v *storage, m meta, head cursor) (etl.Batch, error) {
	resume, err := f.canResume(ctx, v, m)
	switch {
	case err != nil:
		return etl.Batch{}, err
	case !resume && f.started && !f.rescan:
		f.at = head
		f.at.phase = laterSnapshot
		return etl.Batch{Changes: []etl.Change{f.marker(etl.OpMark)}, Position: f.at.encode()}, nil
	case !resume:
		f.at, f.started = head, true
		f.at.phase = firstSnapshot
	case f.at.page == head.page:
		f.at.pageHash = head.pageHash // It may have been the seed.
	}
	if f.at.phase <= laterSnapshot {
		return f.snapshot(ctx, v)
	}
	return f.follow(ctx, v, m)
}

func (f *feed) marker(op etl.Op) etl.Change {
	return etl.Change{Op: op, Document: etl.Document{Collection: f.ix.name}}
}

// snapshot reads the next results in key order. It leaves those that have changed since the snapshot began to the log.
func (f *feed) snapshot(ctx context.Context, v *storage) (b etl.Batch, err error) {
	size, seen, more := 0, 0, false
	err = v.records(ctx, resultPrefix, f.at.from, "", func(key string, r record) bool {
		more = seen >= pageChanges || size >= pageBytes
		if more {
			f.at.from = key
			return false
		}
		seen++
		if r.page <= f.at.page || f.rescan {
			b.Changes = append(b.Changes, f.ix.change(v, key, r))
			size += len(r.Value)
		}
		return true
	})
	if err == nil && !more {
		var m meta
		m, err = v.meta(ctx)
		f.target, f.at.from = m.LogHead, ""
		if f.at.phase == laterSnapshot {
			f.at.phase = awaitingSweep
		} else {
			f.at.phase = following
			b.CaughtUp = f.rescan || f.at.page >= f.target
		}
	}
	b.Position = f.at.encode()
	return b, err
}

// follow reads the next page of the log. Readers commit only where the index did.
func (f *feed) follow(ctx context.Context, v *storage, m meta) (b etl.Batch, err error) {
	if f.rescan {
		return etl.Batch{CaughtUp: true}, nil
	}
	if f.at.page < m.LogHead {
		page, err := v.logPage(ctx, f.at.page+1)
		if page == nil || err != nil {
			return b, err // It has just been trimmed, as the next call will see.
		}
		endsCommit, err := readPage(page, func(key string, r record) { b.Changes = append(b.Changes, f.ix.change(v, key, r)) })
		f.at.page++
		f.at.pageHash = xxh3.HashSeed(page, m.Seed)
		if !endsCommit || err != nil {
			return b, err
		}
	}
	if f.at.phase == awaitingSweep && f.at.page >= f.target {
		b.Changes = append(b.Changes, f.marker(etl.OpSweep))
		f.at.phase = following
	}
	b.Position = f.at.encode()
	b.CaughtUp = f.at.phase == following && (f.at.page >= m.LogHead || !f.caughtUp && f.at.page >= f.target)
	return b, nil
}

func (f *feed) Lookup(ctx context.Context, ids []string) ([]*etl.Document, error) {
	v, err := f.ix.storage()
	if err != nil {
		return nil, err
	}
	docs := make([]*etl.Document, len(ids))
	for i, id := range ids {
		collection, _, qualified := strings.Cut(id, "/")
		if qualified && !strings.EqualFold(collection, f.ix.name) {
			return nil, f.ix.errorf("%w: %q is in another collection than the index's results", etl.ErrBadLookup, id)
		}
		key, ok := f.ix.keyOf(id)
		if !ok {
			continue
		}
		r, err := v.record(ctx, key)
		if err != nil {
			return nil, err
		}
		if r.Failed {
			return nil, fmt.Errorf("%w: %w", etl.ErrBadLookup, f.ix.failure(key, r.Partial))
		}
		if r.Entries > 0 {
			docs[i] = new(f.ix.change(v, key, r).Document)
		}
	}
	return docs, nil
}

func (f *feed) Ack(context.Context, etl.Position) error { return nil }

func (f *feed) Close() error { return nil }

// change returns a record as an entry of a feed. It keeps no part of r.
func (d *definition) change(v *storage, key string, r record) etl.Change {
	c := etl.Change{Document: etl.Document{
		ID: d.id(key), Collection: d.name, Revision: fmt.Sprintf("%d.%d", v.generation, r.page), Modified: r.time(),
	}}
	switch {
	case r.Entries == 0:
		c.Op = etl.OpDelete
	case r.Failed:
		c.Err = d.failure(key, r.Partial)
	case !d.typed:
		c.JSON = slices.Clone(r.Value)
	default:
		// The key's fields, then the value's.
		head := d.key.toJSON(key)
		if d.key.compound {
			head = head[:len(head)-1]
		} else {
			head = append(append(tape.AppendQuoted([]byte("{"), d.key.fields[0]), ':'), head...)
		}
		if len(head) > 1 && len(r.Value) > len("{}") {
			head = append(head, ',')
		}
		c.JSON = append(head, r.Value[1:]...)
	}
	return c
}
