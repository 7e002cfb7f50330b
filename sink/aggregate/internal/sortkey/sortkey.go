// Package sortkey turns JSON values into bytes that sort like them, and back.
//
// The order is null, false, true, numbers, strings, arrays, objects. Values that
// differ only in spelling (1 and 1.0, escapes, the order of an object's fields)
// get the same bytes, and no encoding is a prefix of another.
//
// Format 1: a value starts with its tape.Kind. A number goes on with its float64,
// made sortable, and the counted digits of an integer that the float would round.
// Text ends in 0x00 0x01, and a zero byte in it is 0x00 0xff. The Z that ends a time is
// 0x00 0x02, so that a whole second sorts before its fractions. A container ends in 0x00.
package sortkey

import (
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

const end = 0

// ErrNumber means that a number cannot be told from its neighbours.
var ErrNumber = errors.New("a number in a key may have at most 200 digits if it is whole, and must otherwise be a float64; use a string")

// Append appends the encoding of n. A missing value counts as null.
func Append(dst []byte, n tape.Node) (_ []byte, err error) {
	kind := max(n.Kind(), tape.Null)
	dst = append(dst, byte(kind))
	switch kind {
	case tape.Number:
		return appendNumber(dst, n)
	case tape.String:
		return appendText(dst, n.Text()), nil
	case tape.Array:
		for c := n.Children(); c.Next(); {
			if dst, err = Append(dst, c.Node); err != nil {
				return nil, err
			}
		}
		return append(dst, end), nil
	case tape.Object:
		fields := maps.Collect(etl.Node(n).Fields())
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			dst = appendText(append(dst, byte(tape.String)), name)
			if dst, err = Append(dst, tape.Node(fields[name])); err != nil {
				return nil, err
			}
		}
		return append(dst, end), nil
	default:
		return dst, nil
	}
}

func appendText(dst []byte, s string) []byte {
	if body, ok := strings.CutSuffix(s, "Z"); ok {
		if _, ok := isotime.Parse(s); ok {
			return append(append(dst, body...), 0, 2, 0, 1)
		}
	}
	return append(append(dst, strings.ReplaceAll(s, "\x00", "\x00\xff")...), 0, 1)
}

func appendNumber(dst []byte, n tape.Node) ([]byte, error) {
	f, digits := n.Float(), ""
	if math.Abs(f) >= 1<<53 || n.Long() {
		// Here several integers share a float, so their digits decide.
		exact, err := wholeDigits(n)
		if err != nil {
			return nil, err
		}
		digits = exact
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint64(dst, math.Float64bits(math.Abs(f))|1<<63)
	dst = append(append(dst, byte(len(digits))), digits...)
	if f < 0 {
		invert(dst[start:])
	}
	return dst, nil
}

// wholeDigits returns the digits of a large number's magnitude.
func wholeDigits(n tape.Node) (string, error) {
	const maxDigits = 200
	text := strings.TrimPrefix(n.Raw(), "-")
	if !n.Long() && strings.ContainsAny(text, "eE") {
		text = strconv.FormatFloat(math.Abs(n.Float()), 'f', -1, 64)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	if len(whole) > maxDigits || strings.Trim(fraction, "0") != "" || strings.ContainsAny(whole, "eE") {
		return "", ErrNumber
	}
	return whole, nil
}

func invert(b []byte) {
	for i := range b {
		b[i] = ^b[i]
	}
}

// AppendJSON appends the first value in key, which [Append] made, and returns the rest of key.
func AppendJSON(dst []byte, key string) (_ []byte, rest string) {
	kind, key := tape.Kind(key[0]), key[1:]
	switch kind {
	case tape.Number:
		return appendNumberJSON(dst, key)
	case tape.String:
		text, rest, _ := strings.Cut(key, "\x00\x01")
		if body, ok := strings.CutSuffix(text, "\x00\x02"); ok {
			text = body + "Z"
		}
		return tape.AppendQuoted(dst, strings.ReplaceAll(text, "\x00\xff", "\x00")), rest
	case tape.Array, tape.Object:
		brackets := "[]"
		if kind == tape.Object {
			brackets = "{}"
		}
		dst = append(dst, brackets[0])
		for i := 0; key[0] != end; i++ {
			if kind == tape.Object && i%2 == 1 {
				dst = append(dst, ':')
			} else if i > 0 {
				dst = append(dst, ',')
			}
			dst, key = AppendJSON(dst, key)
		}
		return append(dst, brackets[1]), key[1:]
	case tape.True, tape.False:
		return strconv.AppendBool(dst, kind == tape.True), key
	default:
		return append(dst, "null"...), key
	}
}

func appendNumberJSON(dst []byte, key string) (_ []byte, rest string) {
	const head = 9
	size := head + int(key[head-1])
	negative := key[0] < 0x80
	if negative {
		size = head + int(^key[head-1])
	}
	b := []byte(key[:size])
	if negative {
		invert(b)
		dst = append(dst, '-')
	}
	if size > head {
		return append(dst, b[head:]...), key[size:]
	}
	return etl.Float(math.Float64frombits(binary.BigEndian.Uint64(b) &^ (1 << 63))).AppendJSON(dst), key[size:]
}
