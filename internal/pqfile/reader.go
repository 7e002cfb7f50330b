package pqfile

import (
	"fmt"
	"slices"

	"github.com/etl/etl"
)

// Reader decodes row groups, for one goroutine. The zero value is ready.
//
// It finds a column or a struct's field by its field id, or else its name, or else its
// name in another case. One that the file lacks is null. By itself it widens a null to
// any type, an integer to a wider one or to float64, and a decimal to a higher precision.
// Any other change of type, also of one leaf, takes the whole column through [Convert].
type Reader struct {
	decoded entries
	cell    CellBuilder
	drop    []bool
	fetched []byte
}

// columnReader reads one top-level column of a row group, some rows at a time.
type columnReader struct {
	want  etl.Column
	texts *Texts
	// stored is nil if all rows are null. Otherwise one of flat and nested is set.
	stored *node
	flat   decoder
	nested *assembler
	// between is the type that is decoded, if that has yet to be converted.
	between *node
}

func (r *Reader) openColumn(g *RowGroup, layout *Layout, i int, texts *Texts) (*columnReader, error) {
	c := &columnReader{want: layout.Columns[i], texts: texts}
	stored, as := counterpart(g.file.nodes, layout.nodes, i), layout.nodes[i]
	if stored == nil || stored.Kind == etl.KindNull {
		return c, nil
	}
	c.stored = stored
	if !readable(stored, as, g.file.exact) {
		if !readable(stored, stored, true) {
			return nil, fmt.Errorf("it is stored as %s, which cannot be read as %s", describeType(stored), c.want.Type())
		}
		as = between(stored, as, g.file.exact)
		c.between = as
	}
	var err error
	if stored.leaf == nil {
		c.nested, err = newAssembler(g, stored, as)
		return c, err
	}
	cr, err := g.leafReader(stored.firstLeaf)
	if err != nil {
		return nil, err
	}
	c.flat = newDecoder(cr, as.Kind, func(text string) uint64 { return texts.addAs(as.Kind, text) })
	return c, nil
}

func describeType(n *node) string {
	if !readable(n, n, true) {
		return "a Parquet type that tables do not have"
	}
	return n.Type()
}

// read returns a column's next rows, which are valid until the next call.
func (r *Reader) read(c *columnReader, rows int) (_ Vector, err error) {
	r.decoded.Levels, r.decoded.Cells = resize(r.decoded.Levels, rows)[:0], resize(r.decoded.Cells, rows)[:0]
	switch {
	case c.stored == nil:
		clear(r.decoded.Levels[:rows])
		return Vector{Levels: r.decoded.Levels[:rows]}, nil
	case c.nested != nil:
		err = r.readNested(c, rows)
	default:
		err = r.readFlat(c, rows)
	}
	if err != nil || c.between == nil {
		return r.decoded.Vector, err
	}
	return Convert(c.between.Column, c.want, r.decoded.Vector, c.texts)
}

func (r *Reader) readFlat(c *columnReader, rows int) error {
	v := &r.decoded
	for len(v.Levels) < rows {
		if err := c.flat(v, rows-len(v.Levels)); err != nil {
			return err
		}
	}
	if c.stored.defined == 0 {
		for i := range v.Levels {
			v.Levels[i] = 1
		}
	}
	if c.want.Kind == etl.KindNull && len(v.Cells) > 0 {
		return errNotOnlyNull
	}
	return nil
}

func (r *Reader) readNested(c *columnReader, rows int) error {
	v := &r.decoded
	for range rows {
		if c.nested.isNull() {
			c.nested.skip()
			v.Levels = append(v.Levels, 0)
			continue
		}
		r.cell.Reset()
		c.nested.addValue(&r.cell)
		v.Levels, v.Cells = append(v.Levels, 1), append(v.Cells, c.texts.AddBinary(r.cell.Cell()))
	}
	return c.nested.err()
}

func (r *Reader) readWhole(g *RowGroup, layout *Layout, i int, texts *Texts) (Vector, error) {
	c, err := r.openColumn(g, layout, i, texts)
	if err != nil {
		return Vector{}, err
	}
	return r.read(c, g.Rows)
}

func inColumn(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("column %q: %w", name, err)
}

// Column fetches and decodes one column. The result is valid until the reader is used again.
func (r *Reader) Column(g *RowGroup, c etl.Column, texts *Texts) (_ Vector, err error) {
	defer g.file.source.explain(&err)
	layout, err := NewLayout([]etl.Column{c})
	if err != nil {
		return Vector{}, err
	}
	v, err := r.readWhole(g, layout, 0, texts)
	return v, inColumn(c.Name, err)
}

