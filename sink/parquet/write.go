package parquet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
)

// document is a result on its way into a generation. Nothing but schemas
// changes until all its rows are packed, so a refusal has little to undo.
//
// A packed row is its plan's number as a varint, then the automatic columns and
// the plan's stored cells. A cell is a zero byte for null, or else a byte with
// the cell's length and as many low bytes of its word as are needed.
type document struct {
	transform string
	seed      uint64
	call      uint64
	lastPlan  *plan

	stamp     stamp
	automatic []byte
	packed    []byte
	rows      []packedRow
	undo      []schemaUndo
	key       []byte
}

type packedRow struct {
	part *part
	end  int // in document.packed
	// weight is the memory that the row takes in a row group, before encoding.
	weight int
}

type schemaUndo struct {
	table  *table
	schema *schema
}

const maxCellBytes = 9

// putCell needs room for maxCellBytes, and returns where the next cell goes.
func putCell(buf []byte, at int, word uint64) int {
	size := (bits.Len64(word) + 15) / 8
	cell := buf[at : at+maxCellBytes]
	cell[0] = byte(size)
	binary.LittleEndian.PutUint64(cell[1:], word)
	return at + size
}

// Write implements [etl.Writer].
func (w *writer) Write(ctx context.Context, results []etl.Result) error {
	w.call++
	for i := range results {
		r := &results[i]
		if r.Transform != w.transform || w.seed == 0 {
			w.transform, w.seed, w.lastPlan = r.Transform, w.seedOf(r.Transform), nil
		}
		w.packed, w.rows = w.packed[:0], w.rows[:0]
		if r.Err == nil && !r.Deleted && len(r.Rows) > 0 {
			if err := w.packRows(ctx, r); err != nil {
				var refused refusal
				if !errors.As(err, &refused) {
					return err
				}
				r.Err = refused.error
				w.rollBack()
			}
			w.undo = w.undo[:0]
		}
		if r.Err != nil && w.cfg.History {
			continue
		}
		if err := w.accept(ctx, r); err != nil {
			return err
		}
		if w.filling.size() >= min(w.room, w.limits.generation) {
			if err := w.makeRoom(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) seedOf(transform string) uint64 {
	return xxh3.HashString(w.env.StateID+"\x00"+transform) | 1
}

func (w *writer) hash(id string, seed uint64) xxh3.Uint128 {
	h := xxh3.HashString128Seed(id, seed)
	h.Hi &^= w.ignoredKeyBits
	return h
}

func (w *writer) rollBack() {
	for _, u := range slices.Backward(w.undo) {
		if u.table.schema = u.schema; u.schema == nil {
			w.forgetPartitions(u.table)
		}
	}
	w.rows = w.rows[:0]
}

// accept moves the packed rows, if any, to their partitions.
func (w *writer) accept(ctx context.Context, r *etl.Result) error {
	g := w.filling
	doc := w.docs.add(w.hash(r.Doc.ID, w.seed))
	start := 0
	for _, row := range w.rows {
		p := row.part
		if p.id == 0 {
			if err := w.enrol(ctx, p); err != nil {
				return err
			}
		}
		if w.cfg.History && p.lastDoc != doc+1 {
			g.placed = append(g.placed, uint32(p.id))
		}
		p.lastDoc = doc + 1
		g.append(p, doc, w.packed[start:row.end], row.weight, w.limits.rowGroup)
		start = row.end
	}
	if w.cfg.History {
		if len(w.rows) == 0 {
			w.stamp = w.stampOf(r)
		}
		g.versions = append(g.versions, version{w.stamp, noDoc, uint32(len(g.placed))})
	}
	return nil
}

// stamp holds the words of a result's automatic columns.
type stamp struct {
	id       uint32
	timeless bool
	modified int64
	version  uint64
}

func (w *writer) stampOf(r *etl.Result) stamp {
	return stamp{uint32(w.filling.texts.AddBinary(r.Doc.ID)), r.Doc.Modified.IsZero(), r.Doc.Modified.Unix(), r.Version}
}

func (w *writer) packAutomatic(s stamp, deleted bool) {
	buf := slices.Grow(w.automatic[:0], 4*maxCellBytes)[:4*maxCellBytes]
	at := putCell(buf, 0, uint64(s.id))
	if s.timeless {
		buf[at] = 0
		at++
	} else {
		at = putCell(buf, at, uint64(s.modified))
	}
	if w.cfg.History {
		at = putCell(buf, putCell(buf, at, s.version), uint64(etl.Bool(deleted).Int()))
	}
	w.automatic = buf[:at]
}

func (w *writer) packRows(ctx context.Context, r *etl.Result) (err error) {
	if !utf8.ValidString(r.Doc.ID) {
		return refusal{errors.New("the document's id is not valid UTF-8")}
	}
	w.stamp = w.stampOf(r)
	w.packAutomatic(w.stamp, false)
	for i := 0; i < len(r.Rows); {
		row, p := &r.Rows[i], w.lastPlan
		if p == nil || p.shape != row.Shape || p.schema != p.stream.table.schema {
			if p, err = w.plan(ctx, row.Shape); err != nil {
				return err
			}
			w.lastPlan = p
		}
		next, err := w.packRow(p, row, r.Doc.ID)
		if err == nil && next != nil {
			// The row is packed again, by a new plan.
			err = w.evolve(p.stream.table, next)
		} else {
			i++
		}
		if err != nil {
			return refuse(row.Shape.Table, err)
		}
	}
	return nil
}

// packRow adds a row to the document, unless it needs another schema, which it then returns.
func (w *writer) packRow(p *plan, row *etl.Row, id string) (next *schema, err error) {
	cells, values, texts := p.cells, row.Values, &w.filling.texts
	if len(values) != len(cells) || len(row.Keys) != len(p.shape.Keys) {
		return nil, errors.New("a row's values do not line up with its shape")
	}
	if p.call != w.call {
		// The strings of an earlier call may have been freed, and their addresses used again.
		for i := range cells {
			cells[i].size = -1
		}
		p.call = w.call
	}
	buf := append(binary.AppendUvarint(w.packed, uint64(p.number)), w.automatic...)
	at, weight := len(buf), len(id)
	buf = slices.Grow(buf, len(cells)*maxCellBytes)
	buf = buf[:cap(buf)]
	for i := range cells {
		c, v := &cells[i], &values[i]
		// The common cases come first; they must give what column.accept would.
		switch kind := v.Kind(); {
		case kind == etl.KindNull && c.column >= 0:
			buf[at] = 0
			at++
			continue
		case kind == etl.KindString:
			s := v.Text()
			if weight += len(s); c.quick == etl.KindString {
				ok := true
				if address := uintptr(unsafe.Pointer(unsafe.StringData(s))); address != c.text || len(s) != c.size {
					c.text, c.size = address, len(s)
					if c.word = uint64(w.stamp.id); s != id {
						c.word, ok = texts.Add(s)
					}
				}
				if ok {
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
			if uint64(v.Int())+1<<53 > 1<<54 {
				break
			}
			if c.quick == etl.KindInt64 {
				at = putCell(buf, at, uint64(v.Int()))
				continue
			}
			if c.quick == etl.KindFloat64 {
				at = putCell(buf, at, floatWord(float64(v.Int())))
				continue
			}
		case kind != c.quick || kind == etl.KindNull || kind >= etl.KindDecimal:
			weight += len(v.Text())
		case isFloat(kind):
			at = putCell(buf, at, floatWord(v.Float()))
			continue
		default:
			at = putCell(buf, at, uint64(v.Int()))
			continue
		}
		if c.column < 0 {
			err = checkRepeat(c, *v, row, id)
		} else {
			var word uint64
			word, next, err = w.convert(p, c, *v, next)
			at = putCell(buf, at, word)
		}
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", p.shape.Columns[i].Name, err)
		}
	}
	if next != nil {
		return next, nil
	}
	part, err := w.partOf(p, row.Keys)
	w.packed, w.rows = buf[:at], append(w.rows, packedRow{part, at, weight + len(p.schema.Columns)*cellBytes})
	return nil, err
}

// convert is the general way from a value to its word. It notes a change of the column in next, which may start as nil.
func (w *writer) convert(p *plan, c *cell, v etl.Value, next *schema) (uint64, *schema, error) {
	stored := p.schema.Columns[c.column]
	changed, v, err := stored.accept(v, c.declared)
	if err != nil {
		return 0, nil, w.withRemedy(p.stream.table, err)
	}
	if changed.Kind == etl.KindFloat64 {
		if err := w.checkFraction(p.stream.table, stored.Name, v); err != nil {
			return 0, nil, err
		}
	}
	if changed != stored {
		if next == nil {
			next = p.schema.clone()
		}
		next.Columns[c.column] = changed
	}
	word, err := word(v, changed, &w.filling.texts)
	return word, next, err
}

// spellsID reports whether a value is the id as a document may hold it: as text, a number or MongoDB's ObjectId.
func spellsID(v etl.Value, id string) bool {
	if v.Kind() == etl.KindJSON {
		return v.Text() == `{"$oid":"`+id+`"}`
	}
	return (v.Kind() == etl.KindString || v.Kind() == etl.KindInt64) && v.String() == id
}

// checkRepeat allows a column with the name of the id column or of a partition key, if leaving it out loses nothing.
func checkRepeat(c *cell, v etl.Value, row *etl.Row, id string) error {
	switch {
	case c.key < 0 && !spellsID(v, id):
		return errors.New("the name is taken by the document's id; rename the column, or give the table another id column")
	case c.key >= 0 && (!v.Equal(row.Keys[c.key]) || v.Kind() == etl.KindTimestamp):
		return errors.New("the name is taken by a partition key with another value")
	}
	return nil
}
