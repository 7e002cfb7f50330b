package pqfile

import (
	"fmt"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// DecimalBytes is the width of every decimal.
const DecimalBytes = 16

// Layout is the columns of a file. It never changes.
type Layout struct {
	Columns []etl.Column
	schema  *schema.Schema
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
			physical, length = parquet.Types.FixedLenByteArray, DecimalBytes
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
