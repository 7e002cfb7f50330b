package pqfile

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"

	"github.com/etl/etl"
)

// Writer builds one file after another in memory, for one goroutine.
type Writer interface {
	// Start begins a file, in the memory of buffer as far as that goes.
	Start(layout *Layout, buffer []byte)
	// Encode adds a row group with the batch's rows, if there are any.
	Encode(b *Batch) error
	// Copy adds an existing row group, as [Reader.Append] would read it. It uses the row group up.
	Copy(g *RowGroup, r *Reader) error
	// Finish returns the file, or nil if it has no rows.
	Finish() ([]byte, error)
}

// arrow-go allocates and clears several buffers of a page's size for each column, so pages are small.
const pageBytes = 28 << 10

func properties(codec compress.Compression, more ...parquet.WriterProperty) *parquet.WriterProperties {
	return parquet.NewWriterProperties(append([]parquet.WriterProperty{
		parquet.WithCompression(codec), parquet.WithDictionaryDefault(false),
		parquet.WithDataPageSize(pageBytes), parquet.WithBatchSize(pageBytes / 8), parquet.WithMaxStatsSize(512),
	}, more...)...)
}

// NewSafeWriter returns a Writer that uses only arrow-go's ordinary file writer. It
// decodes what it copies and builds no dictionaries, so it is slower and its files are larger.
func NewSafeWriter(codec compress.Compression) Writer { return &safeWriter{codec: codec} }

type safeWriter struct {
	codec compress.Compression
	scratch

	layout *Layout
	out    *bytes.Buffer
	file   *file.Writer // nil until there are rows
}

func (w *safeWriter) Start(layout *Layout, buffer []byte) {
	w.layout, w.out, w.file = layout, bytes.NewBuffer(buffer[:0]), nil
}

func (w *safeWriter) Encode(b *Batch) (err error) {
	if b.Rows == 0 {
		return nil
	}
	if w.file == nil {
		if w.file, err = w.open(); err != nil {
			return err
		}
	}
	group, err := w.file.AppendRowGroupChecked()
	if err != nil {
		return err
	}
	for i, c := range w.layout.Columns {
		column, err := group.NextColumn()
		if err == nil {
			_, v, texts := w.layout.stored(i, b.Vectors[i], b.Texts)
			err = errors.Join(w.writePlain(column, v, texts), column.Close())
		}
		if err != nil {
			return fmt.Errorf("column %q: %w", c.Name, err)
		}
	}
	return group.Close()
}

func (w *safeWriter) open() (*file.Writer, error) {
	var settings []parquet.WriterProperty
	for _, c := range w.layout.Columns {
		// Bounds would hide a NaN (see wantsStatistics), and here the choice is made before the values are known.
		if c.Kind == etl.KindFloat32 || c.Kind == etl.KindFloat64 {
			settings = append(settings, parquet.WithStatsFor(c.Name, false))
		}
	}
	return file.NewParquetWriterWithError(w.out, w.layout.schema.Root(), file.WithWriterProps(properties(w.codec, settings...)))
}

func (w *safeWriter) Copy(g *RowGroup, r *Reader) error {
	b := &Batch{Texts: new(Texts)}
	b.Reset(len(w.layout.Columns))
	if err := r.Append(b, w.layout, g, nil); err != nil {
		return err
	}
	return w.Encode(b)
}

func (w *safeWriter) Finish() ([]byte, error) {
	if w.file == nil {
		return nil, nil
	}
	err := w.file.Close()
	data := w.out.Bytes()
	w.out, w.file = nil, nil
	return data, err
}
