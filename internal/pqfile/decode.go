package pqfile

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// readable reports whether stored values can be decoded straight into cells of the wanted type.
//
// A type may be stored in several ways: a column may have widened since the file was written,
// and other programs have their own forms. Those programs also lose distinctions, such as that
// of JSON from text. exact says that the file has a [typeNote], so that none was lost.
func readable(stored, want *node, exact bool) bool {
	from, to := stored.Kind, want.Kind
	either := func(kinds ...etl.Kind) bool { return slices.Contains(kinds, from) && slices.Contains(kinds, to) }
	switch {
	case from == kindOther:
		return false
	case from == etl.KindNull:
		return true
	case to == etl.KindNull:
		return stored.leaf != nil
	case isNested(from) && from == to:
		for i := range want.Fields {
			if child := storedChild(stored, want, i); child != nil && !readable(child, want.children[i], exact) {
				return false
			}
		}
		return true
	case from == etl.KindDecimal:
		return stored.Scale == want.Scale && (to == etl.KindUint64 || to == from && stored.Precision <= want.Precision)
	case from == etl.KindUint64:
		return to == from
	case isInteger(from):
		return isInteger(to) || to == etl.KindFloat64
	default:
		return from == to || !exact && (either(etl.KindString, etl.KindJSON, etl.KindBinary) || either(etl.KindTimestamp, etl.KindLocalTimestamp))
	}
}

// between returns the type that is nearest to the wanted one and still readable. It has the wanted
// names, and the stored types only where it must, so that [Convert] is left with nothing but those.
func between(stored, want *node, exact bool) *node {
	if stored == nil || readable(stored, want, exact) {
		return want
	}
	if stored.Kind != want.Kind || stored.leaf != nil {
		n := *stored
		n.Name, n.fieldID = want.Name, want.fieldID
		return &n
	}
	n := *want
	n.children, n.Fields = slices.Clone(n.children), slices.Clone(n.Fields)
	for i := range n.Fields {
		n.children[i] = between(storedChild(stored, want, i), want.children[i], exact)
		n.Fields[i] = n.children[i].Column
	}
	return &n
}

func isInteger(k etl.Kind) bool { return k >= etl.KindInt8 && k <= etl.KindUint64 }

// A decoder appends a leaf's next entries: at least one, at most limit, and no more than one page has.
type decoder func(to *entries, limit int) error

var errEndsEarly = errors.New("the column ends early")

// newDecoder reads a leaf as a kind for which it is [readable]. With KindNull it reads any
// leaf, and the cells mean nothing. keep stores a text and returns its cell.
func newDecoder(cr file.ColumnChunkReader, kind etl.Kind, keep func(string) uint64) decoder {
	leaf := cr.Descriptor()
	switch cr := cr.(type) {
	case *file.BooleanColumnChunkReader:
		return decodeWith(leaf, cr.ReadBatch, func(b bool) uint64 { return uint64(etl.Bool(b).Int()) })
	case *file.Int32ColumnChunkReader:
		cell := fromInteger(leaf.LogicalType(), kind, keep)
		if typeOf(leaf).Kind == etl.KindUint32 || kind == etl.KindUint32 {
			return decodeWith(leaf, cr.ReadBatch, func(i int32) uint64 { return cell(int64(uint32(i))) })
		}
		return decodeWith(leaf, cr.ReadBatch, func(i int32) uint64 { return cell(int64(i)) })
	case *file.Int64ColumnChunkReader:
		return decodeWith(leaf, cr.ReadBatch, fromInteger(leaf.LogicalType(), kind, keep))
	case *file.Int96ColumnChunkReader:
		return decodeWith(leaf, cr.ReadBatch, func(t parquet.Int96) uint64 { return uint64(t.ToTime().UnixMicro()) })
	case *file.Float32ColumnChunkReader:
		return decodeWith(leaf, cr.ReadBatch, func(f float32) uint64 { return math.Float64bits(float64(f)) })
	case *file.Float64ColumnChunkReader:
		return decodeWith(leaf, cr.ReadBatch, math.Float64bits)
	case *file.FixedLenByteArrayColumnChunkReader:
		return decodeWith(leaf, cr.ReadBatchInPage, fromBytes[parquet.FixedLenByteArray](kind, keep))
	default:
		return decodeWith(leaf, cr.(*file.ByteArrayColumnChunkReader).ReadBatchInPage, fromBytes[parquet.ByteArray](kind, keep))
	}
}

