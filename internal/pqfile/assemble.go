package pqfile

import (
	"errors"

	"github.com/etl/etl"
)

// assembler puts the values of one stored list, struct or leaf together again from the
// entries of its leaves. All leaves below a node agree on whether it is null, empty or
// goes on, so the first answers for them all. A nil assembler gives nulls.
type assembler struct {
	stored *node
	// children are in the order of the wanted type.
	children []*assembler
	// cursors are the leaves that are read below the node.
	cursors []*cursor
	// unwanted says that the one cursor is read only to learn the shape of what encloses the node.
	unwanted bool
}

// newAssembler takes a stored node that is [readable] as the wanted one.
func newAssembler(g *RowGroup, stored, want *node) (*assembler, error) {
	if stored.leaf != nil {
		return newLeafAssembler(g, stored, want.Kind)
	}
	a := &assembler{stored: stored, children: make([]*assembler, len(want.Fields))}
	for i := range a.children {
		from := storedChild(stored, want, i)
		if from == nil {
			continue
		}
		child, err := newAssembler(g, from, want.children[i])
		if err != nil {
			return nil, err
		}
		a.children[i], a.cursors = child, append(a.cursors, child.cursors...)
	}
	if len(a.cursors) > 0 {
		return a, nil
	}
	// None of the struct's stored fields is wanted, but only they tell it from a null.
	c, err := newCursor(g, stored.firstLeaf, etl.KindNull)
	a.cursors, a.unwanted = []*cursor{c}, true
	return a, err
}

func newLeafAssembler(g *RowGroup, stored *node, kind etl.Kind) (*assembler, error) {
	if stored.Kind == etl.KindNull {
		kind = etl.KindNull
	}
	c, err := newCursor(g, stored.firstLeaf, kind)
	return &assembler{stored: stored, cursors: []*cursor{c}}, err
}

// storedChild returns the part of a stored list or struct that goes with want.children[i], or nil.
func storedChild(stored, want *node, i int) *node {
	if stored.Kind == etl.KindList {
		return stored.children[0]
	}
	return counterpart(stored.children, want.children, i)
}

// isNull reports whether the next value is.
func (a *assembler) isNull() bool { return a.cursors[0].definition() < a.stored.defined }

// skip passes over the entries that mark the place of a null or an empty list.
func (a *assembler) skip() {
	for _, c := range a.cursors {
		c.advance()
	}
}

// addValue adds the next value to a cell.
func (a *assembler) addValue(cell *CellBuilder) {
	if a == nil {
		cell.Null()
		return
	}
	first := a.cursors[0]
	switch {
	case a.isNull():
		cell.Null()
		a.skip()
	case a.stored.leaf != nil:
		first.addValue(cell)
	case a.unwanted:
		cell.Open()
		cell.Close()
		first.advance()
		for first.repetition() > a.stored.lists {
			first.advance()
		}
	case a.stored.Kind == etl.KindStruct:
		cell.Open()
		for _, field := range a.children {
			field.addValue(cell)
		}
		cell.Close()
	case first.definition() == a.stored.defined:
		cell.Open()
		cell.Close()
		a.skip()
	default:
		cell.Open()
		a.children[0].addValue(cell)
		for first.repetition() > a.stored.lists {
			a.children[0].addValue(cell)
		}
		cell.Close()
	}
}

// err returns what has gone wrong with any leaf. The values since then are meaningless.
func (a *assembler) err() error {
	for _, c := range a.cursors {
		if c.err != nil {
			return c.err
		}
	}
	return nil
}

// cursor steps through the entries of one leaf, of which it decodes at most a page at a time.
// Past the end, and after an error, it shows a null that starts a row, which ends every loop.
type cursor struct {
	decode  decoder
	kind    etl.Kind
	defined int16
	// left is the number of entries that are not yet decoded.
	left int64
	err  error

	decoded entries
	// The cell of a text has the two ends of its bytes in texts.
	texts       []byte
	entry, cell int
}

const cursorEntries = 1024

func newCursor(g *RowGroup, leaf int, kind etl.Kind) (*cursor, error) {
	cr, err := g.leafReader(leaf)
	if err != nil {
		return nil, err
	}
	c := &cursor{kind: kind, defined: cr.Descriptor().MaxDefinitionLevel(), left: g.entries(leaf)}
	c.decode = newDecoder(cr, kind, func(text string) uint64 {
		start := len(c.texts)
		c.texts = append(c.texts, text...)
		return uint64(start)<<32 | uint64(len(c.texts))
	})
	return c, nil
}

// ready reports whether there is an entry, and decodes more if need be.
func (c *cursor) ready() bool {
	if c.entry == len(c.decoded.Levels) && c.left > 0 && c.err == nil {
		c.decoded = entries{Vector{c.decoded.Levels[:0], c.decoded.Cells[:0]}, c.decoded.repeats[:0]}
		c.texts, c.entry, c.cell = c.texts[:0], 0, 0
		c.err = c.decode(&c.decoded, int(min(c.left, cursorEntries)))
		c.left -= int64(len(c.decoded.Levels))
	}
	return c.entry < len(c.decoded.Levels) && c.err == nil
}

func (c *cursor) definition() int16 {
	if !c.ready() {
		return -1
	}
	return c.decoded.Levels[c.entry]
}

func (c *cursor) repetition() int16 {
	if !c.ready() || len(c.decoded.repeats) == 0 {
		return 0
	}
	return c.decoded.repeats[c.entry]
}

func (c *cursor) advance() {
	if !c.ready() {
		c.fail(errEndsEarly)
		return
	}
	if c.decoded.Levels[c.entry] == c.defined {
		c.cell++
	}
	c.entry++
}

// addValue is for an entry that is not null.
func (c *cursor) addValue(cell *CellBuilder) {
	switch word := c.decoded.Cells[c.cell]; {
	case c.kind == etl.KindNull:
		c.fail(errNotOnlyNull)
	case IsText(c.kind):
		cell.Text(view(c.texts[word>>32 : uint32(word)]))
	default:
		cell.Word(word)
	}
	c.advance()
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

var errNotOnlyNull = errors.New("it has values, where there have only been nulls")
