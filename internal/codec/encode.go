package codec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/tape"
)

// Encoder writes the struct T as a row. It is safe for concurrent use.
type Encoder[T any] struct {
	// Shape declares a kind for each column whose Go type has one.
	Shape *etl.Shape

	keys, columns []cell
	reflective    bool // some cell needs reflection
}

// NewEncoder compiles T for rows of a table, or for events of a queue.
func NewEncoder[T any](table string, event bool) (*Encoder[T], error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%s is not a struct", t)
	}
	fields, err := fieldsOf(t, true)
	if err != nil {
		return nil, err
	}
	e := &Encoder[T]{Shape: &etl.Shape{Table: table, Event: event}}
	for i, f := range fields {
		c, err := newCell(f, nil)
		if !event && f.role == "" {
			c.setRounds()
		}
		twin := slices.IndexFunc(fields[:i], func(g field) bool { return strings.EqualFold(f.name, g.name) })
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s.%s: %w", t, f.goName, err)
		case twin >= 0 && !event:
			return nil, fmt.Errorf("%s: the names %q and %q differ only in case", t, fields[twin].name, f.name)
		case f.role == "partition" && event:
			return nil, fmt.Errorf("%s.%s: an event has no partition", t, f.goName)
		case f.role == "attribute" && !event:
			return nil, fmt.Errorf("%s.%s: only an event has attributes", t, f.goName)
		case f.role != "" && f.nested:
			return nil, fmt.Errorf("%s.%s: a partition key or an attribute cannot be nested", t, f.goName)
		case f.role != "":
			e.keys, e.Shape.Keys = append(e.keys, c), append(e.Shape.Keys, f.name)
		default:
			e.columns = append(e.columns, c)
			e.Shape.Columns = append(e.Shape.Columns, c.column())
		}
		e.reflective = e.reflective || c.op > opBytes
	}
	if len(fields) == 0 && t.NumField() > 0 {
		return nil, fmt.Errorf("%s has no exported field to write", t)
	}
	return e, nil
}

// Encode fills row, which has the encoder's Shape and holds nulls. v itself does not escape.
func (e *Encoder[T]) Encode(row etl.Row, v *T) error {
	var onHeap unsafe.Pointer
	if e.reflective {
		// Reflection makes its argument escape, so it gets a copy.
		clone := *v
		onHeap = unsafe.Pointer(&clone)
	}
	if err := encode(e.keys, row.Keys, unsafe.Pointer(v), onHeap); err != nil {
		return err
	}
	return encode(e.columns, row.Values, unsafe.Pointer(v), onHeap)
}

func encode(cells []cell, values []etl.Value, from, onHeap unsafe.Pointer) (err error) {
	values = values[:len(cells)]
	for i := range cells {
		c := &cells[i]
		switch {
		case !c.plain:
			if values[i], err = c.value(from, onHeap); err != nil {
				return under(c.name, err)
			}
		case c.op == opString:
			s := *(*string)(unsafe.Add(from, c.offset))
			if s != "" || !c.nullZero {
				values[i] = etl.String(s)
			}
		case c.op == opInt:
			values[i] = etl.Int(*(*int64)(unsafe.Add(from, c.offset)))
		default:
			values[i] = etl.Float(*(*float64)(unsafe.Add(from, c.offset)))
		}
	}
	return nil
}

// locate returns the address of the cell's value in the struct at p, or nil for a null.
func (c *cell) locate(p unsafe.Pointer) unsafe.Pointer {
	for _, offset := range c.hops {
		p = *(*unsafe.Pointer)(unsafe.Add(p, offset))
		if p == nil {
			return nil
		}
	}
	p = unsafe.Add(p, c.offset)
	if c.valid != 0 && !*(*bool)(unsafe.Add(p, c.valid)) {
		return nil
	}
	return p
}