// fromInteger returns the conversion of a stored integer to a cell.
func fromInteger(stored schema.LogicalType, kind etl.Kind, keep func(string) uint64) func(int64) uint64 {
	timestamp, isTimestamp := stored.(schema.TimestampLogicalType)
	switch {
	case kind == etl.KindDecimal:
		decimal := make([]byte, decimalBytes)
		return func(i int64) uint64 { return keep(view(putDecimal(decimal, i))) }
	case kind == etl.KindFloat64:
		return func(i int64) uint64 { return math.Float64bits(float64(i)) }
	case isTimestamp && timestamp.TimeUnit() == schema.TimeUnitMillis:
		return func(i int64) uint64 { return uint64(i * 1000) }
	case isTimestamp && timestamp.TimeUnit() == schema.TimeUnitNanos:
		return func(i int64) uint64 { return uint64(i / 1000) }
	default:
		return func(i int64) uint64 { return uint64(i) }
	}
}

// fromBytes is like fromInteger.
func fromBytes[T ~[]byte](kind etl.Kind, keep func(string) uint64) func(T) uint64 {
	decimal := make([]byte, decimalBytes)
	switch kind {
	case etl.KindDecimal:
		return func(b T) uint64 { return keep(view(signExtend(decimal, b))) }
	case etl.KindUint64:
		return func(b T) uint64 { return binary.BigEndian.Uint64(signExtend(decimal, b)[8:]) }
	default:
		return func(b T) uint64 { return keep(view(b)) }
	}
}

// putDecimal fills decimal with an unscaled value, and returns it.
func putDecimal(decimal []byte, unscaled int64) []byte {
	binary.BigEndian.PutUint64(decimal, uint64(unscaled>>63))
	binary.BigEndian.PutUint64(decimal[8:], uint64(unscaled))
	return decimal
}

// signExtend is putDecimal for a big-endian two's complement of any length.
func signExtend(decimal, unscaled []byte) []byte {
	if len(unscaled) > 0 && unscaled[0] >= 0x80 {
		putDecimal(decimal, -1)
	} else {
		putDecimal(decimal, 0)
	}
	unscaled = unscaled[max(len(unscaled)-decimalBytes, 0):]
	copy(decimal[decimalBytes-len(unscaled):], unscaled)
	return decimal
}

const maxEmptyPages = 16

func decodeWith[T any](leaf *schema.Column, read func(int64, []T, []int16, []int16) (int64, int, error), cell func(T) uint64) decoder {
	var values []T
	return func(to *entries, limit int) error {
		limit = min(limit, textBatch)
		values = resize(values, limit)
		to.Levels = slices.Grow(to.Levels, limit)
		levels := to.Levels[len(to.Levels):][:limit]
		clear(levels) // A leaf that cannot be null stores none.
		var repeats []int16
		if leaf.MaxRepetitionLevel() > 0 {
			to.repeats = slices.Grow(to.repeats, limit)
			repeats = to.repeats[len(to.repeats):][:limit]
		}
		count, present, err := read(int64(limit), values, levels, repeats)
		// arrow-go takes a page with no entries, which pyarrow may write, for the column's end.
		for empty := 0; err == nil && count == 0 && empty < maxEmptyPages; empty++ {
			count, present, err = read(int64(limit), values, levels, repeats)
		}
		if err != nil || count == 0 {
			return errors.Join(errEndsEarly, err)
		}
		to.Levels = to.Levels[:len(to.Levels)+int(count)]
		if repeats != nil {
			to.repeats = to.repeats[:len(to.repeats)+int(count)]
		}
		cells := to.Cells
		for _, v := range values[:present] {
			cells = append(cells, cell(v))
		}
		to.Cells = cells
		return nil
	}
}
