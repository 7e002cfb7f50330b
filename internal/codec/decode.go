package codec

import (
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

// Decoder reads JSON into a T as encoding/json does, except that a time is any
// ISO 8601 date or date-time and comes out in UTC, that an integer may be written
// 2.0 or 2e0, and that an any gets a long number as a json.Number. Strings may point
// into the JSON. It is safe for concurrent use.
type Decoder[T any] struct {
	root     *plan
	envelope []field
	copier   copier
}

// NewDecoder compiles T, or says which of its fields cannot be read.
func NewDecoder[T any]() (*Decoder[T], error) {
	root, err := compiler{}.compile(reflect.TypeFor[T]())
	if err != nil {
		return nil, err
	}
	d := &Decoder[T]{root: root, copier: newCopier(root, nil)}
	if d.envelope, err = envelopeOf(root.typ); err != nil {
		return nil, err
	}
	for _, f := range d.envelope {
		d.copier.opaque = d.copier.opaque || f.via != nil
	}
	return d, nil
}

// Copies reports whether a T that is decoded with an Arena has nothing that points into the JSON.
func (d *Decoder[T]) Copies() bool { return copies(d.root, map[*plan]bool{}) }

func copies(p *plan, seen map[*plan]bool) bool {
	if seen[p] {
		return true
	}
	seen[p] = true
	switch p.op {
	case opString, opBool, opInt, opUint, opFloat64, opFloat32, opTime, opJSON, opText:
		return true
	case opPointer, opSlice, opBytes, opArray:
		return copies(p.elem, seen)
	case opStruct:
		for _, m := range p.members {
			if !copies(m.plan, seen) {
				return false
			}
		}
		return true
	default:
		return false
	}
}

// New returns a zero T from the arena.
func (d *Decoder[T]) New(a *Arena) *T { return (*T)(a.take(d.root, 1)) }

// Decode reads n into v, which is zero. The error names the path of the value that does not fit.
func (d *Decoder[T]) Decode(a *Arena, n etl.Node, v *T) error {
	return a.decode(d.root, tape.Node(n), unsafe.Pointer(v))
}

// Document decodes doc's body, and fills the fields tagged id, collection and modified.
func (d *Decoder[T]) Document(a *Arena, doc *etl.Document, v *T) error {
	if err := d.Decode(a, doc.Root, v); err != nil {
		return err
	}
	for i := range d.envelope {
		f := &d.envelope[i]
		p := unsafe.Add(reach(unsafe.Pointer(v), f.via), f.offset)
		switch f.origin {
		case "id":
			*(*string)(p) = doc.ID
		case "collection":
			*(*string)(p) = doc.Collection
		default:
			*(*time.Time)(p) = doc.Modified.UTC()
		}
	}
	return nil
}

// pathError is a failure below the root. Each level adds its step on the way up.
type pathError struct {
	path string
	err  error
}

func (e *pathError) Error() string { return strings.TrimPrefix(e.path, ".") + ": " + e.err.Error() }

func (e *pathError) Unwrap() error { return e.err }

func under(step string, err error) error {
	var e *pathError
	if errors.As(err, &e) {
		return &pathError{step + e.path, e.err}
	}
	return &pathError{step, err}
}

func misfit(p *plan, n tape.Node) error {
	switch n.Kind() {
	case tape.Object:
		return fmt.Errorf("an object does not fit %s", p.typ)
	case tape.Array:
		return fmt.Errorf("an array does not fit %s", p.typ)
	case tape.String:
		return fmt.Errorf("the string %.40q does not fit %s", n.Text(), p.typ)
	default:
		return fmt.Errorf("the value %.40s does not fit %s", n.Raw(), p.typ)
	}
}

// decode reads n into the value of p's type at to.
func (a *Arena) decode(p *plan, n tape.Node, to unsafe.Pointer) error {
	kind := n.Kind()
	if kind <= tape.Null && p.op != opJSON && p.op != opNode && p.op != opValue {
		k := p.typ.Kind()
		if k == reflect.Pointer || k == reflect.Slice || k == reflect.Map || k == reflect.Interface {
			reflect.NewAt(p.typ, to).Elem().SetZero()
		}
		return nil
	}
	var ok bool
	switch p.op {
	case opString:
		ok = kind == tape.String
		*(*string)(to) = a.keep(n.Text())
	case opBool:
		ok = kind == tape.True || kind == tape.False
		*(*bool)(to) = kind == tape.True
	case opInt:
		i, whole := n.Int()
		unused := 64 - 8*p.size
		ok = whole && i<<unused>>unused == i // it fits if its high bits only repeat the sign
		storeBits(to, p.size, uint64(i))
	case opUint:
		u, whole := unsigned(n)
		ok = whole && u>>(8*p.size) == 0
		storeBits(to, p.size, u)
	case opFloat64:
		f := n.Float()
		ok = kind == tape.Number && !math.IsInf(f, 0)
		*(*float64)(to) = f
	case opFloat32:
		f, err := strconv.ParseFloat(n.Raw(), 32)
		ok = err == nil
		*(*float32)(to) = float32(f)
	case opTime:
		*(*time.Time)(to), ok = parseTime(n.Text())
	case opStruct:
		if kind == tape.Object {
			return a.decodeStruct(p, n, to)
		}
	case opPointer:
		target := (*unsafe.Pointer)(to)
		if *target == nil {
			*target = a.take(p.elem, 1)
		}
		return a.decode(p.elem, n, *target)
	case opSlice, opBytes:
		if kind != tape.Array {
			return a.decodeRare(p, n, to)
		}
		count := n.Len()
		items := a.take(p.elem, count)
		*(*sliceHeader)(to) = sliceHeader{items, count, count}
		return a.decodeItems(p.elem, n, items, count)
	default:
		return a.decodeRare(p, n, to)
	}
	if !ok {
		return misfit(p, n)
	}
	return nil
}

func (a *Arena) decodeStruct(p *plan, n tape.Node, to unsafe.Pointer) error {
	next := 0 // documents mostly list their fields in the struct's order
	// A cursor that is declared in the for clause is copied on every turn.
	c := n.Children()
	for c.Next() {
		name, i := c.Key(), next
		if !p.mayHave(name) {
			continue
		}
		if i >= len(p.members) || p.members[i].name != name {
			i = p.find(name)
			if i < 0 {
				continue
			}
		}
		m := &p.members[i]
		next = i + 1
		base := to
		if m.via != nil {
			base = reach(to, m.via)
		}
		// The commonest case saves itself a call.
		at := unsafe.Add(base, m.offset)
		if m.plan.op == opString && c.Kind() == tape.String {
			*(*string)(at) = a.keep(c.Text())
		} else if err := a.decode(m.plan, c.Node, at); err != nil {
			return under("."+name, err)
		}
	}
	return nil
}

func (a *Arena) decodeItems(elem *plan, n tape.Node, items unsafe.Pointer, count int) error {
	c := n.Children()
	for i := 0; i < count && c.Next(); i++ {
		if err := a.decode(elem, c.Node, unsafe.Add(items, uintptr(i)*elem.size)); err != nil {
			return under("["+strconv.Itoa(i)+"]", err)
		}
	}
	return nil
}

// decodeRare keeps the less common types out of decode's stack frame.
func (a *Arena) decodeRare(p *plan, n tape.Node, to unsafe.Pointer) (err error) {
	kind := n.Kind()
	switch {
	case p.op == opNode:
		*(*etl.Node)(to) = etl.Node(n)
	case p.op == opValue:
		*(*etl.Value)(to) = etl.Node(n).Value()
	case p.op == opAny:
		*(*any)(to) = dynamic(n)
	case p.op == opJSON:
		// The method gets a copy, since it might keep or change the bytes.
		err = reflect.NewAt(p.typ, to).Interface().(json.Unmarshaler).UnmarshalJSON([]byte(n.Raw()))
	case p.op == opText && kind == tape.String:
		err = unmarshalText(p, n.Text(), to)
	case p.op == opBytes && kind == tape.String:
		*(*[]byte)(to), err = base64.StdEncoding.DecodeString(n.Text())
	case p.op == opNumber && kind == tape.Number:
		*(*string)(to) = n.Raw()
	case (p.op == opNumber || p.op == opQuoted) && kind == tape.String:
		inner, err := new(tape.Parser).Parse([]byte(n.Text()))
		switch {
		case err != nil || inner.Raw() != n.Text() || p.op == opNumber && inner.Kind() != tape.Number:
			return misfit(p, n)
		case p.op == opQuoted:
			p = p.elem
		}
		return a.decode(p, inner, to)
	case p.op == opArray && kind == tape.Array:
		reflect.NewAt(p.typ, to).Elem().SetZero()
		err = a.decodeItems(p.elem, n, to, p.typ.Len())
	case p.op == opMap && kind == tape.Object:
		err = a.decodeMap(p, n, reflect.NewAt(p.typ, to).Elem())
	default:
		err = misfit(p, n)
	}
	return err
}

func (a *Arena) decodeMap(p *plan, n tape.Node, m reflect.Value) error {
	if m.IsNil() {
		m.Set(reflect.MakeMapWithSize(p.typ, n.Len()))
	}
	key, elem := reflect.New(p.key.typ), reflect.New(p.elem.typ)
	for c := n.Children(); c.Next(); {
		key.Elem().SetZero()
		elem.Elem().SetZero()
		err := decodeKey(p.key, c.Key(), key)
		if err == nil {
			err = a.decode(p.elem, c.Node, elem.UnsafePointer())
		}
		if err != nil {
			return under("."+c.Key(), err)
		}
		m.SetMapIndex(key.Elem(), elem.Elem())
	}
	return nil
}

func decodeKey(p *plan, name string, key reflect.Value) error {
	switch p.op {
	case opText:
		return unmarshalText(p, name, key.UnsafePointer())
	case opInt:
		i, err := strconv.ParseInt(name, 10, p.typ.Bits())
		key.Elem().SetInt(i)
		return err
	case opUint:
		u, err := strconv.ParseUint(name, 10, p.typ.Bits())
		key.Elem().SetUint(u)
		return err
	default:
		key.Elem().SetString(name)
		return nil
	}
}

func unmarshalText(p *plan, text string, to unsafe.Pointer) error {
	return reflect.NewAt(p.typ, to).Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
}

// dynamic returns what encoding/json puts in an any, except that a number which
// a float64 would change is a json.Number.
func dynamic(n tape.Node) any {
	c := n.Children()
	switch n.Kind() {
	case tape.String:
		return n.Text()
	case tape.True, tape.False:
		return n.Kind() == tape.True
	case tape.Number:
		if n.Long() {
			return json.Number(n.Raw())
		}
		return n.Float()
	case tape.Array:
		items := make([]any, 0, n.Len())
		for c.Next() {
			items = append(items, dynamic(c.Node))
		}
		return items
	case tape.Object:
		members := make(map[string]any, n.Len())
		for c.Next() {
			members[c.Key()] = dynamic(c.Node)
		}
		return members
	default:
		return nil
	}
}

func unsigned(n tape.Node) (uint64, bool) {
	if i, ok := n.Int(); ok {
		return uint64(i), i >= 0
	}
	u, err := strconv.ParseUint(n.Raw(), 10, 64)
	return u, err == nil
}

func parseTime(s string) (time.Time, bool) {
	if days, ok := isotime.Days(s); ok {
		return time.Unix(days*24*60*60, 0).UTC(), true
	}
	return isotime.Parse(s)
}

func storeBits(to unsafe.Pointer, size uintptr, bits uint64) {
	switch size {
	case 8:
		*(*uint64)(to) = bits
	case 4:
		*(*uint32)(to) = uint32(bits)
	case 2:
		*(*uint16)(to) = uint16(bits)
	default:
		*(*uint8)(to) = uint8(bits)
	}
}
