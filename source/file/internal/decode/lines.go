package decode

import (
	"bytes"

	"github.com/etl/etl/source/file/internal/record"
)

// cutLines cuts JSON Lines. Its blocks leave no gaps, so they vouch for all of the text up to their end.
func cutLines(c *Cutter) {
	for !c.halted {
		rest := c.buf[c.pos:]
		n := bytes.IndexByte(rest, '\n')
		switch {
		case n >= 0:
			addLine(c, n)
			c.pos, c.line = c.pos+1, c.line+1
			if c.full() {
				c.flush()
			}
		case len(rest) > c.pool.MaxBytes+len(byteOrderMark)+1:
			c.refuse(scanLine)
		case c.fill() || c.halted:
		case len(trimSpace(trimMark(c.buf[c.pos:]))) == 0, c.halfWritten():
			return
		default:
			addLine(c, len(rest))
			c.chunk.Block.Open = true
			return
		}
	}
}

func scanLine(text []byte) (n int, done bool) {
	if n := bytes.IndexByte(text, '\n'); n >= 0 {
		return n + 1, true
	}
	return len(text), false
}

// addLine takes the n bytes from pos.
func addLine(c *Cutter, n int) {
	c.begin()
	start, end := c.pos, c.pos+n
	if n > 0 && c.buf[start] == byteOrderMark[0] && bytes.HasPrefix(c.buf[start:end], []byte(byteOrderMark)) {
		start += len(byteOrderMark)
	}
	for start < end && isSpace(c.buf[start]) {
		start++
	}
	if size := len(trimSpace(c.buf[start:end])); size > 0 {
		c.add(record.Record{Start: start, End: start + size})
	}
	c.pos = end
}
