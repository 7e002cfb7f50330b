package pqfile

import (
	"encoding/binary"
	"errors"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// entries is a stretch of one leaf. Its Levels are definition levels, and it has a cell
// for each that is the leaf's highest. For a flat column that is just the column's Vector.
type entries struct {
	Vector
	// repeats has the repetition levels, or is nil for a leaf outside any list.
	repeats []int16
}

// chunk is what one leaf holds in one row group, ready to be written.
type chunk struct {
	entries
	leaf  *schema.Column
	texts *Texts
}

// shredder takes columns apart into their leaves. It undoes what an [assembler] does.
type shredder struct {
	// leaves has the entries of a nested column, from its first leaf on.
	leaves    []entries
	firstLeaf int
	texts     Texts
	words     []uint64
}

// shred calls write for each leaf of a top-level column, in the schema's order.
func (s *shredder) shred(column *node, v Vector, texts *Texts, write func(chunk) error) error {
	if column.defined == 0 && len(v.Cells) < len(v.Levels) {
		return errors.New("it is required, and has a null")
	}
	defer s.texts.Reset()
	if column.leaf != nil {
		return write(s.chunk(column, entries{Vector: v}, texts))
	}
	s.leaves, s.firstLeaf = resize(s.leaves, column.endLeaf-column.firstLeaf), column.firstLeaf
	for i, e := range s.leaves {
		s.leaves[i] = entries{Vector{e.Levels[:0], e.Cells[:0]}, e.repeats[:0]}
	}
	for _, level := range v.Levels {
		if level == 0 {
			s.addAbsent(column, 0, 0)
			continue
		}
		cell := NewCellReader(texts.Text(v.Cells[0]))
		s.addValue(column, &cell, 0)
		v.Cells = v.Cells[1:]
	}
	return s.writeLeaves(column, write)
}

func (s *shredder) writeLeaves(n *node, write func(chunk) error) error {
	if n.leaf != nil {
		e := s.leaves[n.firstLeaf-s.firstLeaf]
		if n.lists == 0 {
			e.repeats = nil
		}
		return write(s.chunk(n, e, &s.texts))
	}
	for _, child := range n.children {
		if err := s.writeLeaves(child, write); err != nil {
			return err
		}
	}
	return nil
}

// addAbsent gives each leaf below a null or an empty list the one entry that marks its place.
func (s *shredder) addAbsent(n *node, defined, repeat int16) {
	for i := n.firstLeaf; i < n.endLeaf; i++ {
		e := &s.leaves[i-s.firstLeaf]
		e.Levels, e.repeats = append(e.Levels, defined), append(e.repeats, repeat)
	}
}

// addValue takes one value from a cell. repeat is the repetition level of the first entry that it adds to each leaf.
func (s *shredder) addValue(n *node, cell *CellReader, repeat int16) {
	token := cell.Next()
	switch {
	case token.Kind == NullToken:
		s.addAbsent(n, n.defined-1, repeat)
	case n.leaf != nil:
		if token.Kind == TextToken {
			token.Word = s.texts.addAs(n.Kind, token.Text)
		}
		e := &s.leaves[n.firstLeaf-s.firstLeaf]
		e.Levels, e.repeats, e.Cells = append(e.Levels, n.defined), append(e.repeats, repeat), append(e.Cells, token.Word)
	case n.Kind == etl.KindStruct:
		for _, field := range n.children {
			if cell.More() {
				s.addValue(field, cell, repeat)
			} else {
				s.addAbsent(field, n.defined, repeat)
			}
		}
		cell.Next()
	default:
		if !cell.More() {
			s.addAbsent(n, n.defined, repeat)
		}
		for cell.More() {
			s.addValue(n.children[0], cell, repeat)
			repeat = n.lists + 1
		}
		cell.Next()
	}
}

// chunk gives a leaf's cells the form of its Parquet type, where a format's [Options] have made the two differ.
func (s *shredder) chunk(n *node, e entries, texts *Texts) chunk {
	asBytes := n.leaf.PhysicalType() == parquet.Types.FixedLenByteArray
	switch {
	case n.Kind == etl.KindUint64 && asBytes:
		s.words = resize(s.words, len(e.Cells))
		var decimal [decimalBytes]byte
		for i, cell := range e.Cells {
			binary.BigEndian.PutUint64(decimal[8:], cell)
			s.words[i] = s.texts.AddBinary(view(decimal[:]))
		}
		e.Cells, texts = s.words, &s.texts
	case n.Kind == etl.KindDecimal && !asBytes:
		s.words = resize(s.words, len(e.Cells))
		for i, cell := range e.Cells {
			s.words[i] = binary.BigEndian.Uint64(texts.At(cell)[8:])
		}
		e.Cells = s.words
	}
	return chunk{e, n.leaf, texts}
}
