// Package bsonjson turns MongoDB's documents into plain JSON and tells their types.
// It reads BSON for the MongoDB source, and Extended JSON for the file source.
//
// While an [Encoder] writes a document it notes the document's shape: the names
// and types of its fields, as a string of bytes. [Schemas] keeps one schema for
// each shape, so that a document costs a comparison and no allocation.
//
// The package uses the driver's bson package, which does not link the client.
package bsonjson

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// MaxNesting is above what a server stores. The task has its own, lower limit.
const MaxNesting = 250

// ErrMalformed is the error for bytes that are not a BSON document.
var ErrMalformed = errors.New("the document is not valid BSON")

// Encoder writes documents as JSON, on one goroutine.
type Encoder struct {
	// Schemas may be shared with other encoders.
	Schemas *Schemas

	shape     []byte   // of the document that is being written; see schema.go
	wrapped   bool     // it has had a wrapper of Extended JSON
	unwrapped [12]byte // room for the value of one
	// The previous document's schema mostly suits the next one too.
	lastShape  string
	lastSchema *etl.Schema
}

// AppendDocument appends the JSON of a BSON document, and returns its types.
func (e *Encoder) AppendDocument(dst, doc []byte) ([]byte, *etl.Schema, error) {
	e.shape = e.shape[:0]
	dst, err := e.appendNested(dst, false, doc, 1)
	if err != nil {
		return dst, nil, err
	}
	return dst, e.schema(), nil
}

// AppendValue appends the JSON of a value whose size has been checked, as if it lay that many levels deep.
func AppendValue(dst []byte, v bson.RawValue, depth int) ([]byte, error) {
	return new(Encoder).appendValue(dst, v.Type, v.Value, depth)
}

// appendValue appends a value whose size has been checked. docs/mongodb.md has the table of mappings.
func (e *Encoder) appendValue(dst []byte, t bson.Type, b []byte, depth int) ([]byte, error) {
	if t == bson.TypeEmbeddedDocument || t == bson.TypeArray {
		return e.appendNested(dst, t == bson.TypeArray, b, depth+1)
	}
	e.noteType(t, b)
	switch t {
	case bson.TypeString, bson.TypeJavaScript, bson.TypeSymbol:
		return appendString(dst, b[4:len(b)-1]), nil
	case bson.TypeInt32:
		return strconv.AppendInt(dst, int64(length(b)), 10), nil
	case bson.TypeInt64:
		return strconv.AppendInt(dst, int64(binary.LittleEndian.Uint64(b)), 10), nil
	case bson.TypeDouble:
		return appendDouble(dst, math.Float64frombits(binary.LittleEndian.Uint64(b))), nil
	case bson.TypeDecimal128:
		return appendDecimal(dst, binary.LittleEndian.Uint64(b[8:]), binary.LittleEndian.Uint64(b)), nil
	case bson.TypeDateTime:
		return appendDate(dst, int64(binary.LittleEndian.Uint64(b))), nil
	case bson.TypeObjectID:
		return append(hex.AppendEncode(append(dst, '"'), b), '"'), nil
	case bson.TypeBoolean:
		return strconv.AppendBool(dst, b[0] != 0), nil
	case bson.TypeBinary:
		return AppendBinary(dst, b[4], b[5:]), nil
	case bson.TypeTimestamp:
		return fmt.Appendf(dst, `{"t":%d,"i":%d}`, binary.LittleEndian.Uint32(b[4:]), binary.LittleEndian.Uint32(b)), nil
	case bson.TypeRegex:
		pattern, flags, _ := bytes.Cut(b[:len(b)-1], []byte{0})
		return tape.AppendQuoted(dst, "/"+view(pattern)+"/"+view(flags)), nil
	case bson.TypeDBPointer:
		dst = tape.AppendQuoted(append(dst, `{"$ref":`...), view(b[4:len(b)-13]))
		return fmt.Appendf(dst, `,"$id":"%x"}`, b[len(b)-12:]), nil
	case bson.TypeCodeWithScope:
		n := Size(bson.TypeString, b[4:])
		if n < 0 {
			return dst, ErrMalformed
		}
		dst = tape.AppendQuoted(append(dst, `{"$code":`...), view(b[8:3+n]))
		// The value is JSON as a whole, so the scope's shape does not count.
		dst, err := new(Encoder).appendNested(append(dst, `,"$scope":`...), false, b[4+n:], depth+1)
		return append(dst, '}'), err
	case bson.TypeMinKey:
		return append(dst, `{"$minKey":1}`...), nil
	case bson.TypeMaxKey:
		return append(dst, `{"$maxKey":1}`...), nil
	default:
		return append(dst, "null"...), nil
	}
}

func (e *Encoder) appendNested(dst []byte, array bool, doc []byte, depth int) (_ []byte, err error) {
	if depth > MaxNesting {
		return dst, fmt.Errorf("the document is over %d levels deep", MaxNesting)
	}
	c := e.open(array)
	elements := Walk(doc)
	for elements.Next() {
		dst = e.beginChild(dst, &c, elements.Name())
		v := elements.Value()
		if dst, err = e.appendValue(dst, v.Type, v.Value, depth); err != nil {
			return dst, err
		}
	}
	if elements.Malformed {
		return dst, ErrMalformed
	}
	return e.close(dst, &c), nil
}

