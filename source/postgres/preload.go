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
	// docs is nil once the table has proved too large. While it is loading, an entry with no body is a delete.
	docs   map[string]copied
	size   int64
	loaded bool
}

type copied struct {
	body     []byte
	modified int64 // in microseconds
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
		if d, ok := c.docs[id]; ok {
			found[id] = &etl.Document{
				ID: id, Collection: t.Name, Revision: view(appendDigest(nil, d.body)), Modified: time.UnixMicro(d.modified).UTC(), JSON: d.body,
			}
		}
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
		c = &tableCopy{docs: map[string]copied{}}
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
	fits := stored <= free
	if now := time.Now().UTC(); err == nil && fits {
		err = p.db.selectRows(ctx, p.db, t, "", []any{pgx.QueryExecModeExec}, func(l *layout, r row) bool {
			doc := l.document(r, now)
			p.mu.Lock()
			defer p.mu.Unlock()
			if _, streamed := c.docs[doc.ID]; !streamed {
				p.set(c, doc)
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

// set copies doc, so as not to pin the buffer that it lies in. One with no JSON is deleted.
func (p *preloaded) set(c *tableCopy, doc *etl.Document) {
	if c.docs == nil {
		return
	}
	cost := func(body []byte) int64 {
		if body == nil {
			return 0
		}
		return int64(len(body) + len(doc.ID) + 100)
	}
	grown := cost(doc.JSON) - cost(c.docs[doc.ID].body)
	if doc.JSON == nil && c.loaded {
		delete(c.docs, doc.ID)
	} else {
		c.docs[strings.Clone(doc.ID)] = copied{bytes.Clone(doc.JSON), doc.Modified.UnixMicro()}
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
		case streamed && change.Op != etl.OpSweep && change.Err == nil:
			p.set(c, &change.Document)
		}
	}
}
