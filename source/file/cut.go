package file

import (
	"bytes"
	"errors"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/tape"
)

const (
	blockBytes   = 256 << 10
	blockRecords = 1024
	// A byte-order mark counts as white space before a record, since files get joined.
	byteOrderMark = "\xef\xbb\xbf"
)

// cutter finds the records in a file's text, without parsing them, and hands them out in blocks.
type cutter struct {
	feed   *feed
	file   *file
	stream *stream
	yield  func(*chunk) bool

	buf    []byte
	buffer *buffer // what buf lies in
	base   int64   // the offset of buf in the text
	pos    int
	line   int // at pos
	shared bool
	ended  bool // buf reaches the end of the text
	halted bool // the consumer has stopped, or reading has failed

	chunk    *chunk // the block in the making
	mark     int    // where it starts in buf
	markLine int
	lastLine int   // of the latest record
	counted  int64 // the file's bytes that earlier blocks stand for
}

// cut yields the blocks of f that are not catalogued yet.
func (fd *feed) cut(f *file, yield func(*chunk) bool) (more bool, err error) {
	if f.kept == 0 {
		// Nothing ties the pass to the file as it was listed, so one that was replaced since is taken as it is now.
		if f.Stamp, err = readStamp(f.path); err != nil {
			return false, err
		}
		if _, err := settle(fd.ctx, []*file{f}); err != nil {
			return false, err
		}
	}
	s, err := openStream(f)
	if err != nil {
		return false, err
	}
	defer s.close()
	c := &cutter{feed: fd, file: f, stream: s, yield: yield, line: 1, shared: true}
	defer func() { c.buffer.release() }()
	if err := c.resume(); err != nil {
		return false, err
	}
	if f.kept == 0 && f.format == formatLines && c.fill() {
		f.Array = bytes.HasPrefix(trimSpace(bytes.TrimPrefix(c.buf, []byte(byteOrderMark))), []byte("["))
	}
	switch f.Waiting = 0; {
	case f.byLines():
		c.lines()
	case f.format == formatDump:
		c.dump()
	default:
		c.values()
	}
	switch {
	case c.halted:
	case c.base+int64(c.pos) < f.resume:
		return false, changedError(f)
	case errors.Is(s.err, io.ErrUnexpectedEOF):
		f.Waiting = c.line
	case s.err != nil && !errors.Is(s.err, io.EOF):
		c.giveUp(s.err.Error())
	}
	if f.Waiting > 0 && !c.halted && (!f.byLines() || s.coded) && atRest(fd.ctx, f) {
		c.giveUp("it ends too soon, or a quote or bracket is missing")
	}
	c.flush()
	return !c.halted, s.raw.err
}

// resume moves to where the catalogued lines end. Other formats are scanned from their start.
func (c *cutter) resume() error {
	f := c.file
	now, err := readStamp(f.path)
	if err != nil {
		return err
	}
	last := f.regrown
	if last == nil && len(f.blocks) > 0 {
		last = &f.blocks[len(f.blocks)-1]
	}
	if now != f.Stamp && (!f.byLines() || now.Inode != f.Stamp.Inode || now.Size <= f.Stamp.Size) {
		return changedError(f)
	}
	if last == nil || !f.byLines() {
		return nil
	}
	if now != f.Stamp {
		if ok, _ := c.stream.holds(last, nil); !ok {
			return c.stream.failure()
		}
	}
	if c.base, c.line = last.end(), last.Line+last.Lines; f.regrown != nil {
		c.base, c.line = last.Offset, last.Line
	}
	if !c.stream.coded {
		c.counted = f.resume
	}
	return c.stream.seek(c.base)
}

// begin starts a block at pos, unless one is in the making.
func (c *cutter) begin() *chunk {
	if c.chunk == nil {
		c.chunk, c.mark, c.markLine = c.feed.newChunk(c.file), c.pos, c.line
	}
	return c.chunk
}

// add notes a record that starts on the present line.
func (c *cutter) add(r record) {
	if r.line = c.line; r.line == c.lastLine {
		r.flags |= sharesLine
	}
	c.lastLine = c.line
	// Lines that were catalogued before come again only to join a small block with what follows.
	if c.file.byLines() || c.base+int64(r.start) >= c.file.resume {
		k := c.begin()
		r.start, r.end = r.start-c.mark, r.end-c.mark
		k.records = append(k.records, r)
	}
}

func (c *cutter) full() bool { return c.chunk != nil && len(c.chunk.records) >= blockRecords }

// flush hands out the block in the making, which ends at pos.
func (c *cutter) flush() {
	if k := c.chunk; k != nil {
		k.data, k.buffer, c.shared = c.buf[c.mark:c.pos:c.pos], c.buffer.share(), true
		k.block.Offset, k.block.Size = c.base+int64(c.mark), int64(len(k.data))
		c.emit()
	}
}

func (c *cutter) emit() {
	k := c.chunk
	k.block.Line, k.block.Lines, k.block.Coded = c.markLine, c.line-c.markLine, c.stream.coded
	k.block.weight, c.counted = c.stream.raw.offset-c.counted, c.stream.raw.offset
	c.chunk, c.halted = nil, c.halted || !c.yield(k)
}