// container is an object or array that is being written.
type container struct {
	array bool
	lead  byte // what stands before the next child
	// previous and latest are where the shapes of an array's last two items start.
	previous, latest int
}

func (e *Encoder) open(array bool) container {
	if array {
		e.noteKind(etl.KindList)
		return container{array: true, lead: '[', previous: len(e.shape), latest: len(e.shape)}
	}
	e.noteKind(etl.KindStruct)
	return container{lead: '{'}
}

// beginChild appends what stands before a child's value.
func (e *Encoder) beginChild(dst []byte, c *container, name []byte) []byte {
	dst = append(dst, c.lead)
	c.lead = ','
	if c.array {
		e.dropRepeatedItem(c)
		return dst
	}
	e.noteName(name)
	return append(appendString(dst, name), ':')
}

func (e *Encoder) close(dst []byte, c *container) []byte {
	if c.lead != ',' {
		dst = append(dst, c.lead)
	}
	if c.array {
		e.dropRepeatedItem(c)
		e.shape = append(e.shape, endOfList)
		return append(dst, ']')
	}
	e.shape = append(e.shape, endOfStruct)
	return append(dst, '}')
}

// appendString copies plain ASCII, as nearly all names and most values are, in one piece.
func appendString(dst, s []byte) []byte {
	for _, c := range s {
		if c-' ' >= 0x80-' ' || c == '"' || c == '\\' {
			return tape.AppendQuoted(dst, view(s))
		}
	}
	return append(append(append(dst, '"'), s...), '"')
}

func appendDouble(dst []byte, f float64) []byte {
	hundredths := int64(f*100 + 0.5)
	switch {
	case math.Abs(f) < 1<<53 && f == float64(int64(f)):
		return strconv.AppendInt(dst, int64(f), 10)
	case f > 0 && f < 1e12 && f == float64(hundredths)/100:
		// No two numbers of up to 15 digits share a double, so these are its shortest digits.
		dst = append(strconv.AppendInt(dst, hundredths/100, 10), '.', byte('0'+hundredths/10%10))
		if last := hundredths % 10; last != 0 {
			dst = append(dst, byte('0'+last))
		}
		return dst
	case math.IsNaN(f) || math.IsInf(f, 0):
		return tape.AppendQuoted(dst, etl.Float(f).String())
	default:
		return etl.Float(f).AppendJSON(dst)
	}
}

func appendDecimal(dst []byte, high, low uint64) []byte {
	// Amounts of money have a coefficient within 64 bits and a few places, and need no allocation.
	const exponentShift, exponentBias, maxPlaces = 49, 6176, 20
	places := exponentBias - int(high<<1>>(exponentShift+1))
	if high&(1<<exponentShift-1) != 0 || places < 0 || places > maxPlaces {
		d := bson.NewDecimal128(high, low)
		if d.IsNaN() || d.IsInf() != 0 {
			return tape.AppendQuoted(dst, d.String())
		}
		return append(dst, d.String()...)
	}
	if high>>63 != 0 {
		dst = append(dst, '-')
	}
	var buf [2*maxPlaces + 1]byte
	digits := strconv.AppendUint(append(buf[:0], "000000000000000000000"[:places+1]...), low, 10)
	digits = digits[min(places+1, len(digits)-places-1):]
	dst = append(dst, digits[:len(digits)-places]...)
	if places > 0 {
		dst = append(append(dst, '.'), digits[len(digits)-places:]...)
	}
	return dst
}

// appendDate writes what JavaScript's toISOString does, signed six-digit years included.
func appendDate(dst []byte, millis int64) []byte {
	const year0, year10000 = -62167219200000, 253402300800000
	t := time.UnixMilli(millis).UTC()
	dst = append(dst, '"')
	if millis < year0 || millis >= year10000 {
		return t.AppendFormat(fmt.Appendf(dst, "%+07d", t.Year()), `-01-02T15:04:05.000Z"`)
	}
	// This layout is several times faster than one with a fraction.
	dst = t.AppendFormat(dst, time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(dst[:len(dst)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z', '"')
}

// IsUUID reports whether a binary value is a UUID.
func IsUUID(subtype byte, data []byte) bool { return subtype == bson.TypeBinaryUUID && len(data) == 16 }

// AppendBinary appends a binary value as a string: a UUID in its usual form, and any other in base64.
func AppendBinary(dst []byte, subtype byte, data []byte) []byte {
	dst = append(dst, '"')
	if IsUUID(subtype, data) {
		for _, n := range [...]int{4, 2, 2, 2} {
			dst, data = append(hex.AppendEncode(dst, data[:n]), '-'), data[n:]
		}
		return append(hex.AppendEncode(dst, data), '"')
	}
	if subtype == bson.TypeBinaryBinaryOld && len(data) >= 4 {
		data = data[4:] // this subtype repeats the length
	}
	return append(base64.StdEncoding.AppendEncode(dst, data), '"')
}
