package parquet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/partition"
)

// A refusal makes a document a dead letter. Any other error fails the commit.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(table string, err error) error { return refusal{fmt.Errorf("table %.60q: %w", table, err)} }

// plan says how the rows of one shape go into a table while that has one schema. It lasts for a generation.
type plan struct {
	number int // in generation.plans
	shape  *etl.Shape
	stream *stream
	schema *schema
	cells  []cell
	call   uint64 // the Write in which the cells' texts were seen

	// When the generation is sealed, these get the places in the files' layout of the
	// packed cells, of the columns without one, and of the cells whose integers have to be widened.
	targets, absent, widened []int32
}

// cell is a plan for one of the shape's columns.
type cell struct {
	// quick is the column's kind if a value of that kind needs no checks, and else KindNull.
	quick    etl.Kind
	declared etl.Kind
	// column is the place in the schema, or -1 if the cell only repeats the
	// partition key at key, or with a key of -1 the id.
	column, key int32
	// The last string, by address, and its word.
	text uintptr
	size int
	word uint64
}

type planKey struct {
	transform string
	shape     *etl.Shape
}

// stream is the rows that one transform gives to one table.
type stream struct {
	streamKey
	parts map[string]*part // by the keys' values
	key   []byte           // the values of last
	last  *part
}

type streamKey struct {
	transform string
	table     *table
}

// plan returns the plan for a shape. Making one may extend the table's schema.
func (w *writer) plan(ctx context.Context, shape *etl.Shape) (*plan, error) {
	g, key := w.filling, planKey{w.transform, shape}
	if p := g.byShape[key]; p != nil && p.schema == p.stream.table.schema {
		return p, nil
	}
	if shape.Event {
		return nil, refuse(shape.Table, errors.New("a row needs a partition: call loadTo with partitionBy(...) or noPartition() before the row (in Go, Output.Write, not Send)"))
	}
	t := w.tables[fold(shape.Table)]
	// Until a table has a row, its name may yet be spelt another way.
	if t == nil || !t.used && t.name != shape.Table && (t.schema == nil || t.schema.Name == shape.Table) {
		err := checkTableName(shape.Table)
		if err != nil {
			return nil, refusal{err}
		}
		if t, err = w.openTable(ctx, shape.Table, nil); err != nil {
			return nil, err
		}
		w.tables[fold(t.name)] = t
	}
	cells, next, err := w.planCells(t, shape)
	if err != nil {
		return nil, refuse(shape.Table, w.withRemedy(t, err))
	}
	if err := w.evolve(t, next); err != nil {
		return nil, refuse(shape.Table, err)
	}
	p := g.addPlan(&plan{shape: shape, stream: w.stream(w.transform, t), schema: t.schema, cells: cells})
	g.byShape[key] = p
	return p, nil
}

func (w *writer) stream(transform string, t *table) *stream {
	key := streamKey{transform, t}
	if w.streams[key] == nil {
		w.streams[key] = &stream{streamKey: key, parts: map[string]*part{}}
	}
	return w.streams[key]
}

// planCells returns the shape's cells, and the schema that they refer to.
func (w *writer) planCells(t *table, shape *etl.Shape) (cells []cell, next *schema, err error) {
	switch {
	case t.schema == nil:
		if next, err = newSchema(shape.Table, shape.Keys, t.config, w.cfg.History); err != nil {
			return nil, nil, err
		}
	case t.schema.Name != shape.Table:
		return nil, nil, fmt.Errorf("the name clashes with table %q; readers ignore case", t.schema.Name)
	case !slices.Equal(t.schema.Keys, shape.Keys):
		return nil, nil, fmt.Errorf("its partition keys are %q, and this row has %q", t.schema.Keys, shape.Keys)
	default:
		next = t.schema.clone()
	}
	automatic := len(automaticColumns(t.config, w.cfg.History))
	var seen bitset
	for _, c := range shape.Columns {
		if key := slices.Index(next.Keys, c.Name); key >= 0 || c.Name == next.Columns[idColumn].Name {
			cells = append(cells, cell{column: -1, key: int32(key)})
			continue
		}
		if i := slices.IndexFunc(t.config.Columns, func(d etl.Column) bool { return d.Name == c.Name && d.Kind != etl.KindNull }); i >= 0 {
			c = t.config.Columns[i]
		}
		if c, err = declaration(c); err != nil {
			return nil, nil, err
		}
		i, ok := next.place(c.Name)
		if !ok || i < automatic || seen.has(uint32(i)) || next.Columns[i].Name != c.Name {
			if err := next.add(column{Column: c}); err != nil {
				return nil, nil, err
			}
			i = len(next.Columns) - 1
		}
		seen.set(uint32(i))
		stored := &next.Columns[i]
		if stored.canBecome(c.Kind) {
			c.Name = stored.Name
			stored.Column = c
		}
		planned := cell{column: int32(i), declared: c.Kind}
		guarded := stored.Kind == etl.KindFloat64 && w.narrowWriter(t, stored.Name) != nil
		if !guarded && (c.Kind == etl.KindNull || c.Kind == stored.Kind) {
			planned.quick = stored.Kind
		}
		cells = append(cells, planned)
	}
	return cells, next, nil
}

// evolve gives a table a new schema, which is undone if the document is refused.
func (w *writer) evolve(t *table, next *schema) error {
	if t.schema != nil && slices.Equal(t.schema.Columns, next.Columns) {
		return nil
	}
	if err := w.checkWidening(t, next); err != nil {
		return err
	}
	w.undo = append(w.undo, schemaUndo{t, t.schema})
	t.schema = next
	return nil
}

// partOf finds the partition for a row's keys.
func (w *writer) partOf(p *plan, keys []etl.Value) (*part, error) {
	s, key := p.stream, w.key[:0]
	for i := range keys {
		v := &keys[i]
		key = append(binary.LittleEndian.AppendUint64(append(key, byte(v.Kind())), uint64(v.Int())), v.Text()...)
	}
	if w.key = key; s.last != nil && string(key) == string(s.key) {
		return s.last, nil
	}
	found := s.parts[string(key)]
	if found == nil {
		fields := make([]etl.Field, len(keys))
		for i, v := range keys {
			fields[i] = etl.F(p.shape.Keys[i], v)
		}
		folder, err := partition.Path(fields)
		if err != nil {
			return nil, err
		}
		if len(s.table.name)+len(folder)+maxFileName > w.limits.path {
			return nil, fmt.Errorf("the partition %.60q is too long for the destination, whose paths have at most %d bytes", folder, w.limits.path)
		}
		// Many values can share a folder, as the timestamps of one minute do.
		if len(s.parts) > 2*len(w.parts)+1024 {
			clear(s.parts)
		}
		found = w.part(partRecord{s.transform, s.table.name, folder})
		found.table, s.parts[string(key)] = s.table, found
	}
	s.last, s.key, w.key = found, key, s.key
	return found, nil
}

// forgetPartitions is for a table whose first rows were refused, since its next ones may have other keys.
func (w *writer) forgetPartitions(t *table) {
	for key := range w.streams {
		if key.table == t {
			delete(w.streams, key)
		}
	}
}
