package postgres

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"github.com/etl/etl"
)

// preloaded holds whole copies of the small tables that lookups read, so that
// a transform does not pay a round trip for each of their rows. The stream keeps them fresh.
type preloaded struct {
	db    *database
	loads singleflight.Group

	mu     sync.Mutex
	free   int64
	tables map[string]*tableCopy
}

type tableCopy struct {
	// docs is nil once the table has proved too large. While it is loading, a nil entry is a delete.
	docs   map[string]*etl.Document
	size   int64
	loaded bool
}

// lookup returns the documents with the given ids, or nil if it has no copy of t.
func (p *preloaded) lookup(ctx context.Context, t *table, ids []string) (map[string]*etl.Document, error) {
	_, err, _ := p.loads.Do(t.Name, func() (any, error) { return nil, p.load(ctx, t) })
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.tables[t.Name]
	if err != nil || c == nil || !c.loaded {
		return nil, err
	}
	found := make(map[string]*etl.Document, len(ids))
	for _, id := range ids {
		found[id] = c.docs[id]
	}
	return found, nil
}

// load copies t, unless that has been tried.
func (p *preloaded) load(ctx context.Context, t *table) error {
	p.mu.Lock()
	c, tried := p.tables[t.Name]
	free := p.free
	if tried = tried || free <= 0; !tried {
		// From here on the stream writes to the copy, and what it writes is not overwritten.
		c = &tableCopy{docs: map[string]*etl.Document{}}
		p.tables[t.Name] = c
	}
	p.mu.Unlock()
	if tried {
		return nil
	}
	var oids []uint32
	for _, f := range t.Files {
		oids = append(oids, f.OID)
	}
	var stored int64
	err := p.db.QueryRow(ctx, `SELECT coalesce(sum(pg_table_size(oid)), 0)::int8 FROM unnest($1::oid[]) oid`, oids).Scan(&stored)
	fits := stored <= free/2
	if now := time.Now().UTC(); err == nil && fits {
		err = p.db.selectRows(ctx, p.db, t, "", []any{pgx.QueryExecModeExec}, func(l *layout, r row) bool {
			doc := l.document(r, now)
			p.mu.Lock()
			defer p.mu.Unlock()
			if _, streamed := c.docs[doc.ID]; !streamed {
				p.set(c, doc.ID, doc)
			}
			return c.docs != nil
		})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.loaded = c.docs != nil; err != nil || !fits {
		p.discard(c)
	}
	return err
}

func (p *preloaded) set(c *tableCopy, id string, doc *etl.Document) {
	if c.docs == nil {
		return
	}
	cost := func(doc *etl.Document) int64 {
		if doc == nil {
			return 0
		}
		return int64(len(doc.JSON) + len(doc.ID) + 320)
	}
	grown := cost(doc) - cost(c.docs[id])
	if c.docs[id] = doc; doc == nil && c.loaded {
		delete(c.docs, id)
	}
	if c.size, p.free = c.size+grown, p.free-grown; p.free < 0 {
		p.discard(c)
	}
}

func (p *preloaded) discard(c *tableCopy) {
	p.free += c.size
	*c = tableCopy{}
}

// apply takes in a batch before the task sees it. The rows of a listing are
// passed over, since a copy is always made after the listing's snapshot.
func (p *preloaded) apply(changes []etl.Change, streamed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 0; i < len(changes) && len(p.tables) > 0; i++ {
		change := &changes[i]
		switch c := p.tables[change.Collection]; {
		case c == nil:
		case change.Op == etl.OpMark:
			p.discard(c)
			delete(p.tables, change.Collection)
		case !streamed || c.docs == nil || change.Err != nil:
		case change.Op == etl.OpDelete:
			p.set(c, strings.Clone(change.ID), nil)
		case change.Op == etl.OpPut:
			doc := change.Document // cloned, so as not to pin the batch's buffer
			doc.ID, doc.Revision, doc.JSON = strings.Clone(doc.ID), strings.Clone(doc.Revision), bytes.Clone(doc.JSON)
			p.set(c, doc.ID, &doc)
		}
	}
}
