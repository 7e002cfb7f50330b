package file

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
	"golang.org/x/text/encoding/unicode"
)

// errChanged ends a feed. The next one starts from the last commit and sees the change.
var errChanged = errors.New("the file changed while it was being read")

func changedError(f *file) error { return fmt.Errorf("%s: %w", f.name, errChanged) }

// rawFile reads a file up to the size at which it was listed.
type rawFile struct {
	file   *file
	handle *os.File
	offset int64
	// tail is the end of the last read. It is read again to notice that the file was rewritten.
	tail []byte
	// err tells a failure to read from damage to the data, which a decoder reports the same way.
	err error
}

const tailSize = 256

func (r *rawFile) Read(p []byte) (int, error) {
	p = p[:min(int64(len(p)), max(r.file.Stamp.Size-r.offset, 0))]
	if len(p) == 0 {
		return 0, io.EOF
	}
	var again [tailSize]byte
	_, err := r.handle.ReadAt(p, r.offset)
	if err == nil {
		_, err = r.handle.ReadAt(again[:len(r.tail)], r.offset-int64(len(r.tail)))
	}
	if errors.Is(err, io.EOF) || err == nil && !bytes.Equal(again[:len(r.tail)], r.tail) {
		err = changedError(r.file)
	}
	if r.err = err; err != nil {
		return 0, err
	}
	r.offset += int64(len(p))
	r.tail = append(r.tail[:0], p[max(len(p)-tailSize, 0):]...)
	return len(p), nil
}

// stream is a file's text, decompressed and in UTF-8. Blocks are located by offsets in it.
type stream struct {
	raw    rawFile
	text   io.Reader
	offset int64
	// coded means that the text is not the file's own bytes, so it can only be read forwards.
	coded bool
	err   error // sticks
}

func openStream(f *file) (*stream, error) {
	handle, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	s := &stream{raw: rawFile{file: f, handle: handle}, coded: true}
	var magic [4]byte
	if _, err := handle.ReadAt(magic[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, handle.Close())
	}
	const bufferSize = 64 << 10
	switch {
	case string(magic[:2]) == "\x1f\x8b":
		s.text, s.err = gzip.NewReader(bufio.NewReaderSize(&s.raw, bufferSize))
	case string(magic[:]) == "\x28\xb5\x2f\xfd":
		// With one block at a time the decoder has no goroutine, and needs no Close.
		s.text, s.err = zstd.NewReader(&s.raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
	default:
		s.text, s.coded = &s.raw, isUTF16(magic[:2])
	}
	if s.coded && s.err == nil {
		buffered := bufio.NewReaderSize(s.text, bufferSize)
		var mark []byte
		if mark, s.err = buffered.Peek(2); isUTF16(mark) {
			s.text = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Reader(buffered)
		} else {
			s.text = buffered
		}
	}
	return s, nil
}

func isUTF16(mark []byte) bool { return string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" }

func (s *stream) close() { _ = s.raw.handle.Close() } // it was only read

// Read fills p, unless it returns an error.
func (s *stream) Read(p []byte) (int, error) {
	total := 0
	for total < len(p) && s.err == nil {
		var n int
		n, s.err = s.text.Read(p[total:])
		total += n
	}
	s.offset += int64(total)
	if total == len(p) {
		return total, nil
	}
	return total, s.err
}

// failure explains why text that was there before cannot be read.
func (s *stream) failure() error { return cmp.Or(s.raw.err, changedError(s.raw.file)) }

// seek moves to an offset, which in a coded stream must not lie behind.
func (s *stream) seek(offset int64) error {
	switch {
	case offset == s.offset:
	case !s.coded:
		s.offset, s.raw.offset, s.raw.tail, s.err = offset, offset, s.raw.tail[:0], nil
	default:
		if _, _ = io.CopyN(io.Discard, s, offset-s.offset); s.offset != offset {
			return s.failure()
		}
	}
	return nil
}

// load returns a block's text, in the start of buf.
func (s *stream) load(b *block, buf []byte) ([]byte, error) {
	if err := s.seek(b.Offset); err != nil {
		return nil, err
	}
	data := buf[:b.Size]
	if _, err := s.Read(data); err != nil || xxh3.Hash(data) != b.Hash {
		return nil, s.failure()
	}
	return data, nil
}

// holds reports whether a block is still in the file. buf is scratch space.
func (s *stream) holds(b *block, buf []byte) (bool, error) {
	var hash xxh3.Hasher
	if s.seek(b.Offset) == nil {
		_, _ = io.CopyBuffer(&hash, io.LimitReader(s, b.Size), buf) // a failure shows in the offset
	}
	return s.offset == b.end() && hash.Sum64() == b.Hash, s.raw.err
}
