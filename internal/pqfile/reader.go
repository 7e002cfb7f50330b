package pqfile

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"

	"github.com/etl/etl"
)

// File is a file that a [Writer] made.
type File struct {
	Groups []*RowGroup

	data   []byte
	reader *file.Reader
	footer *metadata.FileMetaData
}

// RowGroup is a part of a [File].
type RowGroup struct {
	Rows int
	// Size is the number of bytes that it takes in the file.
	Size int64

	file  *File
	index int
}

// Open reads a file's footer.
func Open(data []byte) (*File, error) {
	reader, err := file.NewParquetReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	f := &File{data: data, reader: reader, footer: reader.MetaData()}
	for i, group := range f.footer.RowGroups {
		f.Groups = append(f.Groups, &RowGroup{Rows: int(group.NumRows), Size: group.GetTotalCompressedSize(), file: f, index: i})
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

// readAll fills levels, and hands over the values a page or less at a time.
func readAll[T any](read func(int64, []T, []int16, []int16) (int64, int, error), values []T, levels []int16, take func([]T)) error {
	defer clear(values)
	for len(levels) > 0 {
		rows, n, err := read(int64(min(len(values), len(levels))), values, levels, nil)
		if err != nil || rows == 0 {
			return errors.Join(errors.New("the column ends early"), err)
		}
		take(values[:n])
		levels = levels[rows:]
	}
	return nil
}

// Append adds the group's rows to a batch, except those marked in drop, which may
// be nil. Columns that the file lacks are null, and integers widen to float64.
func (r *Reader) Append(b *Batch, layout *Layout, g *RowGroup, drop []bool) error {
	for i, c := range layout.Columns {
		if err := r.read(g, c, b.Texts); err != nil {
			return fmt.Errorf("column %q: %w", c.Name, err)
		}
		v, cells := &b.Vectors[i], r.cells
		v.Levels, v.Cells = slices.Grow(v.Levels, g.Rows), slices.Grow(v.Cells, len(cells))
		for row, level := range r.levels {
			if drop == nil || !drop[row] {
				v.Levels, v.Cells = append(v.Levels, level), append(v.Cells, cells[:level]...)
			}
			cells = cells[level:]
		}
		b.Rows = len(v.Levels)
	}
	return nil
}

// read leaves a column in r.levels and r.cells.
func (r *Reader) read(g *RowGroup, c etl.Column, texts *Texts) error {
	r.levels, r.cells = resize(r.levels, g.Rows), resize(r.cells, g.Rows)[:0]
	cr, err := g.column(c.Name)
	switch cr := cr.(type) {
	case *file.BooleanColumnChunkReader:
		return readCells(r, cr.ReadBatch, func(b bool) uint64 { return uint64(etl.Bool(b).Int()) })
	case *file.Int32ColumnChunkReader:
		if c.Kind == etl.KindUint32 {
			return readCells(r, cr.ReadBatch, func(i int32) uint64 { return uint64(uint32(i)) })
		}
		return readCells(r, cr.ReadBatch, func(i int32) uint64 { return uint64(i) })
	case *file.Int64ColumnChunkReader:
		if c.Kind == etl.KindFloat64 {
			return readCells(r, cr.ReadBatch, func(i int64) uint64 { return math.Float64bits(float64(i)) })
		}
		return readCells(r, cr.ReadBatch, func(i int64) uint64 { return uint64(i) })
	case *file.Float32ColumnChunkReader:
		return readCells(r, cr.ReadBatch, func(f float32) uint64 { return math.Float64bits(float64(f)) })
	case *file.Float64ColumnChunkReader:
		return readCells(r, cr.ReadBatch, math.Float64bits)
	case *file.FixedLenByteArrayColumnChunkReader:
		return readCells(r, cr.ReadBatchInPage, func(b parquet.FixedLenByteArray) uint64 { return texts.AddBinary(view(b)) })
	case *file.ByteArrayColumnChunkReader:
		return readCells(r, cr.ReadBatchInPage, func(b parquet.ByteArray) uint64 {
			if ref, ok := texts.Add(view(b)); ok {
				return ref
			}
			return texts.AddBinary(view(b))
		})
	}
	clear(r.levels)
	return err
}

func readCells[T any](r *Reader, read func(int64, []T, []int16, []int16) (int64, int, error), cell func(T) uint64) error {
	return readAll(read, make([]T, min(len(r.levels), textBatch)), r.levels, func(values []T) {
		for _, v := range values {
			r.cells = append(r.cells, cell(v))
		}
	})
}
