package table

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
)

// packer checks a result's rows and turns them into bytes.
//
// Every value becomes a 64-bit word: a number, or a reference to the memtable's texts.
// A packed row is the number of its rowPlan as a varint, then a cell for each automatic
// column and each stored column of the plan. A cell is a zero byte for null. Otherwise
// it is a byte with the cell's length, and as many low bytes of the word as are needed.
//
// A document is stored whole or not at all. Nothing but schemas changes until all its
// rows are packed, so a refusal has only those to undo.
type packer struct {
	hasher
	tables     *tableSet
	partitions *partitionSet

	// call counts the calls of Write.
	call      uint64
	transform string
	seed      uint64 // the transform's
	doc       packedDoc
	undo      []schemaUndo
}

// packedDoc is one result. It has no rows if it is a delete or a dead letter.
type packedDoc struct {
	hash xxh3.Uint128
	// stamp is set only if there are rows.
	stamp stamp
	bytes []byte
	rows  []packedRow
}

type packedRow struct {
	partition *partition
	end       int // in packedDoc.bytes
	// weight is the memory that the row takes in a row group, before encoding.
	weight int
}

type schemaUndo struct {
	table  *table
	schema *schema.Schema
}

// A refusal makes a document a dead letter. Any other error fails the commit.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(table string, err error) error { return refusal{fmt.Errorf("table %.60q: %w", table, err)} }

const maxCellBytes = 9

// putCell needs room for maxCellBytes, and returns where the next cell goes.
func putCell(buf []byte, at int, word uint64) int {
	size := (bits.Len64(word) + 15) / 8
	cell := buf[at : at+maxCellBytes]
	cell[0] = byte(size)
	binary.LittleEndian.PutUint64(cell[1:], word)
	return at + size
}

func putNull(buf []byte, at int) int {
	buf[at] = 0
	return at + 1
}

// floatWord reverses the bytes, so that a round number's zeros are the ones that a cell leaves out.
func floatWord(f float64) uint64 { return bits.ReverseBytes64(math.Float64bits(f)) }

// stamp holds the words of a result's automatic columns.
type stamp struct {
	id                uint32
	timeless, deleted bool
	modified          int64
	version           uint64
}

func newStamp(m *memtable, r *etl.Result) stamp {
	id := uint32(m.texts.AddBinary(r.Doc.ID))
	return stamp{id: id, timeless: r.Doc.Modified.IsZero(), modified: r.Doc.Modified.Unix(), version: r.Version}
}

// startRow begins a row at the end of buf. It returns buf with room for all the plan's cells, and where the next one goes.
func startRow(buf []byte, plan *rowPlan, s *stamp) (_ []byte, at int) {
	buf = binary.AppendUvarint(buf, uint64(plan.number))
	at = len(buf)
	buf = slices.Grow(buf, (plan.automatic+len(plan.cells))*maxCellBytes)
	buf = buf[:cap(buf)]
	at = putCell(buf, at, uint64(s.id))
	if s.timeless {
		at = putNull(buf, at)
	} else {
		at = putCell(buf, at, uint64(s.modified))
	}
	if plan.automatic > schema.VersionColumn {
		at = putCell(buf, at, s.version)
		at = putCell(buf, at, uint64(etl.Bool(s.deleted).Int()))
	}
	return buf, at
}

// pack returns a result in a form that is valid until the next call. If the tables cannot hold it, pack sets r.Err.
func (p *packer) pack(ctx context.Context, m *memtable, r *etl.Result) (*packedDoc, error) {
	if r.Transform != p.transform || p.seed == 0 {
		p.transform, p.seed = r.Transform, p.seedOf(r.Transform)
		m.lastPlan = nil
	}
	doc := &p.doc
	doc.hash = p.hash(r.Doc.ID, p.seed)
	doc.bytes, doc.rows = doc.bytes[:0], doc.rows[:0]
	hasRows := r.Err == nil && !r.Deleted && len(r.Rows) > 0
	if !hasRows {
		return doc, nil
	}
	p.undo = p.undo[:0]
	if err := p.packRows(ctx, m, r); err != nil {
		refused, ok := errors.AsType[refusal](err)
		if !ok {
			return nil, err
		}
		r.Err = refused.error
		p.rollBack()
	}
	for _, row := range doc.rows {
		if !row.partition.registered {
			if err := p.partitions.register(ctx, row.partition); err != nil {
				return nil, err
			}
		}
	}
	return doc, nil
}

