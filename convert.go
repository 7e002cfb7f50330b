package etl

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

const secondsPerDay = 24 * 60 * 60

// As converts v to another kind, or fails if that would change it. Null stays null.
//
//   - Anything becomes a string, as [Value.String].
//   - Numbers convert among themselves. A float counts as its shortest digits, so 0.1 is also a float32 and a decimal.
//   - A string becomes a timestamp or date if it is in ISO 8601 form, a decimal if it is a number, and binary if it is base64.
//   - A date is a timestamp at midnight, and the reverse.
func (v Value) As(kind Kind) (Value, error) {
	if v.kind == kind || v.kind == KindNull {
		return v, nil
	}
	var w Value
	var ok bool
	switch kind {
	case KindString:
		w, ok = String(v.String()), true
	case KindInt8, KindInt16, KindInt32, KindInt64, KindUint8, KindUint16, KindUint32, KindUint64:
		w, ok = v.asInteger(kind)
	case KindFloat32, KindFloat64:
		w, ok = v.asFloat(kind)
	case KindDecimal:
		w, ok = v.asDecimal()
	case KindTimestamp, KindDate:
		w, ok = v.asTime(kind)
	case KindBinary:
		b, err := base64.StdEncoding.DecodeString(v.Text())
		w, ok = Bytes(b), v.kind == KindString && err == nil
	default:
	}
	if !ok {
		return Value{}, fmt.Errorf("the %s %.40q does not fit %s", v.kind, v.String(), kind)
	}
	return w, nil
}

func (k Kind) isInteger() bool { return KindInt8 <= k && k <= KindUint64 }

func (k Kind) isFloat() bool { return k == KindFloat32 || k == KindFloat64 }

// exact returns a number as a fraction, for the conversions that are too rare to need a fast path.
func (v Value) exact() (*big.Rat, bool) {
	if !v.kind.isInteger() && !v.kind.isFloat() && v.kind != KindDecimal {
		return nil, false
	}
	s := v.String()
	// A long exponent would take a long time to expand, and fits nothing.
	if e := strings.IndexAny(s, "eE"); len(s) > 1000 || e >= 0 && len(s)-e > 5 {
		return nil, false
	}
	return new(big.Rat).SetString(s)
}

func (v Value) asInteger(kind Kind) (Value, bool) {
	bits, negative := v.bits, v.kind != KindUint64 && v.Int() < 0
	if f := v.Float(); v.kind.isFloat() && f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
		bits, negative = uint64(int64(f)), f < 0
	} else if !v.kind.isInteger() {
		r, ok := v.exact()
		switch {
		case !ok || !r.IsInt():
			return Value{}, false
		case r.Num().IsUint64():
			bits, negative = r.Num().Uint64(), false
		case r.Num().IsInt64():
			bits, negative = uint64(r.Num().Int64()), true
		default:
			return Value{}, false
		}
	}
	w := Value{kind: kind, bits: bits}
	if kind >= KindUint8 {
		return w, !negative && bits>>(8<<(kind-KindUint8)) == 0
	}
	if negative {
		bits = ^bits
	}
	return w, bits>>(8<<(kind-KindInt8)-1) == 0
}

func (v Value) asFloat(kind Kind) (Value, bool) {
	if kind == KindFloat64 && v.kind.isInteger() && v.kind != KindUint64 {
		f := float64(v.Int())
		return Float(f), f < 1<<63 && int64(f) == v.Int()
	}
	// A float32 widens by its shortest digits, so only narrowing can keep the bits.
	if f := v.Float(); v.kind.isFloat() && (math.IsNaN(f) || math.IsInf(f, 0) || kind == KindFloat32 && float64(float32(f)) == f) {
		return Value{kind: kind, bits: v.bits}, true
	}
	want, ok := v.exact()
	if !ok {
		return Value{}, false
	}
	size := 64
	if kind == KindFloat32 {
		size = 32
	}
	f, err := strconv.ParseFloat(v.String(), size)
	if err != nil {
		return Value{}, false
	}
	w := Value{kind: kind, bits: math.Float64bits(f)}
	if new(big.Rat).SetFloat64(f).Cmp(want) == 0 {
		return w, true
	}
	got, ok := w.exact()
	return w, ok && !v.kind.isInteger() && got.Cmp(want) == 0
}

func (v Value) asDecimal() (Value, bool) {
	if v.kind.isInteger() {
		return Decimal(v.String()), true
	}
	if !v.kind.isFloat() && v.kind != KindString {
		return Value{}, false
	}
	n, err := new(tape.Parser).Parse([]byte(v.String()))
	return Decimal(n.Raw()), err == nil && n.Kind() == tape.Number
}

func (v Value) asTime(kind Kind) (Value, bool) {
	const microsPerDay = secondsPerDay * 1_000_000
	micros := v.Int()
	switch v.kind {
	case KindTimestamp:
	case KindDate:
		micros *= microsPerDay
	case KindString:
		// SQL writes a space for the T.
		if t, ok := isotime.Parse(strings.Replace(v.Text(), " ", "T", 1)); ok {
			micros = t.UnixMicro()
		} else if days, ok := isotime.Days(v.Text()); ok {
			micros = days * microsPerDay
		} else {
			return Value{}, false
		}
	default:
		return Value{}, false
	}
	if kind == KindDate {
		return Value{kind: kind, bits: uint64(micros / microsPerDay)}, micros%microsPerDay == 0
	}
	return Value{kind: kind, bits: uint64(micros)}, true
}
