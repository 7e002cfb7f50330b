package decode

import (
	"bytes"
	"io"

	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/record"
)

// cutExport cuts a RavenDB export: one object, whose arrays are sections.
func cutExport(c *Cutter) {
	if next, ok := peek(c, ""); ok && next != '{' {
		c.giveUp("it is not a RavenDB export")
		return
	} else if ok {
		c.pos++
	}
	for cutMember(c) {
	}
}

// cutMember reads one member of an export, and reports whether another may follow.
func cutMember(c *Cutter) bool {
	next, ok := peek(c, ",")
	if next == '}' {
		// The checksum comes after the last byte.
		c.skip(func(text []byte) (int, bool) { return len(text), false }, io.Discard)
		return false
	}
	if ok && next != '"' {
		c.giveUp("a section's name is missing")
		return false
	}
	size, ok := measure(c)
	name := string(c.buf[c.pos : c.pos+min(size, 32)])
	if ok {
		c.advance(size)
		next, ok = peek(c, ":")
	}
	if ok && next == '[' {
		c.pos++
		ok = cutSection(c, name)
	} else if ok {
		ok = c.skip(new(scanner).scan, io.Discard)
	}
	if !ok {
		c.ending.Waiting = c.line
	}
	return ok
}

// cutSection reads an array's items, and reports whether it reached the end.
func cutSection(c *Cutter, name string) bool {
	for {
		next, ok := peek(c, ",")
		if !ok || next == ']' {
			c.pos = min(c.pos+1, len(c.buf))
			return ok
		}
		size, whole := measure(c)
		switch attached := attachmentSize(c.buf[c.pos : c.pos+size]); {
		case whole && attached >= 0:
			c.advance(size)
			line := c.line
			ok = c.skip(func(text []byte) (int, bool) {
				n := min(int64(len(text)), attached)
				attached -= n
				return int(n), attached == 0
			}, io.Discard)
			c.line = line
		case name == `"Docs"`:
			ok = take(c, size, whole, 0)
		case name == `"Tombstones"`, name == `"DocsDeletions"`:
			ok = take(c, size, whole, record.Tombstone)
		default:
			ok = c.skip(new(scanner).scan, io.Discard)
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
