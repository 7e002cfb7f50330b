package schema

import (
	"encoding/base64"
	"math"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
)

// Shortcut recognizes the usual values of one column, which leave its summary as it is
// and need no rounding. For those it gives what [Caster.Accept] and [Caster.Cell] would,
// in a fraction of the time. It holds for values of one source type. The zero value recognizes none.
type Shortcut struct {
	// Nulls says that a null is stored as it is.
	Nulls bool
	// Kind is the column's, or KindNull if no other value has a shortcut. With KindString, every string is stored as it is.
	Kind etl.Kind

	// An integer has a shortcut if it is one of the count that start at first.
	anySpelling  bool
	first, count uint64
	// A float has one if it is below limit, and is either from anyScale up or whole once multiplied by unit.
	limit, anyScale, unit float64
	// A decimal has one if it needs at most these digits.
	needed digits
	scale  int
}

// Shortcut returns the one for values with the given source type, which may be nil.
func (c *Column) Shortcut(b *Binding, source *etl.Column) (s Shortcut) {
	if c.legacy {
		source = nil
	}
	stated := b.stated(source)
	if b.Repeat || hasJSONNull(source) {
		return s
	}
	var applies bool
	switch {
	case b.Declared != nil:
		applies = stated.Kind == c.Kind && stated.Precision == c.Precision && stated.Scale == c.Scale
	case stated == nil || stated.Kind == etl.KindNull:
		applies = c.legacy || markOf(c.Kind).has(inferredMarks)
	default:
		applies = c.seen.knowsAsIs(stated)
	}
	if applies {
		s = c.seen.usual
	}
	// Comparing a list's or a struct's type with the summary is too slow for each change of source type.
	s.Nulls = stated == nil || stated == b.Declared || !isContainer(stated.Kind) && c.seen.join(traitsOfType(stated)) == c.seen.traits
	return s
}

// inferredMarks has the kinds that plain values of a document give by themselves.
const inferredMarks marks = 1<<etl.KindBool | 1<<etl.KindInt64 | 1<<etl.KindFloat64 | 1<<etl.KindDate | 1<<etl.KindTimestamp | 1<<etl.KindString

// knowsAsIs reports whether the summary has a source's type, and stores its values as it does its own.
func (s *summary) knowsAsIs(source *etl.Column) bool {
	kind := s.typ.Kind
	alike := source.Kind == kind || kind == etl.KindString || isInteger(source.Kind) && (kind == etl.KindInt64 || kind == etl.KindFloat64)
	return alike && !isContainer(source.Kind) && s.join(traitsOfType(source)) == s.traits
}

// A float64 has at most this many digits, and holds the powers of ten up to this one exactly.
const maxFloatDigits, maxExactPower = 17, 22

// shortcut returns the one for values whose kind is known to add nothing to the traits.
func (t traits) shortcut() Shortcut {
	typ := t.columnType()
	s := Shortcut{
		Kind: typ.Kind, scale: typ.Scale, needed: t.needed, anySpelling: t.marks.has(respelt) || IsFloat(typ.Kind),
		limit: math.Pow10(t.needed.Whole), anyScale: math.Pow10(maxFloatDigits - 1 - t.needed.Scale),
	}
	if t.needed.Scale <= maxExactPower {
		s.unit = math.Pow10(t.needed.Scale)
	}
	if t.needed.Whole > maxExactPower {
		s.limit /= 2 // The power of ten is not exact.
	}
	if t.marks.has(noDecimal) {
		s.limit, s.anyScale = math.Inf(1), 0
	}
	most := min(uint64(min(s.limit, 1e19))-1, math.MaxInt64)
	if !t.marks.has(wide) {
		most = min(most, 1<<53)
	}
	switch kind := typ.Kind; {
	case markOf(kind).has(unsignedMarks):
		s.count = min(most, 1<<(8<<(kind-etl.KindUint8))-1) + 1
		return s
	case markOf(kind).has(signedMarks):
		most = min(most, 1<<(8<<(kind-etl.KindInt8)-1)-1)
	case kind == etl.KindFloat32:
		most = min(most, 1<<24)
	case kind != etl.KindFloat64:
		return s
	}
	s.first, s.count = -most, 2*most+1
	return s
}

