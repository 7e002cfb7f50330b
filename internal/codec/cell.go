package codec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math/bits"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/etl/etl"
)

// cell is how one field becomes a value.
type cell struct {
	op op
	// plain means that the field is at offset and is its value, with nothing to follow, test or convert.
	plain    bool
	nullZero bool
	kind     etl.Kind
	// hops are the offsets of the pointers on the way to the value; offset counts from the last.
	hops   []uintptr
	offset uintptr
	valid  uintptr // if not 0, where the flag of a database/sql null type is, from offset
	size   uintptr
	typ    reflect.Type
	name   string

	precision, scale int
	// rounds means that a decimal is rounded to its scale, as it is for a table.
	rounds bool
	// children are set on a list or struct; see nested.go.
	children     []cell
	lastGathered *atomic.Pointer[etl.Column]
}

// newCell compiles a field. within has the types of the lists and structs that it stands in.
func newCell(f field, within []reflect.Type) (cell, error) {
	c := cell{name: f.name, typ: f.typ, offset: f.offset, nullZero: f.nullZero}
	for _, h := range f.via {
		c.hops = append(c.hops, h.offset)
	}
	if c.typ.Kind() == reflect.Pointer {
		c.hops, c.offset, c.typ = append(c.hops, c.offset), 0, c.typ.Elem()
	}
	t := c.typ
	if t.PkgPath() == "database/sql" && strings.HasPrefix(t.Name(), "Null") {
		c.valid, c.typ = t.Field(1).Offset, t.Field(0).Type
	}
	// A type with both methods, such as a decimal or an enum, is better as text than as JSON.
	text := reflect.TypeFor[encoding.TextMarshaler]()
	c.op = opOf(c.typ, reflect.TypeFor[json.Marshaler](), text)
	if c.op == opJSON && reflect.PointerTo(c.typ).Implements(text) {
		c.op = opText
	}
	c.size = c.typ.Size()
	// The integer kinds of each sign stand in order of width.
	width := etl.Kind(bits.TrailingZeros(uint(c.size)))
	switch c.op {
	case opString, opText:
		c.kind = etl.KindString
	case opBool:
		c.kind = etl.KindBool
	case opInt:
		c.kind = etl.KindInt8 + width
	case opUint:
		c.kind = etl.KindUint8 + width
	case opFloat32:
		c.kind = etl.KindFloat32
	case opFloat64:
		c.kind = etl.KindFloat64
	case opTime:
		c.kind = etl.KindTimestamp
	case opBytes:
		c.kind = etl.KindBinary
	case opSlice, opArray, opMap, opStruct:
		c.kind = etl.KindJSON
	case opPointer, opUnsupported:
		return c, fmt.Errorf("%s cannot be a column", f.typ)
	default:
	}
	// A table's type must not depend on the machine that writes it.
	if c.op == opInt && c.typ.Kind() == reflect.Int {
		c.kind = etl.KindInt64
	} else if c.op == opUint && c.typ.Kind() == reflect.Uint {
		c.kind = etl.KindUint64
	}
	if err := c.applyOptions(f, within); err != nil {
		return c, err
	}
	if c.kind == etl.KindJSON {
		if err := marshalable(c.typ, map[reflect.Type]bool{}); err != nil {
			return c, err
		}
	}
	plainText := c.kind == etl.KindString && c.op == opString
	plainNumber := !c.nullZero && c.size == 8 && (c.kind == etl.KindInt64 || c.kind == etl.KindFloat64)
	c.plain = c.hops == nil && c.valid == 0 && (plainText || plainNumber)
	return c, nil
}

func (c *cell) setRounds() {
	c.rounds = c.kind == etl.KindDecimal
	for i := range c.children {
		c.children[i].setRounds()
	}
}

// applyOptions changes the kind that the Go type gives to the one that the tag asks for.
func (c *cell) applyOptions(f field, within []reflect.Type) error {
	if f.nested {
		c.lastGathered = new(atomic.Pointer[etl.Column])
		if err := c.nest(f, within); err != nil {
			return err
		}
	}
	textual := c.kind == etl.KindNull || c.kind == etl.KindString
	switch {
	case f.nested && within == nil && c.children == nil:
		return fmt.Errorf("%s cannot be nested, which needs a slice, an array or a struct with fields", f.typ)
	case c.kind == etl.KindList: // Its items have taken the options.
	case f.timeKind != etl.KindNull && (f.precision > 0 || !textual && c.op != opTime):
		return fmt.Errorf("%s cannot be a %s", f.typ, f.timeKind)
	case f.timeKind != etl.KindNull:
		c.kind = f.timeKind
	case f.precision > 0 && !textual && (c.op < opInt || c.op > opFloat64):
		return fmt.Errorf("%s cannot be a decimal", f.typ)
	case f.precision > 0:
		c.kind, c.precision, c.scale = etl.KindDecimal, f.precision, f.scale
	}
	return nil
}

// marshalable finds what encoding/json would refuse, or write as an empty object, inside a nested value.
func marshalable(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || t.Kind() == reflect.Interface {
		return nil
	}
	seen[t] = true
	switch opOf(t, reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()) {
	case opMap:
		if _, err := json.Marshal(reflect.MakeMap(t).Interface()); err != nil {
			return err
		}
		fallthrough
	case opPointer, opSlice, opArray:
		return marshalable(t.Elem(), seen)
	case opStruct:
		fields, err := fieldsOf(t, false)
		for i := 0; err == nil && i < len(fields); i++ {
			err = marshalable(fields[i].typ, seen)
		}
		return err
	case opNode:
		if !t.Implements(reflect.TypeFor[json.Marshaler]()) {
			return fmt.Errorf("%s cannot be written inside a nested value; use etl.Value", t)
		}
	case opUnsupported:
		return fmt.Errorf("%s cannot be written as JSON", t)
	default:
	}
	return nil
}
