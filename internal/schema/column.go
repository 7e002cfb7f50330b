package schema

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
)

const maxPrecision, defaultScale = 38, 18

// Column is a column as it is stored. Its Kind is never KindJSON, and is KindNull
// for as long as it has had neither a declaration nor a value.
type Column struct {
	etl.Column
	// Wide says that an int64 column has held a value that float64 would change.
	Wide bool
}

// storedColumn names the type, since the numbers of kinds are not stable.
type storedColumn struct {
	Name, Type       string
	Precision, Scale int  `json:",omitempty"`
	Wide             bool `json:",omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (c Column) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedColumn{c.Name, c.Kind.String(), c.Precision, c.Scale, c.Wide})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Column) UnmarshalJSON(data []byte) error {
	var s storedColumn
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	for kind := range etl.KindJSON {
		if kind.String() == s.Type {
			*c = Column{etl.Column{Name: s.Name, Kind: kind, Precision: s.Precision, Scale: s.Scale}, s.Wide}
			return nil
		}
	}
	return fmt.Errorf("column %q has the unknown type %q", s.Name, s.Type)
}

// Equal reports whether two columns are the same.
func (c Column) Equal(other Column) bool { return c.Column.Equal(other.Column) && c.Wide == other.Wide }

func (c Column) typeName() string {
	if c.Kind == etl.KindDecimal {
		return fmt.Sprintf("decimal(%d, %d)", c.Precision, c.Scale)
	}
	return c.Kind.String()
}

// declaration checks a column that a user described, and fills in its defaults.
func declaration(c etl.Column) (etl.Column, error) {
	switch {
	case c.Kind > etl.KindJSON:
		return c, fmt.Errorf("column %q has the unknown type %s", c.Name, c.Kind)
	case c.Kind == etl.KindJSON:
		return etl.Column{Name: c.Name, Kind: etl.KindString}, nil
	case c.Kind != etl.KindDecimal:
		return etl.Column{Name: c.Name, Kind: c.Kind}, nil
	case c.Precision == 0 && c.Scale == 0:
		c.Precision, c.Scale = maxPrecision, defaultScale
	case c.Precision < 1 || c.Precision > maxPrecision || c.Scale < 0 || c.Scale > c.Precision:
		return c, fmt.Errorf("column %q: decimal(%d, %d) needs a precision of 1 to %d and a scale within it", c.Name, c.Precision, c.Scale, maxPrecision)
	}
	return c, nil
}

// CanBecome reports whether the column may change to another kind, with its stored values unchanged.
func (c Column) CanBecome(kind etl.Kind) bool {
	return c.Kind == etl.KindNull || c.Kind == etl.KindInt64 && kind == etl.KindFloat64 && !c.Wide
}

func (c Column) merge(other Column) (Column, error) {
	switch {
	case c.Column.Equal(other.Column):
		return Column{c.Column, c.Wide || other.Wide}, nil
	case c.CanBecome(other.Kind):
		return other, nil
	case other.CanBecome(c.Kind):
		return c, nil
	}
	return c, fmt.Errorf("column %q is both %s and %s", c.Name, c.typeName(), other.typeName())
}

// Accept converts a value that is not null for the column, and returns what the
// column has to become to hold it. declared comes from the column's [Binding].
// Whether a decimal fits its precision and scale is left to [Column.Unscaled].
func (c Column) Accept(v etl.Value, declared etl.Kind) (Column, etl.Value, error) {
	if declared != etl.KindNull {
		var err error
		if v, err = asDeclared(v, declared); err != nil {
			return c, v, err
		}
	}
	if c.Kind == etl.KindNull {
		c.Column = infer(c.Name, v)
	}
	fitted, err := v.As(c.Kind)
	if err != nil && c.Kind == etl.KindInt64 && isFractional(v.Kind()) {
		if f, inexact := v.As(etl.KindFloat64); inexact == nil {
			if c.Wide {
				return c, v, fmt.Errorf("%w, and the column has held integers that float64 would change", err)
			}
			c.Kind = etl.KindFloat64
			return c, f, nil
		}
	}
	if err == nil && c.Kind == etl.KindInt64 && !c.Wide {
		_, inexact := fitted.As(etl.KindFloat64)
		c.Wide = inexact != nil
	}
	return c, fitted, err
}

// IsFloat reports whether k is one of the two float kinds.
func IsFloat(k etl.Kind) bool { return k == etl.KindFloat32 || k == etl.KindFloat64 }

func isFractional(k etl.Kind) bool { return IsFloat(k) || k == etl.KindDecimal }

// asDeclared is exact, except that whoever asks for a float accepts the nearest one to a fraction.
func asDeclared(v etl.Value, kind etl.Kind) (etl.Value, error) {
	exact, err := v.As(kind)
	if err == nil || !IsFloat(kind) || !isFractional(v.Kind()) {
		return exact, err
	}
	size := 64
	if kind == etl.KindFloat32 {
		size = 32
	}
	n, ok := parseNumber(v.String())
	f, tooLarge := strconv.ParseFloat(v.String(), size)
	if !ok || n.exponent >= 0 || tooLarge != nil || f == 0 || math.IsInf(f, 0) {
		return exact, err
	}
	return etl.Decimal(strconv.FormatFloat(f, 'g', -1, size)).As(kind)
}

// infer gives a column the type of its first value.
func infer(name string, v etl.Value) etl.Column {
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
		if -n.exponent > defaultScale || len(n.digits)+n.exponent > maxPrecision-defaultScale {
			c.Scale = min(max(-n.exponent, 0), maxPrecision)
		}
	default:
	}
	return c
}
