// Package tape validates a JSON text in one pass and records where each value
// stands in it. Nothing is decoded or copied until somebody asks for it, so a
// transform pays only for the fields that it reads.
package tape

import (
	"fmt"
	"math"
	"strings"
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
func (p *Parser) ParsePrefix(s []byte) (Node, int, error) {
	if uint64(len(s)) > math.MaxUint32 {
		return Node{}, 0, syntax(s, 0, "larger than 4 GiB")
	}
	src, depth := unsafe.String(unsafe.SliceData(s), len(s)), p.MaxDepth
	if depth <= 0 {
		depth = DefaultMaxDepth
	}
	for {
		room := p.tape[len(p.tape):cap(p.tape)]
		m := machine{room: depth}
		end, fault := m.scan(src, room[:min(len(room), maxEntries)])
		switch {
		case fault == noFault:
			p.tape = p.tape[:len(p.tape)+int(room[0].meta>>sizeShift)]
			return Node{e: &room[0], src: src}, end, nil
		case fault == tapeFull && len(room) < maxEntries:
			// Earlier texts keep the old block, and this one starts again.
			p.tape = make([]entry, 0, max(2*cap(p.tape), len(s)/16+16))
		case fault == tooDeep:
			return Node{}, 0, syntax(s, end, fmt.Sprintf("nested more than %d levels deep", depth))
		case (fault == noValue || fault == noDigit) && (strings.HasPrefix(src[end:], "NaN") || strings.HasPrefix(src[end:], "Infinity")):
			return Node{}, 0, syntax(s, end, "JSON has no NaN or Infinity; write null instead")
		case fault == notUTF8 && !utf8.FullRune(s[end:]):
			return Node{}, 0, syntax(s, len(s), "")
		default:
			return Node{}, 0, syntax(s, end, fault.String())
		}
	}
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

func skipSpace(s []byte, i int) int {
	for i < len(s) && isSpace(s[i]) {
		i++
	}
	return i
}
