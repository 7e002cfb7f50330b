package file

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"strings"

	"github.com/etl/etl/internal/tape"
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
			if i = stringStop(text, i); i < len(text) {
				s.escaped, s.torn = text[i] == '\\', s.torn || text[i] == '\n'
				if s.inString = s.escaped; !s.inString && s.depth == 0 {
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
			if s.depth, s.objects = s.depth-1, s.objects>>1; s.depth == 0 {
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
func (c *cutter) peek(separators string) (next byte, ok bool) {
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
func (c *cutter) measure() (size int, whole bool) {
	var s scanner
	for {
		n, done := s.scan(c.buf[c.pos+size:])
		if size += n; done || size > c.feed.maxBytes || !c.fill() {
			c.file.torn = c.file.torn || s.torn
			return size, done
		}
	}
}

// take makes a record of the value that was measured, and reports whether to go on.
func (c *cutter) take(size int, whole bool, flags flags) bool {
	switch {
	case !whole && size > c.feed.maxBytes:
		c.refuse(new(scanner).scan)
	case !whole && (c.halted || c.halfWritten()):
		return false
	default:
		if !whole && size > 0 && strings.IndexByte("{[", c.buf[c.pos]) >= 0 {
			c.file.Waiting = c.line // it has swallowed the rest
		}
		c.add(record{start: c.pos, end: c.pos + size, flags: flags})
		if c.advance(size); c.full() {
			c.flush()
		}
	}
	return true
}

// values cuts a .json file: any number of objects, and arrays of them.
func (c *cutter) values() {
	for inArray := false; ; {
		next, ok := c.peek(",")
		switch {
		case !ok:
			if inArray {
				c.file.Waiting = c.line
			}
			return
		case next == '[' && !inArray, next == ']' && inArray:
			c.pos, inArray = c.pos+1, !inArray
		default:
			if size, whole := c.measure(); !c.take(size, whole, 0) {
				return
			}
		}
	}
}

// dump cuts a RavenDB export: one object, whose arrays are sections.
func (c *cutter) dump() {
	if next, ok := c.peek(""); ok && next != '{' {
		c.giveUp("it is not a RavenDB export")
		return
	} else if ok {
		c.pos++
	}
	for c.member() {
	}
}

// member reads one member of an export, and reports whether another may follow.
func (c *cutter) member() bool {
	next, ok := c.peek(",")
	if next == '}' {
		// The checksum comes after the last byte.
		c.pass(func(text []byte) (int, bool) { return len(text), false }, io.Discard)
		return false
	}
	if ok && next != '"' {
		c.giveUp("a section's name is missing")
		return false
	}
	size, ok := c.measure()
	name := string(c.buf[c.pos : c.pos+min(size, 32)])
	if ok {
		c.advance(size)
		next, ok = c.peek(":")
	}
	if ok && next == '[' {
		c.pos++
		ok = c.section(name)
	} else if ok {
		ok = c.pass(new(scanner).scan, io.Discard)
	}
	if !ok {
		c.file.Waiting = c.line
	}
	return ok
}

// section reads an array's items, and reports whether it reached the end.
func (c *cutter) section(name string) bool {
	for {
		next, ok := c.peek(",")
		if !ok || next == ']' {
			c.pos = min(c.pos+1, len(c.buf))
			return ok
		}
		size, whole := c.measure()
		if skip := attachmentSize(c.buf[c.pos : c.pos+size]); whole && skip >= 0 {
			c.advance(size)
			line := c.line
			ok = c.pass(func(text []byte) (int, bool) {
				n := min(int64(len(text)), skip)
				skip -= n
				return int(n), skip == 0
			}, io.Discard)
			c.line = line
		} else if name == `"Docs"` {
			ok = c.take(size, whole, 0)
		} else if name == `"Tombstones"` || name == `"DocsDeletions"` {
			ok = c.take(size, whole, isTombstone)
		} else {
			ok = c.pass(new(scanner).scan, io.Discard)
		}
		if !ok {
			return false
		}
	}
}

// attachmentSize returns the number of raw bytes that follow an item, or -1 if it is no attachment.
func attachmentSize(item []byte) int64 {
	if !bytes.Contains(item, []byte("@export-type")) {
		return -1
	}
	var parser tape.Parser
	root, _ := parser.Parse(item) // a broken item is none
	if size, ok := root.Get("Size").Int(); ok && root.Get("@metadata").Get("@export-type").Text() == "Attachment" {
		return size
	}
	return -1
}
