package pqfile

import (
	"fmt"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/tape"
)

// CellEncoder makes the cells of a [Vector], from values or from the cells of a
// narrower type, by the rules of package schema. It is for one goroutine, and the zero value is ready.
type CellEncoder struct {
	schema.Caster
	nested CellBuilder
}

// Encode returns the cell for a value that the column has accepted, and the size of the text that it refers to.
func (e *CellEncoder) Encode(c *etl.Column, v etl.Value, texts *Texts) (cell uint64, size int, err error) {
	if isNested(c.Kind) {
		e.nested.Reset()
		err := e.Walk(c, v, &e.nested)
		return texts.AddBinary(e.nested.Cell()), len(e.nested.Cell()), err
	}
	leaf, err := e.Cell(c, v)
	switch {
	case err != nil || !IsText(c.Kind):
		return leaf.Word, 0, err
	case c.Kind == etl.KindBinary || c.Kind == etl.KindDecimal:
		return texts.AddBinary(leaf.Text), len(leaf.Text), nil
	}
	cell, ok := texts.Add(leaf.Text)
	if !ok {
		return 0, 0, schema.ErrNotUTF8
	}
	return cell, len(leaf.Text), nil
}

// Convert turns a column's values into those of the type that it has widened to, in place.
func Convert(from, to etl.Column, v Vector, texts *Texts) (_ Vector, err error) {
	var e CellEncoder
	for i, cell := range v.Cells {
		if v.Cells[i], err = e.Convert(&from, &to, cell, texts); err != nil {
			return v, fmt.Errorf("it is stored as %s: %w", from.Type(), err)
		}
	}
	return v, nil
}

// Convert is the function of that name for one cell.
func (e *CellEncoder) Convert(from, to *etl.Column, cell uint64, texts *Texts) (uint64, error) {
	leaf := schema.Cell{Word: cell}
	if IsText(from.Kind) {
		leaf.Text = texts.Text(cell)
	}
	if !isNested(from.Kind) {
		cell, _, err := e.Encode(to, schema.ValueOf(from, leaf), texts)
		return cell, err
	}
	r := NewCellReader(leaf.Text)
	if from.Kind != to.Kind {
		cell, _, err := e.Encode(to, etl.JSON(string(appendJSON(nil, from, &r))), texts)
		return cell, err
	}
	e.nested.Reset()
	err := e.convertNext(from, to, &r)
	return texts.AddBinary(e.nested.Cell()), err
}

// convertNext adds the reader's next value to the nested cell.
func (e *CellEncoder) convertNext(from, to *etl.Column, r *CellReader) error {
	start := *r
	token := r.Next()
	switch {
	case token.Kind == NullToken:
		e.nested.Null()
		return nil
	case token.Kind != OpenToken:
		return e.Walk(to, schema.ValueOf(from, schema.Cell{Word: token.Word, Text: token.Text}), &e.nested)
	case from.Kind != to.Kind:
		*r = start
		return e.Walk(to, etl.JSON(string(appendJSON(nil, from, r))), &e.nested)
	}
	var members []string
	for r.More() {
		members = append(members, r.Value())
	}
	r.Next()
	e.nested.Open()
	defer e.nested.Close()
	if to.Kind == etl.KindList {
		for _, item := range members {
			if err := e.convertNext(&from.Fields[0], &to.Fields[0], new(NewCellReader(item))); err != nil {
				return err
			}
		}
		return nil
	}
	for j := range to.Fields {
		i := slices.IndexFunc(from.Fields, func(f etl.Column) bool { return f.Name == to.Fields[j].Name })
		if i < 0 || i >= len(members) {
			e.nested.Null()
		} else if err := e.convertNext(&from.Fields[i], &to.Fields[j], new(NewCellReader(members[i]))); err != nil {
			return err
		}
	}
	return nil
}

// appendJSON appends the reader's next value. It leaves out a struct's null fields, since most of those were never written.
func appendJSON(dst []byte, c *etl.Column, r *CellReader) []byte {
	token := r.Next()
	switch {
	case token.Kind == NullToken:
		return append(dst, "null"...)
	case token.Kind != OpenToken:
		return schema.AppendJSON(dst, schema.ValueOf(c, schema.Cell{Word: token.Word, Text: token.Text}))
	}
	opener, closer := byte('['), byte(']')
	if c.Kind == etl.KindStruct {
		opener, closer = '{', '}'
	}
	dst = append(dst, opener)
	start := len(dst)
	for i := 0; r.More(); i++ {
		ahead := *r
		if c.Kind == etl.KindStruct && ahead.Next().Kind == NullToken {
			*r = ahead
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		member := &c.Fields[0]
		if c.Kind == etl.KindStruct {
			member = &c.Fields[i]
			dst = append(tape.AppendQuoted(dst, member.Name), ':')
		}
		dst = appendJSON(dst, member, r)
	}
	r.Next()
	return append(dst, closer)
}
