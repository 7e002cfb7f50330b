package parquet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/pqfile"
)

// source is a stored file or a piece, on its way into a bundle's file.
type source struct {
	data []byte
	name string // for errors
	// slot is a stored file's, and 0 for a piece.
	slot uint64
	// scan says that its ids must be read. Results from number since on supersede its rows.
	scan  bool
	since uint32
}

// assemble makes a bundle's file and stages it. It runs beside others, and changes only the bundle.
func (w *writer) assemble(ctx context.Context, b *bundle) error {
	sources, err := w.load(ctx, b)
	if err != nil {
		return err
	}
	data := sources[0].data
	if len(sources) > 1 || len(b.files) > 0 || sources[0].scan || b.pieces[0].layout != b.layout {
		e := <-w.encoders
		data, err = w.join(e, b, sources)
		w.encoders <- e
	}
	if err != nil || data == nil {
		return err
	}
	b.file.Size = int64(len(data))
	if w.cfg.Delta {
		f, err := pqfile.Open(data)
		if err != nil {
			return err
		}
		b.added = delta.File{Path: path.Join(b.part.Folder, b.file.Name), Size: b.file.Size, Moved: b.onlyMoves()}
		if b.added.Stats, err = delta.Stats(f.Footer()); err != nil {
			return err
		}
	}
	b.staged = make([]Staged, len(w.cfg.To))
	return w.each(func(i int, d Destination) (err error) {
		b.staged[i], err = d.Stage(ctx, w.owner, b.part.path(b.file.Name), data)
		return err
	})
}

func (b *bundle) onlyMoves() bool { return !b.dirty && len(b.pieces) == 0 }

func (w *writer) load(ctx context.Context, b *bundle) ([]source, error) {
	var sources []source
	for i, f := range b.files {
		s := source{name: b.part.path(f.Name), slot: slot(b.part.id, f.Number), scan: !w.cfg.History && (i > 0 || b.part.suspects[f.Number])}
		var err error
		if s.data, err = w.read(ctx, s.name, f.Size); err != nil {
			return nil, err
		}
		sources = append(sources, s)
	}
	for _, p := range b.pieces {
		s := source{name: "new rows of " + b.part.path(""), since: p.until}
		var err error
		if s.data, err = w.spool.get(p.spooled); err != nil {
			return nil, err
		}
		s.scan = slices.ContainsFunc(p.docs, func(d docRows) bool { return w.docs.superseded.has(d.doc) })
		p.data = nil
		sources = append(sources, s)
	}
	return sources, nil
}

// read takes a file from the first destination that has it intact. An error is not
// permanent, because a node that has been replaced gets it too.
func (w *writer) read(ctx context.Context, file string, size int64) ([]byte, error) {
	var errs []error
	for _, d := range w.cfg.To {
		data, err := d.Read(ctx, file)
		if err == nil && int64(len(data)) == size {
			return data, nil
		}
		if err == nil {
			err = fmt.Errorf("it has %d bytes, not the %d that this task wrote", len(data), size)
		}
		errs = append(errs, fmt.Errorf("parquet: %s: cannot rewrite %s: %w", d, file, err))
	}
	err := errors.Join(errs...)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w. Put the file back, or %s", err, rebuildRemedy)
	}
	return nil, err
}

// join returns one file with the rows of all sources that are not superseded, or nil if
// there are none or nothing would change. It decodes only the row groups that it must.
func (w *writer) join(e *encoder, b *bundle, sources []source) ([]byte, error) {
	e.Start(b.layout, make([]byte, 0, b.size+b.size/32))
	e.batch.Reset(len(b.layout.Columns))
	e.batch.Texts = &e.texts
	defer e.texts.Reset()
	flush := func() error {
		err := e.Encode(&e.batch)
		e.batch.Reset(len(b.layout.Columns))
		e.texts.Reset()
		return err
	}
	decode := func(g *pqfile.RowGroup, drop []bool) error {
		if (e.batch.Rows+g.Rows)*len(b.layout.Columns)*cellBytes+e.texts.Size() > w.limits.rowGroup {
			if err := flush(); err != nil {
				return err
			}
		}
		return e.reader.Append(&e.batch, b.layout, g, drop)
	}
	// Small row groups are put together, but not so eagerly that a first load encodes its rows twice.
	small := int64(w.limits.rowGroup / 256)
	if len(b.files) > 1 {
		small *= 8
	}
	var smallGroups []*pqfile.RowGroup
	b.unchanged = len(sources) == 1 && len(b.files) == 1
	for _, s := range sources {
		f, err := pqfile.Open(s.data)
		if err != nil {
			return nil, fmt.Errorf("parquet: %s: %w", s.name, err)
		}
		b.unchanged = b.unchanged && f.Has(b.layout)
		for _, g := range f.Groups {
			var drop []bool
			if s.scan {
				drop, err = w.sift(e, b, s, g)
			}
			switch {
			case err != nil:
			case drop != nil:
				b.unchanged = false
				err = decode(g, drop)
			case g.Size < small:
				smallGroups = append(smallGroups, g)
			default:
				err = e.Copy(g, &e.reader)
			}
			if err != nil {
				return nil, fmt.Errorf("parquet: %s: %w", s.name, err)
			}
		}
	}
	if b.unchanged {
		return nil, nil
	}
	for _, g := range smallGroups {
		var err error
		if len(smallGroups) == 1 && e.batch.Rows == 0 {
			err = e.Copy(g, &e.reader)
		} else {
			err = decode(g, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("parquet: %s: %w", b.part.path(""), err)
		}
	}
	if err := flush(); err != nil {
		return nil, err
	}
	return e.Finish()
}

// sift marks the superseded rows of a row group, or returns nil if there are none.
// For a stored file it also notes how the index changes.
func (w *writer) sift(e *encoder, b *bundle, s source, g *pqfile.RowGroup) ([]bool, error) {
	seed, home := w.seedOf(b.part.Transform), slot(b.part.id, b.file.Number)
	e.drop = e.drop[:0]
	var last []byte
	var dropped bool
	err := e.reader.Strings(g, b.layout.Columns[idColumn].Name, func(id string) {
		if len(e.drop) == 0 || id != string(last) {
			last = append(last[:0], id...)
			h := w.hash(id, seed)
			doc, sharesKey := w.docs.last(h)
			dropped = doc != noDoc && doc >= s.since
			if s.slot != 0 && (dropped || s.slot != home) {
				b.remove = append(b.remove, multimap.Pair{Key: h.Hi, Value: s.slot})
			}
			// An addition outweighs the removal made for another document with the same key.
			if s.slot != 0 && !dropped && (sharesKey || s.slot != home) {
				b.add = append(b.add, multimap.Pair{Key: h.Hi, Value: home})
			}
		}
		e.drop = append(e.drop, dropped)
	})
	if err != nil || !slices.Contains(e.drop, true) {
		return nil, err
	}
	return e.drop, nil
}
