package bsonjson

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// view returns b as a string, without a copy. b must not change while that is in use.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// length reads the number that starts a string, binary value or document, or -1.
func length(b []byte) int {
	if len(b) < 4 {
		return -1
	}
	return int(int32(binary.LittleEndian.Uint32(b)))
}

// Size returns how many bytes of b the value of type t at its start takes, or -1 if b is too short.
func Size(t bson.Type, b []byte) int {
	n, least := 0, 0
	switch t {
	case bson.TypeDouble, bson.TypeDateTime, bson.TypeInt64, bson.TypeTimestamp:
		n = 8
	case bson.TypeString, bson.TypeJavaScript, bson.TypeSymbol:
		n, least = 4+length(b), 5
	case bson.TypeEmbeddedDocument, bson.TypeArray, bson.TypeCodeWithScope:
		n, least = length(b), 5
	case bson.TypeInt32:
		n = 4
	case bson.TypeObjectID:
		n = 12
	case bson.TypeBoolean:
		n = 1
	case bson.TypeDecimal128:
		n = 16
	case bson.TypeBinary:
		n, least = 5+length(b), 5
	case bson.TypeDBPointer:
		n, least = 16+length(b), 17
	case bson.TypeRegex:
		pattern := bytes.IndexByte(b, 0) + 1
		n, least = pattern+bytes.IndexByte(b[pattern:], 0)+1, pattern+1
	case bson.TypeNull, bson.TypeUndefined, bson.TypeMinKey, bson.TypeMaxKey:
	default:
		return -1
	}
	if n < least || n > len(b) {
		return -1
	}
	return n
}

// Elements walks a document or array. Unlike the driver's iterators it allocates
// nothing, and it moves offsets, since storing slices would cost write barriers.
type Elements struct {
	doc                 []byte // without the zero that ends it
	start, valueAt, end int    // of the present element
	Malformed           bool   // set when Next stops early
}

// Walk returns elements that stand before the first.
func Walk(doc []byte) Elements {
	if len(doc) < 5 || length(doc) != len(doc) {
		return Elements{Malformed: true}
	}
	return Elements{doc: doc[:len(doc)-1], end: 4}
}

// Next moves to the next element and reports whether there is one.
func (e *Elements) Next() bool {
	b, start := e.doc, e.end
	if start >= len(b) {
		return false
	}
	at := start + 1
	for at < len(b) && b[at] != 0 {
		at++
	}
	n := -1
	if at < len(b) {
		n = Size(bson.Type(b[start]), b[at+1:])
	}
	if n < 0 {
		e.Malformed = true
		return false
	}
	e.start, e.valueAt, e.end = start, at+1, at+1+n
	return true
}

// Name returns the name of the present element.
func (e *Elements) Name() []byte { return e.doc[e.start+1 : e.valueAt-1] }

// Value returns the value of the present element.
func (e *Elements) Value() bson.RawValue {
	return bson.RawValue{Type: bson.Type(e.doc[e.start]), Value: e.doc[e.valueAt:e.end]}
}

// Field returns a top-level field, or the zero value.
func Field(doc []byte, name string) bson.RawValue {
	for e := Walk(doc); e.Next(); {
		if string(e.Name()) == name {
			return e.Value()
		}
	}
	return bson.RawValue{}
}

// Text returns the content of a string value without a copy, and "" for any other.
func Text(v bson.RawValue) string {
	if v.Type != bson.TypeString {
		return ""
	}
	return view(v.Value[4 : len(v.Value)-1])
}
