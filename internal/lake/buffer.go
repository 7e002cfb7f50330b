package lake

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// Upload is a file on its way to a store.
type Upload struct {
	Path string
	// Content is read only with ReadAt, so that several stores and repeated requests can share it.
	Content *io.SectionReader
}

// BytesUpload returns an upload of data.
func BytesUpload(path string, data []byte) Upload {
	return Upload{path, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}
}

// Buffer collects a file of any size. Its last bytes are in memory, up to a limit,
// and those before them in a temporary file. Reads may be concurrent, but not with a write.
type Buffer struct {
	limit int
	tail  []byte

	file     *os.File // nil until the limit is passed
	inFile   int64
	unlinked bool
}

// NewBuffer returns an empty buffer, which has to be closed.
func NewBuffer(memoryLimit int) *Buffer { return &Buffer{limit: memoryLimit} }

// Grow reserves the memory for n more bytes, as far as the limit allows.
func (b *Buffer) Grow(n int) { b.tail = slices.Grow(b.tail, min(n, b.limit-len(b.tail))) }

// Size returns the number of bytes written.
func (b *Buffer) Size() int64 { return b.inFile + int64(len(b.tail)) }

// Upload returns what has been written so far. It is valid until Close.
func (b *Buffer) Upload(path string) Upload { return Upload{path, io.NewSectionReader(b, 0, b.Size())} }

// Write implements [io.Writer].
func (b *Buffer) Write(p []byte) (int, error) {
	if len(b.tail)+len(p) <= b.limit {
		b.tail = append(b.tail, p...)
		return len(p), nil
	}
	if err := b.spill(b.tail, p); err != nil {
		return 0, fmt.Errorf("writing a temporary file: %w", err)
	}
	b.tail = b.tail[:0]
	return len(p), nil
}

func (b *Buffer) spill(parts ...[]byte) (err error) {
	if b.file == nil {
		if b.file, err = os.CreateTemp("", "etl-buffer-*"); err != nil {
			return err
		}
		// Where an open file can be removed, not even a kill leaves it behind.
		b.unlinked = os.Remove(b.file.Name()) == nil
	}
	end := b.inFile
	for _, part := range parts {
		if _, err := b.file.WriteAt(part, end); err != nil {
			return err
		}
		end += int64(len(part))
	}
	b.inFile = end
	return nil
}

// ReadAt implements [io.ReaderAt].
func (b *Buffer) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < b.inFile {
		n, err = b.file.ReadAt(p[:min(int64(len(p)), b.inFile-offset)], offset)
		if err != nil || n == len(p) {
			return n, err
		}
	}
	rest, err := bytes.NewReader(b.tail).ReadAt(p[n:], offset+int64(n)-b.inFile)
	return n + rest, err
}

// Close drops the content. The buffer may then be used again.
func (b *Buffer) Close() (err error) {
	if b.file != nil {
		err = b.file.Close()
		if !b.unlinked {
			err = errors.Join(err, os.Remove(b.file.Name()))
		}
	}
	*b = Buffer{limit: b.limit}
	return err
}
