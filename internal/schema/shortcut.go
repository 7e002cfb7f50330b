package schema

import (
	"math"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
)

// Shortcut recognizes the usual values of one column, which leave its summary as it is
// and need no rounding. For those it gives what [Caster.Accept] and [Caster.Cell] would,
// in a fraction of the time. It holds for values of one source type. The zero value recognizes none.
type Shortcut struct {
	// Nulls says that a null is stored as it is.
	Nulls bool
	// Kind is the column's, or KindNull if no other value has a shortcut. With
	// KindString, every string is stored as it is, and with KindBool every bool.
	Kind etl.Kind

	// An integer has a shortcut if it is one of the count that start at first.
	first, count uint64
	anySpelling  bool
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
	s.Nulls = stated == nil || stated == b.Declared || c.seen.withSourceType(stated, b.opens()) == c.seen
	if !s.Nulls || !c.takesAsIs(b, stated) {
		return s
	}
	s.Kind, s.needed, s.scale = c.Kind, c.seen.needed, c.Scale
	s.anySpelling = c.seen.marks.has(respelt) || c.Kind == etl.KindFloat64
	s.limit, s.anyScale = math.Pow10(s.needed.Whole), math.Pow10(maxFloatDigits-1-s.needed.Scale)
	if s.needed.Scale <= maxExactPower {
		s.unit = math.Pow10(s.needed.Scale)
	}
	if c.seen.marks.has(noDecimal) {
		s.limit, s.anyScale = math.Inf(1), 0
	}
	if s.needed.Whole > maxExactPower {
		s.limit /= 2 // The power of ten is not exact.
	}
	most := uint64(min(s.limit, 1e19)) - 1
	if !c.seen.marks.has(wide) {
		most = min(most, 1<<53)
	}
	switch {
	case etl.KindInt8 <= c.Kind && c.Kind <= etl.KindInt64:
		most = min(most, 1<<(8<<(c.Kind-etl.KindInt8)-1)-1)
		s.first, s.count = -most, 2*most+1
	case isInteger(c.Kind):
		s.count = min(most, 1<<(8<<(c.Kind-etl.KindUint8))-1, math.MaxInt64) + 1
	case c.Kind == etl.KindFloat64:
		s.first, s.count = -most, 2*most+1
	}
	return s
}

// A float64 has at most this many digits, and holds the powers of ten up to this one exactly.
const maxFloatDigits, maxExactPower = 17, 22

// takesAsIs reports whether a value of the stated type that the column's type can hold adds no mark that matters.
func (c *Column) takesAsIs(b *Binding, stated *etl.Column) bool {
	if b.Declared != nil {
		return stated.Kind == c.Kind && stated.Precision == c.Precision && stated.Scale == c.Scale
	}
	kind := etl.KindNull
	if stated != nil {
		kind = stated.Kind
	}
	switch c.Kind {
	case etl.KindString:
		return true
	case etl.KindInt64, etl.KindFloat64:
		return kind == etl.KindNull || kind == c.Kind || isInteger(kind)
	case etl.KindBool, etl.KindDate, etl.KindTimestamp:
		return kind == etl.KindNull || kind == c.Kind
	default:
		return kind == c.Kind || c.legacy
	}
}

// Integer reports whether a value of KindInt64, or of the column's own integer kind,
// is stored as it is, or in a float64 column as the same number.
func (s *Shortcut) Integer(v *etl.Value) bool {
	return uint64(v.Int())-s.first < s.count && (isPlain(v.Digits()) || s.anySpelling && v.Int() != 0)
}

// Float reports whether a value of KindFloat64 is stored as it is.
func (s *Shortcut) Float(v *etl.Value) bool {
	size := math.Abs(v.Float())
	if s.Kind != etl.KindFloat64 || !(size < s.limit) {
		return false
	}
	if size >= s.anyScale {
		return true
	}
	// A longer spelling may have more digits than the float needs, as 0.10000000000000001 has.
	const alwaysShortest = 15
	return len(v.Digits()) <= alwaysShortest && math.RoundToEven(size*s.unit)/s.unit == size
}

// Time returns the word of a string in a date or timestamp column.
func (s *Shortcut) Time(text string) (word int64, ok bool) {
	if !markOf(s.Kind).has(timeMarks) || text == "" || text[0] < '0' {
		return 0, false
	}
	t, form := isotime.Read(text)
	if s.Kind == etl.KindDate && form != isotime.Date {
		return 0, false
	}
	return timeWord(t, form, s.Kind)
}

// Decimal sets u to a number in a decimal column.
func (s *Shortcut) Decimal(v *etl.Value, u *Unscaled) bool {
	if s.Kind != etl.KindDecimal {
		return false
	}
	n, ok := numberIn(*v)
	if !ok || n.whole() > s.needed.Whole || n.scale() > s.needed.Scale {
		return false
	}
	u.set(n, s.scale)
	return true
}
