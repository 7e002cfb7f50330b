package schema

import (
	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
)

// A legacy column is one that was stored before columns had summaries. Queries rely
// on its type, so it ignores the source's types and takes whatever it took then. It
// widens only for a value that it would have refused. Nothing is known of its stored
// values but their type, so its summary is that of all the values that the type can hold.

// legacyColumn returns such a column. hasWide says that it has held an integer that a float64 would change.
func legacyColumn(c etl.Column, hasWide bool) Column {
	t := traitsOfType(&c)
	switch {
	case isInteger(c.Kind):
		t.needed.Whole = 20
	case IsFloat(c.Kind):
		t.marks |= noDecimal
	case c.Kind == etl.KindDecimal:
		t.needed = t.stated
	}
	if c.Kind == etl.KindUint64 {
		t.marks |= wide | long
	}
	if c.Kind == etl.KindInt64 && hasWide {
		t.marks |= wide
	}
	return Column{Column: c, seen: newSummary(t, nil, 0), legacy: true}
}

// widenedLegacy returns what a legacy column becomes with a wider summary. It has objects and arrays as strings.
func widenedLegacy(name string, seen *summary) Column {
	c := newColumn(name, seen).Column
	if c.Kind == etl.KindJSON || isContainer(c.Kind) {
		c = etl.Column{Name: name, Kind: etl.KindString}
	}
	return legacyColumn(c, seen.marks.has(wide))
}

// acceptLegacy is [Caster.Accept] for a legacy column.
func (c *Column) acceptLegacy(v etl.Value) (*Column, etl.Value) {
	if v.IsNull() {
		return nil, v
	}
	t, hasWide := c.Column, c.seen.marks.has(wide)
	if t.Kind == etl.KindNull {
		t = legacyType(c.Name, v)
	}
	if source := v.SourceType(); source != nil && IsFloat(source.Kind) && IsFloat(t.Kind) && v.Kind() == etl.KindString {
		// A source spells NaN and the infinities as strings. They were refused, and yet the column holds them.
		if f, ok := nearestFloat(v, t.Kind); ok {
			v = etl.Float(f)
		}
	}
	fitted, err := v.As(t.Kind)
	if err != nil && t.Kind == etl.KindInt64 && !hasWide && !isInteger(v.Kind()) {
		t.Kind = etl.KindFloat64
		fitted, err = v.As(t.Kind)
	}
	refused := err != nil
	if !refused && t.Kind == etl.KindDecimal {
		n, ok := numberIn(fitted)
		refused = !ok || !n.fits(&t)
	}
	if !refused && t.Kind == etl.KindInt64 && !hasWide {
		_, inexact := fitted.As(etl.KindFloat64)
		hasWide = inexact != nil
	}
	var next Column
	switch {
	case refused:
		next, fitted = widenedLegacy(c.Name, c.seen.with(ownTraits(v), 0)), v
	case t.Kind == c.Kind && hasWide == c.seen.marks.has(wide):
		return nil, fitted
	default:
		next = legacyColumn(t, hasWide)
	}
	if next.same(c) {
		return nil, fitted
	}
	return &next, fitted
}

// legacyType gives a legacy column that has only been null the type of its first value.
func legacyType(name string, v etl.Value) etl.Column {
	c := etl.Column{Name: name, Kind: v.Kind()}
	switch v.Kind() {
	case etl.KindJSON:
		c.Kind = etl.KindString
	case etl.KindString:
		if _, ok := isotime.Parse(v.Text()); ok {
			c.Kind = etl.KindTimestamp
		}
	case etl.KindDecimal:
		// The scale departs from the default only if the first value needs that.
		c.Precision, c.Scale = maxPrecision, defaultScale
		n, _ := parseNumber(v.Text())
		if !n.fits(&c) {
			c.Scale = min(n.scale(), maxPrecision)
		}
	default:
	}
	return c
}
