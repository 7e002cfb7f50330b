package decode

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/folder"
	"github.com/etl/etl/source/file/internal/record"
)

const (
	blockBytes   = 256 << 10
	blockRecords = 1024
	// A byte-order mark counts as white space before a record, since files get joined.
	byteOrderMark = "\xef\xbb\xbf"
)

// IsSmall reports whether a last block of JSON Lines should be cut again with what follows, so that small appends do not pile up.
func IsSmall(b *record.Block) bool {
	return !b.Coded && !b.Refused && b.Size < blockBytes/4 && b.Count < blockRecords/4
}

// Job says what to cut.
type Job struct {
	File   folder.File
	Format Format
	// Last is the last block that was cut before, or nil. Cutting goes on after it.
	Last *record.Block
	// Keys are those that were chosen for the file. Without Last they are chosen anew.
	Keys Keys
	// Recut makes the first new block take in Last.
	Recut bool
}

// Ending is how a file's text ended.
type Ending struct {
	// Waiting is the line at which it ends in mid-document, or 0.
	Waiting int
	// Torn means that a broken value may have swallowed others.
	Torn bool
}

// Cutter finds the records in a file's text, without parsing them, and hands them out in chunks.
type Cutter struct {
	// Format is the job's, unless a file that is named as JSON Lines holds an array or a wrapper.
	Format Format
	// Reading has its Keys from the first chunk on.
	Reading *Reading

	ctx    context.Context
	pool   *Pool
	text   *Text
	known  int64 // where the text that was cut before ends
	yield  func(*Chunk) bool
	ending Ending
	chosen bool // the keys
	gaveUp bool

	buf    []byte
	buffer *buffer // what buf lies in
	base   int64   // the offset of buf in the text
	pos    int
	line   int  // at pos
	shared bool // a chunk points into buf
	ended  bool // buf reaches the end of the text
	halted bool // the consumer has stopped, or reading has failed

	chunk    *Chunk // the one in the making
	mark     int    // where it starts in buf
	markLine int
	lastLine int   // of the latest record
	counted  int64 // the file's bytes that earlier chunks stand for
}

// NewCutter opens a job's file. The caller must call Run, which closes it.
func (p *Pool) NewCutter(ctx context.Context, job Job) (*Cutter, error) {
	reading := p.Reading(job.File.Name, job.Keys)
	if err := reading.checkIDFields(); err != nil {
		return nil, err
	}
	text, err := p.Open(job.File)
	if err != nil {
		return nil, err
	}
	c := &Cutter{Format: job.Format, Reading: reading, chosen: job.Last != nil, ctx: ctx, pool: p, text: text, line: 1, shared: true}
	if err := c.resume(job); err != nil {
		text.Close()
		return nil, err
	}
	if job.Last == nil && job.Format == Lines && !reading.csv && c.fill() && reading.startsAsValues(c.buf) {
		c.Format = Values
	}
	return c, nil
}

// startsAsValues reports whether a file that is named as JSON Lines starts with an array, an indented object or a wrapper.
func (g *Reading) startsAsValues(start []byte) bool {
	line, _, ended := bytes.Cut(trimSpace(trimMark(start)), []byte{'\n'})
	return bytes.HasPrefix(line, []byte("[")) || ended && string(trimSpace(line)) == "{" || g.recordsPath(line) != ""
}

// Sniff returns the format and the keys that cutting a file from its start would choose.
func (p *Pool) Sniff(ctx context.Context, f folder.File, format Format) (Format, Keys, error) {
	c, err := p.NewCutter(ctx, Job{File: f, Format: format})
	if err != nil {
		return 0, 0, err
	}
	_, err = c.Run(func(k *Chunk) bool {
		k.Release(true)
		return false
	})
	return c.Format, c.Reading.Keys, err
}

