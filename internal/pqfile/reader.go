package pqfile

import (
	"bytes"
	"fmt"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"

	"github.com/etl/etl"
)

// File is a Parquet file in memory, with flat columns.
type File struct {
	Groups []*RowGroup

	data   []byte
	reader *file.Reader
	footer *metadata.FileMetaData
}

// RowGroup is a part of a [File].
type RowGroup struct {
	Rows int
	// Size is the number of bytes that it takes in the file, and Uncompressed what it would take without a codec.
	Size, Uncompressed int64

	file  *File
	index int
}

// Open reads a file's footer.
func Open(data []byte) (*File, error) {
	return open(data, parquet.NewReaderProperties(nil))
}

func open(data []byte, settings *parquet.ReaderProperties) (*File, error) {
	reader, err := file.NewParquetReader(bytes.NewReader(data), file.WithReadProps(settings))
	if err != nil {
		return nil, err
	}
	f := &File{data: data, reader: reader, footer: reader.MetaData()}
	for i, group := range f.footer.RowGroups {
		f.Groups = append(f.Groups, &RowGroup{Rows: int(group.NumRows), Size: group.GetTotalCompressedSize(), Uncompressed: group.TotalByteSize, file: f, index: i})
	}
	return f, nil
}

// Footer returns the file's metadata.
func (f *File) Footer() *metadata.FileMetaData { return f.footer }

// Has reports whether the file has exactly these columns.
func (f *File) Has(layout *Layout) bool { return f.footer.Schema.Equals(layout.schema) }

// Reader decodes row groups, for one goroutine. The zero value is ready.
type Reader struct {
	scratch
	levels []int16
	cells  []uint64
}

// Strings calls visit for each value of a string column that has no nulls. visit must not keep the string.
func (r *Reader) Strings(g *RowGroup, column string, visit func(string)) error {
	cr, err := g.column(column)
	if err != nil {
		return err
	}
	arrays, ok := cr.(*file.ByteArrayColumnChunkReader)
	if !ok {
		return fmt.Errorf("there is no string column %q", column)
	}
	r.arrays, r.levels = resize(r.arrays, min(g.Rows, textBatch)), resize(r.levels, g.Rows)
	return readAll(arrays.ReadBatchInPage, r.arrays, r.levels, func(values []parquet.ByteArray) {
		for _, v := range values {
			visit(view(v))
		}
	})
}

// column returns nil for a column that the file lacks.
func (g *RowGroup) column(name string) (file.ColumnChunkReader, error) {
	i := g.file.footer.Schema.ColumnIndexByName(name)
	if i < 0 {
		return nil, nil
	}
	return g.file.reader.RowGroup(g.index).Column(i)
}

func (r *Reader) readWhole(g *RowGroup, c etl.Column, texts *Texts) error {
	cr, err := g.column(c.Name)
	if err != nil {
		return err
	}
	return r.read(cr, c, g.Rows, texts)
}

// Append adds the group's rows to a batch, except those marked in drop, which may
// be nil. Columns that the file lacks are null, and integers widen to float64.
func (r *Reader) Append(b *Batch, layout *Layout, g *RowGroup, drop []bool) error {
	for i, c := range layout.Columns {
		if err := r.readWhole(g, c, b.Texts); err != nil {
			return fmt.Errorf("column %q: %w", c.Name, err)
		}
		b.extend(i, c.Kind, Vector{r.levels, r.cells}, drop)
	}
	return nil
}

// Split hands over the rows of a file that another program wrote, in batches of about
// batchBytes. Such a file's row groups may be far too large to decode at once.
func (r *Reader) Split(data []byte, layout *Layout, batchBytes int, visit func(*Batch) error) (err error) {
	defer func() {
		// arrow-go panics on some damaged files.
		if p := recover(); p != nil {
			err = fmt.Errorf("the file is damaged: %v", p)
		}
	}()
	settings := parquet.NewReaderProperties(nil)
	settings.BufferedStreamEnabled = true
	f, err := open(data, settings)
	if err != nil {
		return err
	}
	b := &Batch{Texts: new(Texts)}
	b.Reset(len(layout.Columns))
	columns := make([]file.ColumnChunkReader, len(layout.Columns))
	for _, g := range f.Groups {
		for i, c := range layout.Columns {
			if columns[i], err = g.column(c.Name); err != nil {
				return err
			}
		}
		for left := g.Rows; left > 0; {
			// The rows so far show how many more will fit.
			rows := 1
			if b.Rows > 0 {
				rows = min(left, b.Rows, textBatch, 1+(batchBytes-b.Bytes)/(b.Bytes/b.Rows))
			}
			if err := r.appendNext(b, layout, columns, rows); err != nil {
				return err
			}
			left -= rows
			if b.Bytes >= batchBytes {
				if err := visit(b); err != nil {
					return err
				}
				b.Reset(len(layout.Columns))
				b.Texts.Reset()
			}
		}
	}
	if b.Rows == 0 {
		return nil
	}
	return visit(b)
}

func (r *Reader) appendNext(b *Batch, layout *Layout, columns []file.ColumnChunkReader, rows int) error {
	for i, c := range layout.Columns {
		if err := r.read(columns[i], c, rows, b.Texts); err != nil {
			return fmt.Errorf("column %q: %w", c.Name, err)
		}
		b.extend(i, c.Kind, Vector{r.levels, r.cells}, nil)
	}
	return nil
}
