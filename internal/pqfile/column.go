package pqfile

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"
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

func isFloat(leaf *schema.Column) bool {
	return leaf.PhysicalType() == parquet.Types.Float || leaf.PhysicalType() == parquet.Types.Double
}

func (s *scratch) writePlain(cw file.ColumnChunkWriter, c chunk) (err error) {
	switch cw := cw.(type) {
	case *file.Int64ColumnChunkWriter:
		_, err = cw.WriteBatch(cast[int64](c.Cells), c.Levels, c.repeats)
	case *file.Float64ColumnChunkWriter:
		_, err = cw.WriteBatch(cast[float64](c.Cells), c.Levels, c.repeats)
	case *file.BooleanColumnChunkWriter:
		s.bools = resize(s.bools, len(c.Cells))
		for i, cell := range c.Cells {
			s.bools[i] = cell != 0
		}
		_, err = cw.WriteBatch(s.bools, c.Levels, c.repeats)
	case *file.Int32ColumnChunkWriter:
		_, err = cw.WriteBatch(s.narrow(c.Cells), c.Levels, c.repeats)
	case *file.Float32ColumnChunkWriter:
		s.float32s = resize(s.float32s, len(c.Cells))
		for i, cell := range c.Cells {
			s.float32s[i] = float32(math.Float64frombits(cell))
		}
		_, err = cw.WriteBatch(s.float32s, c.Levels, c.repeats)
	case *file.ByteArrayColumnChunkWriter:
		s.arrays, err = writeTexts(cw.WriteBatch, s.arrays, c, 0)
	case *file.FixedLenByteArrayColumnChunkWriter:
		s.fixed, err = writeTexts(cw.WriteBatch, s.fixed, c, decimalBytes-c.leaf.TypeLength())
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

// writeTexts hands over a few whole rows at a time, since a page can end only between calls.
// It leaves out the first bytes of each text, to narrow a decimal. It returns values for reuse.
func writeTexts[T ~[]byte](write func([]T, []int16, []int16) (int64, error), values []T, c chunk, leaveOut int) ([]T, error) {
	defined, used := c.leaf.MaxDefinitionLevel(), 0
	defer func() { clear(values[:used]) }()
	for len(c.Levels) > 0 {
		count, size := 0, 0
		for values = values[:0]; count < len(c.Levels); count++ {
			full := len(values) >= textBatch || size >= pageBytes
			if full && (c.repeats == nil || c.repeats[count] == 0) {
				break
			}
			if c.Levels[count] >= defined {
				text := c.texts.At(c.Cells[len(values)])[leaveOut:]
				values = append(values, text)
				size += 4 + len(text)
			}
		}
		var repeats []int16
		if c.repeats != nil {
			repeats, c.repeats = c.repeats[:count], c.repeats[count:]
		}
		used = max(used, len(values))
		if _, err := write(values, c.Levels[:count], repeats); err != nil {
			return values, err
		}
		c.Vector = Vector{c.Levels[count:], c.Cells[len(values):]}
	}
	return values, nil
}
