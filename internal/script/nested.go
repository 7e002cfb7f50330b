package script

// An object or array goes into a row as JSON text. One that the script has built has no
// source type as a whole, but its members may have. For a table, their types are gathered
// in the form that package codec describes.

import (
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/codec"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/tape"
)

// A nestedWriter writes the value of one column.
type nestedWriter struct {
	*converter
	column string
	// forTable means that numbers keep their own digits. typed means that types are gathered.
	forTable, typed bool
	text            []byte
}

// nested converts an object or array.
func (c *converter) nested(column string, o *goja.Object, forTable bool) etl.Value {
	const maxKeptBytes = 1 << 20
	w := nestedWriter{c, column, forTable, forTable && c.views.origins.typed, c.json[:0]}
	c.json = nil
	var source *etl.Column
	if v := c.views.unchanged(o); v != nil {
		source = w.copyView(v)
	} else if built, _ := w.build(o, 0); codec.HasSourceType(built) {
		source = c.types.intern(column, built)
	}
	if cap(w.text) <= maxKeptBytes {
		c.json = w.text
	}
	return etl.JSON(string(w.text)).WithSourceType(source)
}

// copyView writes an unchanged view, and returns its source type or nil.
func (w *nestedWriter) copyView(v *view) *etl.Column {
	v.readAll()
	w.text = v.node.AppendCompact(w.text)
	w.budget.CheckValue(w.column, len(w.text))
	return sourceType(v.node)
}

func sourceType(n tape.Node) *etl.Column {
	if t := n.Type(); t != nil {
		return t.Column.(*etl.Column)
	}
	return nil
}

// member writes any value, and returns its type. known is false if types are not
// gathered, and for a value that suits any type, such as null or an empty array.
func (w *nestedWriter) member(v goja.Value, depth int) (typ etl.Column, known bool) {
	cell, container := w.leaf(w.column, v)
	source := cell.SourceType()
	if container == nil {
		w.scalar(cell, w.forTable && w.views.origins.Find(v) != nil)
	} else if view := w.views.unchanged(container); view != nil {
		source = w.copyView(view)
	} else {
		return w.build(container, depth)
	}
	if source != nil {
		return *source, w.typed
	}
	return typ, w.typed && (container != nil || !cell.IsNull())
}

// scalar writes a cell. asWritten is for one that may have digits of its own.
func (w *nestedWriter) scalar(cell etl.Value, asWritten bool) {
	if asWritten {
		w.text = schema.AppendJSON(w.text, cell)
	} else {
		w.text = cell.AppendJSON(w.text)
	}
	w.budget.CheckValue(w.column, len(w.text))
}

// build is member for an object or array that is no unchanged view.
func (w *nestedWriter) build(o *goja.Object, depth int) (typ etl.Column, known bool) {
	if depth > maxNesting {
		w.vm.Throw("%q is circular, or nested too deeply", w.column)
	}
	// Each member starts with a comma, and the first comma becomes the opening bracket.
	start, brackets := len(w.text), "{}"
	if o.ClassName() == "Array" {
		brackets = "[]"
		typ = w.items(o, depth)
	} else {
		typ = w.fields(o, depth)
	}
	if len(w.text) == start {
		w.text = append(w.text, ',')
	}
	w.text[start] = brackets[0]
	w.text = append(w.text, brackets[1])
	w.budget.CheckValue(w.column, len(w.text))
	return typ, typ.Fields != nil
}

func (w *nestedWriter) fields(o *goja.Object, depth int) (typ etl.Column) {
	f := w.views.fieldsOf(o)
	for i, name := range f.names {
		w.text = append(tape.AppendQuoted(append(w.text, ','), name), ':')
		field, known := w.member(f.values[i], depth+1)
		if known {
			field.Name = name
			typ.Fields = append(slices.Grow(typ.Fields, len(f.names)-i), field)
		}
	}
	return typ
}

func (w *nestedWriter) items(o *goja.Object, depth int) (typ etl.Column) {
	for v := range elements(w.budget, o) {
		w.text = append(w.text, ',')
		item, known := w.member(v, depth+1)
		switch {
		case !known:
		case typ.Fields == nil:
			item.Name = ""
			typ.Fields = []etl.Column{item}
		default:
			typ.Fields[0] = codec.CommonType(typ.Fields[0], item)
		}
	}
	// A source's list that was only sorted or cut is still that list.
	if w.typed && isHosted[array](o) {
		list := sourceType(o.Export().(*array).node)
		if list != nil && list.Kind == etl.KindList && (typ.Fields == nil || codec.SameType(typ.Fields[0], list.Fields[0])) {
			return *list
		}
	}
	return typ
}

// typeCache has each column's latest gathered types. It gives equal ones the same address, because sinks compare that.
type typeCache map[string][]*etl.Column

func (c *typeCache) intern(column string, typ etl.Column) *etl.Column {
	const maxColumns, typesPerColumn = 256, 8
	recent := (*c)[column]
	for _, known := range recent {
		if known.Equal(typ) {
			return known
		}
	}
	if *c == nil || len(*c) >= maxColumns {
		*c = typeCache{}
	}
	kept := new(cloneType(typ))
	(*c)[strings.Clone(column)] = append([]*etl.Column{kept}, recent[:min(len(recent), typesPerColumn-1)]...)
	return kept
}

// cloneType copies names that may point into a large input buffer.
func cloneType(c etl.Column) etl.Column {
	c.Name, c.Fields = strings.Clone(c.Name), slices.Clone(c.Fields)
	for i := range c.Fields {
		c.Fields[i] = cloneType(c.Fields[i])
	}
	return c
}