// resume moves to where the known lines end. Other formats are scanned from their start.
func (c *Cutter) resume(job Job) error {
	listed, last := job.File.Stamp, job.Last
	now, err := folder.ReadStamp(job.File.Path)
	if err != nil {
		return err
	}
	grown := job.Format == Lines && now.Inode == listed.Inode && now.Size > listed.Size
	if now != listed && !grown {
		return Changed(job.File)
	}
	if last == nil {
		return nil
	}
	c.known = last.End()
	if job.Format != Lines {
		return nil
	}
	if grown && !c.text.holds(last) {
		return c.text.failure()
	}
	c.base, c.line = last.End(), last.Line+last.Lines
	if job.Recut {
		c.base, c.line = last.Offset, last.Line
	}
	if !c.text.coded {
		c.counted = c.known
	}
	return c.text.seek(c.base)
}

// Run gives yield the chunks, until it returns false. Damage to the data becomes a record, not an error.
func (c *Cutter) Run(yield func(*Chunk) bool) (Ending, error) {
	defer c.text.Close()
	defer func() { c.buffer.release() }()
	c.yield = yield
	switch c.Format {
	case Lines:
		cutLines(c)
	case Export:
		cutExport(c)
	default:
		cutValues(c)
	}
	switch err := c.text.err; {
	case c.gaveUp:
		c.ending.Waiting = 0
	case c.halted:
	case c.base+int64(c.pos) < c.known:
		return Ending{}, Changed(c.text.raw.file)
	case errors.Is(err, io.ErrUnexpectedEOF):
		c.ending.Waiting = c.line
	case err != nil && !errors.Is(err, io.EOF):
		c.giveUp(err.Error())
	}
	// Only plain JSON Lines is written a little at a time, with long pauses.
	mayGrow := c.Format == Lines && !c.text.coded
	if c.ending.Waiting > 0 && !c.halted && !mayGrow && folder.AtRest(c.ctx, c.text.raw.file) {
		c.giveUp("it ends too soon, or a quote or bracket is missing")
	}
	c.flush()
	return c.ending, cmp.Or(c.text.raw.err, c.ctx.Err())
}

func trimMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte(byteOrderMark)) }

// begin starts a chunk at pos, unless one is in the making.
func (c *Cutter) begin() *Chunk {
	if c.chunk == nil {
		c.chunk, c.mark, c.markLine = c.pool.NewChunk(), c.pos, c.line
		c.chunk.Reading, c.chunk.Format = c.Reading, c.Format
	}
	return c.chunk
}

// add notes a record that starts on the present line.
func (c *Cutter) add(r record.Record) {
	r.Line = c.line
	if r.Line == c.lastLine {
		r.Flags |= record.SharesLine
	}
	c.lastLine = c.line
	// Lines that were cut before come again only to join a small block with what follows.
	if c.Format == Lines || c.base+int64(r.Start) >= c.known {
		k := c.begin()
		r.Start, r.End = r.Start-c.mark, r.End-c.mark
		k.Records = append(k.Records, r)
	}
}

func (c *Cutter) full() bool { return c.chunk != nil && len(c.chunk.Records) >= blockRecords }

// flush hands out the chunk in the making, which ends at pos.
func (c *Cutter) flush() {
	if k := c.chunk; k != nil {
		k.data, k.buffer, c.shared = c.buf[c.mark:c.pos:c.pos], c.buffer.share(), true
		k.Block.Offset, k.Block.Size = c.base+int64(c.mark), int64(len(k.data))
		c.emit()
	}
}

func (c *Cutter) emit() {
	k := c.chunk
	k.Block.Line, k.Block.Lines, k.Block.Coded = c.markLine, c.line-c.markLine, c.text.coded
	k.Block.Weight = c.text.raw.offset - c.counted
	c.counted, c.chunk = c.text.raw.offset, nil
	if !c.chosen {
		c.Reading.Keys, c.chosen = k.chooseKeys(), true
	}
	c.halted = c.halted || !c.yield(k)
}

