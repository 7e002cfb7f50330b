package tape

import (
	"math"
	"math/big"
	"strconv"
	"strings"
)

// safeDigits is how many decimal digits always survive a float64.
const safeDigits = 15

// shortNumber is the most characters with which no number is lossy. 1e400 has one more.
const shortNumber = 4

// Int returns a number that is whole and fits, however it is written (2, 2.0, 2e0).
func (n Node) Int() (int64, bool) {
	if n.Kind() != Number {
		return 0, false
	}
	s := n.src[n.e.val:n.e.end]
	switch {
	case n.e.meta&fraction == 0 && len(s) <= 18 && s[0] != '-':
		var v int64
		for i := range len(s) {
			v = v*10 + int64(s[i]-'0')
		}
		return v, true
	case n.e.meta&fraction == 0:
	case hasExponent(s):
		f := n.Float()
		return int64(f), f == math.Trunc(f) && math.Abs(f) < 1<<53 && !n.Lossy()
	default:
		var whole bool
		s, whole = strings.CutSuffix(strings.TrimRight(s, "0"), ".")
		if !whole {
			return 0, false
		}
	}
	v, err := strconv.ParseInt(s, 10, 64)
	return v, err == nil
}

// PlainInt reports whether a number is written as an integer is printed: with no point or exponent, and not as -0.
func (n Node) PlainInt() bool { return n.e.meta&fraction == 0 && n.src[n.e.val:n.e.end] != "-0" }

// Float returns the float64 nearest to a number, and 0 for any other kind.
func (n Node) Float() float64 {
	if n.Kind() != Number {
		return 0
	}
	s := n.src[n.e.val:n.e.end]
	if len(s) > safeDigits {
		return parseFloat(s)
	}
	// Both the digits and the power of ten are exact, so one division rounds correctly.
	digits, scale := int64(0), int64(0)
	for i := range len(s) {
		d := s[i] - '0'
		switch {
		case d <= 9:
			digits, scale = digits*10+int64(d), scale*10
		case s[i] == '.':
			scale = 1
		default:
			return parseFloat(s)
		}
	}
	return float64(digits) / float64(max(scale, 1))
}

func parseFloat(s string) float64 {
	f, _ := strconv.ParseFloat(s, 64) // out of range gives an infinity, which Long reports
	return f
}

// Lossy reports whether n is a number that may come back with other digits after
// it has been held in a float64. Whoever copies such a number must keep its text.
func (n Node) Lossy() bool {
	return n.e != nil && n.e.end-n.e.val > shortNumber && n.fit() != fitsFloat
}

// Respelled reports whether n is a number that a float64 may print in another way, such as 1.10 or 1e2.
func (n Node) Respelled() bool {
	if n.Kind() != Number {
		return false
	}
	s := n.src[n.e.val:n.e.end]
	if n.e.meta&fraction == 0 {
		return s == "-0"
	}
	return s[len(s)-1] == '0' || hasExponent(s) || strings.HasPrefix(strings.TrimPrefix(s, "-"), "0.000000")
}

// Long reports whether n is a number that is not a float64 at all, such as
// 9007199254740993 or 98765432109876.57.
//
// A number can be Lossy and not Long. Many programs print every float64 with 17
// digits, and so write 0.1 as 0.10000000000000001. That is still a float64.
func (n Node) Long() bool { return n.fit() == exceedsFloat }

// Exact returns the value of a number's text. It refuses one with very many digits
// or a long exponent, which would take a long time to expand.
func Exact(text string) (*big.Rat, bool) {
	exponent := strings.IndexAny(text, "eE")
	if len(text) > 1000 || exponent >= 0 && len(text)-exponent > len("e-999") || strings.Trim(text, "0123456789.eE+-") != "" {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// fit says how well a float64 holds a number.
type fit uint8

const (
	fitsFloat fit = iota
	spellsFloat
	exceedsFloat
)

func (n Node) fit() fit {
	if n.Kind() != Number {
		return fitsFloat
	}
	s := n.src[n.e.val:n.e.end]
	if n.e.meta&fraction == 0 {
		s = strings.TrimPrefix(s, "-")
		if len(s) > 16 || len(s) == 16 && s > "9007199254740992" {
			return exceedsFloat
		}
		return fitsFloat
	}
	scientific := hasExponent(s)
	if len(s) <= safeDigits && !scientific {
		return fitsFloat
	}
	digits := appendDigits(make([]byte, 0, 32), s)
	f := math.Abs(n.Float())
	// A precision of -1 asks for the fewest digits that identify f.
	printsAs := func(precision int) bool {
		printed := strconv.AppendFloat(make([]byte, 0, 32), f, 'e', precision, 64)
		return string(appendDigits(make([]byte, 0, 32), printed)) == string(digits)
	}
	switch {
	case len(digits) == 0:
		return fitsFloat
	case len(digits) > 17 || math.IsInf(f, 0):
		return exceedsFloat
	case len(digits) > safeDigits && f >= 1<<53 && !scientific:
		return exceedsFloat // like a whole number without the point
	case printsAs(-1):
		if 1<<53 <= f && f < 1<<63 && !printsAs(18) {
			return spellsFloat // as an int64, 1.2345678901234567e18 would end in 768
		}
		return fitsFloat
	case printsAs(len(digits) - 1):
		return spellsFloat
	default:
		return exceedsFloat
	}
}

// hasExponent is quicker than strings.ContainsAny. Of a number's characters, only e and E come after 9.
func hasExponent(number string) bool {
	for i := range len(number) {
		if number[i] > '9' {
			return true
		}
	}
	return false
}

// appendDigits appends a number's significant digits: those before any exponent, without zeros at either end.
func appendDigits[T string | []byte](dst []byte, number T) []byte {
	for i := 0; i < len(number) && number[i] != 'e' && number[i] != 'E'; i++ {
		c := number[i]
		if '1' <= c && c <= '9' || c == '0' && len(dst) > 0 {
			dst = append(dst, c)
		}
	}
	for len(dst) > 0 && dst[len(dst)-1] == '0' {
		dst = dst[:len(dst)-1]
	}
	return dst
}
