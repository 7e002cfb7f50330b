package etl

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"
	"unsafe"

	"github.com/etl/etl/internal/tape"
)

// Kind is the type of a [Value] or a [Column].
type Kind uint8

// The kinds. On a column, KindNull means that the values decide.
const (
	KindNull Kind = iota
	KindBool
	KindInt8
	KindInt16
	KindInt32
	KindInt64
	KindUint8
	KindUint16
	KindUint32
	KindUint64
	KindFloat32
	KindFloat64
	KindTimestamp // UTC, in microseconds
	KindDate
	KindDecimal
	KindString
	KindBinary
	KindJSON // an object or array: text in a table, nested data in an event
)

// String returns the kind's name, such as "int64".
func (k Kind) String() string {
	names := [...]string{
		"null", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
		"float32", "float64", "timestamp", "date", "decimal", "string", "binary", "json",
	}
	if int(k) < len(names) {
		return names[k]
	}
	return "Kind(" + strconv.Itoa(int(k)) + ")"
}

// Value is one cell of a row. It is immutable and costs no allocation. The zero Value is null.
type Value struct {
	_    [0]func() // == would compare text by address
	text *byte
	bits uint64 // the number, or the length of text
	kind Kind
}

func textValue(kind Kind, s string) Value {
	return Value{kind: kind, text: unsafe.StringData(s), bits: uint64(len(s))}
}

// Bool returns a bool value.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBool, bits: 1}
	}
	return Value{kind: KindBool}
}

// Int returns an int64 value. [Value.As] gives the other widths.
func Int(i int64) Value { return Value{kind: KindInt64, bits: uint64(i)} }

// Uint returns a uint64 value.
func Uint(u uint64) Value { return Value{kind: KindUint64, bits: u} }

// Float returns a float64 value.
func Float(f float64) Value { return Value{kind: KindFloat64, bits: math.Float64bits(f)} }

// Time returns a timestamp, rounded down to the microsecond.
func Time(t time.Time) Value { return Value{kind: KindTimestamp, bits: uint64(t.UnixMicro())} }

// String returns a string value.
func String(s string) Value { return textValue(KindString, s) }

// Bytes returns a binary value that holds a copy of b.
func Bytes(b []byte) Value { return textValue(KindBinary, string(b)) }

// Decimal returns an exact number. digits must be a number in JSON's syntax, such as "19.99".
func Decimal(digits string) Value { return textValue(KindDecimal, digits) }

// JSON returns a nested value. text must be valid JSON.
func JSON(text string) Value { return textValue(KindJSON, text) }

// Kind returns the type of v.
func (v Value) Kind() Kind { return v.kind }

// IsNull reports whether v is null.
func (v Value) IsNull() bool { return v.kind == KindNull }

// Bool reports whether v is the bool true.
func (v Value) Bool() bool { return v.kind == KindBool && v.bits != 0 }

// Int returns an integer's value (a uint64's bits), a timestamp's microseconds
// or a date's days since 1970. For other kinds it is meaningless.
func (v Value) Int() int64 { return int64(v.bits) }

// Float returns a float32 or float64. For other kinds it is meaningless.
func (v Value) Float() float64 { return math.Float64frombits(v.bits) }

// Time returns a timestamp or date, in UTC. For other kinds it is meaningless.
func (v Value) Time() time.Time {
	if v.kind == KindDate {
		return time.Unix(v.Int()*secondsPerDay, 0).UTC()
	}
	return time.UnixMicro(v.Int()).UTC()
}

// Text returns the content of a string, binary, decimal or JSON value, and "" for other kinds.
func (v Value) Text() string {
	if v.kind < KindDecimal {
		return ""
	}
	return unsafe.String(v.text, int(v.bits))
}

// Equal reports whether v and w have the same kind and content.
func (v Value) Equal(w Value) bool {
	return v.kind == w.kind && v.bits == w.bits && v.Text() == w.Text()
}

// String returns any value as text: what [Value.AppendJSON] writes, without quoting.
func (v Value) String() string {
	if v.kind >= KindDecimal && v.kind != KindBinary {
		return v.Text()
	}
	return string(v.appendText(nil))
}

// AppendJSON appends v as JSON. Times are RFC 3339 strings, binary is a base64
// string, and NaN and the infinities are null, as in JavaScript.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.kind {
	case KindString:
		return tape.AppendQuoted(dst, v.Text())
	case KindTimestamp, KindDate, KindBinary:
		return append(v.appendText(append(dst, '"')), '"')
	case KindFloat32, KindFloat64:
		if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return append(dst, "null"...)
		}
	default:
	}
	return v.appendText(dst)
}

// MarshalJSON implements json.Marshaler with [Value.AppendJSON].
func (v Value) MarshalJSON() ([]byte, error) { return v.AppendJSON(nil), nil }

func (v Value) appendText(dst []byte) []byte {
	switch v.kind {
	case KindNull:
		return append(dst, "null"...)
	case KindBool:
		return strconv.AppendBool(dst, v.Bool())
	case KindUint64:
		return strconv.AppendUint(dst, v.bits, 10)
	case KindFloat32:
		return appendFloat(dst, v.Float(), 32)
	case KindFloat64:
		return appendFloat(dst, v.Float(), 64)
	case KindTimestamp:
		return v.Time().AppendFormat(dst, time.RFC3339Nano)
	case KindDate:
		return v.Time().AppendFormat(dst, time.DateOnly)
	case KindBinary:
		return base64.StdEncoding.AppendEncode(dst, []byte(v.Text()))
	case KindDecimal, KindString, KindJSON:
		return append(dst, v.Text()...)
	default:
		return strconv.AppendInt(dst, v.Int(), 10)
	}
}

// appendFloat spells a number as JavaScript does, so that scripts and Go functions agree.
func appendFloat(dst []byte, f float64, size int) []byte {
	switch abs := math.Abs(f); {
	case f == 0:
		return append(dst, '0')
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case abs < 1e-6 || abs >= 1e21:
		dst = strconv.AppendFloat(dst, f, 'e', -1, size)
		if n := len(dst); dst[n-4] == 'e' && dst[n-2] == '0' {
			dst = append(dst[:n-2], dst[n-1])
		}
		return dst
	default:
		return strconv.AppendFloat(dst, f, 'f', -1, size)
	}
}
