package table

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
)

// matrix turns packed rows into columns. It first lays the cells out column by column
// with a gap for each null, and then closes the gaps, since Parquet stores only values.
// It has a spare column for cells that the layout leaves out, and a spare row for rows
// that are superseded, so that the inner loop has no test for either.
type matrix struct {
	stride int
	cells  []uint64
	nulls  []bool
	gaps   []bool // by column
	levels []int16
	ones   []int16 // the levels of every column without nulls
}

func (m *matrix) reset(columns, rows int) {
	// An odd number of cache lines keeps the columns from evicting each other.
	m.stride = (rows+7)/8*8 | 8
	size := (columns + 1) * m.stride
	m.cells, m.nulls = slices.Grow(m.cells[:0], size)[:size], slices.Grow(m.nulls[:0], size)[:size]
	m.gaps, m.levels = append(m.gaps[:0], make([]bool, columns+1)...), m.levels[:0]
	for len(m.ones) < rows {
		m.ones = append(m.ones, 1)
	}
}

func (m *matrix) setNull(column int32, row int) {
	start := int(column) * m.stride
	if !m.gaps[column] {
		m.gaps[column] = true
		clear(m.nulls[start : start+m.stride])
	}
	m.nulls[start+row] = true
}

// read takes one packed row from chunk, and returns the rest.
func (m *matrix) read(chunk []byte, plans []*rowPlan, row int) []byte {
	number, at := binary.Uvarint(chunk)
	p, cells, stride := plans[number], m.cells[row:], m.stride
	for _, column := range p.targets {
		cell := chunk[at : at+maxCellBytes]
		size := uint(cell[0])
		if size == 0 {
			m.setNull(column, row)
			at++
			continue
		}
		// The two shifts clear all but size-1 bytes, without ever being as wide as the word.
		half := (4*size - 4) & 63
		cells[int(column)*stride] = binary.LittleEndian.Uint64(cell[1:]) &^ (^uint64(0) << half << half)
		at += int(size)
	}
	for _, column := range p.absent {
		m.setNull(column, row)
	}
	return chunk[at:]
}

// vector closes a column's gaps.
func (m *matrix) vector(column, rows int, kind etl.Kind) pqfile.Vector {
	start := column * m.stride
	v := pqfile.Vector{Levels: m.ones[:rows], Cells: m.cells[start : start+rows]}
	if m.gaps[column] {
		m.levels = append(m.levels, v.Levels...)
		v.Levels = m.levels[len(m.levels)-rows:]
		n := 0
		for row, null := range m.nulls[start : start+rows] {
			if null {
				v.Levels[row] = 0
			} else {
				v.Cells[n] = v.Cells[row]
				n++
			}
		}
		v.Cells = v.Cells[:n]
	}
	if schema.IsFloat(kind) {
		for i, word := range v.Cells {
			v.Cells[i] = bits.ReverseBytes64(word)
		}
	}
	return v
}

// unpack turns a row buffer into columns, which are valid until the next call. It leaves
// out superseded documents, and returns the others.
func (m *matrix) unpack(r *rowBuffer, from *memtable, layout *pqfile.Layout, superseded bitset) (*pqfile.Batch, []docRows) {
	m.reset(len(layout.Columns), r.rows+1)
	var chunk []byte
	chunks, kept, row := append(r.chunks, r.chunk), r.docs[:0], 0
	for _, d := range r.docs {
		at, step := r.rows, 0
		if !superseded.has(d.doc) {
			at, step = row, 1
			row += int(d.rows)
			kept = append(kept, d)
		}
		for range d.rows {
			for len(chunk) == 0 {
				chunk, chunks = chunks[0], chunks[1:]
			}
			chunk = m.read(chunk, from.plans, at)
			at += step
		}
	}
	b := &pqfile.Batch{Rows: row, Texts: &from.texts, Vectors: make([]pqfile.Vector, len(layout.Columns))}
	for i, c := range layout.Columns {
		b.Vectors[i] = m.vector(i, row, c.Kind)
	}
	return b, kept
}