// fill reads on, keeping what lies from pos. It returns false if there is no more.
func (c *Cutter) fill() bool {
	if c.ended || c.halted {
		return false
	}
	c.flush()
	if c.halted {
		return false
	}
	rest := c.buf[c.pos:]
	// A large record gets few, large steps, since each leaves its buffer to the collector.
	size := int64(max(blockBytes, min(4*len(rest), c.pool.MaxBytes+blockBytes)))
	if !c.text.coded {
		// One byte more shows where the file ends.
		size = min(size, int64(len(rest))+max(c.text.raw.file.Stamp.Size-c.text.offset, 0)+1)
	}
	buf := c.buf[:cap(c.buf)]
	if c.shared || int64(len(buf)) < size {
		defer c.buffer.release()
		c.buffer = c.pool.newBuffer(int(size))
		buf = c.buffer.data
	}
	kept := copy(buf, rest)
	n, err := c.text.Read(buf[kept:size])
	c.buf, c.base, c.pos, c.shared = buf[:kept+n], c.base+int64(c.pos), 0, false
	c.ended, c.halted = err != nil, c.text.raw.err != nil || c.ctx.Err() != nil
	return n > 0 && !c.halted
}

// advance moves over n bytes.
func (c *Cutter) advance(n int) {
	c.line += bytes.Count(c.buf[c.pos:c.pos+n], []byte{'\n'})
	c.pos += n
}

// halfWritten reports whether more text could make a value of what is left, and if so notes that it waits.
func (c *Cutter) halfWritten() bool {
	parser := tape.Parser{MaxDepth: c.pool.MaxDepth}
	_, err := parser.Parse(trimMark(c.buf[c.pos:]))
	if syntax, ok := errors.AsType[*tape.SyntaxError](err); ok && syntax.Truncated {
		c.ending.Waiting = c.line
		return true
	}
	return false
}

// skip moves over text until scan, which is given it piece by piece, finds the end.
func (c *Cutter) skip(scan func([]byte) (int, bool), to io.Writer) bool {
	for {
		n, done := scan(c.buf[c.pos:])
		_, _ = to.Write(c.buf[c.pos : c.pos+n]) // a hash, or nothing
		c.advance(n)
		if done || !c.fill() {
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
func (c *Cutter) refuse(scan func([]byte) (int, bool)) {
	c.flush()
	offset := c.base + int64(c.pos)
	c.add(record.Record{Start: c.pos, End: c.pos})
	k := c.chunk
	c.chunk = nil
	var (
		hash xxh3.Hasher
		ends ends
	)
	done := c.skip(scan, io.MultiWriter(&hash, &ends))
	if k != nil {
		k.Block.Offset, k.Block.Size, k.Block.Hash = offset, c.base+int64(c.pos)-offset, hash.Sum64()
		k.Block.Refused, k.Block.Unfinished = true, !done
		k.Records[0].Hash = k.Block.Hash
		c.Reading.glance(&k.Records[0], trimSpace(ends), &k.parser)
		c.chunk = k
		c.emit()
	}
}

// giveUp ends a file with a record that says why the rest cannot be read.
func (c *Cutter) giveUp(why string) {
	var flags record.Flags
	if c.Reading.csv {
		flags = record.Local // None of its rows could have named another collection.
	}
	c.refuseRest(why, flags)
}

func (c *Cutter) refuseRest(why string, flags record.Flags) {
	c.flush()
	label := "the rest of the file cannot be read: " + why
	if c.lastLine == 0 && c.known == 0 {
		label = "the file cannot be read: " + why
	}
	c.add(record.Record{Start: c.pos, End: c.pos, Flags: record.Damage | flags, Label: label})
	if k := c.chunk; k != nil {
		k.Block.Offset, k.Block.Refused, k.Block.Unfinished = c.base+int64(c.pos), true, true
		k.Records[0].Hash = xxh3.HashString(why)
		c.emit()
	}
	c.ending.Waiting, c.gaveUp = 0, true
}
