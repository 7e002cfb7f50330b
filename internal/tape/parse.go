// Package tape validates a JSON text in one pass and records where each value
// stands in it. Nothing is decoded or copied until somebody asks for it, so a
// transform pays only for the fields that it reads.
//
// The record is the tape: a flat list with one entry for each value, in the text's
// order. A container's entry counts its descendants, so that a reader can step
// over them. A text with very many values gets a shorter tape; see fold.go.
package tape

import (
	"bytes"
	"fmt"
	"math"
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
	folded     = 1 << 6 // a container whose descendants are not on the tape
	sizeShift  = 7
	single     = 1 << sizeShift
)

// size is the number of entries that e and its descendants take on the tape.
func (e *entry) size() int { return int(e.meta >> sizeShift) }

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
	end = skipSpace(s, end)
	if end < len(s) {
		return Node{}, syntax(s, end, "text after the end of the value")
	}
	return n, nil
}

// ParsePrefix is Parse for the first value of s. It also returns where that ends.
func (p *Parser) ParsePrefix(s []byte) (Node, int, error) {
	if uint64(len(s)) > math.MaxUint32 {
		return Node{}, 0, syntax(s, 0, "larger than 4 GiB")
	}
	src := unsafe.String(unsafe.SliceData(s), len(s))
	limit := entryLimit(len(s))
	for {
		free := p.tape[len(p.tape):cap(p.tape)]
		free = free[:min(len(free), limit)]
		m := machine{levelsLeft: p.maxDepth()}
		end, fault := m.scan(src, free, 0, 0)
		if fault == tapeFull && len(free) < limit {
			// Earlier texts keep the old block, and this one starts again in a larger one.
			p.tape = make([]entry, 0, max(2*cap(p.tape), min(len(s)/16+16, limit)))
			continue
		}
		if fault == tapeFull {
			end, fault = m.scanFolded(src, free, end)
		}
		if fault != noFault {
			return Node{}, 0, p.explain(s, end, fault)
		}
		p.tape = p.tape[:len(p.tape)+free[0].size()]
		return Node{e: &free[0], src: src}, end, nil
	}
}

func (p *Parser) maxDepth() int {
	if p.MaxDepth <= 0 {
		return DefaultMaxDepth
	}
	return p.MaxDepth
}

// explain turns a fault at offset i into an error.
func (p *Parser) explain(s []byte, i int, f fault) error {
	rest := s[min(i, len(s)):]
	notFinite := bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity"))
	switch {
	case f == tooDeep:
		return syntax(s, i, fmt.Sprintf("nested more than %d levels deep", p.maxDepth()))
	case (f == noValue || f == noDigit) && notFinite:
		return syntax(s, i, "JSON has no NaN or Infinity; write null instead")
	case f == notUTF8 && !utf8.FullRune(rest):
		return syntax(s, len(s), "")
	default:
		return syntax(s, i, f.String())
	}
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

func skipSpace(s []byte, i int) int {
	for i < len(s) && isSpace(s[i]) {
		i++
	}
	return i
}
