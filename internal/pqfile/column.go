package pqfile

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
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
