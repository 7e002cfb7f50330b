package decode

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/etl/etl/source/file/internal/record"
)

// scanner finds the end of a JSON value by its brackets and quotes, in text that
// comes piece by piece. It also ends a broken one, so that the next can be read.
type scanner struct {
	depth    int
	objects  uint64 // a bit for each open bracket, set for a brace; the innermost is lowest
	previous byte   // the last outside strings, other than white space
	inString bool
	escaped  bool
	bare     bool // a number, a word or junk
	torn     bool // a quote or a brace was never closed
}

func (s *scanner) scan(text []byte) (n int, done bool) {
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case s.escaped && c != '\n':
			s.escaped = false
			continue
		case s.inString:
			// No string spans lines, so a lost quote spoils only its own.
			i = stringStop(text, i)
			if i < len(text) {
				s.escaped = text[i] == '\\'
				s.inString = s.escaped
				s.torn = s.torn || text[i] == '\n'
				if !s.inString && s.depth == 0 {
					return i + 1, true
				}
			}
			continue
		case s.bare:
			if c == ',' || c == ']' || c == '{' || c == '}' || c == '\n' {
				return i, true
			}
		case c == '"':
			s.inString = true
		case s.depth > 0 && c < '[':
			if c <= ' ' {
				continue
			}
		case c == '{' && s.objects&1 != 0 && s.previous == ',':
			s.torn = true
			return i, true // a brace was never closed, and this is the next item
		case c == '{':
			s.depth, s.objects = s.depth+1, s.objects<<1|1
		case c == '[':
			s.depth, s.objects = s.depth+1, s.objects<<1
		case s.depth == 0:
			s.bare = true
		case c == '}' || c == ']':
			s.depth, s.objects = s.depth-1, s.objects>>1
			if s.depth == 0 {
				return i + 1, true
			}
		}
		s.previous = c
	}
	return len(text), false
}

// stringStop returns the offset of the next quote, backslash or newline, looking at eight bytes at a time.
func stringStop(text []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(text); i += 8 {
		w := binary.LittleEndian.Uint64(text[i:])
		quote, backslash, newline := w^ones*'"', w^ones*'\\', w^ones*'\n'
		if m := ((quote - ones) | (backslash - ones) | (newline - ones)) &^ w & highs; m != 0 {
			return i + bits.TrailingZeros64(m)/8
		}
	}
	for i < len(text) && text[i] != '"' && text[i] != '\\' && text[i] != '\n' {
		i++
	}
	return i
}

// peek moves past white space and the given separators, and returns the next byte.
func peek(c *Cutter, separators string) (next byte, ok bool) {
	for !c.halted {
		if len(c.buf)-c.pos < len(byteOrderMark) && c.fill() {
			continue
		}
		switch rest := c.buf[c.pos:]; {
		case len(rest) == 0:
			return 0, false
		case rest[0] == '\n':
			c.pos, c.line = c.pos+1, c.line+1
		case isSpace(rest[0]), strings.IndexByte(separators, rest[0]) >= 0:
			c.pos++
		case bytes.HasPrefix(rest, []byte(byteOrderMark)):
			c.pos += len(byteOrderMark)
		default:
			return rest[0], true
		}
	}
	return 0, false
}

// measure buffers the value at pos and returns its size. It is not whole if the text ends first, or it is too large.
func measure(c *Cutter) (size int, whole bool) {
	var s scanner
	for {
		n, done := s.scan(c.buf[c.pos+size:])
		size += n
		if done || size > c.pool.MaxBytes || !c.fill() {
			c.ending.Torn = c.ending.Torn || s.torn
			return size, done
		}
	}
}

// take makes a record of the value that was measured, and reports whether to go on.
func take(c *Cutter, size int, whole bool, flags record.Flags) bool {
	switch {
	case !whole && size > c.pool.MaxBytes:
		c.refuse(new(scanner).scan)
	case !whole && (c.halted || c.halfWritten()):
		return false
	default:
		if !whole && size > 0 && strings.IndexByte("{[", c.buf[c.pos]) >= 0 {
			c.ending.Waiting = c.line // it has swallowed the rest
		}
		c.add(record.Record{Start: c.pos, End: c.pos + size, Flags: flags})
		c.advance(size)
		if c.full() {
			c.flush()
		}
	}
	return true
}

// cutValues cuts a .json file: any number of objects, arrays of them, and wrappers.
func cutValues(c *Cutter) {
	for inArray, isFirst := false, true; ; isFirst = false {
		next, ok := peek(c, ",")
		switch {
		case !ok:
			if inArray {
				c.ending.Waiting = c.line
			}
			return
		case next == '[' && !inArray, next == ']' && inArray:
			c.pos, inArray = c.pos+1, !inArray
		case next == '{' && !inArray:
			if !cutTopObject(c, isFirst) {
				return
			}
		default:
			if size, whole := measure(c); !take(c, size, whole, 0) {
				return
			}
		}
	}
}
