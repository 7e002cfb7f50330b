package pqfile_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/pqfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cell returns the nth value of a kind, as a batch holds it and as it is printed.
func cell(kind etl.Kind, n int, texts *pqfile.Texts) (uint64, string) {
	switch kind {
	case etl.KindBool:
		return uint64(n % 2), fmt.Sprint(n%2 == 1)
	case etl.KindUint32:
		return math.MaxUint32 - uint64(n), fmt.Sprint(math.MaxUint32 - uint64(n))
	case etl.KindFloat64:
		f := float64(n) / 4
		if special := []float64{math.Copysign(0, -1), math.NaN(), math.Inf(1)}; n >= 5 && n < 8 {
			f = special[n-5]
		}
		return math.Float64bits(f), etl.Float(f).String()
	case etl.KindString:
		// Equal texts get different references, as they may in Texts.Add.
		text := strings.Repeat(fmt.Sprint(n), n%4)
		if ref, _ := texts.Add(text); texts.Size() > 1<<16 || n%3 != 0 {
			return ref, text
		}
		return texts.AddBinary(text), text
	default:
		return uint64(int64(n - 3)), fmt.Sprint(n - 3)
	}
}

// Random row groups are encoded, then copied or decoded into another file, and read by Arrow each time.
func TestRoundTrip(t *testing.T) {
	t.Run("fast", func(t *testing.T) { testRoundTrip(t, pqfile.NewFastWriter(compress.Codecs.Snappy)) })
	t.Run("zstd", func(t *testing.T) { testRoundTrip(t, pqfile.NewFastWriter(compress.Codecs.Zstd)) })
	t.Run("safe", func(t *testing.T) { testRoundTrip(t, pqfile.NewSafeWriter(compress.Codecs.Snappy)) })
}

func testRoundTrip(t *testing.T, w pqfile.Writer) {
	random := rand.New(rand.NewPCG(1, 1))
	var columns []etl.Column
	for _, kind := range []etl.Kind{etl.KindBool, etl.KindInt32, etl.KindUint32, etl.KindInt64, etl.KindFloat64, etl.KindString} {
		columns = append(columns, etl.Column{Name: kind.String(), Kind: kind})
	}
	layout, err := pqfile.NewLayout(columns)
	must(t, err)
	reader, b := new(pqfile.Reader), &pqfile.Batch{Texts: new(pqfile.Texts)}
	var out bytes.Buffer
	check := func(want [][]string) *pqfile.File {
		_, err := w.Finish()
		must(t, err)
		data := out.Bytes()
		out = bytes.Buffer{}
		rows := parquettest.Decode(t, "T/f", data)
		if len(rows) != len(want) {
			t.Fatalf("%d rows, want %d", len(rows), len(want))
		}
		for i, row := range rows {
			for c, column := range columns {
				if got := row.Values[column.Name].String(); got != want[i][c] {
					t.Fatalf("row %d of %s is %q, want %q", i, column.Name, got, want[i][c])
				}
			}
		}
		f, err := pqfile.Open(data)
		must(t, err)
		return f
	}
	for range 20 {
		var want [][]string
		w.Start(layout, &out)
		for range 2 {
			b.Reset(len(columns))
			b.Texts.Reset()
			b.Rows = []int{1, 100, 1000, 9000}[random.IntN(4)]
			distinct, nulls := []int{1, 5, 200, 1e6}[random.IntN(4)], []int{0, 0, 3, 10}[random.IntN(4)]
			for range b.Rows {
				row := slices.Repeat([]string{"null"}, len(columns))
				for c, column := range columns {
					v := &b.Vectors[c]
					if v.Levels = append(v.Levels, 0); random.IntN(10) >= nulls {
						var word uint64
						word, row[c] = cell(column.Kind, random.IntN(distinct), b.Texts)
						v.Levels[len(v.Levels)-1], v.Cells = 1, append(v.Cells, word)
					}
				}
				want = append(want, row)
			}
			must(t, w.Encode(b))
		}
		f := check(want)
		checkStatistics(t, f, want[:f.Groups[0].Rows])

		w.Start(layout, &out)
		must(t, w.Copy(f.Groups[1], reader))
		kept, drop := slices.Clone(want[f.Groups[0].Rows:]), make([]bool, f.Groups[0].Rows)
		for i := range drop {
			if drop[i] = random.IntN(3) == 0; !drop[i] {
				kept = append(kept, want[i])
			}
		}
		b.Reset(len(columns))
		must(t, reader.Append(b, layout, f.Groups[0], drop))
		must(t, w.Encode(b))
		check(kept)
	}
}

// checkStatistics looks at the string column, which is the last.
func checkStatistics(t *testing.T, f *pqfile.File, rows [][]string) {
	var values []string
	for _, row := range rows {
		if text := row[len(row)-1]; text != "null" {
			values = append(values, text)
		}
	}
	chunk, err := f.Metadata().RowGroup(0).ColumnChunk(len(rows[0]) - 1)
	must(t, err)
	stats, err := chunk.Statistics()
	must(t, err)
	s := stats.(*metadata.ByteArrayStatistics)
	if int(s.NullCount()) != len(rows)-len(values) {
		t.Fatalf("%d nulls, want %d", s.NullCount(), len(rows)-len(values))
	}
	if len(values) > 0 && (string(s.Min()) != slices.Min(values) || string(s.Max()) != slices.Max(values)) {
		t.Fatalf("the range is %q to %q, want %q to %q", s.Min(), s.Max(), slices.Min(values), slices.Max(values))
	}
}
