package schema

import (
	"errors"
	"fmt"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// declaration checks a column that a user described, and fills in its defaults.
func declaration(c etl.Column) (etl.Column, error) {
	t, err := declaredType(c, 0)
	if err != nil {
		return t, fmt.Errorf("column %q: %w", c.Name, err)
	}
	return t, nil
}

func declaredType(c etl.Column, depth int) (etl.Column, error) {
	t := etl.Column{Name: c.Name, Kind: c.Kind}
	switch {
	case c.Kind > etl.KindStruct:
		return t, fmt.Errorf("it has the unknown type %s", c.Kind)
	case c.Kind == etl.KindDecimal && c.Precision == 0 && c.Scale == 0:
		t.Precision, t.Scale = maxPrecision, defaultScale
	case c.Kind == etl.KindDecimal:
		if c.Precision < 1 || c.Precision > maxPrecision || c.Scale < 0 || c.Scale > c.Precision {
			return t, fmt.Errorf("decimal(%d, %d) needs a precision of 1 to %d and a scale within it", c.Precision, c.Scale, maxPrecision)
		}
		t.Precision, t.Scale = c.Precision, c.Scale
	case c.Kind == etl.KindList && len(c.Fields) != 1:
		return t, errors.New("a list needs exactly one of Fields, for its items")
	case isContainer(c.Kind) && depth >= maxDepth:
		return t, fmt.Errorf("it has more than %d levels", maxDepth)
	}
	if !isContainer(c.Kind) {
		return t, nil
	}
	for _, field := range c.Fields {
		if c.Kind == etl.KindList {
			field.Name = ""
		} else if err := CheckName("field", field.Name); err != nil {
			return t, err
		}
		if fieldNamed(t.Fields, field.Name) >= 0 {
			return t, fmt.Errorf("the field %q appears twice, ignoring case", field.Name)
		}
		field, err := declaredType(field, depth+1)
		if err != nil {
			return t, err
		}
		t.Fields = append(t.Fields, field)
	}
	return t, nil
}

// Fit returns a value as the type that was declared for it, or fails if it cannot fit at all.
//
// As in SQL, a decimal is rounded to its scale, half away from zero, and a float is the
// nearest one. Both go by the number's digits. Every other conversion is exact. A list or a
// struct comes back as JSON with its leaves fitted, and a local timestamp as if it were in UTC.
func Fit(declared etl.Column, v etl.Value) (etl.Value, error) {
	t, err := declaredType(declared, 0)
	if err != nil {
		return v, err
	}
	var k Caster
	return k.fit(&t, v)
}

// fit is Fit for a declaration that has been checked.
func (k *Caster) fit(t *etl.Column, v etl.Value) (etl.Value, error) {
	if v.IsNull() {
		return v, nil
	}
	switch t.Kind {
	case etl.KindNull:
		return v, nil
	case etl.KindString:
		return etl.String(v.Written()), nil
	case etl.KindDecimal:
		return fitDecimal(t, v)
	case etl.KindList, etl.KindStruct:
		n, err := k.parse(v.Text())
		if err != nil || v.Kind() != etl.KindJSON {
			return v, errMisfit(v, t)
		}
		if n.Kind() == tape.Null {
			return etl.Value{}, nil
		}
		text, err := k.appendFitted(make([]byte, 0, len(v.Text())+16), t, n)
		return etl.JSON(string(text)), err
	case etl.KindJSON, etl.KindFloat32, etl.KindFloat64:
		cell, err := k.Cell(t, v)
		if err != nil {
			return v, err
		}
		return ValueOf(t, cell), nil
	case etl.KindDate, etl.KindTimestamp, etl.KindLocalTimestamp:
		word, ok := timeAs(v, t.Kind)
		if !ok {
			return v, errMisfit(v, t)
		}
		if t.Kind != etl.KindDate {
			return etl.Time(time.UnixMicro(word)), nil
		}
		if date, err := v.As(t.Kind); err == nil {
			return date, nil
		}
		return v, nil // A year with a sign stays text, which the column reads.
	default:
		return v.As(t.Kind)
	}
}

func fitDecimal(t *etl.Column, v etl.Value) (etl.Value, error) {
	text := v.String()
	if !isNumber(v.Kind()) {
		exact, _ := v.As(etl.KindDecimal) // A failure gives null, which is no number.
		text = exact.Text()
	}
	n, ok := parseNumber(text)
	if ok && n.scale() > t.Scale {
		text = n.rounded(t.Scale)
		n, ok = parseNumber(text)
	}
	if !ok || !n.fits(t) {
		return v, errMisfit(v, t)
	}
	return etl.Decimal(text), nil
}

func (k *Caster) appendFitted(dst []byte, t *etl.Column, n tape.Node) ([]byte, error) {
	undecided := t.Kind == etl.KindNull || t.Kind == etl.KindStruct && len(t.Fields) == 0 && n.Kind() == tape.Object
	switch {
	case n.Kind() <= tape.Null:
		return append(dst, "null"...), nil
	case undecided, t.Kind == etl.KindString && n.Kind() == tape.String:
		return append(dst, n.Raw()...), nil
	case !isContainer(t.Kind):
		v := etl.Node(n).Value()
		fitted, err := k.fit(t, v)
		if markOf(t.Kind).has(timeMarks) {
			fitted = v // A Value would give a local time a zone.
		}
		return AppendJSON(dst, fitted), err
	}
	opener, closer := byte('['), byte(']')
	if t.Kind == etl.KindStruct {
		opener, closer = '{', '}'
	}
	dst = append(dst, opener)
	start := len(dst)
	err := k.eachMember(t, n, func(member *etl.Column, n tape.Node) (err error) {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if t.Kind == etl.KindStruct {
			dst = append(tape.AppendQuoted(dst, member.Name), ':')
		}
		dst, err = k.appendFitted(dst, member, n)
		return err
	})
	return append(dst, closer), err
}
