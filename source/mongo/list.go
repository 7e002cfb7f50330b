package mongo

import (
	"context"
	"fmt"

	"github.com/etl/etl"
)

// page is a run of one collection's documents. The last of a listing has none.
type page struct {
	collection string
	docs       [][]byte
	err        error
}

// lister reads a listing's pages one ahead, so that the server works while they are encoded.
type lister struct {
	pages chan page
	page  page // the rest of the one being encoded
}

func (f *feed) startLister() *lister {
	l := &lister{pages: make(chan page)}
	from, at := *f.pos.Listing, f.pos.Time
	send := func(p page) bool {
		select {
		case l.pages <- p:
			return true
		case <-f.ctx.Done():
			return false
		}
	}
	f.background.Go(func() { send(page{err: f.readPages(from, at, send)}) })
	return l
}

func (f *feed) readPages(from listing, at clusterTime, send func(page) bool) error {
	all, err := readCatalog(f.ctx, f.db)
	if err != nil {
		return err
	}
	names := f.scope.read
	if from.Replaced != nil {
		names = from.Replaced
	}
	for _, c := range all {
		if c.Name < from.Collection || c.check() != nil || names != nil && !containsFold(names, c.Name) {
			continue
		}
		p := pager{db: f.db, collection: c.Name, at: at, exact: true, pageBytes: f.pageBytes, most: f.batchSize}
		if c.Name == from.Collection {
			p.after = from.After
		}
		for {
			docs, err := p.next(f.ctx)
			if err != nil {
				return fmt.Errorf("read %s: %w", c.Name, err)
			}
			if len(docs) == 0 {
				break
			}
			if !send(page{collection: c.Name, docs: docs}) {
				return f.ctx.Err()
			}
		}
	}
	return nil
}

// list gives the next part of the listing, and reports whether the position has moved.
func (f *feed) list(ctx context.Context, changes []etl.Change) (_ []etl.Change, moved bool, err error) {
	if f.lister == nil {
		f.lister = f.startLister()
	}
	at, p := f.pos.Listing, &f.lister.page
	if len(p.docs) == 0 {
		select {
		case *p = <-f.lister.pages:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		case <-f.ctx.Done():
			return nil, false, f.ctx.Err()
		}
	}
	if p.err != nil {
		return nil, false, p.err
	}
	if len(p.docs) == 0 {
		if at.Replaced == nil {
			f.pos.Through, f.through = f.pos.Time, f.pos.Time
		}
		f.pos.Listing, f.lister = nil, nil
		return appendMarkers(changes, etl.OpSweep, at.Replaced), true, nil
	}

	part, modified := p.docs[:min(len(p.docs), listBatch)], f.pos.Time.wall()
	for _, doc := range part {
		changes = append(changes, etl.Change{})
		c := &changes[len(changes)-1]
		// A replaced collection goes to every shard, since its documents may have been loaded.
		if f.encoder.identify(c, p.collection, field(doc, "_id")); at.Replaced == nil && !f.shard.Owns(c.ID) {
			changes = changes[:len(changes)-1]
			continue
		}
		f.encoder.fill(c, doc, f.pos.Token, modified)
	}
	if p.docs = p.docs[len(part):]; len(p.docs) > 0 {
		return changes, false, nil
	}
	at.Collection, at.After = p.collection, keyOf(field(part[len(part)-1], "_id"))
	return changes, true, nil
}

func appendMarkers(changes []etl.Change, op etl.Op, collections []string) []etl.Change {
	for _, name := range collections {
		changes = append(changes, etl.Change{Op: op, Document: etl.Document{Collection: name}})
	}
	return changes
}
