package postgres

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
)

// toast supplies the large values that an update leaves out when it does not
// change them. Those that the stream has carried recently are remembered; the
// others are read from the table, where they may be newer than the update.
type toast struct {
	budget int
	count  func(name string, n int64)
	// recent replaces older when it has taken half of the budget.
	recent, older map[string]remembered
	size          int
	waiting       []postponed
}

type remembered struct {
	layout *layout
	row    row
}

// postponed is a put that lacks values.
type postponed struct {
	index  int // in the batch
	layout *layout
	tuple
	stamp []byte
}

// borrow fills in unsent values from an earlier version of the row, where that has them.
func (t *tuple) borrow(earlier row) {
	t.unsent = slices.DeleteFunc(t.unsent, func(i int) bool {
		t.row[i] = earlier[i]
		return earlier[i] != nil
	})
}

func (t *toast) forget(id string) {
	if t.recent != nil {
		delete(t.recent, id)
		delete(t.older, id)
	}
}

func (t *toast) reset() { t.recent, t.older, t.size = nil, nil, 0 }

func (t *toast) remember(l *layout, id string, r row) {
	const smallest = 1500 // a row is stored whole up to about 2 kB
	t.forget(id)
	size := r.size()
	if size < smallest || size > t.budget/2 {
		return
	}
	t.size += size + 24*len(r) + 100
	if t.recent == nil || t.size > t.budget/2 {
		t.recent, t.older, t.size = map[string]remembered{}, t.recent, size
	}
	t.recent[strings.Clone(id)] = remembered{l, r.clone()}
}

func (t *toast) recall(l *layout, id string, into *tuple) {
	known, ok := t.recent[id]
	if !ok {
		known = t.older[id]
	}
	if known.layout != nil && slices.Equal(known.layout.names, l.names) && known.layout.table.Stale == l.table.Stale {
		into.borrow(known.row)
	}
}

func (t *toast) postpone(index int, id string, l *layout, put *tuple, stamp []byte) {
	t.forget(id)
	t.waiting = append(t.waiting, postponed{index, l, tuple{put.row.clone(), slices.Clone(put.unsent)}, bytes.Clone(stamp)})
}

// full bounds the memory that the values of one batch can take, whose size is unknown until they are read.
func (t *toast) full() bool { return len(t.waiting) >= 32 }

// fetch completes the postponed puts, with a query for each table. It drops
// those whose row has gone: the change that removed it is further on in the feed.
func (t *toast) fetch(ctx context.Context, db *database, out *cdc.Buffer) error {
	if len(t.waiting) == 0 {
		return nil
	}
	ids := map[*table][]string{}
	for _, p := range t.waiting {
		ids[p.layout.table] = append(ids[p.layout.table], out.Changes[p.index].ID)
	}
	for table, ids := range ids {
		fill := func(now selectedRow) {
			t.forEachWaiting(out, string(now.layout.appendID(nil, now.row)), func(p *postponed, put *etl.Change) {
				if p.fillFrom(now.layout, now.row) {
					p.layout.fill(out, put, p.row, p.stamp)
				}
			})
		}
		unreadable := func(id string, err error) {
			t.forEachWaiting(out, id, func(p *postponed, put *etl.Change) { put.Revision, put.Err = string(p.stamp), err })
		}
		err := db.selectByID(ctx, table, ids, fill, unreadable)
		if err != nil {
			return err
		}
	}
	before := len(out.Changes)
	out.Changes = slices.DeleteFunc(out.Changes, func(c etl.Change) bool { return c.Op == etl.OpPut && c.JSON == nil && c.Err == nil })
	if dropped := before - len(out.Changes); dropped > 0 {
		t.count("postgres.superseded_updates", int64(dropped))
	}
	t.waiting = nil
	return nil
}

// forEachWaiting visits the puts of an id that still lack their values.
func (t *toast) forEachWaiting(out *cdc.Buffer, id string, visit func(*postponed, *etl.Change)) {
	for i := range t.waiting {
		p := &t.waiting[i]
		if put := &out.Changes[p.index]; put.ID == id && put.JSON == nil && put.Err == nil {
			visit(p, put)
		}
	}
}

// fillFrom takes the unsent values from the row as it is now. It fails if their
// columns have been altered, in which case the table will be scanned again.
func (p *postponed) fillFrom(now *layout, r row) bool {
	for _, i := range p.unsent {
		j := slices.Index(now.names, p.layout.names[i])
		if j < 0 || now.codecs[j].oid != p.layout.codecs[i].oid {
			return false
		}
		p.row[i] = r[j]
	}
	return true
}
