package parquet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/pqfile"
)

const maxPrecision, defaultScale = 38, 18

// accept converts a value that is not null for the column, and returns what the
// column has to become to hold it. declared is the kind that its writer gave, or KindNull.
func (c column) accept(v etl.Value, declared etl.Kind) (column, etl.Value, error) {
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

func isFloat(k etl.Kind) bool { return k == etl.KindFloat32 || k == etl.KindFloat64 }

func isFractional(k etl.Kind) bool { return isFloat(k) || k == etl.KindDecimal }

// asDeclared is exact, except that whoever asks for a float accepts the nearest one to a fraction.
func asDeclared(v etl.Value, kind etl.Kind) (etl.Value, error) {
	exact, err := v.As(kind)
	if err == nil || !isFloat(kind) || !isFractional(v.Kind()) {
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
		if n, _ := parseNumber(v.Text()); -n.exponent > defaultScale || len(n.digits)+n.exponent > maxPrecision-defaultScale {
			c.Scale = min(max(-n.exponent, 0), maxPrecision)
		}
	default:
	}
	return c
}

// number is digits times ten to the exponent. The digits neither start nor end with a zero.
type number struct {
	negative bool
	digits   string
	exponent int
}

func parseNumber(text string) (n number, ok bool) {
	if e := strings.IndexAny(text, "eE"); e >= 0 {
		exponent, err := strconv.ParseInt(text[e+1:], 10, 24)
		if err != nil {
			return n, false
		}
		text, n.exponent = text[:e], int(exponent)
	}
	text, n.negative = strings.CutPrefix(text, "-")
	whole, fraction, _ := strings.Cut(text, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	n.digits = strings.TrimRight(all, "0")
	if n.exponent += len(all) - len(n.digits) - len(fraction); n.digits == "" {
		n.exponent = 0
	}
	return n, whole != "" && strings.Trim(all, "0123456789") == ""
}

// unscaled returns a decimal as Parquet stores it.
func unscaled(text string, c column) (out [pqfile.DecimalBytes]byte, err error) {
	n, ok := parseNumber(text)
	zeros := n.exponent + c.Scale
	if !ok || zeros < 0 || len(n.digits)+zeros > c.Precision {
		return out, fmt.Errorf("the number %.50q does not fit %s", text, c.typeName())
	}
	var high, low uint64
	for i := range len(n.digits) + zeros {
		var digit, carry uint64
		if i < len(n.digits) {
			digit = uint64(n.digits[i] - '0')
		}
		over, product := bits.Mul64(low, 10)
		low, carry = bits.Add64(product, digit, 0)
		high = high*10 + over + carry
	}
	if n.negative {
		var borrow uint64
		low, borrow = bits.Sub64(0, low, 0)
		high = -high - borrow
	}
	binary.BigEndian.PutUint64(out[:], high)
	binary.BigEndian.PutUint64(out[8:], low)
	return out, nil
}

var errNotUTF8 = errors.New("the text is not valid UTF-8")

// word returns a value of the column's kind in the form that rows are buffered in.
func word(v etl.Value, c column, texts *pqfile.Texts) (uint64, error) {
	switch c.Kind {
	case etl.KindFloat32, etl.KindFloat64:
		return floatWord(v.Float()), nil
	case etl.KindDecimal:
		b, err := unscaled(v.Text(), c)
		return texts.AddBinary(string(b[:])), err
	case etl.KindBinary:
		return texts.AddBinary(v.Text()), nil
	case etl.KindString:
		if ref, ok := texts.Add(v.Text()); ok {
			return ref, nil
		}
		return 0, errNotUTF8
	default:
		return uint64(v.Int()), nil
	}
}

// floatWord reverses the bytes, so that a round number's zeros are the ones that a row leaves out.
func floatWord(f float64) uint64 { return bits.ReverseBytes64(math.Float64bits(f)) }
