package codec

// A field with the option nested is a declared list or struct. Its cell has a child for
// each of the struct's fields, or one for the list's items, and those are compiled like
// any column. The value is JSON text, with leaves spelt as in a document that has a schema.
// Leaves without a declared type, such as an etl.Value, bring their source's type along.

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/tape"
)

// nest makes c a list or a struct, if its type can be one. within has the types around it.
func (c *cell) nest(f field, within []reflect.Type) error {
	// A type that contains itself has no end, so it is JSON from there on.
	if slices.Contains(within, c.typ) {
		return nil
	}
	within = append(slices.Clip(within), c.typ)
	switch c.op {
	case opSlice, opArray:
		item, err := newCell(field{typ: c.typ.Elem(), options: f.ofItems()}, within)
		c.kind, c.children = etl.KindList, []cell{item}
		return err
	case opStruct:
		return c.nestStruct(within)
	default:
		return nil
	}
}

func (c *cell) nestStruct(within []reflect.Type) error {
	fields, err := fieldsOf(c.typ, true)
	if err != nil {
		return err
	}
	for i, f := range fields {
		f.nested = true
		child, err := newCell(f, within)
		twin := slices.IndexFunc(fields[:i], func(g field) bool { return strings.EqualFold(f.name, g.name) })
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", f.goName, err)
		case twin >= 0:
			return fmt.Errorf("the names %q and %q differ only in case", fields[twin].name, f.name)
		case f.role != "":
			return fmt.Errorf("%s: a field inside a nested value cannot have the option %s", f.goName, f.role)
		}
		c.kind, c.children = etl.KindStruct, append(c.children, child)
	}
	return nil
}

// column returns the cell's declaration.
func (c *cell) column() etl.Column {
	column := etl.Column{Name: c.name, Kind: c.kind, Precision: c.precision, Scale: c.scale}
	for i := range c.children {
		column.Fields = append(column.Fields, c.children[i].column())
	}
	return column
}

// nestedValue converts the field of the struct at onHeap.
func (c *cell) nestedValue(onHeap unsafe.Pointer) (etl.Value, error) {
	text, gathered, err := c.appendJSON(nil, onHeap)
	if err != nil || string(text) == "null" {
		return etl.Value{}, err
	}
	v := etl.JSON(unsafe.String(&text[0], len(text)))
	if gathered == nil || !HasSourceType(*gathered) {
		return v, nil
	}
	// Sinks compare types by address first.
	if last := c.lastGathered.Load(); last != nil && last.Equal(*gathered) {
		return v.WithSourceType(last), nil
	}
	c.lastGathered.Store(gathered)
	return v.WithSourceType(gathered), nil
}

// appendJSON appends the cell's value in the struct or item at base. It returns
// the types of the leaves that have no declaration, or nil if it has met none.
func (c *cell) appendJSON(dst []byte, base unsafe.Pointer) (_ []byte, gathered *etl.Column, err error) {
	if c.children == nil {
		v, err := c.value(base, base)
		if source := v.SourceType(); c.kind == etl.KindNull && source != nil {
			gathered = new(*source)
		} else if c.kind == etl.KindNull && !v.IsNull() {
			gathered = new(etl.Column)
		}
		return schema.AppendJSON(dst, v), gathered, err
	}
	p := c.locate(base)
	if p == nil || (c.nullZero || c.op == opSlice) && reflect.NewAt(c.typ, p).Elem().IsZero() {
		return append(dst, "null"...), nil, nil
	}
	var members []etl.Column
	if c.kind == etl.KindStruct {
		dst, members, err = c.appendFields(dst, p)
	} else {
		dst, members, err = c.appendItems(dst, p)
	}
	if members != nil {
		gathered = &etl.Column{Fields: members}
	}
	return dst, gathered, err
}

func (c *cell) appendFields(dst []byte, p unsafe.Pointer) (_ []byte, fields []etl.Column, err error) {
	dst = append(dst, '{')
	for i := range c.children {
		child := &c.children[i]
		if i > 0 {
			dst = append(dst, ',')
		}
		var gathered *etl.Column
		dst, gathered, err = child.appendJSON(append(tape.AppendQuoted(dst, child.name), ':'), p)
		if err != nil {
			return dst, nil, under("."+child.name, err)
		}
		if gathered != nil {
			gathered.Name = child.name
			fields = append(fields, *gathered)
		}
	}
	return append(dst, '}'), fields, nil
}

func (c *cell) appendItems(dst []byte, p unsafe.Pointer) (_ []byte, item []etl.Column, err error) {
	items := reflect.NewAt(c.typ, p).Elem()
	dst = append(dst, '[')
	for i := range items.Len() {
		if i > 0 {
			dst = append(dst, ',')
		}
		var gathered *etl.Column
		dst, gathered, err = c.children[0].appendJSON(dst, items.Index(i).Addr().UnsafePointer())
		switch {
		case err != nil:
			return dst, nil, under(fmt.Sprintf("[%d]", i), err)
		case gathered == nil:
		case item == nil:
			gathered.Name = ""
			item = []etl.Column{*gathered}
		default:
			item[0] = CommonType(item[0], *gathered)
		}
	}
	return append(dst, ']'), item, nil
}
