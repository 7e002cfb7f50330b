package pqfile

import (
	"fmt"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// decimalBytes is the width of every decimal.
const decimalBytes = 16

// Layout is the columns of a file. It never changes.
type Layout struct {
	Columns []etl.Column
	schema  *schema.Schema
	signed  bool
}

// Signed returns the narrowest column without an unsigned type that holds all values of c.
func Signed(c etl.Column) etl.Column {
	switch c.Kind {
	case etl.KindUint8:
		c.Kind = etl.KindInt16
	case etl.KindUint16:
		c.Kind = etl.KindInt32
	case etl.KindUint32:
		c.Kind = etl.KindInt64
	case etl.KindUint64:
		c.Kind, c.Precision, c.Scale = etl.KindDecimal, 20, 0
	default:
	}
	return c
}

// NewSignedLayout is NewLayout for formats without unsigned types. Each column is stored as its [Signed] form.
func NewSignedLayout(columns []etl.Column) (*Layout, error) {
	stored := make([]etl.Column, len(columns))
	for i, c := range columns {
		stored[i] = Signed(c)
	}
	l, err := NewLayout(stored)
	if err != nil {
		return nil, err
	}
	l.Columns, l.signed = columns, true
	return l, nil
}

// stored returns a column's kind and values as the file has them. Among the unsigned
// kinds, only a uint64 has other cells than its signed form.
func (l *Layout) stored(column int, v Vector, texts *Texts) (etl.Kind, Vector, *Texts) {
	kind := l.Columns[column].Kind
	if !l.signed || kind != etl.KindUint64 {
		return kind, v, texts
	}
	decimals, cells := new(Texts), make([]uint64, len(v.Cells))
	for i, cell := range v.Cells {
		cells[i] = decimals.addDecimal(0, cell)
	}
	return etl.KindDecimal, Vector{v.Levels, cells}, decimals
}

// NewLayout maps columns, all nullable, to Parquet's types. KindNull is the type that holds only nulls.
func NewLayout(columns []etl.Column) (*Layout, error) {
	fields := make(schema.FieldList, len(columns))
	for i, c := range columns {
		var logical schema.LogicalType = schema.NoLogicalType{}
		physical, length := parquet.Types.Int32, -1
		switch c.Kind {
		case etl.KindNull:
			logical = schema.NullLogicalType{}
		case etl.KindBool:
			physical = parquet.Types.Boolean
		case etl.KindInt8, etl.KindInt16, etl.KindInt32:
			logical = schema.NewIntLogicalType(8<<(c.Kind-etl.KindInt8), true)
		case etl.KindUint8, etl.KindUint16, etl.KindUint32:
			logical = schema.NewIntLogicalType(8<<(c.Kind-etl.KindUint8), false)
		case etl.KindInt64:
			physical = parquet.Types.Int64
		case etl.KindUint64:
			physical, logical = parquet.Types.Int64, schema.NewIntLogicalType(64, false)
		case etl.KindFloat32:
			physical = parquet.Types.Float
		case etl.KindFloat64:
			physical = parquet.Types.Double
		case etl.KindTimestamp:
			physical, logical = parquet.Types.Int64, schema.NewTimestampLogicalType(true, schema.TimeUnitMicros)
		case etl.KindDate:
			logical = schema.DateLogicalType{}
		case etl.KindDecimal:
			physical, length = parquet.Types.FixedLenByteArray, decimalBytes
			logical = schema.NewDecimalLogicalType(int32(c.Precision), int32(c.Scale))
		case etl.KindString:
			physical, logical = parquet.Types.ByteArray, schema.StringLogicalType{}
		case etl.KindBinary:
			physical = parquet.Types.ByteArray
		default:
			return nil, fmt.Errorf("column %q: Parquet has no type for %s", c.Name, c.Kind)
		}
		node, err := schema.NewPrimitiveNodeLogical(c.Name, parquet.Repetitions.Optional, logical, physical, length, -1)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", c.Name, err)
		}
		fields[i] = node
	}
	root, err := schema.NewGroupNode("schema", parquet.Repetitions.Required, fields, -1)
	if err != nil {
		return nil, err
	}
	return &Layout{Columns: columns, schema: schema.NewSchema(root)}, nil
}
