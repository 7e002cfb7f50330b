package delta

import (
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/tape"
)

type fileStats struct {
	Rows  int64    `json:"numRecords"`
	Min   byColumn `json:"minValues,omitempty"`
	Max   byColumn `json:"maxValues,omitempty"`
	Nulls byColumn `json:"nullCount,omitempty"`
}

// byColumn has a JSON value for each column, and another byColumn for a struct.
type byColumn map[string]any

func (m byColumn) set(path []string, value string) {
	for _, name := range path[:len(path)-1] {
		if m[name] == nil {
			m[name] = byColumn{}
		}
		m = m[name].(byColumn)
	}
	m[path[len(path)-1]] = json.RawMessage(value)
}

// prefixRunes is how much of a string a bound keeps.
const prefixRunes = 32

// statsOf returns a file's statistics. A bound may be wider than the data, never narrower.
//
// The protocol lets any bound be absent, but deltalake's pyarrow reader then
// drops the file from every filter on that column. So if one column's bounds
// are unknown or have no JSON form, as with NaN or infinity, none are given.
func statsOf(footer *pqfile.Footer) string {
	stats := fileStats{footer.Rows, byColumn{}, byColumn{}, byColumn{}}
	complete := true
	for _, leaf := range footer.Stats() {
		if leaf.InList {
			continue // The protocol has no statistics of items.
		}
		if leaf.Nulls < 0 {
			return fileStats{Rows: stats.Rows}.encode()
		}
		stats.Nulls.set(leaf.Path, strconv.FormatInt(leaf.Nulls, 10))

		var low, high string
		switch kind := leaf.Column.Kind; {
		case leaf.Nulls == stats.Rows, kind == etl.KindBinary:
			continue // No reader expects bounds of nothing, or of binary.
		case leaf.Bounded:
			low, high = bound(leaf.Column, leaf.Min, false), bound(leaf.Column, leaf.Max, true)
		case kind == etl.KindString:
			// Writers drop the bounds of very long values.
			low, high = `""`, `"`+strings.Repeat(string(utf8.MaxRune), prefixRunes)+`"`
		}
		stats.Min.set(leaf.Path, low)
		stats.Max.set(leaf.Path, high)
		complete = complete && low != "" && high != ""
	}
	if !complete {
		stats.Min, stats.Max = nil, nil
	}
	return stats.encode()
}

func (s fileStats) encode() string {
	text, _ := json.Marshal(s) // It holds only numbers and quoted text.
	return string(text)
}

// withAbsentColumns returns a result of statsOf that also counts the nulls of the columns which
// layoutOf leaves out. Without that, deltalake's pyarrow reader would find no nulls there.
func withAbsentColumns(stats string, columns []etl.Column) string {
	if !slices.ContainsFunc(columns, isUntyped) {
		return stats
	}
	var parsed fileStats
	decoder := json.NewDecoder(strings.NewReader(stats))
	decoder.UseNumber()
	if decoder.Decode(&parsed) != nil || parsed.Nulls == nil {
		return stats
	}
	for _, c := range columns {
		if isUntyped(c) {
			parsed.Nulls[c.Name] = parsed.Rows
		}
	}
	return parsed.encode()
}

// setVector gives the file a deletion vector, which may be nil. Its statistics go on counting the deleted
// rows, as the protocol asks. They then say so, or readers would answer min and max from the bounds.
func (a *add) setVector(v *deletionVector) {
	const tight = "tightBounds"
	a.DeletionVector = v
	if v == nil || a.Stats == nil || strings.HasSuffix(*a.Stats, `"`+tight+`":false}`) {
		return
	}
	var stats map[string]json.RawMessage
	if json.Unmarshal([]byte(*a.Stats), &stats) != nil || stats == nil {
		return // No reader can use them either.
	}
	stats[tight] = json.RawMessage("false")
	text, _ := json.Marshal(stats) // It was JSON a moment ago.
	a.Stats = new(string(text))
}

// bound returns a column's least or greatest value as JSON, or "" if it has no such form.
func bound(c etl.Column, v pqfile.Token, upper bool) string {
	switch c.Kind {
	case etl.KindBool:
		return strconv.FormatBool(v.Word != 0)
	case etl.KindInt8, etl.KindInt16, etl.KindInt32, etl.KindInt64:
		return strconv.FormatInt(int64(v.Word), 10)
	case etl.KindFloat32, etl.KindFloat64:
		return float(math.Float64frombits(v.Word))
	case etl.KindDecimal:
		return decimal([]byte(v.Text), c.Scale)
	case etl.KindString:
		return text(v.Text, upper)
	case etl.KindDate:
		return instant(time.Unix(int64(v.Word)*24*60*60, 0), time.DateOnly)
	case etl.KindTimestamp, etl.KindLocalTimestamp:
		at, layout := time.UnixMicro(int64(v.Word)), "2006-01-02T15:04:05.000"
		if upper { // The log holds milliseconds, and not every reader allows for what was cut off.
			at = at.Add(time.Millisecond - time.Microsecond)
		}
		if c.Kind == etl.KindTimestamp {
			layout += "Z"
		}
		return instant(at, layout)
	default:
		return ""
	}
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

// decimal spells a decimal whose digits are a big-endian integer in two's complement.
func decimal(b []byte, scale int) string {
	unscaled := new(big.Int).SetBytes(b)
	if b[0] >= 0x80 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return new(big.Rat).SetFrac(unscaled, unit).FloatString(scale)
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
