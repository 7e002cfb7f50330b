package pqfile_test

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/pqfile"
)

// sparkFile has one large row group, with the physical types that Spark chooses. Its columns are required.
func sparkFile(t *testing.T, rows int) *pqfile.File {
	required := parquet.Repetitions.Required
	node := func(name string, logical schema.LogicalType, physical parquet.Type, length int) schema.Node {
		return schema.Must(schema.NewPrimitiveNodeLogical(name, required, logical, physical, length, -1))
	}
	var out bytes.Buffer
	w := file.NewParquetWriter(&out, schema.MustGroup(schema.NewGroupNode("spark", required, schema.FieldList{
		node("small", schema.NewDecimalLogicalType(9, 2), parquet.Types.Int32, -1),
		node("large", schema.NewDecimalLogicalType(20, 2), parquet.Types.FixedLenByteArray, 9),
		node("unsigned", schema.NewDecimalLogicalType(20, 0), parquet.Types.FixedLenByteArray, 9),
		node("at", schema.NoLogicalType{}, parquet.Types.Int96, -1),
		node("millis", schema.NewTimestampLogicalType(true, schema.TimeUnitMillis), parquet.Types.Int64, -1),
	}, -1)))
	group, err := w.AppendRowGroupChecked()
	must(t, err)
	const julian1970 = 2440588
	for column := range 5 {
		cw, err := group.NextColumn()
		must(t, err)
		for row := range rows {
			switch cw := cw.(type) {
			case *file.Int32ColumnChunkWriter:
				_, err = cw.WriteBatch([]int32{int32(-row)}, nil, nil)
			case *file.FixedLenByteArrayColumnChunkWriter:
				value := bytes.Repeat([]byte{0xff}, 9)
				if column == 2 {
					value[0] = 0
				}
				_, err = cw.WriteBatch([]parquet.FixedLenByteArray{value}, nil, nil)
			case *file.Int96ColumnChunkWriter:
				_, err = cw.WriteBatch([]parquet.Int96{parquet.NewInt96([3]uint32{1000, 0, julian1970 - 1})}, nil, nil)
			case *file.Int64ColumnChunkWriter:
				_, err = cw.WriteBatch([]int64{1500}, nil, nil)
			}
			must(t, err)
		}
	}
	must(t, w.Close())
	f, err := pqfile.Open(out.Bytes())
	must(t, err)
	return f
}

func TestSplitReadsAnotherProgramsFile(t *testing.T) {
	const rows, batchBytes = 3000, 50_000
	layout, err := pqfile.Options{Signed: true}.Layout([]etl.Column{
		{Name: "small", Kind: etl.KindDecimal, Precision: 9, Scale: 2}, {Name: "large", Kind: etl.KindDecimal, Precision: 20, Scale: 2},
		{Name: "unsigned", Kind: etl.KindUint64}, {Name: "at", Kind: etl.KindTimestamp}, {Name: "millis", Kind: etl.KindTimestamp},
		{Name: "added", Kind: etl.KindBool},
	})
	must(t, err)
	w, batches := pqfile.NewFastWriter(compress.Codecs.Snappy), 0
	var out bytes.Buffer
	w.Start(layout, &out)
	must(t, new(pqfile.Reader).Split(sparkFile(t, rows), layout, batchBytes, nil, func(b *pqfile.Batch) error {
		batches++
		if b.Bytes > batchBytes+100 {
			t.Errorf("a batch has %d bytes", b.Bytes)
		}
		return w.Encode(b)
	}))
	_, err = w.Finish()
	must(t, err)
	got := parquettest.Decode(t, "T/f", out.Bytes())
	if len(got) != rows || batches != 6 || got[0].Types["unsigned"] != "decimal(20, 0)" {
		t.Fatalf("%d rows in %d batches, with the types %v", len(got), batches, got[0].Types)
	}
	for i := 1; i < rows; i++ {
		want := fmt.Sprintf("T at=1969-12-31T00:00:00.000001Z large=-0.01 millis=1970-01-01T00:00:01.5Z small=-%d.%02d unsigned=%d", i/100, i%100, uint64(math.MaxUint64))
		if line := parquettest.Lines(got[i : i+1])[0]; line != want {
			t.Fatalf("got %s, want %s", line, want)
		}
	}
}

func TestSplitRefusesWhatItWouldChange(t *testing.T) {
	f := sparkFile(t, 2)
	for _, c := range []etl.Column{
		{Name: "small", Kind: etl.KindDecimal, Precision: 9, Scale: 1}, {Name: "small", Kind: etl.KindInt32}, {Name: "large", Kind: etl.KindUint64},
		{Name: "large", Kind: etl.KindBool}, {Name: "at", Kind: etl.KindInt64}, {Name: "millis", Kind: etl.KindFloat64},
	} {
		layout, err := pqfile.NewLayout([]etl.Column{c})
		must(t, err)
		err = new(pqfile.Reader).Split(f, layout, 1000, nil, func(*pqfile.Batch) error { return nil })
		if err == nil || !strings.Contains(err.Error(), "does not fit "+c.Type()) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}
