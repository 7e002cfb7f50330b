// Package tape validates a JSON text in one pass and records where each value
// stands in it. Nothing is decoded or copied until somebody asks for it, so a
// transform pays only for the fields that it reads.
package tape

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"unicode/utf8"
	"unsafe"
)

// entry is one value. Its descendants follow it on the tape.
type entry struct {
	key, keyEnd uint32 // a member's name, without quotes
	val, end    uint32 // the value's text; while a container is open, end is its parent
	meta        uint32 // entries in the subtree << sizeShift | flags | Kind
}

const (
	kindMask   = 7
	escapedVal = 1 << 3
	escapedKey = 1 << 4
	fraction   = 1 << 5 // a number with a point or an exponent
	sizeShift  = 6
	single     = 1 << sizeShift
	maxEntries = 1<<(32-sizeShift) - 1
)

// DefaultMaxDepth is the nesting that a zero Parser allows.
const DefaultMaxDepth = 100

// Parser holds the tapes of the texts parsed since the last Reset.
// The zero value is ready. It is not safe for concurrent use.
type Parser struct {
	MaxDepth int
	tape     []entry
}

// Reset reuses the parser's memory, which invalidates its nodes.
// Strings taken from them stay valid.
func (p *Parser) Reset() { p.tape = p.tape[:0] }

// Size is the number of bytes that the parser holds.
func (p *Parser) Size() int { return cap(p.tape) * int(unsafe.Sizeof(entry{})) }

// SyntaxError says what is wrong with a text and where. It quotes none of it.
type SyntaxError struct {
	Offset int
	Reason string
	// Truncated means that more input could have completed the text.
	Truncated bool
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("invalid JSON at byte %d: %s", e.Offset+1, e.Reason)
}

func syntax(s []byte, i int, reason string) error {
	if i >= len(s) {
		return &SyntaxError{Offset: len(s), Reason: "it ends too soon", Truncated: true}
	}
	return &SyntaxError{Offset: i, Reason: reason}
}

// Parse reads one value, with optional white space around it. The node and its
// strings point into s, which must never change afterwards.
func (p *Parser) Parse(s []byte) (Node, error) {
	n, end, err := p.ParsePrefix(s)
	if err != nil {
		return Node{}, err
	}
	if end = skipSpace(s, end); end < len(s) {
		return Node{}, syntax(s, end, "text after the end of the value")
	}
	return n, nil
}

// ParsePrefix is Parse for the first value of s. It also returns where that ends.
//
// It is one function with jumps because calls between states cost a third of its time.
func (p *Parser) ParsePrefix(s []byte) (Node, int, error) {
	if uint64(len(s)) > math.MaxUint32 {
		return Node{}, 0, syntax(s, 0, "larger than 4 GiB")
	}
	var (
		t           = p.tape
		root        = len(t)
		open        = root - 1 // the innermost open container
		room        = p.MaxDepth
		i, start    int
		key, keyEnd int
		meta        uint32
		inObject    bool
		c           byte
		err         error
	)
	if room <= 0 {
		room = DefaultMaxDepth
	}

value:
	if i >= len(s) {
		return Node{}, 0, syntax(s, i, "")
	}
	start = i
	switch c = s[i]; c {
	case '"':
		if i = plainEnd(s, i+1); i < len(s) && s[i] == '"' {
			i++
		} else {
			var escaped bool
			if i, escaped, err = stringEnd(s, i); err != nil {
				return Node{}, 0, err
			} else if escaped {
				meta |= escapedVal
			}
		}
		meta |= uint32(String)
	case '{', '[':
		if room--; room < 0 {
			return Node{}, 0, syntax(s, i, fmt.Sprintf("nested more than %d levels deep", depthLimit(p.MaxDepth)))
		}
		if inObject = c == '{'; inObject {
			meta |= uint32(Object)
		} else {
			meta |= uint32(Array)
		}
		t = append(t, entry{uint32(key), uint32(keyEnd), uint32(i), uint32(open - root + 1), meta | single})
		open = len(t) - 1
		if i = skipSpace(s, i+1); i < len(s) && s[i] == c+2 { // '{'+2 is '}', '['+2 is ']'
			goto closing
		}
		goto element
	case '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
		if c == '-' {
			i++
		}
		if i < len(s) && s[i] == '0' {
			i++
		} else if j := digitsEnd(s, i); j > i {
			i = j
		} else {
			return Node{}, 0, syntax(s, i, "a digit is missing")
		}
		if i < len(s) && (s[i] == '.' || s[i]|0x20 == 'e') {
			if i, err = fractionEnd(s, i); err != nil {
				return Node{}, 0, err
			}
			meta |= fraction
		}
		meta |= uint32(Number)
	case ' ', '\t', '\r', '\n':
		i++
		goto value
	default:
		var kind Kind
		if i, kind, err = wordEnd(s, i); err != nil {
			return Node{}, 0, err
		}
		meta |= uint32(kind)
	}
	t = append(t, entry{uint32(key), uint32(keyEnd), uint32(start), uint32(i), meta | single})

after:
	if open < root {
		p.tape = t
		return Node{e: &t[root], src: unsafe.String(unsafe.SliceData(s), len(s))}, i, nil
	}
	if i >= len(s) {
		return Node{}, 0, syntax(s, i, "")
	}
	switch c = s[i]; {
	case c == ',':
		i++
	case c == '}' && inObject, c == ']' && !inObject:
		goto closing
	case isSpace(c):
		i++
		goto after
	default:
		return Node{}, 0, syntax(s, i, "a comma or a closing bracket is missing")
	}

element:
	meta, key, keyEnd = 0, 0, 0
	if !inObject {
		goto value
	}
	if i >= len(s) || s[i] != '"' {
		if i = skipSpace(s, i); i >= len(s) || s[i] != '"' {
			return Node{}, 0, syntax(s, i, "a quoted name is missing")
		}
	}
	key = i + 1
	if i = plainEnd(s, key); i+1 < len(s) && s[i] == '"' && s[i+1] == ':' {
		keyEnd = i
		i += 2
		goto value
	}
	{
		var escaped bool
		if i, escaped, err = stringEnd(s, i); err != nil {
			return Node{}, 0, err
		} else if escaped {
			meta = escapedKey
		}
	}
	keyEnd = i - 1
	if i = skipSpace(s, i); i >= len(s) || s[i] != ':' {
		return Node{}, 0, syntax(s, i, "a colon is missing")
	}
	i++
	goto value

closing:
	if len(t)-open > maxEntries {
		return Node{}, 0, syntax(s, i, "too many values")
	}
	i++
	room++
	{
		e := &t[open]
		e.meta += uint32(len(t)-open-1) << sizeShift
		open = int(e.end) + root - 1
		e.end = uint32(i)
	}
	inObject = open >= root && Kind(t[open].meta&kindMask) == Object
	goto after
}

