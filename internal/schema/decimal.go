package schema

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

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
	n.exponent += len(all) - len(n.digits) - len(fraction)
	if n.digits == "" {
		n.exponent = 0
	}
	return n, whole != "" && strings.Trim(all, "0123456789") == ""
}

// Unscaled returns a number times ten to the column's scale, as a big-endian
// two's complement. It refuses a number that the decimal column cannot hold exactly.
func (c Column) Unscaled(text string) (out [16]byte, err error) {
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
