package pqfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// read leaves a column's next rows in r.levels and r.cells, as values of c's kind.
// cr is nil for a column that the file lacks.
//
// A kind may be stored in several ways: a column may have widened since the file was
// written, and other programs have their own forms of decimals and timestamps.
func (r *Reader) read(cr file.ColumnChunkReader, c etl.Column, rows int, texts *Texts) error {
	r.levels, r.cells = resize(r.levels, rows), resize(r.cells, rows)[:0]
	if cr == nil || cr.Descriptor().LogicalType().Equals(schema.NullLogicalType{}) {
		clear(r.levels)
		return nil
	}
	if cr.Descriptor().MaxDefinitionLevel() == 0 {
		// A required column stores no levels.
		for i := range r.levels {
			r.levels[i] = 1
		}
	}
	logical := cr.Descriptor().LogicalType()
	switch cr := cr.(type) {
	case *file.BooleanColumnChunkReader:
		if c.Kind == etl.KindBool {
			return readCells(r, cr.ReadBatch, func(b bool) uint64 { return uint64(etl.Bool(b).Int()) })
		}
	case *file.Int32ColumnChunkReader:
		if c.Kind == etl.KindUint32 {
			return readCells(r, cr.ReadBatch, func(i int32) uint64 { return uint64(uint32(i)) })
		}
		if cell := fromInteger(c, logical, texts); cell != nil {
			return readCells(r, cr.ReadBatch, func(i int32) uint64 { return cell(int64(i)) })
		}
	case *file.Int64ColumnChunkReader:
		if cell := fromInteger(c, logical, texts); cell != nil {
			return readCells(r, cr.ReadBatch, cell)
		}
	case *file.Int96ColumnChunkReader:
		if c.Kind == etl.KindTimestamp {
			return readCells(r, cr.ReadBatch, func(t parquet.Int96) uint64 { return uint64(t.ToTime().UnixMicro()) })
		}
	case *file.Float32ColumnChunkReader:
		if c.Kind == etl.KindFloat32 {
			return readCells(r, cr.ReadBatch, func(f float32) uint64 { return math.Float64bits(float64(f)) })
		}
	case *file.Float64ColumnChunkReader:
		if c.Kind == etl.KindFloat64 {
			return readCells(r, cr.ReadBatch, math.Float64bits)
		}
	case *file.FixedLenByteArrayColumnChunkReader:
		if cell := fromBytes[parquet.FixedLenByteArray](c, logical, texts); cell != nil {
			return readCells(r, cr.ReadBatchInPage, cell)
		}
	case *file.ByteArrayColumnChunkReader:
		if cell := fromBytes[parquet.ByteArray](c, logical, texts); cell != nil {
			return readCells(r, cr.ReadBatchInPage, cell)
		}
	}
	return fmt.Errorf("it is stored as %s (%s), which cannot be read as %s", cr.Type(), logical, c.Kind)
}

// fromInteger returns the conversion of a stored integer to a cell, or nil if there is none.
func fromInteger(c etl.Column, stored schema.LogicalType, texts *Texts) func(int64) uint64 {
	same := func(i int64) uint64 { return uint64(i) }
	switch t := stored.(type) {
	case schema.DecimalLogicalType:
		if c.Kind == etl.KindDecimal && int(t.Scale()) == c.Scale {
			return func(i int64) uint64 { return texts.addDecimal(uint64(i>>63), uint64(i)) }
		}
	case schema.TimestampLogicalType:
		if c.Kind == etl.KindTimestamp {
			return map[schema.TimeUnitType]func(int64) uint64{
				schema.TimeUnitMillis: func(i int64) uint64 { return uint64(i * 1000) },
				schema.TimeUnitMicros: same,
				schema.TimeUnitNanos:  func(i int64) uint64 { return uint64(i / 1000) },
			}[t.TimeUnit()]
		}
	default:
		switch c.Kind {
		case etl.KindFloat64:
			return func(i int64) uint64 { return math.Float64bits(float64(i)) }
		case etl.KindInt8, etl.KindInt16, etl.KindInt32, etl.KindInt64,
			etl.KindUint8, etl.KindUint16, etl.KindUint32, etl.KindUint64, etl.KindDate:
			return same
		default:
		}
	}
	return nil
}

// fromBytes is like fromInteger.
func fromBytes[T ~[]byte](c etl.Column, stored schema.LogicalType, texts *Texts) func(T) uint64 {
	decimal, isDecimal := stored.(schema.DecimalLogicalType)
	switch {
	case isDecimal && int(decimal.Scale()) != c.Scale:
		return nil
	case isDecimal && c.Kind == etl.KindDecimal:
		return func(b T) uint64 { return texts.addDecimal(signExtend(b)) }
	case isDecimal && c.Kind == etl.KindUint64:
		return func(b T) uint64 {
			_, low := signExtend(b)
			return low
		}
	case !isDecimal && (c.Kind == etl.KindString || c.Kind == etl.KindBinary):
		return func(b T) uint64 {
			if ref, ok := texts.Add(view(b)); ok {
				return ref
			}
			return texts.AddBinary(view(b))
		}
	}
	return nil
}

// signExtend reads a big-endian two's complement that fits 128 bits.
func signExtend(b []byte) (high, low uint64) {
	var whole [decimalBytes]byte
	if len(b) > 0 && b[0] >= 0x80 {
		for i := range whole {
			whole[i] = 0xff
		}
	}
	b = b[max(len(b)-decimalBytes, 0):]
	copy(whole[decimalBytes-len(b):], b)
	return binary.BigEndian.Uint64(whole[:]), binary.BigEndian.Uint64(whole[8:])
}

type readBatch[T any] = func(rows int64, values []T, levels, _ []int16) (int64, int, error)

func readCells[T any](r *Reader, read readBatch[T], cell func(T) uint64) error {
	return readAll(read, make([]T, min(len(r.levels), textBatch)), r.levels, func(values []T) {
		for _, v := range values {
			r.cells = append(r.cells, cell(v))
		}
	})
}

// readAll fills levels, and hands over the values a page or less at a time.
func readAll[T any](read readBatch[T], values []T, levels []int16, take func([]T)) error {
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