func (p *packer) rollBack() {
	for _, u := range slices.Backward(p.undo) {
		u.table.Schema = u.schema
		if u.schema == nil {
			p.partitions.dropCaches(u.table)
		}
	}
	p.doc.rows = p.doc.rows[:0]
}

func (p *packer) packRows(ctx context.Context, m *memtable, r *etl.Result) (err error) {
	if !utf8.ValidString(r.Doc.ID) {
		return refusal{errors.New("the document's id is not valid UTF-8")}
	}
	p.doc.stamp = newStamp(m, r)
	for i := 0; i < len(r.Rows); {
		row, plan := &r.Rows[i], m.lastPlan
		if plan == nil || plan.shape != row.Shape || plan.outdated() {
			if plan, err = p.planFor(ctx, m, row.Shape); err != nil {
				return err
			}
			m.lastPlan = plan
		}
		weight, next, err := p.packRow(plan, row, r.Doc.ID, &m.texts)
		if err != nil {
			return refuse(row.Shape.Table, err)
		}
		if next != nil {
			if err := p.evolve(plan.table, next); err != nil {
				return err
			}
			continue // The same row is packed again, by a new plan.
		}
		partition, err := p.partitions.forRow(ctx, plan.partitions, row)
		if err != nil {
			return err
		}
		p.doc.rows = append(p.doc.rows, packedRow{partition, len(p.doc.bytes), weight})
		i++
	}
	return nil
}

// planFor returns the plan for a shape. Making one may extend the table's schema.
func (p *packer) planFor(ctx context.Context, m *memtable, shape *etl.Shape) (*rowPlan, error) {
	key := rowPlanKey{p.transform, shape}
	if plan := m.planByShape[key]; plan != nil && !plan.outdated() {
		return plan, nil
	}
	if shape.Event {
		return nil, refuse(shape.Table, errors.New("a row needs a partition: call loadTo with partitionBy(...) or noPartition() before the row (in Go, Output.Write, not Send)"))
	}
	t, err := p.tables.forRow(ctx, shape.Table)
	if err != nil {
		return nil, err
	}
	next, bindings, err := t.Schema.Bind(shape, t.Settings)
	if err != nil {
		return nil, refuse(shape.Table, t.WithRemedy(err))
	}
	if err := p.evolve(t, next); err != nil {
		return nil, err
	}
	plan := m.addPlan(newRowPlan(t, bindings))
	plan.shape, plan.partitions = shape, p.partitions.cache(p.transform, t)
	m.planByShape[key] = plan
	return plan, nil
}

// evolve gives a table a new schema, which is undone if the document is refused.
func (p *packer) evolve(t *table, next *schema.Schema) error {
	if next == t.Schema {
		return nil
	}
	if err := t.CheckChange(next); err != nil {
		return refuse(t.Name, err)
	}
	p.undo = append(p.undo, schemaUndo{t, t.Schema})
	t.Schema = next
	return nil
}