// Integer reports whether a value of KindInt64 is stored as it is, or in a float column as the same number.
func (s *Shortcut) Integer(v *etl.Value) bool {
	// A zero that has digits may be a float's -0.
	return uint64(v.Int())-s.first < s.count && (v.Digits() == "" || s.anySpelling && v.Int() != 0)
}

// Float reports whether a value of KindFloat64 is stored as it is, in a column of that kind.
func (s *Shortcut) Float(v *etl.Value) bool {
	// A longer spelling may have more digits than the float needs, as 0.10000000000000001 has.
	const alwaysShortest = 15
	size := math.Abs(v.Float())
	return size < s.limit && (size >= s.anyScale || len(v.Digits()) <= alwaysShortest && float64(int64(size*s.unit+0.5))/s.unit == size)
}

// recognizes is for a value inside a list or a struct.
func (s *Shortcut) recognizes(v *etl.Value) bool {
	if !markOf(s.Kind).has(inferredMarks) {
		return false
	}
	_, ok := s.Cell(v, nil)
	return ok
}

// Cell is for any value but null and a string column's. The result is valid until k is used again.
func (s *Shortcut) Cell(v *etl.Value, k *Caster) (cell Cell, ok bool) {
	kind := v.Kind()
	cell.Word = uint64(v.Int())
	switch {
	case s.Kind == etl.KindDecimal:
		return Cell{Text: k.unscaled.text()}, s.decimal(v, &k.unscaled)
	case kind == etl.KindString && markOf(s.Kind).has(timeMarks):
		return s.time(v.Text())
	case kind == etl.KindString && s.Kind == etl.KindBinary:
		var err error
		k.binary, err = base64.StdEncoding.AppendDecode(k.binary[:0], bytesOf(v.Text()))
		return Cell{Text: unsafe.String(unsafe.SliceData(k.binary), len(k.binary))}, err == nil
	case kind == etl.KindInt64 && IsFloat(s.Kind):
		return Cell{Word: math.Float64bits(float64(v.Int()))}, s.Integer(v)
	case kind == etl.KindFloat64 && s.Kind == etl.KindFloat32:
		// Rounding the float64 gives what rounding its digits would, unless it lies just between two float32s.
		const dropped, halfway = 1<<29 - 1, 1 << 28
		size := math.Abs(v.Float())
		ok = cell.Word&dropped != halfway && 1e-37 < size && size < 1e38 && s.Float(v)
		return Cell{Word: math.Float64bits(float64(float32(v.Float())))}, ok
	case kind == etl.KindFloat64 && s.Kind == kind:
		return cell, s.Float(v)
	case kind == etl.KindInt64, kind == s.Kind && isInteger(kind):
		return cell, s.Integer(v)
	}
	return cell, kind == s.Kind && (kind == etl.KindBool || kind == etl.KindTimestamp)
}

func (s *Shortcut) time(text string) (Cell, bool) {
	t, form := isotime.Read(text)
	word, ok := timeWord(t, form, s.Kind)
	// A year with a sign may be a distant one.
	return Cell{Word: uint64(word)}, ok && text[0] >= '0' && (s.Kind != etl.KindDate || form == isotime.Date)
}

// decimal reads a short number without an exponent in one pass, and leaves the others to parseNumber.
func (s *Shortcut) decimal(v *etl.Value, u *unscaled) bool {
	size, negative, scale, ok := shortNumber(v)
	if ok && scale <= s.needed.Scale {
		u.shift(0, size, s.scale-scale, negative)
		return size < powerOfTen(min(s.needed.Whole+scale, maxIntDigits))
	}
	n, ok := numberIn(*v)
	if !ok || n.whole() > s.needed.Whole || n.scale() > s.needed.Scale {
		return false
	}
	u.set(n, s.scale)
	return true
}

// shortNumber returns a number as size divided by ten to the scale.
func shortNumber(v *etl.Value) (size uint64, negative bool, scale int, ok bool) {
	if v.Kind() == etl.KindInt64 {
		return uint64(max(v.Int(), -v.Int())), v.Int() < 0, 0, true
	}
	text := v.Digits()
	if text == "" || len(text) > maxIntDigits {
		return 0, false, 0, false
	}
	for i := range len(text) {
		switch c := text[i]; {
		case c-'0' <= 9:
			size = size*10 + uint64(c-'0')
		case c == '.':
			scale = len(text) - i - 1
		case i > 0:
			return 0, false, 0, false
		}
	}
	return size, text[0] == '-', scale, true
}