// value converts the field of the struct at from. onHeap is a copy of that struct, if reflection needs one.
func (c *cell) value(from, onHeap unsafe.Pointer) (v etl.Value, err error) {
	if c.children != nil {
		return c.nestedValue(onHeap)
	}
	p := c.locate(from)
	if p == nil {
		return v, nil
	}
	var zero bool
	switch c.op {
	case opString:
		v, zero = etl.String(*(*string)(p)), *(*string)(p) == ""
	case opBool:
		v, zero = etl.Bool(*(*bool)(p)), !*(*bool)(p)
	case opInt:
		unused := 64 - 8*c.size // shifting these bits out and in again extends the sign
		v = etl.Int(int64(loadBits(p, c.size)) << unused >> unused)
		zero = v.Int() == 0
	case opUint:
		v = etl.Uint(loadBits(p, c.size))
		zero = v.Int() == 0
	case opFloat64:
		v, zero = etl.Float(*(*float64)(p)), *(*float64)(p) == 0
	case opFloat32:
		// By way of its own kind, so that a decimal gets a float32's shortest digits.
		v, err = etl.Float(float64(*(*float32)(p))).As(etl.KindFloat32)
		zero = v.Float() == 0
	case opTime:
		t := *(*time.Time)(p)
		zero = t.IsZero()
		if c.kind == etl.KindDate {
			year, month, day := t.Date()
			t = time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
		}
		v = etl.Time(t)
		if c.kind == etl.KindLocalTimestamp {
			_, offset := t.Zone()
			v = etl.Time(t.Add(time.Duration(offset) * time.Second))
		}
	case opNode:
		v = (*etl.Node)(p).Value()
	case opValue:
		v = *(*etl.Value)(p)
	case opNumber:
		v, err = c.number(*(*string)(p))
	case opBytes:
		if b := *(*[]byte)(p); b != nil {
			v = etl.Bytes(b)
		}
	default:
		v, err = c.marshal(reflect.NewAt(c.typ, c.locate(onHeap)))
	}
	if err != nil || zero && c.nullZero {
		return etl.Value{}, err
	}
	return c.declared(v)
}

// declared converts a value to the cell's kind.
func (c *cell) declared(v etl.Value) (etl.Value, error) {
	switch {
	case c.rounds:
		return schema.Fit(c.column(), v)
	case c.kind == etl.KindNull || c.kind == v.Kind() || v.IsNull():
		return v, nil
	case c.kind == etl.KindLocalTimestamp:
		// No Value is a time without a zone, so it travels as text.
		local, err := schema.Fit(c.column(), v)
		return etl.String(isotime.Format(local.Time(), isotime.Local)), err
	default:
		return v.As(c.kind)
	}
}

// number converts a json.Number, which may hold any text.
func (c *cell) number(digits string) (etl.Value, error) {
	if digits == "" {
		return etl.Value{}, nil
	}
	v, err := etl.String(digits).As(etl.KindDecimal)
	if err != nil || c.kind != etl.KindNull {
		return v, err
	}
	return parseValue([]byte(digits))
}

// marshal converts a value of a type that needs reflection.
func (c *cell) marshal(pointer reflect.Value) (etl.Value, error) {
	v := pointer.Elem()
	if v.IsZero() && (c.nullZero || v.Kind() == reflect.Slice || v.Kind() == reflect.Map) {
		return etl.Value{}, nil
	}
	if c.op == opText {
		text, err := pointer.Interface().(encoding.TextMarshaler).MarshalText()
		return etl.String(string(text)), err
	}
	if dynamic, ok := pointer.Interface().(*any); ok {
		switch v := (*dynamic).(type) {
		case string:
			return etl.String(v), nil
		case float64:
			return etl.Float(v), nil
		case []byte:
			return etl.Bytes(v), nil
		case etl.Value:
			return v, nil
		case etl.Node:
			return v.Value(), nil
		}
	}
	var text strings.Builder
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(pointer.Interface()); err != nil {
		return etl.Value{}, err
	}
	if c.kind == etl.KindJSON {
		return etl.JSON(strings.TrimSuffix(text.String(), "\n")), nil
	}
	return parseValue([]byte(text.String()))
}

func parseValue(text []byte) (etl.Value, error) {
	n, err := new(tape.Parser).Parse(text)
	return etl.Node(n).Value(), err
}

func loadBits(from unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(from)
	case 4:
		return uint64(*(*uint32)(from))
	case 2:
		return uint64(*(*uint16)(from))
	default:
		return uint64(*(*uint8)(from))
	}
}