// packRow appends a row to the document's bytes, unless it needs another schema, which it then returns.
func (p *packer) packRow(plan *rowPlan, row *etl.Row, id string, texts *pqfile.Texts) (weight int, next *schema.Schema, err error) {
	cells, values := plan.cells, row.Values
	if len(values) != len(cells) || len(row.Keys) != len(plan.shape.Keys) {
		return 0, nil, errors.New("a row's values do not line up with its shape")
	}
	if plan.call != p.call {
		// The strings of an earlier call may have been freed, and their addresses used again.
		for i := range cells {
			cells[i].size = -1
		}
		plan.call = p.call
	}
	buf, at := startRow(p.doc.bytes, plan, &p.doc.stamp)
	weight = len(id) + len(plan.schema.Columns)*pqfile.CellBytes
	for i := range cells {
		c, v := &cells[i], &values[i]
		// The common cases are done here, and must give what convert would. The others leave the switch.
		switch kind := v.Kind(); {
		case kind == etl.KindNull && c.Column >= 0:
			at = putNull(buf, at)
			continue
		case kind == etl.KindString:
			s := v.Text()
			weight += len(s)
			if c.quick == etl.KindString {
				address, valid := uintptr(unsafe.Pointer(unsafe.StringData(s))), true
				if address != c.text || len(s) != c.size {
					c.text, c.size, c.word = address, len(s), uint64(p.doc.stamp.id)
					if s != id {
						c.word, valid = texts.Add(s)
					}
				}
				if valid {
					at = putCell(buf, at, c.word)
					continue
				}
				c.size = -1
			} else if c.quick == etl.KindTimestamp {
				if t, ok := isotime.Parse(s); ok {
					at = putCell(buf, at, uint64(t.UnixMicro()))
					continue
				}
			}
		case kind == etl.KindInt64:
			// A float64 holds every integer up to 2^53 exactly. The schema has to know of larger ones.
			small := uint64(v.Int())+1<<53 <= 1<<54
			if small && c.quick == etl.KindInt64 {
				at = putCell(buf, at, uint64(v.Int()))
				continue
			}
			if small && c.quick == etl.KindFloat64 {
				at = putCell(buf, at, floatWord(float64(v.Int())))
				continue
			}
		case kind != c.quick || kind == etl.KindNull || kind >= etl.KindDecimal:
			weight += len(v.Text())
		case schema.IsFloat(kind):
			at = putCell(buf, at, floatWord(v.Float()))
			continue
		default:
			at = putCell(buf, at, uint64(v.Int()))
			continue
		}
		if c.Column < 0 {
			err = c.CheckRepeat(*v, id, row.Keys)
		} else {
			var word uint64
			word, next, err = convert(plan, c, *v, next, texts)
			at = putCell(buf, at, word)
		}
		if err != nil {
			return 0, nil, fmt.Errorf("column %q: %w", plan.shape.Columns[i].Name, err)
		}
	}
	if next == nil {
		p.doc.bytes = buf[:at]
	}
	return weight, next, nil
}

// convert is the general way from a value to its word. It notes a change of the column in next, which may start as nil.
func convert(plan *rowPlan, c *cellPlan, v etl.Value, next *schema.Schema, texts *pqfile.Texts) (uint64, *schema.Schema, error) {
	stored := plan.schema.Columns[c.Column]
	changed, v, err := stored.Accept(v, c.Declared)
	if err != nil {
		return 0, nil, plan.table.WithRemedy(err)
	}
	if changed.Kind == etl.KindFloat64 {
		if err := plan.table.CheckFraction(stored.Name, v); err != nil {
			return 0, nil, err
		}
	}
	if !changed.Equal(stored) {
		if next == nil {
			next = plan.schema.Clone()
		}
		next.Columns[c.Column] = changed
	}
	word, err := wordOf(v, changed, texts)
	return word, next, err
}

// wordOf is for a value that has the column's kind.
func wordOf(v etl.Value, c schema.Column, texts *pqfile.Texts) (uint64, error) {
	switch c.Kind {
	case etl.KindFloat32, etl.KindFloat64:
		return floatWord(v.Float()), nil
	case etl.KindDecimal:
		unscaled, err := c.Unscaled(v.Text())
		return texts.AddBinary(string(unscaled[:])), err
	case etl.KindBinary:
		return texts.AddBinary(v.Text()), nil
	case etl.KindString:
		if ref, ok := texts.Add(v.Text()); ok {
			return ref, nil
		}
		return 0, errors.New("the text is not valid UTF-8")
	default:
		return uint64(v.Int()), nil
	}
}
