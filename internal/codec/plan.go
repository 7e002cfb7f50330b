package codec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/etl/etl"
)

// op says how a Go type is read or written.
type op uint8

const (
	opString op = iota
	opBool
	opInt
	opUint
	opFloat32
	opFloat64
	opTime
	opNode
	opValue
	opNumber
	opBytes
	opJSON // the type has its own JSON method
	opText // the type has its own text method
	opAny
	opPointer
	opSlice
	opArray
	opMap
	opStruct
	opQuoted // a scalar inside a string
	opUnsupported
)

// opOf classifies t. The two interfaces are the unmarshalers or the marshalers.
func opOf(t, jsonMethod, textMethod reflect.Type) op {
	switch t {
	case reflect.TypeFor[time.Time]():
		return opTime
	case reflect.TypeFor[etl.Node]():
		return opNode
	case reflect.TypeFor[etl.Value]():
		return opValue
	case reflect.TypeFor[json.Number]():
		return opNumber
	}
	k := t.Kind()
	switch {
	case reflect.PointerTo(t).Implements(jsonMethod):
		return opJSON
	case reflect.PointerTo(t).Implements(textMethod):
		return opText
	case k == reflect.String:
		return opString
	case k == reflect.Bool:
		return opBool
	case reflect.Int <= k && k <= reflect.Int64:
		return opInt
	case reflect.Uint <= k && k <= reflect.Uintptr:
		return opUint
	case k == reflect.Float32:
		return opFloat32
	case k == reflect.Float64:
		return opFloat64
	case k == reflect.Interface && t.NumMethod() == 0:
		return opAny
	case k == reflect.Pointer:
		return opPointer
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return opBytes
	case k == reflect.Slice:
		return opSlice
	case k == reflect.Array:
		return opArray
	case k == reflect.Map:
		return opMap
	case k == reflect.Struct:
		return opStruct
	default:
		return opUnsupported
	}
}

// plan is how to decode one Go type.
type plan struct {
	op   op
	size uintptr
	typ  reflect.Type
	slab int // which of an Arena's slabs holds values of this type

	elem, key *plan

	members []member
	// initials has bit c&31 set if a member's name may start with c, in either case.
	initials uint32
	// exact and folded index the members of a wide struct.
	exact, folded map[string]int
}

type member struct {
	name   string
	offset uintptr
	plan   *plan
	via    []hop
}

// compiler remembers the plans made so far, which also ends recursive types.
type compiler map[reflect.Type]*plan

func (c compiler) compile(t reflect.Type) (*plan, error) {
	if p := c[t]; p != nil {
		return p, nil
	}
	text := reflect.TypeFor[encoding.TextUnmarshaler]()
	p := &plan{op: opOf(t, reflect.TypeFor[json.Unmarshaler](), text), size: t.Size(), typ: t, slab: len(c)}
	c[t] = p
	var err error
	switch p.op {
	case opMap:
		p.key = &plan{op: opOf(t.Key(), text, text), size: t.Key().Size(), typ: t.Key()}
		switch {
		case reflect.PointerTo(t.Key()).Implements(text):
			p.key.op = opText
		case t.Key().Kind() == reflect.String:
			p.key.op = opString
		case p.key.op != opInt && p.key.op != opUint:
			return nil, fmt.Errorf("JSON names cannot be the keys of %s", t)
		}
		fallthrough
	case opPointer, opSlice, opBytes, opArray:
		p.elem, err = c.compile(t.Elem())
	case opStruct:
		err = c.compileStruct(p)
	case opUnsupported:
		err = fmt.Errorf("JSON cannot be read into %s", t)
	default:
	}
	return p, err
}

// fewMembers is how many names are quicker to compare in turn than to hash.
const fewMembers = 8

func (c compiler) compileStruct(p *plan) error {
	fields, err := fieldsOf(p.typ, false)
	if err != nil {
		return err
	}
	for _, f := range fields {
		if f.origin != "" {
			continue
		}
		inner, err := c.compile(f.typ)
		if err != nil {
			return fmt.Errorf("%s.%s: %w", p.typ, f.goName, err)
		}
		if f.quoted && quotable(f.typ) {
			inner = &plan{op: opQuoted, typ: f.typ, elem: inner}
		}
		p.members = append(p.members, member{f.name, f.offset, inner, f.via})
		p.initials |= 1 << (appendFolded(nil, f.name)[0] & 31)
	}
	if len(p.members) > fewMembers {
		p.exact, p.folded = map[string]int{}, map[string]int{}
		for i := len(p.members) - 1; i >= 0; i-- {
			name := p.members[i].name
			p.exact[name], p.folded[string(appendFolded(nil, name))] = i, i
		}
	}
	return nil
}

// envelopeOf lists the fields of t that are filled from a document's envelope, even if t decodes itself.
func envelopeOf(t reflect.Type) ([]field, error) {
	if t.Kind() != reflect.Struct {
		return nil, nil
	}
	fields, err := fieldsOf(t, false)
	fields = slices.DeleteFunc(fields, func(f field) bool { return f.origin == "" })
	for _, f := range fields {
		if f.origin == "modified" && f.typ != reflect.TypeFor[time.Time]() || f.origin != "modified" && f.typ.Kind() != reflect.String {
			return nil, fmt.Errorf("%s.%s: a document's %s does not fit %s", t, f.goName, f.origin, f.typ)
		}
	}
	return fields, err
}

// quotable reports whether the json option "string" applies to t.
func quotable(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.String || reflect.Bool <= t.Kind() && t.Kind() <= reflect.Float64
}

// mayHave is a quick test that rules out most names which are no member's.
func (p *plan) mayHave(name string) bool {
	return name != "" && (p.initials>>(name[0]&31)&1 != 0 || name[0] >= utf8.RuneSelf)
}

// find returns the member with that name, else the first that differs only in case, else -1.
func (p *plan) find(name string) int {
	if p.exact != nil {
		if i, ok := p.exact[name]; ok {
			return i
		}
		if i, ok := p.folded[string(appendFolded(make([]byte, 0, 64), name))]; ok {
			return i
		}
		return -1
	}
	found := -1
	for i := range p.members {
		m := p.members[i].name
		if (name[0]^m[0])&^0x20 != 0 && name[0]|m[0] < utf8.RuneSelf {
			continue // their first letters are ASCII, and differ by more than case
		}
		if m == name {
			return i
		}
		if found < 0 && strings.EqualFold(m, name) {
			found = i
		}
	}
	return found
}

// appendFolded maps names to the same bytes exactly if strings.EqualFold holds for them.
func appendFolded(dst []byte, name string) []byte {
	for _, r := range name {
		if 'a' <= r && r <= 'z' {
			r -= 'a' - 'A'
		} else if r >= utf8.RuneSelf {
			for unicode.SimpleFold(r) > r {
				r = unicode.SimpleFold(r)
			}
			r = unicode.SimpleFold(r)
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}
