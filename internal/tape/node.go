package tape

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unsafe"
)

// Kind is a JSON type, or Missing.
type Kind uint8

// The kinds of Node.
const (
	Missing Kind = iota
	Null
	False
	True
	Number
	String
	Array
	Object
)

// Node is one value in a parsed text. The zero Node is Missing.
// etl.Node has the same underlying type, so the two convert freely.
type Node struct {
	e   *entry
	src string
}

// Kind returns the type of n.
func (n Node) Kind() Kind {
	if n.e == nil {
		return Missing
	}
	return Kind(n.e.meta & kindMask)
}

// Raw returns the JSON text of n as it was written, or "" if n is missing.
func (n Node) Raw() string {
	if n.e == nil {
		return ""
	}
	return n.src[n.e.val:n.e.end]
}

// Key returns the name under which n stands in its object.
func (n Node) Key() string {
	if n.e.meta&escapedKey != 0 {
		return n.escapedKey()
	}
	return n.src[n.e.key:n.e.keyEnd]
}

//go:noinline
func (n Node) escapedKey() string { return unescape(n.src[n.e.key-1 : n.e.keyEnd+1]) }

// Text returns the content of a string, and "" for any other kind.
func (n Node) Text() string {
	if n.Kind() != String {
		return ""
	}
	if n.e.meta&escapedVal != 0 {
		return unescape(n.src[n.e.val:n.e.end])
	}
	return n.src[n.e.val+1 : n.e.end-1]
}