// fill reads on, keeping what lies from pos. It returns false if there is no more.
func (c *cutter) fill() bool {
	if c.ended || c.halted {
		return false
	}
	if c.flush(); c.halted {
		return false
	}
	rest := c.buf[c.pos:]
	size := int64(max(blockBytes, min(2*len(rest), c.feed.maxBytes+blockBytes)))
	if !c.stream.coded {
		// One byte more shows where the file ends.
		size = min(size, int64(len(rest))+max(c.file.Stamp.Size-c.stream.offset, 0)+1)
	}
	buf := c.buf[:cap(c.buf)]
	if c.shared || int64(len(buf)) < size {
		defer c.buffer.release()
		c.buffer = c.feed.newBuffer(int(size))
		buf = c.buffer.data
	}
	kept := copy(buf, rest)
	n, err := c.stream.Read(buf[kept:size])
	c.buf, c.base, c.pos, c.shared = buf[:kept+n], c.base+int64(c.pos), 0, false
	c.ended, c.halted = err != nil, c.stream.raw.err != nil || c.feed.ctx.Err() != nil
	return n > 0 && !c.halted
}

// advance moves over n bytes.
func (c *cutter) advance(n int) {
	c.line += bytes.Count(c.buf[c.pos:c.pos+n], []byte{'\n'})
	c.pos += n
}

// lines cuts JSON Lines. Its blocks leave no gaps, so they vouch for all of the text up to their end.
func (c *cutter) lines() {
	for !c.halted {
		rest := c.buf[c.pos:]
		n := bytes.IndexByte(rest, '\n')
		switch {
		case n >= 0:
			c.addLine(n)
			c.pos, c.line = c.pos+1, c.line+1
			if c.full() {
				c.flush()
			}
		case len(rest) > c.feed.maxBytes+len(byteOrderMark)+1:
			c.refuse(func(text []byte) (int, bool) {
				if n := bytes.IndexByte(text, '\n'); n >= 0 {
					return n + 1, true
				}
				return len(text), false
			})
		case c.fill() || c.halted:
		case len(trimSpace(bytes.TrimPrefix(c.buf[c.pos:], []byte(byteOrderMark)))) == 0, c.halfWritten():
			return
		default:
			c.addLine(len(rest))
			c.chunk.block.Open = true
			return
		}
	}
}

// addLine takes the n bytes from pos.
func (c *cutter) addLine(n int) {
	c.begin()
	start, end := c.pos, c.pos+n
	if n > 0 && c.buf[start] == byteOrderMark[0] && bytes.HasPrefix(c.buf[start:end], []byte(byteOrderMark)) {
		start += len(byteOrderMark)
	}
	for start < end && isSpace(c.buf[start]) {
		start++
	}
	if size := len(trimSpace(c.buf[start:end])); size > 0 {
		c.add(record{start: start, end: start + size})
	}
	c.pos = end
}

// halfWritten reports whether more text could make a value of what is left, and if so notes that it waits.
func (c *cutter) halfWritten() bool {
	parser := tape.Parser{MaxDepth: c.feed.MaxDepth}
	_, err := parser.Parse(bytes.TrimPrefix(c.buf[c.pos:], []byte(byteOrderMark)))
	if syntax := (*tape.SyntaxError)(nil); errors.As(err, &syntax) && syntax.Truncated {
		c.file.Waiting = c.line
		return true
	}
	return false
}

// pass moves over text until scan, which is given it piece by piece, finds the end.
func (c *cutter) pass(scan func([]byte) (int, bool), to io.Writer) bool {
	for {
		n, done := scan(c.buf[c.pos:])
		_, _ = to.Write(c.buf[c.pos : c.pos+n]) // a hash, or nothing
		if c.advance(n); done || !c.fill() {
			return done
		}
	}
}

// ends keeps the start and the end of what is written to it, where a document has its id.
type ends []byte

func (e *ends) Write(p []byte) (int, error) {
	const keep = 4 << 10
	head := min(max(keep-len(*e), 0), len(p))
	*e = append(append(*e, p[:head]...), p[max(head, len(p)-keep):]...)
	if len(*e) > 2*keep {
		*e = append((*e)[:keep], (*e)[len(*e)-keep:]...)
	}
	return len(p), nil
}

// refuse makes a block of the oversize record at pos, without holding it in memory.
func (c *cutter) refuse(scan func([]byte) (int, bool)) {
	c.flush()
	offset := c.base + int64(c.pos)
	c.add(record{start: c.pos, end: c.pos})
	k := c.chunk
	c.chunk = nil
	var (
		hash xxh3.Hasher
		ends ends
	)
	done := c.pass(scan, io.MultiWriter(&hash, &ends))
	if k != nil {
		k.block.Offset, k.block.Size, k.block.Hash = offset, c.base+int64(c.pos)-offset, hash.Sum64()
		k.block.Refused, k.block.Unfinished = true, !done
		k.records[0].hash = k.block.Hash
		k.records[0].glance(trimSpace(ends), &k.parser)
		c.chunk = k
		c.emit()
	}
}

// giveUp ends a file with a record that says why the rest cannot be read.
func (c *cutter) giveUp(why string) {
	c.flush()
	c.add(record{start: c.pos, end: c.pos, flags: isDamage, label: "the rest of the file cannot be read: " + why})
	if k := c.chunk; k != nil {
		k.block.Offset, k.block.Refused, k.block.Unfinished = c.base+int64(c.pos), true, true
		k.records[0].hash = xxh3.HashString(why)
		c.emit()
	}
	c.file.Waiting, c.stream.err = 0, io.EOF
}
