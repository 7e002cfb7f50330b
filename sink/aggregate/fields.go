package aggregate

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/codec"
	"github.com/etl/etl/internal/tape"
)

// fieldCodec writes a T as named values, and reads it back from their JSON.
type fieldCodec[T any] struct {
	shape *etl.Shape
	// boxed means that T is one value, not a struct of them.
	boxed   bool
	encoder *codec.Encoder[T]
	decoder *codec.Decoder[T]
	packed  []packedField // set if T is a value type that can be packed
}

// newFieldCodec compiles T. Box is a struct whose one field is a T.
func newFieldCodec[T, Box any]() (_ *fieldCodec[T], err error) {
	t := reflect.TypeFor[T]()
	if err := storable(t, nil); err != nil {
		return nil, err
	}
	c := &fieldCodec[T]{boxed: t.Kind() != reflect.Struct || marshalsItself(t)}
	if c.decoder, err = codec.NewDecoder[T](); err != nil {
		return nil, err
	}
	if c.boxed {
		// An encoder holds only offsets, and a Box is laid out like its field.
		var box *codec.Encoder[Box]
		box, err = codec.NewEncoder[Box]("", false)
		c.encoder = (*codec.Encoder[T])(unsafe.Pointer(box))
	} else {
		c.encoder, err = codec.NewEncoder[T]("", false)
	}
	if err != nil {
		return nil, err
	}
	c.shape = c.encoder.Shape
	return c, nil
}

// encode fills values, which are null.
func (c *fieldCodec[T]) encode(values []etl.Value, v *T) error {
	return c.encoder.Encode(etl.Row{Values: values}, v)
}

// decodeObject reads an object with the fields that encode wrote.
func (c *fieldCodec[T]) decodeObject(p *tape.Parser, a *codec.Arena, text []byte, v *T) error {
	p.Reset()
	n, err := p.Parse(text)
	if err != nil {
		return err
	}
	if c.boxed {
		n = n.Get(c.shape.Columns[0].Name)
	}
	return c.decoder.Decode(a, etl.Node(n), v)
}

// decodeBare reads the JSON of a T itself.
func (c *fieldCodec[T]) decodeBare(p *tape.Parser, text []byte, v *T) error {
	p.Reset()
	n, err := p.Parse(text)
	if err != nil {
		return err
	}
	return c.decoder.Decode(nil, etl.Node(n), v)
}

func marshalsItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// storable finds the parts of t that would not come back from its JSON.
func storable(t reflect.Type, within []reflect.Type) error {
	switch {
	case t == reflect.TypeFor[etl.Node]():
		return fmt.Errorf("%s does not outlive its document; use etl.Value", t)
	case t.PkgPath() == "database/sql":
		return fmt.Errorf("%s cannot be stored; use a pointer for a value that may be null", t)
	case slices.Contains(within, t) || marshalsItself(t):
		return nil
	}
	within = append(slices.Clip(within), t)
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return storable(t.Elem(), within)
	case reflect.Struct:
		for f := range t.Fields() {
			_, options, _ := strings.Cut(f.Tag.Get("json"), ",")
			switch {
			case f.Tag.Get("json") == "-":
				continue
			case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
				return fmt.Errorf("%s.%s is not exported, so it would be lost", t, f.Name)
			case f.Tag.Get("etl") != "" || strings.Contains(options, "string"):
				return fmt.Errorf("%s.%s: an index takes no etl tag, and no json option string", t, f.Name)
			}
			if err := storable(f.Type, within); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

// describer writes the structure of types, without the names that do not reach JSON.
// The text goes into the stored fingerprint, so any change to it rebuilds every index.
type describer struct {
	bytes.Buffer
	within []reflect.Type
	// float32 is set once a described type holds one.
	float32 bool
}

func (d *describer) describe(t reflect.Type) {
	i := slices.Index(d.within, t)
	if i >= 0 { // The type is recursive.
		fmt.Fprintf(d, "^%d;", i)
		return
	}
	if marshalsItself(t) && t.Name() != "" {
		// Its fields are its own business, and may change with the version of its package.
		fmt.Fprintf(d, "%s;", t.Name())
		return
	}
	d.within = append(d.within, t)
	d.float32 = d.float32 || t.Kind() == reflect.Float32
	fmt.Fprintf(d, "%s(", t.Kind())
	switch t.Kind() {
	case reflect.Map:
		d.describe(t.Key())
		d.describe(t.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Array:
		d.describe(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				fmt.Fprintf(d, "%s %q %q ", f.Name, f.Tag.Get("json"), f.Tag.Get("etl"))
				d.describe(f.Type)
			}
		}
	default:
	}
	d.WriteByte(')')
	d.within = d.within[:len(d.within)-1]
}
