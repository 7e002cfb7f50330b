package pqfile

import (
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"

	"github.com/etl/etl"
)

// scratch holds values in the forms that arrow-go takes and gives.
type scratch struct {
	bools    []bool
	int32s   []int32
	float32s []float32
	arrays   []parquet.ByteArray
	fixed    []parquet.FixedLenByteArray
	bytes    []byte
}

func cast[T int64 | float64](cells []uint64) []T { return arrow.GetData[T](arrow.GetBytes(cells)) }

func (s *scratch) writePlain(cw file.ColumnChunkWriter, v Vector, texts *Texts) (err error) {
	switch cw := cw.(type) {
	case *file.Int64ColumnChunkWriter:
		_, err = cw.WriteBatch(cast[int64](v.Cells), v.Levels, nil)
	case *file.Float64ColumnChunkWriter:
		_, err = cw.WriteBatch(cast[float64](v.Cells), v.Levels, nil)
	case *file.BooleanColumnChunkWriter:
		s.bools = resize(s.bools, len(v.Cells))
		for i, cell := range v.Cells {
			s.bools[i] = cell != 0
		}
		_, err = cw.WriteBatch(s.bools, v.Levels, nil)
	case *file.Int32ColumnChunkWriter:
		_, err = cw.WriteBatch(s.narrow(v.Cells), v.Levels, nil)
	case *file.Float32ColumnChunkWriter:
		s.float32s = resize(s.float32s, len(v.Cells))
		for i, cell := range v.Cells {
			s.float32s[i] = float32(math.Float64frombits(cell))
		}
		_, err = cw.WriteBatch(s.float32s, v.Levels, nil)
	case *file.ByteArrayColumnChunkWriter:
		s.arrays = resize(s.arrays, textBatch)
		err = writeTexts(cw.WriteBatch, s.arrays, v, texts)
	case *file.FixedLenByteArrayColumnChunkWriter:
		s.fixed = resize(s.fixed, textBatch)
		err = writeTexts(cw.WriteBatch, s.fixed, v, texts)
	}
	return err
}

func (s *scratch) narrow(cells []uint64) []int32 {
	s.int32s = resize(s.int32s, len(cells))
	for i, cell := range cells {
		s.int32s[i] = int32(cell)
	}
	return s.int32s
}

const textBatch = 4096

// writeTexts hands over a little at a time, since a page can end only between calls.
func writeTexts[T ~[]byte](write func([]T, []int16, []int16) (int64, error), values []T, v Vector, texts *Texts) error {
	defer clear(values[:min(len(values), len(v.Cells))])
	for len(v.Levels) > 0 {
		rows, n := 0, 0
		for size := 0; rows < len(v.Levels) && n < len(values) && size < pageBytes; rows++ {
			if v.Levels[rows] != 0 {
				values[n] = texts.At(v.Cells[n])
				size += 4 + len(values[n])
				n++
			}
		}
		if _, err := write(values[:n], v.Levels[:rows], nil); err != nil {
			return err
		}
		v = Vector{v.Levels[rows:], v.Cells[n:]}
	}
	return nil
}

// index builds the dictionary of a column, and reports whether to use it.
func (d *dictionary) index(kind etl.Kind, cells []uint64, texts *Texts) bool {
	if kind == etl.KindBool || kind == etl.KindFloat32 || kind == etl.KindDecimal || kind == etl.KindBinary || !d.build(cells) {
		return false
	}
	if kind == etl.KindString {
		d.unify(texts)
	}
	// arrow-go may take the two zeros for one entry, which would shift the others.
	return kind != etl.KindFloat64 || !slices.Contains(d.values, 1<<63)
}

func isNaN(cell uint64) bool { return cell<<1 > 0x7ff<<53 }

func (s *scratch) writeIndexed(cw file.ColumnChunkWriter, d *dictionary, v Vector, texts *Texts) error {
	var entries arrow.Array
	switch cw.Type() {
	case parquet.Types.Int32:
		entries = newArray(arrow.PrimitiveTypes.Int32, len(d.values), 0, nil, arrow.GetBytes(s.narrow(d.values)))
	case parquet.Types.Int64:
		entries = newArray(arrow.PrimitiveTypes.Int64, len(d.values), 0, nil, arrow.GetBytes(d.values))
	case parquet.Types.Double:
		entries = newArray(arrow.PrimitiveTypes.Float64, len(d.values), 0, nil, arrow.GetBytes(d.values))
	default:
		s.int32s, s.bytes = append(s.int32s[:0], 0), resize(s.bytes, 1)[:0]
		for _, ref := range d.values {
			s.bytes = append(s.bytes, texts.At(ref)...)
			s.int32s = append(s.int32s, int32(len(s.bytes)))
		}
		entries = newArray(arrow.BinaryTypes.Binary, len(d.values), 0, nil, arrow.GetBytes(s.int32s), s.bytes)
	}
	encoder, ok := cw.CurrentEncoder().(interface{ PutDictionary(arrow.Array) error })
	if !ok {
		return fmt.Errorf("the encoder %T takes no dictionary", cw.CurrentEncoder())
	}
	if err := encoder.PutDictionary(entries); err != nil {
		return err
	}
	rows, nulls := len(v.Levels), len(v.Levels)-len(v.Cells)
	stats := cw.PageStatistics()
	if err := stats.UpdateFromArrow(entries, false); err != nil {
		return err
	}
	stats.IncNulls(int64(nulls))
	stats.IncNumValues(int64(len(v.Cells)))

	indices, valid := d.indices, []byte(nil)
	if nulls > 0 {
		// Here arrow-go wants a gap for each null.
		d.moved, valid = resize(d.moved, rows), make([]byte, (rows+7)/8)
		for i, level := range v.Levels {
			if level != 0 {
				d.moved[i], indices = indices[0], indices[1:]
				bitutil.SetBit(valid, i)
			}
		}
		indices = d.moved
	}
	return cw.WriteDictIndices(newArray(arrow.PrimitiveTypes.Int32, rows, nulls, valid, arrow.GetBytes(indices)), v.Levels, nil)
}

// newArray wraps memory of our own, so the array needs no release.
func newArray(t arrow.DataType, length, nulls int, content ...[]byte) arrow.Array {
	buffers := make([]*memory.Buffer, len(content))
	for i, b := range content {
		if b != nil {
			buffers[i] = memory.NewBufferBytes(b)
		}
	}
	return array.MakeFromData(array.NewData(t, length, buffers, nil, nulls, 0))
}
