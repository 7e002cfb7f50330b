package format

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
)

// description is what a manifest says about a file, apart from its partition.
type description struct {
	content     iceberg.ManifestEntryContent
	format      iceberg.FileFormat
	location    string
	size, rows  int64
	equalityIDs []int
	stats
}

// stats is what readers skip files by. The maps are keyed by field id. Its JSON form is stored in the intent.
type stats struct {
	Values, Nulls, NaNs map[int]int64
	Lower, Upper        map[int][]byte
	// Offsets has the start of each row group.
	Offsets []int64
}

const (
	// boundedColumns is how many of a file's columns get bounds, and boundLength is how many characters or bytes of a text they keep.
	boundedColumns = 100
	boundLength    = 32
)

func statsOf(footer *pqfile.Footer) stats {
	s := stats{map[int]int64{}, map[int]int64{}, map[int]int64{}, map[int][]byte{}, map[int][]byte{}, footer.GroupOffsets()}
	for i, leaf := range footer.Stats() {
		id := int(leaf.FieldID)
		s.Values[id] = leaf.Values
		if leaf.Nulls >= 0 {
			s.Nulls[id] = leaf.Nulls
		}
		if !leaf.Bounded || leaf.InList || i >= boundedColumns {
			continue
		}
		if schema.IsFloat(leaf.Column.Kind) {
			s.NaNs[id] = 0
		}
		s.Lower[id] = bound(leaf.Column.Kind, leaf.Min, false)
		if upper := bound(leaf.Column.Kind, leaf.Max, true); upper != nil {
			s.Upper[id] = upper
		}
	}
	return s
}

// bound returns a value in Iceberg's binary form. A text is cut short, to a bound that
// still holds. It returns nil if there is no such upper bound.
func bound(kind etl.Kind, v pqfile.Token, upper bool) []byte {
	switch kind {
	case etl.KindBool:
		return []byte{byte(v.Word)}
	case etl.KindInt8, etl.KindInt16, etl.KindInt32, etl.KindDate:
		return binary.LittleEndian.AppendUint32(nil, uint32(v.Word))
	case etl.KindFloat32:
		return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(math.Float64frombits(v.Word))))
	case etl.KindDecimal:
		digits := []byte(v.Text)
		// The shortest form has no byte that only repeats the sign.
		for len(digits) > 1 && (digits[0] == 0 && digits[1] < 0x80 || digits[0] == 0xFF && digits[1] >= 0x80) {
			digits = digits[1:]
		}
		return digits
	case etl.KindString:
		return textBound(v.Text, upper)
	case etl.KindBinary:
		if upper && len(v.Text) > boundLength {
			return nil
		}
		return []byte(v.Text[:min(len(v.Text), boundLength)])
	default:
		return binary.LittleEndian.AppendUint64(nil, v.Word)
	}
}

func textBound(text string, upper bool) []byte {
	runes := []rune(text)
	if len(runes) <= boundLength {
		return []byte(text)
	}
	prefix := string(runes[:boundLength])
	if !upper {
		return []byte(prefix)
	}
	// A prefix sorts before the whole, so its last character is raised, if it has a successor.
	prefix = strings.TrimRight(prefix, "\U0010FFFF\uD7FF")
	if prefix == "" {
		return nil
	}
	last, size := utf8.DecodeLastRuneInString(prefix)
	return utf8.AppendRune([]byte(prefix[:len(prefix)-size]), last+1)
}

func describeData(location string, size, rows int64, encodedStats string) (description, error) {
	d := description{content: iceberg.EntryContentData, format: iceberg.ParquetFile, location: location, size: size, rows: rows}
	return d, json.Unmarshal([]byte(encodedStats), &d.stats)
}

// describeDeletes names the data file by equal bounds. iceberg-go writes referenced_data_file only in format version 3.
func describeDeletes(location string, size, rows int64, dataFile string) description {
	bounds := map[int][]byte{deletePathID: []byte(dataFile)}
	return description{
		content: iceberg.EntryContentPosDeletes, format: iceberg.ParquetFile, location: location, size: size, rows: rows,
		stats: stats{Lower: bounds, Upper: bounds},
	}
}

func describe(f iceberg.DataFile) description {
	return description{
		content: f.ContentType(), format: f.FileFormat(), location: f.FilePath(), size: f.FileSizeBytes(), rows: f.Count(),
		equalityIDs: f.EqualityFieldIDs(),
		stats:       stats{f.ValueCounts(), f.NullValueCounts(), f.NaNValueCounts(), f.LowerBoundValues(), f.UpperBoundValues(), f.SplitOffsets()},
	}
}

func (d description) build(spec iceberg.PartitionSpec, keys map[int]any) (iceberg.DataFile, error) {
	b, err := iceberg.NewDataFileBuilder(spec, d.content, d.location, d.format, keys, nil, nil, d.rows, d.size)
	if err != nil {
		return nil, err
	}
	b.ValueCounts(d.Values).NullValueCounts(d.Nulls).NaNValueCounts(d.NaNs).LowerBoundValues(d.Lower).UpperBoundValues(d.Upper)
	if len(d.Offsets) > 0 {
		b.SplitOffsets(d.Offsets)
	}
	if len(d.equalityIDs) > 0 {
		b.EqualityFieldIDs(d.equalityIDs)
	}
	return b.Build(), nil
}