// Strings calls visit for each value of a string column that has no nulls. visit must not keep the string.
func (r *Reader) Strings(g *RowGroup, column string, visit func(string)) (err error) {
	defer g.file.source.explain(&err)
	i := slices.IndexFunc(g.file.nodes, func(n *node) bool { return n.Name == column && n.Kind == etl.KindString })
	if i < 0 {
		return fmt.Errorf("there is no string column %q", column)
	}
	cr, err := g.leafReader(g.file.nodes[i].firstLeaf)
	if err != nil {
		return err
	}
	decode := newDecoder(cr, etl.KindString, func(text string) uint64 {
		visit(text)
		return 0
	})
	for left := g.Rows; left > 0; left -= len(r.decoded.Levels) {
		r.decoded.Vector = Vector{r.decoded.Levels[:0], r.decoded.Cells[:0]}
		if err := decode(&r.decoded, left); err != nil {
			return inColumn(column, err)
		}
		if len(r.decoded.Cells) < len(r.decoded.Levels) {
			return fmt.Errorf("column %q has a null", column)
		}
	}
	return nil
}

// Append adds the group's rows to a batch, except those marked in drop, which may be nil.
func (r *Reader) Append(b *Batch, layout *Layout, g *RowGroup, drop []bool) (err error) {
	defer g.file.source.explain(&err)
	defer g.release()
	if err := r.fetch(g); err != nil {
		return err
	}
	for i, c := range layout.Columns {
		v, err := r.readWhole(g, layout, i, b.Texts)
		if err != nil {
			return inColumn(c.Name, err)
		}
		b.extend(i, c.Kind, v, drop)
	}
	return nil
}

// splitBuffers is about the most that Split holds of a file's bytes.
const splitBuffers = 16 << 20

// Split hands over a file's rows in order, in batches of about batchBytes. It is for the files of
// other programs, whose row groups may be far too large to fetch or decode at once. skip, which
// may be nil, is asked about each row's position in the file, and leaves the row out.
func (r *Reader) Split(f *File, layout *Layout, batchBytes int, skip func(row int64) bool, visit func(*Batch) error) error {
	f.settings.BufferedStreamEnabled = true
	f.settings.BufferSize = max(f.settings.BufferSize, int64(splitBuffers/max(f.meta.NumColumns(), 4)))
	defer func() { f.settings.BufferedStreamEnabled = false }()
	s := splitter{Reader: r, layout: layout, skip: skip, batch: &Batch{Texts: new(Texts)}}
	b := s.batch
	b.Reset(len(layout.Columns))
	for _, g := range f.Groups {
		s.columns = nil
		for done := 0; done < g.Rows; {
			// The rows so far show how many more will fit.
			rows := min(g.Rows-done, max(s.rowsRead, 1), textBatch)
			if b.Rows > 0 {
				rows = min(rows, 1+(batchBytes-b.Bytes)/(b.Bytes/b.Rows))
			}
			if err := s.appendRows(g, done, rows); err != nil {
				return err
			}
			done += rows
			// The texts of skipped rows take memory too.
			if b.Bytes >= batchBytes || b.Texts.Size() > 2*batchBytes+4*textBlock {
				if err := s.flush(visit); err != nil {
					return err
				}
			}
		}
	}
	return s.flush(visit)
}

// splitter is the state of one call of Split.
type splitter struct {
	*Reader
	layout *Layout
	skip   func(row int64) bool

	columns []*columnReader // of the present row group
	batch   *Batch
	// rowsRead counts those of the batch, and those that were skipped among them.
	rowsRead int
}

func (s *splitter) appendRows(g *RowGroup, first, rows int) (err error) {
	defer g.file.source.explain(&err)
	s.drop = resize(s.drop, rows)
	for i := range s.drop {
		s.drop[i] = s.skip != nil && s.skip(g.FirstRow+int64(first+i))
	}
	for i, column := range s.layout.Columns {
		if i == len(s.columns) {
			c, err := s.openColumn(g, s.layout, i, s.batch.Texts)
			if err != nil {
				return inColumn(column.Name, err)
			}
			s.columns = append(s.columns, c)
		}
		v, err := s.read(s.columns[i], rows)
		if err != nil {
			return inColumn(column.Name, err)
		}
		s.batch.extend(i, column.Kind, v, s.drop)
	}
	s.rowsRead += rows
	return nil
}

func (s *splitter) flush(visit func(*Batch) error) (err error) {
	if s.batch.Rows > 0 {
		err = visit(s.batch)
	}
	s.batch.Reset(len(s.layout.Columns))
	s.batch.Texts.Reset()
	s.rowsRead = 0
	return err
}
