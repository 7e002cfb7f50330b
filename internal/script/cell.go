package script

import (
	"fmt"
	"iter"
	"math"
	"math/big"
	"reflect"
	"time"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// maxNesting is more than any document has, and little enough for Go's stack.
const maxNesting = 2000

func numberCell(f float64) etl.Value {
	if f == math.Trunc(f) && -(1<<63) <= f && f < 1<<63 {
		return etl.Int(int64(f))
	}
	return etl.Float(f)
}

// nodeCell gives what cell gives for the node's JavaScript value.
func nodeCell(n tape.Node) etl.Value {
	v := etl.Node(n).Value()
	if v.Kind() == etl.KindFloat64 {
		return numberCell(v.Float())
	}
	return v
}

// cell converts the value of the named column.
func (r *realm) cell(column string, v goja.Value) etl.Value {
	cell, container := r.leaf(column, v)
	if container == nil {
		return cell
	}
	buf := r.rows.json
	r.rows.json = nil
	buf = r.appendContainer(buf[:0], column, container, 0)
	r.rows.json = buf
	return etl.JSON(string(buf))
}

// leaf converts v, unless it is an object or array: that it returns instead.
func (r *realm) leaf(column string, v goja.Value) (etl.Value, *goja.Object) {
	if r.long != nil {
		if n, ok := r.longNumber(v); ok {
			return etl.Node(n).Value(), nil
		}
	}
	switch i := open(v); i.typ {
	case r.asciiType:
		s := *(*string)(i.data)
		r.checkSize(column, len(s))
		return etl.String(s), nil
	case r.intType:
		return etl.Int(*(*int64)(i.data)), nil
	case r.floatType:
		return numberCell(*(*float64)(i.data)), nil
	}
	switch v := v.(type) {
	case *goja.Object:
		return r.objectLeaf(column, v, true)
	case goja.String:
		if open(v).typ != r.importedType {
			r.checkSize(column, v.Length()) // before a long concatenation is flattened
		}
		s := v.String()
		r.checkSize(column, len(s))
		return etl.String(s), nil
	case nil, *goja.Symbol:
		return etl.Value{}, nil
	}
	switch x := v.Export().(type) {
	case bool:
		return etl.Bool(x), nil
	case *big.Int:
		if x.IsInt64() {
			return etl.Int(x.Int64()), nil
		}
		return etl.Decimal(x.String()), nil
	}
	return etl.Value{}, nil
}

func (r *realm) objectLeaf(column string, o *goja.Object, useToJSON bool) (etl.Value, *goja.Object) {
	switch class := o.ClassName(); class {
	case "Array":
		return etl.Value{}, o
	case "Date":
		ms := invoke(r.dates.getTime, o).ToFloat()
		if math.IsNaN(ms) {
			r.throw("%q is an invalid Date", column)
		}
		return etl.Time(time.UnixMilli(int64(ms))), nil
	case "Function", "GeneratorFunction":
		return etl.Value{}, nil
	case "String":
		return r.leaf(column, r.rt.ToValue(o.String()))
	case "Number":
		return r.leaf(column, o.ToNumber())
	case "Boolean":
		return etl.Bool(o.ToFloat() != 0), nil
	}
	if h := r.object(o); h != nil && !h.changed {
		return etl.Value{}, o
	} else if h == nil {
		if o.ExportType() == reflect.TypeFor[[]byte]() {
			bytes := o.Export().([]byte)
			r.checkSize(column, len(bytes))
			return etl.Bytes(bytes), nil
		}
		if tag := o.GetSymbol(goja.SymToStringTag); tag != nil && (tag.String() == "Map" || tag.String() == "Set") {
			r.throw("%q is a %s: convert it with Array.from or Object.fromEntries", column, tag)
		}
	}
	if toJSON := r.callable(o.Get("toJSON")); toJSON != nil && useToJSON {
		v := invoke(toJSON, o, r.string(column))
		if o, ok := v.(*goja.Object); ok {
			return r.objectLeaf(column, o, false)
		}
		return r.leaf(column, v)
	}
	return etl.Value{}, o
}

// checkSize refuses a value that is oversized, unless the documents themselves are that large.
func (r *realm) checkSize(column string, size int) {
	if size > baseValueBytes {
		r.checkLargeSize(column, size)
	}
}

func (r *realm) checkLargeSize(column string, size int) {
	if limit := max(baseValueBytes, 2*r.input); size > limit {
		r.abort(fmt.Errorf("the value of %q is larger than %d MiB", column, limit>>20))
	}
}

func (r *realm) appendJSON(dst []byte, column string, v goja.Value, depth int) []byte {
	cell, container := r.leaf(column, v)
	if container != nil {
		return r.appendContainer(dst, column, container, depth)
	}
	return cell.AppendJSON(dst)
}

func (r *realm) appendContainer(dst []byte, column string, o *goja.Object, depth int) []byte {
	if depth > maxNesting {
		r.throw("%q is circular, or nested too deeply", column)
	}
	start, closer := len(dst), byte('}')
	if v := r.unchanged(o); v != nil {
		dst = v.node.AppendCompact(dst)
		r.checkSize(column, len(dst))
		return dst
	}
	// Each member starts with a comma, and the first comma becomes the opening bracket.
	if o.ClassName() == "Array" {
		closer = ']'
		for v := range r.elements(o) {
			dst = r.appendJSON(append(dst, ','), column, v, depth+1)
			r.checkSize(column, len(dst))
		}
	} else {
		f := r.fieldsOf(o)
		for i, name := range f.names {
			dst = append(tape.AppendQuoted(append(dst, ','), name), ':')
			dst = r.appendJSON(dst, column, f.values[i], depth+1)
			r.checkSize(column, len(dst))
		}
	}
	if len(dst) == start {
		dst = append(dst, ',')
	}
	dst[start] = closer - 2
	return append(dst, closer)
}

// unchanged returns the view behind o, if its JSON still describes it.
func (r *realm) unchanged(o *goja.Object) *view {
	if h := r.object(o); h != nil && !h.changed {
		return &h.view
	}
	if a := hosted[array](o); a != nil && !a.changed {
		return &a.view
	}
	return nil
}

// elements yields an array's items, each for a step, with undefined for holes.
func (r *realm) elements(list *goja.Object) iter.Seq[goja.Value] {
	return func(yield func(goja.Value) bool) {
		for i := range list.Get("length").ToInteger() {
			r.spend(1)
			v := list.GetIdx(i)
			if v == nil {
				v = goja.Undefined()
			}
			if !yield(v) {
				return
			}
		}
	}
}

// fields are an object's properties, in order.
type fields struct {
	names  []string
	values []goja.Value
	// layout is set if names is its list, which never changes.
	layout *layout
}

func (o *object) fields() fields {
	o.materialise()
	o.sort()
	return fields{o.names, o.values, o.layout}
}

func (r *realm) fieldsOf(o *goja.Object) fields {
	if h := r.object(o); h != nil {
		return h.fields()
	}
	f := fields{names: o.Keys()}
	f.values = make([]goja.Value, len(f.names))
	for i, name := range f.names {
		f.values[i] = o.Get(name)
	}
	return f
}

// describe gives any value as text for a person.
func (r *realm) describe(v goja.Value) (text string) {
	thrown := r.rt.Try(func() {
		if o, ok := v.(*goja.Object); ok && (o.ClassName() == "Object" || o.ClassName() == "Array" || o.ClassName() == "Date") {
			text = r.cell("", o).String()
		} else {
			text = invoke(r.digitsArgument, nil, v).String()
		}
	})
	if thrown != nil {
		return "[" + typeName(v) + " that cannot be shown]"
	}
	return text
}

// typeName names the type of v in an error message.
func typeName(v goja.Value) string {
	o, ok := v.(*goja.Object)
	switch {
	case ok && o.ClassName() == "Array":
		return "an array"
	case ok && o.ClassName() == "Object":
		return "an object"
	case ok:
		return "a " + o.ClassName()
	case absent(v):
		return v.String()
	case goja.IsString(v):
		return "a string"
	case goja.IsNumber(v), goja.IsBigInt(v):
		return "a number"
	case v.ExportType() == reflect.TypeFor[bool]():
		return "a boolean"
	}
	return "a symbol"
}
