package delta

import (
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/tape"
)

type fileStats struct {
	Rows  int64                      `json:"numRecords"`
	Min   map[string]json.RawMessage `json:"minValues,omitempty"`
	Max   map[string]json.RawMessage `json:"maxValues,omitempty"`
	Nulls map[string]int64           `json:"nullCount,omitempty"`
}

// prefixRunes is how much of a string a bound keeps.
const prefixRunes = 32

// statsOf returns a file's statistics from its Parquet footer. A bound may be
// wider than the data, never narrower.
//
// The protocol lets any bound be absent, but deltalake's pyarrow reader then
// drops the file from every filter on that column. So if one column's bounds
// are unknown or have no JSON form, as with NaN or infinity, none are given.
func statsOf(file *pqfile.Footer) (string, error) {
	footer := file.Metadata()
	stats := fileStats{footer.GetNumRows(), map[string]json.RawMessage{}, map[string]json.RawMessage{}, map[string]int64{}}
	groups := make([]*metadata.RowGroupMetaData, footer.NumRowGroups())
	for i := range groups {
		groups[i] = footer.RowGroup(i)
	}
	complete := true
	for i := range footer.Schema.NumColumns() {
		column := footer.Schema.Column(i)
		if _, untyped := column.LogicalType().(schema.NullLogicalType); untyped {
			continue // it is not in the table's schema
		}
		total, nulls, bounded := metadata.NewStatistics(column, memory.DefaultAllocator), int64(0), true
		for _, group := range groups {
			chunk, err := group.ColumnChunk(i)
			if err != nil {
				return "", err
			}
			part, err := chunk.Statistics()
			if err != nil {
				return "", err
			}
			if part == nil || !part.HasNullCount() {
				return fileStats{Rows: stats.Rows}.encode()
			}
			nulls += part.NullCount()
			// Writers drop the bounds of very long values.
			bounded = bounded && (part.HasMinMax() || part.NullCount() == group.NumRows())
			total.Merge(part)
		}
		stats.Nulls[column.Name()] = nulls

		var low, high string
		_, isText := column.LogicalType().(schema.StringLogicalType)
		switch {
		case nulls == stats.Rows, !isText && column.PhysicalType() == parquet.Types.ByteArray:
			continue // no reader expects bounds of nothing, or of binary
		case bounded:
			low, high = bounds(total)
		case isText:
			low, high = `""`, `"`+strings.Repeat(string(utf8.MaxRune), prefixRunes)+`"`
		}
		stats.Min[column.Name()], stats.Max[column.Name()] = json.RawMessage(low), json.RawMessage(high)
		complete = complete && low != "" && high != ""
	}
	if !complete {
		stats.Min, stats.Max = nil, nil
	}
	return stats.encode()
}

func (s fileStats) encode() (string, error) {
	text, err := json.Marshal(s)
	return string(text), err
}

// bounds returns the least and greatest value as JSON, or "" for one that has no such form.
func bounds(stats metadata.TypedStatistics) (low, high string) {
	logical := stats.Descr().LogicalType()
	switch s := stats.(type) {
	case *metadata.BooleanStatistics:
		return strconv.FormatBool(s.Min()), strconv.FormatBool(s.Max())
	case *metadata.Int32Statistics:
		if t, ok := logical.(schema.IntLogicalType); ok && !t.IsSigned() {
			return integer(logical, int64(uint32(s.Min())), false), integer(logical, int64(uint32(s.Max())), true)
		}
		return integer(logical, int64(s.Min()), false), integer(logical, int64(s.Max()), true)
	case *metadata.Int64Statistics:
		return integer(logical, s.Min(), false), integer(logical, s.Max(), true)
	case *metadata.Float32Statistics:
		return float(float64(s.Min())), float(float64(s.Max()))
	case *metadata.Float64Statistics:
		return float(s.Min()), float(s.Max())
	}
	switch t := logical.(type) {
	case schema.DecimalLogicalType:
		return decimal(t, twosComplement(stats.EncodeMin())), decimal(t, twosComplement(stats.EncodeMax()))
	case schema.StringLogicalType:
		return text(string(stats.EncodeMin()), false), text(string(stats.EncodeMax()), true)
	default:
		return "", ""
	}
}

func integer(logical schema.LogicalType, i int64, upper bool) string {
	switch t := logical.(type) {
	case schema.IntLogicalType:
		if !t.IsSigned() {
			return strconv.FormatUint(uint64(i), 10)
		}
	case schema.DecimalLogicalType:
		return decimal(t, big.NewInt(i))
	case schema.DateLogicalType:
		return instant(time.Unix(i*24*60*60, 0), time.DateOnly)
	case schema.TimestampLogicalType:
		if t.TimeUnit() != schema.TimeUnitMicros {
			return ""
		}
		at := time.UnixMicro(i)
		if upper { // the log holds milliseconds, and not every reader allows for what was cut off
			at = at.Add(time.Millisecond - time.Microsecond)
		}
		return instant(at, "2006-01-02T15:04:05.000Z")
	}
	return strconv.FormatInt(i, 10)
}

func instant(t time.Time, layout string) string {
	t = t.UTC()
	if t.Year() < 1 || t.Year() > 9999 {
		return ""
	}
	return `"` + t.Format(layout) + `"`
}

func float(f float64) string {
	if math.IsInf(f, 0) || math.IsNaN(f) {
		return ""
	}
	return strconv.FormatFloat(f, 'g', -1, 64)
}

func twosComplement(b []byte) *big.Int {
	i := new(big.Int).SetBytes(b)
	if len(b) > 0 && b[0] >= 0x80 {
		i.Sub(i, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	return i
}

func decimal(t schema.DecimalLogicalType, unscaled *big.Int) string {
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Scale())), nil)
	return new(big.Rat).SetFrac(unscaled, unit).FloatString(int(t.Scale()))
}

func text(s string, upper bool) string {
	if !utf8.ValidString(s) {
		return ""
	}
	if runes := []rune(s); len(runes) > prefixRunes {
		s = string(runes[:prefixRunes])
		if upper {
			// A prefix sorts before the whole, so its last character is raised.
			s = strings.TrimRight(s, "\U0010FFFF\uD7FF")
			if s == "" {
				return ""
			}
			last, size := utf8.DecodeLastRuneInString(s)
			s = s[:len(s)-size] + string(last+1)
		}
	}
	return string(tape.AppendQuoted(nil, s))
}
