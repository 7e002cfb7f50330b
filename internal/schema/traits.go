package schema

import (
	"math"
	"math/bits"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
)

// marks is a set of facts, each true of some value. Its low bits stand for the kinds.
type marks uint32

// firstFact is the first bit that is not a kind.
const firstFact = 24

func markOf(k etl.Kind) marks { return 1 << k }

const (
	// wide is for an integer beyond 2^53, up to which a float64 holds them all.
	wide marks = 1 << (firstFact + iota)
	// long is for an integer beyond int64.
	long
	// noDecimal is for NaN, an infinity, or numbers that together need over 38 digits.
	noDecimal
	// unsized is for a decimal whose precision nobody has stated.
	unsized
	// respelt is for an integer that was not written as its plain digits, such as 2.0.
	respelt
	// distant is for a date beyond the range of a timestamp.
	distant
	// shapeless is for lists and structs that have no common shape, or whose keys are data.
	shapeless

	kindMarks      marks = 1<<firstFact - 1
	signedMarks    marks = 1<<etl.KindInt8 | 1<<etl.KindInt16 | 1<<etl.KindInt32 | 1<<etl.KindInt64
	unsignedMarks  marks = 1<<etl.KindUint8 | 1<<etl.KindUint16 | 1<<etl.KindUint32 | 1<<etl.KindUint64
	floatMarks     marks = 1<<etl.KindFloat32 | 1<<etl.KindFloat64
	numberMarks          = signedMarks | unsignedMarks | floatMarks | 1<<etl.KindDecimal
	timeMarks      marks = 1<<etl.KindDate | 1<<etl.KindLocalTimestamp | 1<<etl.KindTimestamp
	containerMarks marks = 1<<etl.KindList | 1<<etl.KindStruct
)

func (m marks) has(some marks) bool { return m&some != 0 }

// only reports whether all the kinds in m are among those given.
func (m marks) only(kinds marks) bool { return m&kindMarks&^kinds == 0 }

// last returns the last kind in m, which among integers of one sign is the widest.
func (m marks) last() etl.Kind { return etl.Kind(bits.Len32(uint32(m&kindMarks)) - 1) }

// digits counts those before and after the point.
type digits struct{ Whole, Scale int }

func (d digits) max(other digits) digits {
	return digits{max(d.Whole, other.Whole), max(d.Scale, other.Scale)}
}

func (d digits) sum() int { return d.Whole + d.Scale }

// traits is what matters about some values for choosing their type, apart from what lies inside lists and structs.
type traits struct {
	marks marks
	// needed covers the numbers, and stated the decimal types that a declaration or a source gave them.
	needed, stated digits
}

// join returns the traits of both sets of values. It forgets what can no longer affect the type.
func (t traits) join(other traits) traits {
	j := traits{t.marks | other.marks, t.needed.max(other.needed), t.stated.max(other.stated)}
	if j == t {
		return t
	}
	if j.marks.has(noDecimal) || j.needed.sum() > maxPrecision {
		j.marks, j.needed = j.marks|noDecimal, digits{}
	}
	clash := j.marks.has(containerMarks) && !j.marks.only(markOf(j.marks.last()))
	switch {
	case clash || j.marks.has(shapeless):
		return traits{marks: shapeless}
	case j.columnType().Kind == etl.KindString:
		return traits{marks: markOf(etl.KindString)}
	}
	return j
}

// columnType returns the narrowest type that holds the values exactly. For a list or struct, it has no Fields.
func (t traits) columnType() etl.Column {
	m, kind := t.marks, etl.KindString
	switch {
	case m == 0:
		kind = etl.KindNull
	case m.has(shapeless):
		kind = etl.KindJSON
	case m.only(numberMarks):
		return t.numberType()
	case m.only(markOf(m.last())):
		kind = m.last()
	case !m.only(timeMarks) || m.has(distant):
	case m.has(markOf(etl.KindTimestamp)):
		kind = etl.KindTimestamp
	default:
		kind = etl.KindLocalTimestamp
	}
	return etl.Column{Kind: kind}
}