// unescape decodes a string that the parser has validated. Half a surrogate pair becomes U+FFFD.
func unescape(quoted string) string {
	s := quoted[1 : len(quoted)-1]
	hex := func(s string) rune {
		r, _ := strconv.ParseUint(s[:4], 16, 16)
		return rune(r)
	}
	var b strings.Builder
	b.Grow(len(s))
	for {
		plain, rest, escaped := strings.Cut(s, `\`)
		if b.WriteString(plain); !escaped {
			return b.String()
		}
		if s = rest[1:]; rest[0] != 'u' {
			b.WriteByte("\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, rest[0])])
			continue
		}
		r := hex(s)
		if s = s[4:]; strings.HasPrefix(s, `\u`) {
			if pair := utf16.DecodeRune(r, hex(s[2:])); pair != unicode.ReplacementChar {
				r, s = pair, s[6:]
			}
		}
		b.WriteRune(r)
	}
}

// Int returns a number that is whole and fits, however it is written (2, 2.0, 2e0).
func (n Node) Int() (int64, bool) {
	if n.Kind() != Number {
		return 0, false
	}
	s := n.src[n.e.val:n.e.end]
	if n.e.meta&fraction == 0 {
		if len(s) <= 18 && s[0] != '-' {
			var v int64
			for i := range len(s) {
				v = v*10 + int64(s[i]-'0')
			}
			return v, true
		}
	} else if strings.ContainsAny(s, "eE") {
		f := n.Float()
		return int64(f), f == math.Trunc(f) && math.Abs(f) < 1<<53 && !n.Long()
	} else if s = strings.TrimRight(s, "0"); s[len(s)-1] == '.' {
		s = s[:len(s)-1]
	} else {
		return 0, false
	}
	v, err := strconv.ParseInt(s, 10, 64)
	return v, err == nil
}

// Float returns the float64 nearest to a number, and 0 for any other kind.
func (n Node) Float() float64 {
	if n.Kind() != Number {
		return 0
	}
	s := n.src[n.e.val:n.e.end]
	if len(s) <= 15 {
		// Both the digits and the power of ten are exact, so one division rounds correctly.
		digits, scale := int64(0), int64(0)
		for i := range len(s) {
			if d := s[i] - '0'; d <= 9 {
				digits, scale = digits*10+int64(d), scale*10
			} else if s[i] == '.' {
				scale = 1
			} else {
				goto general
			}
		}
		return float64(digits) / float64(max(scale, 1))
	}
general:
	f, _ := strconv.ParseFloat(s, 64) // out of range gives an infinity, which Long reports
	return f
}

// Long reports whether n is a number that Float would change: a whole number
// beyond 2^53, one with more than 17 significant digits, or one out of range.
func (n Node) Long() bool {
	if n.Kind() != Number {
		return false
	}
	s := n.src[n.e.val:n.e.end]
	if n.e.meta&fraction == 0 {
		s = strings.TrimPrefix(s, "-")
		return len(s) > 16 || len(s) == 16 && s > "9007199254740992"
	}
	exponent := strings.IndexAny(s, "eE")
	if exponent >= 0 {
		s = s[:exponent]
	} else if len(s) <= 15 {
		return false
	}
	digits := strings.Trim(strings.Replace(s, ".", "", 1), "-0")
	f := n.Float()
	if len(digits) > 17 || math.IsInf(f, 0) || f == 0 && digits != "" {
		return true
	}
	// Where floats are whole, 16 or 17 digits were either printed from one or are exact data.
	return len(digits) > 15 && math.Abs(f) >= 1<<53 && exponent < 0
}

// Get returns the member of an object with that name; of several, the last.
func (n Node) Get(name string) Node {
	var found Node
	if n.Kind() != Object {
		return found
	}
	t := unsafe.Slice(n.e, n.e.meta>>sizeShift)
	for i := 1; i < len(t); i += int(t[i].meta >> sizeShift) {
		e := &t[i]
		if int(e.keyEnd-e.key) == len(name) || e.meta&escapedKey != 0 {
			if member := (Node{e, n.src}); member.Key() == name {
				found = member
			}
		}
	}
	return found
}

// Len returns the number of elements of an array or members of an object.
func (n Node) Len() int {
	count := 0
	c := n.Children()
	for c.Next() {
		count++
	}
	return count
}

// Cursor walks the elements of an array or the members of an object.
type Cursor struct {
	Node
	rest []entry
}

// Children returns a cursor that stands before the first child of n. On a hot
// path declare it before the loop: a loop variable is copied on every turn.
func (n Node) Children() Cursor {
	if n.e == nil {
		return Cursor{}
	}
	return Cursor{Node: n, rest: unsafe.Slice(n.e, n.e.meta>>sizeShift)[1:]}
}

// Next moves to the next child and reports whether there is one.
func (c *Cursor) Next() bool {
	if len(c.rest) == 0 {
		return false
	}
	c.e = &c.rest[0]
	c.rest = c.rest[c.e.meta>>sizeShift:]
	return true
}

// Descendants yields n and every value inside it, in the text's order.
func (n Node) Descendants(yield func(Node) bool) {
	if n.e == nil {
		return
	}
	t := unsafe.Slice(n.e, n.e.meta>>sizeShift)
	for i := range t {
		if !yield(Node{&t[i], n.src}) {
			return
		}
	}
}

// Detach returns n with a tape of its own, which outlasts the parser's Reset, and that tape's size.
func (n Node) Detach() (Node, int) {
	t := slices.Clone(unsafe.Slice(n.e, n.e.meta>>sizeShift))
	return Node{&t[0], n.src}, cap(t) * int(unsafe.Sizeof(entry{}))
}

// AppendCompact appends the JSON text of n without white space between tokens.
func (n Node) AppendCompact(dst []byte) []byte {
	kind := n.Kind()
	if kind < Array {
		return append(dst, n.Raw()...)
	}
	raw := n.Raw()
	dst = append(dst, raw[0])
	c := n.Children()
	for first := true; c.Next(); first = false {
		if !first {
			dst = append(dst, ',')
		}
		if kind == Object {
			dst = append(append(dst, n.src[c.e.key-1:c.e.keyEnd+1]...), ':')
		}
		dst = c.AppendCompact(dst)
	}
	return append(dst, raw[len(raw)-1])
}

// AppendQuoted appends s as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendQuoted(dst []byte, s string) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	s = strings.ToValidUTF8(s, "\uFFFD")
	from := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(dst, s[from:i]...)
		from = i + 1
		if short := strings.IndexByte("\"\\\b\f\n\r\t", c); short >= 0 {
			dst = append(dst, '\\', `"\bfnrt`[short])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, s[from:]...), '"')
}
