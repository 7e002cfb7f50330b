package schema

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"strings"

	"github.com/etl/etl"
)

const maxPrecision, defaultScale = 38, 18

// number is its digits times ten to the exponent. The digits are head followed by
// tail, which the point kept apart in the text. They neither start nor end with a zero.
type number struct {
	negative   bool
	head, tail string
	exponent   int
}

// parseNumber reads JSON's syntax, and leading zeros too. It allocates nothing.
func parseNumber(text string) (n number, ok bool) {
	text, n.negative = strings.CutPrefix(text, "-")
	n.head, text = cutDigits(text)
	ok = n.head != ""
	if text != "" && text[0] == '.' {
		n.tail, text = cutDigits(text[1:])
	}
	if text != "" {
		exponent, err := strconv.ParseInt(text[1:], 10, 24)
		ok = ok && err == nil && (text[0] == 'e' || text[0] == 'E')
		n.exponent = int(exponent)
	}
	n.head, n.tail = strings.TrimLeft(n.head, "0"), strings.TrimRight(n.tail, "0")
	n.exponent -= len(n.tail)
	switch {
	case n.head == "" && n.tail == "":
		n.exponent = 0
	case n.head == "":
		n.tail = strings.TrimLeft(n.tail, "0")
	case n.tail == "":
		head := strings.TrimRight(n.head, "0")
		n.head, n.exponent = head, n.exponent+len(n.head)-len(head)
	}
	return n, ok
}

func cutDigits(text string) (digits, rest string) {
	i := 0
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	return text[:i], text[i:]
}

// whole and scale count the digits that n needs before and after the point.
func (n number) whole() int { return max(len(n.head)+len(n.tail)+n.exponent, 0) }
func (n number) scale() int { return max(-n.exponent, 0) }

func (n number) fits(t *etl.Column) bool {
	return n.scale() <= t.Scale && n.whole() <= t.Precision-t.Scale
}

// rounded spells n with scale digits after the point, rounded half away from zero. n has more than that.
func (n number) rounded(scale int) string {
	all := n.head + n.tail
	keep := len(all) + n.exponent + scale
	// The leading zero takes a carry.
	digits := append([]byte{'0'}, all[:max(keep, 0)]...)
	if keep >= 0 && all[keep] >= '5' {
		i := len(digits) - 1
		for ; digits[i] == '9'; i-- {
			digits[i] = '0'
		}
		digits[i]++
	}
	return withPoint(strings.TrimLeft(string(digits), "0"), scale, n.negative)
}

// withPoint spells digits, which do not start with a zero, divided by ten to the scale.
func withPoint(digits string, scale int, negative bool) string {
	sign := ""
	if negative && digits != "" {
		sign = "-"
	}
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	if scale == 0 {
		return sign + digits
	}
	return sign + digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
}

// unscaled is a decimal times ten to its column's scale, as a big-endian two's complement.
type unscaled [16]byte

// set is for a number that fits a decimal with that scale.
func (u *unscaled) set(n number, scale int) {
	var high, low uint64
	for _, part := range [...]string{n.head, n.tail} {
		for i := range len(part) {
			over, product := bits.Mul64(low, 10)
			var carry uint64
			low, carry = bits.Add64(product, uint64(part[i]-'0'), 0)
			high = high*10 + over + carry
		}
	}
	u.shift(high, low, n.exponent+scale, n.negative)
}

// shift sets u to a 128-bit number followed by some zeros.
func (u *unscaled) shift(high, low uint64, zeros int, negative bool) {
	for ; zeros > 0; zeros -= maxIntDigits {
		factor := powerOfTen(min(zeros, maxIntDigits))
		over, product := bits.Mul64(low, factor)
		high, low = high*factor+over, product
	}
	if negative {
		var borrow uint64
		low, borrow = bits.Sub64(0, low, 0)
		high = -high - borrow
	}
	binary.BigEndian.PutUint64(u[:], high)
	binary.BigEndian.PutUint64(u[8:], low)
}

// maxIntDigits is how many digits always fit an int64.
const maxIntDigits = 18

// powerOfTen is exact up to maxIntDigits.
func powerOfTen(n int) uint64 { return uint64(int64(math.Pow10(n))) }

// decimalDigits is the reverse of unscaled.set, for the bytes of a stored decimal.
func decimalDigits(stored string, t *etl.Column) string {
	i := new(big.Int).SetBytes([]byte(stored))
	if stored[0] >= 0x80 {
		i.Sub(i, new(big.Int).Lsh(big.NewInt(1), uint(8*len(stored))))
	}
	digits := withPoint(strings.TrimLeft(i.String(), "-0"), t.Scale, i.Sign() < 0)
	if t.Precision == maxPrecision && t.Scale > 0 {
		// Such a scale was chosen to leave room, so its zeros were never written.
		return strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
	}
	return digits
}

// IsFloat reports whether k is one of the two float kinds.
func IsFloat(k etl.Kind) bool { return k == etl.KindFloat32 || k == etl.KindFloat64 }

func isInteger(k etl.Kind) bool { return etl.KindInt8 <= k && k <= etl.KindUint64 }

func isNumber(k etl.Kind) bool { return isInteger(k) || IsFloat(k) || k == etl.KindDecimal }

// numberIn returns the digits of a value that is a finite number.
func numberIn(v etl.Value) (number, bool) {
	if !isNumber(v.Kind()) {
		return number{}, false
	}
	return parseNumber(v.Written())
}

// nearestFloat returns the float of the given kind that is nearest to a number, which
// may be spelt "NaN", "Infinity" or "-Infinity". It fails for a number out of the kind's range.
func nearestFloat(v etl.Value, kind etl.Kind) (float64, bool) {
	if v.Kind() == kind {
		return v.Float(), true
	}
	text, size := v.Written(), 64
	if kind == etl.KindFloat32 {
		size = 32
	}
	f, err := strconv.ParseFloat(text, size)
	if text == "NaN" || text == "Infinity" || text == "-Infinity" {
		return f, true
	}
	n, ok := parseNumber(text)
	vanishes := f == 0 && n.scale() > 0
	return f, ok && isNumber(v.Kind()) && err == nil && !vanishes
}