func depthLimit(configured int) int {
	if configured <= 0 {
		return DefaultMaxDepth
	}
	return configured
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func skipSpace(s []byte, i int) int {
	for i < len(s) && s[i] <= ' ' && isSpace(s[i]) {
		i++
	}
	return i
}

func digitsEnd(s []byte, i int) int {
	for i < len(s) && s[i]-'0' <= 9 {
		i++
	}
	return i
}

// plainEnd skips printable ASCII other than quote and backslash, eight bytes at
// a time. It may stop early near the end of s.
func plainEnd(s []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(s); i += 8 {
		w := binary.LittleEndian.Uint64(s[i:])
		// Flipping bit 1 moves the quote below the space, next to the control characters.
		low, backslash := (w^ones*2)-ones*0x21, (w^ones*'\\')-ones
		if m := (low | backslash | w) & highs; m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// stringEnd finishes a string from any point in it and returns the offset past its quote.
func stringEnd(s []byte, i int) (end int, escaped bool, err error) {
	for ; i < len(s); i = plainEnd(s, i) {
		switch c := s[i]; {
		case c == '"':
			return i + 1, escaped, nil
		case c == '\\':
			escaped = true
			if i, err = escapeEnd(s, i+1); err != nil {
				return 0, false, err
			}
		case c < ' ':
			return 0, false, syntax(s, i, "a control character in a string")
		case c < utf8.RuneSelf:
			i++
		default:
			for i < len(s) && s[i] >= utf8.RuneSelf {
				_, size := utf8.DecodeRune(s[i:])
				if size == 1 {
					if !utf8.FullRune(s[i:]) {
						i = len(s)
					}
					return 0, false, syntax(s, i, "the text is not UTF-8")
				}
				i += size
			}
		}
	}
	return 0, false, syntax(s, i, "")
}

func escapeEnd(s []byte, i int) (int, error) {
	if i < len(s) {
		switch s[i] {
		case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
			return i + 1, nil
		case 'u':
			for j := i + 1; j < i+5; j++ {
				if j >= len(s) || s[j]-'0' > 9 && (s[j]|0x20)-'a' > 5 {
					return 0, syntax(s, j, `\u needs four hex digits`)
				}
			}
			return i + 5, nil
		}
	}
	return 0, syntax(s, i, "an unknown escape")
}

func fractionEnd(s []byte, i int) (int, error) {
	if s[i] == '.' {
		j := digitsEnd(s, i+1)
		if j == i+1 {
			return 0, syntax(s, j, "a digit is missing")
		}
		i = j
	}
	if i >= len(s) || s[i]|0x20 != 'e' {
		return i, nil
	}
	if i++; i < len(s) && (s[i] == '+' || s[i] == '-') {
		i++
	}
	j := digitsEnd(s, i)
	if j == i {
		return 0, syntax(s, j, "a digit is missing")
	}
	return j, nil
}

func wordEnd(s []byte, i int) (int, Kind, error) {
	word, kind := "null", Null
	switch s[i] {
	case 't':
		word, kind = "true", True
	case 'f':
		word, kind = "false", False
	}
	for j := range len(word) {
		if i+j >= len(s) || s[i+j] != word[j] {
			return 0, 0, syntax(s, i+j, "a value is missing")
		}
	}
	return i + len(word), kind, nil
}
