package script

import (
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// defaultKey names the partition of partitionBy(value).
const defaultKey = "_partition"

// rowBuffer holds a row until all of its values are converted, so that a caught
// error leaves no half of one. Its slices are taken out while in use, because a
// getter may write a row meanwhile.
type rowBuffer struct {
	cells  []etl.Value
	json   []byte
	shapes shapeCache
}

func (b *rowBuffer) release() {
	if cap(b.json) > 1<<20 {
		b.json = nil
	}
}

// rowKind says how a row's values are read.
type rowKind uint8

const (
	tableRow rowKind = iota // {Value, Type} declares a column's type
	eventRow
	entryRow
)

// loadTo returns the function loadTo<table>, which for "" takes the name as an argument.
func (r *realm) loadTo(table string) native {
	name := "loadTo" + table
	recent := new(recentShapes)
	return func(c goja.FunctionCall) goja.Value {
		table, args := table, c.Arguments
		if table == "" {
			var ok bool
			if table, ok = r.text(c.Argument(0)); !ok || table == "" {
				r.throw("loadTo needs the name of a table or queue first, not %s", r.shown(c.Argument(0)))
			}
			args = args[1:]
		}
		if len(args) == 0 || len(args) > 2 {
			r.throw("%s takes (partitionBy(...) or noPartition(), row) for a table, or (data, attributes) for a queue", name)
		}
		first := r.object(args[0])
		if first != nil && first.partition {
			if len(args) < 2 || !isRow(args[1]) {
				r.throw("%s needs an object as the row after its partition, not %s", name, typeName(argument(args, 1)))
			}
			row := args[1].(*goja.Object)
			r.writeObject(recent, table, tableRow, fields{first.names, first.values, first.layout}, row)
			return row
		}
		if !isRow(args[0]) {
			r.throw("%s needs partitionBy(...) or noPartition() for a table, or an object of data for a queue, not %s", name, typeName(args[0]))
		}
		data := args[0].(*goja.Object)
		var attributes fields
		if second := argument(args, 1); isRow(second) {
			if h := r.object(second); h != nil && h.partition {
				r.throw("%s needs partitionBy(...) or noPartition() before the row, not after it", name)
			}
			attributes = r.fieldsOf(second.(*goja.Object))
		} else if !goja.IsUndefined(second) {
			r.throw("%s needs an object as an event's attributes, not %s; a table row starts with partitionBy(...) or noPartition()", name, typeName(second))
		}
		r.writeObject(recent, table, eventRow, attributes, data)
		return data
	}
}

func argument(args []goja.Value, i int) goja.Value {
	return goja.FunctionCall{Arguments: args}.Argument(i)
}

func (r *realm) shown(v goja.Value) string {
	if s, ok := r.text(v); ok && s == "" {
		return "an empty string"
	}
	return typeName(v)
}

func isRow(v goja.Value) bool {
	o, ok := v.(*goja.Object)
	return ok && o.ClassName() == "Object"
}

// literalRow returns the function that stands for loadTo<table> with a literal
// partition and a literal row. It takes their values, and needs no object for either.
func (r *realm) literalRow(table string, keys, columns *layout) goja.Value {
	recent := new(recentShapes)
	return r.function("loadTo"+table, func(c goja.FunctionCall) goja.Value {
		n := len(keys.names)
		r.write(recent, table, tableRow, fields{keys.names, c.Arguments[:n], keys}, fields{columns.names, c.Arguments[n:], columns})
		return nil
	})
}

// writeObject appends an object to the output as a row.
func (r *realm) writeObject(recent *recentShapes, table string, kind rowKind, keys fields, row *goja.Object) {
	h := r.object(row)
	if h == nil {
		r.objectLeaf(table, row, false) // refuses a Map or Set
	}
	if h == nil || !h.lazy || h.changed || r.members(h).numbered {
		r.write(recent, table, kind, keys, r.fieldsOf(row))
		return
	}
	// A document that is copied whole need not pass through JavaScript values.
	t := h.table
	want := signature{table: table, event: kind == eventRow, keys: keys.names, keyLayout: keys.layout, names: t.names, layout: t.layout}
	cells := r.keyCells(keys)
	for i, n := range t.nodes {
		if n.Kind() == tape.Object && kind == tableRow && n.Get("Type").Kind() == tape.String {
			cells = append(cells, r.tableCell(&want, i, h.child(t.names[i], n)))
		} else {
			cells = append(cells, nodeCell(n))
		}
	}
	r.appendRow(recent, &want, cells)
}

func (r *realm) write(recent *recentShapes, table string, kind rowKind, keys, row fields) {
	want := signature{table: table, event: kind == eventRow, keys: keys.names, keyLayout: keys.layout, names: row.names, layout: row.layout}
	cells := r.keyCells(keys)
	for i, v := range row.values {
		// The commonest cases of leaf, without its calls.
		switch b := open(v); {
		case b.typ == r.intType && r.long == nil:
			cells = append(cells, etl.Int(*(*int64)(b.data)))
		case b.typ == r.floatType && r.long == nil:
			cells = append(cells, numberCell(*(*float64)(b.data)))
		case b.typ == r.asciiType && len(*(*string)(b.data)) <= baseValueBytes:
			cells = append(cells, etl.String(*(*string)(b.data)))
		case kind == tableRow && isRow(v):
			cells = append(cells, r.tableCell(&want, i, v))
		default:
			cells = append(cells, r.cell(row.names[i], v))
		}
	}
	r.appendRow(recent, &want, cells)
}

// keyCells takes the buffer, which appendRow gives back.
func (r *realm) keyCells(keys fields) []etl.Value {
	cells := r.rows.cells[:0]
	r.rows.cells = nil
	for i, v := range keys.values {
		cells = append(cells, r.cell(keys.names[i], v))
	}
	return cells
}

func (r *realm) appendRow(recent *recentShapes, want *signature, cells []etl.Value) {
	const rowBytes, cellBytes = 56, 24
	size := rowBytes + cellBytes*len(cells)
	for i := range cells {
		size += len(cells[i].Text())
	}
	r.produce(size)
	out := r.out.Append(r.rows.shapes.find(recent, want))
	copy(out.Values, cells[copy(out.Keys, cells):])
	r.rows.cells = cells
}

// tableCell converts the object in column i, which may be {Value, Type}.
func (r *realm) tableCell(want *signature, i int, v goja.Value) etl.Value {
	column := want.names[i]
	o := v.(*goja.Object)
	typ, ok := r.text(o.Get("Type"))
	if !ok {
		return r.cell(column, v)
	}
	f := r.fieldsOf(o)
	declared := declaration{column: i, kind: kindNamed(typ)}
	value, others := -1, false
	for j, name := range f.names {
		switch {
		case name == "Value":
			value = j
		case name == "Precision" && declared.kind == etl.KindDecimal:
			declared.precision = int(f.values[j].ToInteger())
		case name == "Scale" && declared.kind == etl.KindDecimal:
			declared.scale = int(f.values[j].ToInteger())
		case name != "Type":
			others = true
		}
	}
	// A document may well hold {"Type": "Mobile", "Value": "555"} as data.
	if value < 0 || others || declared.kind == etl.KindNull && r.unchanged(o) != nil {
		return r.cell(column, v)
	}
	if declared.kind == etl.KindNull {
		r.throw("%q has the unknown Type %.40q: use Byte, SByte, Int16, Int32, Int64, UInt16, UInt32, UInt64, "+
			"Single, Double, Decimal, String, Boolean, Timestamp, Date or Binary", column, typ)
	}
	const maxPrecision = 38
	if declared.precision == 0 && declared.scale != 0 {
		declared.precision = maxPrecision
	}
	if declared.scale < 0 || declared.scale > declared.precision || declared.precision > maxPrecision {
		r.throw("%q needs a Precision of 1 to %d, and a Scale of 0 to that", column, maxPrecision)
	}
	cell, err := r.cell(column, f.values[value]).As(declared.kind)
	if err != nil {
		r.throw("%q: %v", column, err)
	}
	want.declared = append(want.declared, declared)
	return cell
}

// kindNamed accepts .NET's names and this library's, in any case.
func kindNamed(name string) etl.Kind {
	name = strings.ToLower(name)
	switch name {
	case "byte":
		return etl.KindUint8
	case "sbyte":
		return etl.KindInt8
	case "single":
		return etl.KindFloat32
	case "double":
		return etl.KindFloat64
	case "boolean":
		return etl.KindBool
	case "datetime":
		return etl.KindTimestamp
	}
	for kind := etl.KindBool; kind <= etl.KindBinary; kind++ {
		if kind.String() == name {
			return kind
		}
	}
	return etl.KindNull
}

func (r *realm) noPartition(c goja.FunctionCall) goja.Value {
	if len(c.Arguments) > 0 {
		r.throw("noPartition takes no arguments: give loadTo a partitionBy(...) instead")
	}
	key := r.newObject()
	key.partition = true
	return key.js
}

func (r *realm) partitionBy(c goja.FunctionCall) goja.Value {
	const usage = "partitionBy needs one value, or [name, value] pairs, to make a key for loadTo"
	pairs := c.Arguments
	if len(pairs) == 0 {
		r.throw(usage + "; use noPartition() for none")
	}
	key := r.newObject()
	key.partition = true
	if len(pairs) == 1 {
		list := asArray(pairs[0])
		if list == nil {
			key.put(defaultKey, pairs[0])
			return key.js
		}
		if asArray(list.GetIdx(0)) != nil {
			pairs = slices.Collect(r.elements(list))
		}
	}
	for _, v := range pairs {
		pair := asArray(v)
		if pair == nil {
			r.throw(usage+", not %s among several", typeName(v))
		}
		if size := pair.Get("length").ToInteger(); size != 2 {
			r.throw(usage+", not an array of %d", size)
		}
		name, ok := r.text(pair.GetIdx(0))
		if !ok {
			r.throw(usage + ", and each name must be a string")
		}
		if key.Has(name) {
			r.throw(usage+", and %.40q is named twice", name)
		}
		key.put(name, pair.GetIdx(1))
	}
	return key.js
}

func asArray(v goja.Value) *goja.Object {
	if o, ok := v.(*goja.Object); ok && o.ClassName() == "Array" {
		return o
	}
	return nil
}
