package bsonjson

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
)

// The shape of a value starts with its etl.Kind, in one byte. For a struct, each field
// follows as the length of its name plus one, the name and its shape. For a list, the
// shapes of the items follow. These two bytes end them.
const (
	endOfStruct = 0
	endOfList   = 0xff
)

func (e *Encoder) noteKind(kind etl.Kind) { e.shape = append(e.shape, byte(kind)) }

func (e *Encoder) noteName(name []byte) {
	e.shape = binary.AppendUvarint(e.shape, uint64(len(name)+1))
	e.shape = append(e.shape, name...)
}

// noteType notes a value that is neither a document nor an array.
func (e *Encoder) noteType(t bson.Type, value []byte) {
	switch t {
	case bson.TypeString, bson.TypeObjectID, bson.TypeJavaScript, bson.TypeSymbol, bson.TypeRegex:
		e.noteKind(etl.KindString)
	case bson.TypeInt32:
		e.noteKind(etl.KindInt32)
	case bson.TypeInt64:
		e.noteKind(etl.KindInt64)
	case bson.TypeDouble:
		e.noteKind(etl.KindFloat64)
	case bson.TypeDecimal128:
		e.noteKind(etl.KindDecimal)
	case bson.TypeDateTime:
		e.noteKind(etl.KindTimestamp)
	case bson.TypeBoolean:
		e.noteKind(etl.KindBool)
	case bson.TypeBinary:
		if IsUUID(value[4], value[5:]) {
			e.noteKind(etl.KindString)
		} else {
			e.noteKind(etl.KindBinary)
		}
	case bson.TypeTimestamp:
		e.shape = append(e.shape, byte(etl.KindStruct), 2, 't', byte(etl.KindInt64), 2, 'i', byte(etl.KindInt64), endOfStruct)
	case bson.TypeDBPointer, bson.TypeCodeWithScope, bson.TypeMinKey, bson.TypeMaxKey:
		e.noteKind(etl.KindJSON)
	default:
		e.noteKind(etl.KindNull)
	}
}

// dropRepeatedItem forgets an array's latest item if it is like the one before, so that the array's length is no part of the shape.
func (e *Encoder) dropRepeatedItem(c *container) {
	if string(e.shape[c.previous:c.latest]) == string(e.shape[c.latest:]) {
		e.shape = e.shape[:c.latest]
	} else {
		c.previous, c.latest = c.latest, len(e.shape)
	}
}

// schema returns the types of the document that was just written.
func (e *Encoder) schema() *etl.Schema {
	if string(e.shape) != e.lastShape {
		e.lastShape, e.lastSchema = e.Schemas.of(e.shape)
	}
	return e.lastSchema
}

// maxShapeBytes bounds the shapes in a cache. A schema takes some thirty times as much as its shape.
const maxShapeBytes = 128 << 10

// Schemas is a bounded cache of schemas by shape. The zero value is ready, and it is safe for concurrent use.
type Schemas struct {
	mu      sync.Mutex
	byShape map[string]cached
	size    int
}

type cached struct {
	shape  string
	schema *etl.Schema
}

// of returns the schema of a shape, and a copy of the shape.
func (s *Schemas) of(shape []byte) (string, *etl.Schema) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.byShape[string(shape)]
	if ok {
		return found.shape, found.schema
	}
	// Where field names are data, there is no end to the shapes.
	if s.byShape == nil || s.size > maxShapeBytes {
		s.byShape, s.size = map[string]cached{}, 0
	}
	reader := shapeReader{shape}
	found = cached{string(shape), etl.NewSchema(reader.read().column().Fields...)}
	s.byShape[found.shape] = found
	s.size += len(shape)
	return found.shape, found.schema
}

// union is the type of all the values that stand at one place of a document, as the items of an array do.
type union struct {
	name   string
	kind   etl.Kind
	mixed  bool // no one kind holds them
	fields []*union
	byName map[string]*union
}

type shapeReader struct{ rest []byte }

func (r *shapeReader) read() *union {
	u := new(union)
	r.addTo(u)
	return u
}

// addTo reads the shape of one value, and makes a union hold that value too.
func (r *shapeReader) addTo(u *union) {
	kind := etl.Kind(r.rest[0])
	r.rest = r.rest[1:]
	u.widen(kind)
	switch kind {
	case etl.KindList:
		item := u.field("")
		for r.rest[0] != endOfList {
			r.addTo(item)
		}
	case etl.KindStruct:
		for r.rest[0] != endOfStruct {
			length, n := binary.Uvarint(r.rest)
			end := n + int(length) - 1
			field := u.field(strings.ToValidUTF8(string(r.rest[n:end]), "\uFFFD"))
			r.rest = r.rest[end:]
			r.addTo(field)
		}
	default:
		return
	}
	r.rest = r.rest[1:]
}

func (u *union) field(name string) *union {
	if u.byName == nil {
		u.byName = map[string]*union{}
	}
	if u.byName[name] == nil {
		u.byName[name] = &union{name: name}
		u.fields = append(u.fields, u.byName[name])
	}
	return u.byName[name]
}

func (u *union) widen(kind etl.Kind) {
	within := func(kinds ...etl.Kind) bool { return slices.Contains(kinds, u.kind) && slices.Contains(kinds, kind) }
	switch {
	case kind == etl.KindNull || kind == u.kind:
	case u.kind == etl.KindNull:
		u.kind = kind
	case within(etl.KindInt32, etl.KindInt64):
		u.kind = etl.KindInt64
	case within(etl.KindInt32, etl.KindInt64, etl.KindFloat64):
		u.kind = etl.KindFloat64 // The table widens it further for an integer that no float holds.
	case within(etl.KindInt32, etl.KindInt64, etl.KindDecimal):
		u.kind = etl.KindDecimal
	case within(etl.KindString, etl.KindTimestamp, etl.KindBinary):
		u.kind = etl.KindString
	default:
		u.mixed = true
	}
}

// column leaves the type of a mixed union to its values.
func (u *union) column() etl.Column {
	if u.mixed {
		return etl.Column{Name: u.name}
	}
	c := etl.Column{Name: u.name, Kind: u.kind}
	for _, field := range u.fields {
		c.Fields = append(c.Fields, field.column())
	}
	return c
}
