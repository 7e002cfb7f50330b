package pqfile

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// Footer is what a file says about itself. A [Writer] hands it over, so that a
// table format can record a new file without reading it.
type Footer struct {
	Rows int64
	// Size is that of the whole file.
	Size int64

	meta  *metadata.FileMetaData
	nodes []*node
}

// LeafStats sums up a flat column, or one leaf of a nested column, over a whole file.
type LeafStats struct {
	// Path has the names from the top, as for [Options.FieldID].
	Path []string
	// Column is the leaf as [Options.Stored] gives it.
	Column etl.Column
	// FieldID is -1 if there is none.
	FieldID int32
	InList  bool
	// Bytes is what the leaf takes in the file.
	Bytes int64
	// Values includes Nulls, which counts the enclosing nulls and empty lists too. Nulls is -1 if it is not known.
	Values, Nulls int64
	// Bounded says that all values lie from Min to Max. It is false if there
	// are only nulls, or a NaN, or a text too long to be kept as a bound.
	Bounded  bool
	Min, Max Token
}

// Metadata returns the footer as arrow-go has it.
func (f *Footer) Metadata() *metadata.FileMetaData { return f.meta }

// GroupOffsets returns where each row group starts.
func (f *Footer) GroupOffsets() []int64 {
	offsets := make([]int64, len(f.meta.RowGroups))
	for i := range offsets {
		offsets[i] = f.chunkStart(i, 0)
	}
	return offsets
}

func (f *Footer) chunkStart(group, leaf int) int64 {
	m := f.meta.RowGroups[group].Columns[leaf].MetaData
	if dictionary := m.GetDictionaryPageOffset(); dictionary > 0 {
		return dictionary
	}
	return m.DataPageOffset
}

// Stats returns the statistics of each leaf, in the file's order.
func (f *Footer) Stats() []LeafStats {
	var stats []LeafStats
	var add func(n *node, path []string)
	add = func(n *node, path []string) {
		path = append(slices.Clip(path), n.Name)
		if n.leaf != nil {
			stats = append(stats, f.leafStats(n, path))
		}
		for _, child := range n.children {
			add(child, path)
		}
	}
	for _, n := range f.nodes {
		add(n, nil)
	}
	return stats
}

func (f *Footer) leafStats(n *node, path []string) LeafStats {
	s := LeafStats{Path: path, Column: typeOf(n.leaf), FieldID: n.fieldID, InList: n.lists > 0}
	s.Column.Name = n.Name
	kind := s.Column.Kind
	// Other programs' bounds may leave out a NaN, or be cut short, or be in other units.
	counted, bounded := true, writtenByArrowGo(f.meta.GetCreatedBy())
	for _, group := range f.meta.RowGroups {
		m := group.Columns[n.firstLeaf].MetaData
		s.Bytes += m.TotalCompressedSize
		s.Values += m.NumValues
		part := m.Statistics
		switch {
		case n.Kind == etl.KindNull:
			s.Nulls += m.NumValues
			continue
		case part == nil || !part.IsSetNullCount():
			counted, bounded = false, false
			continue
		}
		s.Nulls += part.GetNullCount()
		if part.GetNullCount() == m.NumValues {
			continue
		}
		low, high := boundOf(n.leaf, kind, part.MinValue), boundOf(n.leaf, kind, part.MaxValue)
		if low.Kind == NullToken || high.Kind == NullToken {
			bounded = false
			continue
		}
		if s.Min.Kind == NullToken || compareBounds(kind, low, s.Min) < 0 {
			s.Min = low
		}
		if s.Max.Kind == NullToken || compareBounds(kind, high, s.Max) > 0 {
			s.Max = high
		}
	}
	if !counted {
		s.Nulls = -1
	}
	s.Bounded = bounded && s.Min.Kind != NullToken
	if !s.Bounded {
		s.Min, s.Max = Token{}, Token{}
	}
	return s
}

// boundOf decodes a minimum or maximum. It returns a null if there is none.
func boundOf(leaf *schema.Column, kind etl.Kind, plain []byte) Token {
	physical := leaf.PhysicalType()
	isBytes := physical == parquet.Types.ByteArray || physical == parquet.Types.FixedLenByteArray
	switch {
	case plain == nil:
		return Token{}
	case isBytes && kind == etl.KindDecimal:
		return Token{Kind: TextToken, Text: view(signExtend(make([]byte, decimalBytes), plain))}
	case isBytes:
		return Token{Kind: TextToken, Text: string(plain)}
	}
	var padded [8]byte
	copy(padded[:], plain)
	word := binary.LittleEndian.Uint64(padded[:])
	switch {
	case physical == parquet.Types.Float:
		word = math.Float64bits(float64(math.Float32frombits(uint32(word))))
	case physical == parquet.Types.Int32 && kind != etl.KindUint32:
		word = uint64(int32(word))
	}
	if kind == etl.KindDecimal {
		return Token{Kind: TextToken, Text: view(putDecimal(make([]byte, decimalBytes), int64(word)))}
	}
	return Token{Kind: WordToken, Word: word}
}

func compareBounds(kind etl.Kind, a, b Token) int {
	switch kind {
	case etl.KindDecimal:
		return cmp.Or(cmp.Compare(int8(a.Text[0]), int8(b.Text[0])), strings.Compare(a.Text, b.Text))
	case etl.KindFloat32, etl.KindFloat64:
		return cmp.Compare(math.Float64frombits(a.Word), math.Float64frombits(b.Word))
	case etl.KindUint64:
		return cmp.Compare(a.Word, b.Word)
	default:
		return cmp.Or(cmp.Compare(int64(a.Word), int64(b.Word)), strings.Compare(a.Text, b.Text))
	}
}