func (t traits) numberType() etl.Column {
	m := t.marks
	whole, decimal := m.only(signedMarks|unsignedMarks), m.has(markOf(etl.KindDecimal))
	switch {
	case m.only(unsignedMarks), m.only(signedMarks) && !m.has(long), m.only(floatMarks):
		return etl.Column{Kind: m.last()}
	case whole && !m.has(long):
		return etl.Column{Kind: etl.KindInt64}
	case !whole && !decimal && !m.has(wide):
		return etl.Column{Kind: etl.KindFloat64}
	case m.has(noDecimal):
		return etl.Column{Kind: etl.KindString}
	case whole:
		return etl.Column{Kind: etl.KindDecimal, Precision: maxPrecision}
	case decimal && !m.has(unsized) && t.stated.max(t.needed) == t.stated && t.stated.sum() <= maxPrecision:
		return etl.Column{Kind: etl.KindDecimal, Precision: t.stated.sum(), Scale: t.stated.Scale}
	}
	// Each change of scale rewrites the table, so these leave room on both sides of the point.
	for _, scale := range [...]int{defaultScale, 28, 9} {
		if t.needed.Scale <= scale && t.needed.Whole <= maxPrecision-scale {
			return etl.Column{Kind: etl.KindDecimal, Precision: maxPrecision, Scale: scale}
		}
	}
	return etl.Column{Kind: etl.KindDecimal, Precision: maxPrecision, Scale: t.needed.Scale}
}

// traitsOfType is for a type that a declaration or a source states, before any value.
func traitsOfType(t *etl.Column) traits {
	if t.Kind == etl.KindNull || t.Kind > etl.KindStruct {
		return traits{}
	}
	stated := traits{marks: markOf(t.Kind)}
	if t.Kind != etl.KindDecimal {
		return stated
	}
	// SQL allows a scale that is negative, or above the precision.
	size := digits{max(t.Precision-t.Scale, 0), max(t.Scale, 0)}
	if t.Precision <= 0 || size.sum() > maxPrecision {
		stated.marks |= unsized
	} else {
		stated.stated = size
	}
	return stated
}

// traitsOf is for one value that is not null, and is not taken apart. It counts
// as being of the stated type, which may be nil, unless it is none of that type's values.
func traitsOf(v etl.Value, stated *etl.Column) traits {
	own := ownTraits(v)
	if stated == nil {
		return own
	}
	as := traitsOfType(stated)
	var ok bool
	switch kind := stated.Kind; {
	case kind == etl.KindString, kind == etl.KindJSON:
		return as
	case isInteger(kind):
		_, err := v.As(kind)
		ok = err == nil && own.marks.only(signedMarks|unsignedMarks)
		as.marks |= own.marks & (wide | long | respelt)
	case IsFloat(kind):
		_, ok = nearestFloat(v, kind)
		if v.Kind() == etl.KindString {
			as.marks |= noDecimal
		}
	case kind == etl.KindDecimal:
		ok = own.marks.only(numberMarks)
	case kind == etl.KindBinary:
		_, err := v.As(kind)
		ok = err == nil
	case markOf(kind).has(timeMarks):
		_, ok = timeAs(v, kind)
	}
	if !ok {
		return own
	}
	as.marks |= own.marks & (noDecimal | distant)
	as.needed = own.needed
	return as
}

// ownTraits is traitsOf without a stated type.
func ownTraits(v etl.Value) traits {
	kind := v.Kind()
	t := traits{marks: markOf(kind)}
	switch {
	case kind == etl.KindString:
		t.marks = marksOfText(v.Text())
	case kind == etl.KindDate:
		if _, ok := timeAs(v, etl.KindTimestamp); !ok {
			t.marks |= distant
		}
	case isInteger(kind):
		size := uint64(v.Int())
		if kind != etl.KindUint64 && v.Int() < 0 {
			size = -size
		} else if size > math.MaxInt64 {
			t.marks |= long
		}
		if v.Digits() != "" {
			t.marks |= respelt
		}
		if size > 1<<53 {
			t.marks |= wide
		}
		for ; size > 0; size /= 10 {
			t.needed.Whole++
		}
	case isNumber(kind):
		n, ok := numberIn(v)
		t.needed = digits{n.whole(), n.scale()}
		switch {
		case !ok && kind == etl.KindDecimal:
			return traits{marks: markOf(etl.KindString)}
		case !ok:
			return traits{marks: t.marks | noDecimal}
		case kind == etl.KindDecimal && n.scale() == 0 && n.whole() > maxIntDigits:
			t.marks = markOf(etl.KindInt64) | wide | long
		case kind == etl.KindDecimal:
			t.marks |= unsized
		}
	}
	return t
}

// marksOfText takes a date-time without a zone for UTC. Only a source or a declaration can say that it is local.
func marksOfText(text string) marks {
	t, form := isotime.Read(text)
	_, isTimestamp := timeWord(t, form, etl.KindTimestamp)
	if form != isotime.Date && isTimestamp {
		return markOf(etl.KindTimestamp)
	}
	_, isDate := timeWord(t, form, etl.KindDate)
	switch {
	case form != isotime.Date || !isDate:
		return markOf(etl.KindString)
	case isTimestamp:
		return markOf(etl.KindDate)
	default:
		return markOf(etl.KindDate) | distant
	}
}
