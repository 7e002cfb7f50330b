// Package pqfile turns columns of plain numbers into Parquet files and back, with arrow-go.
//
// Rows come and go as a [Batch], in which every value is a 64-bit word and strings are
// references to [Texts]. So are lists and structs, each encoded as one text (cell.go). A
// [Layout] maps the columns to Parquet's types. Files are written as streams and read by
// ranges, so that none has to fit in memory.
//
// There are two [Writer]s. The fast one (fastwriter.go) copies row groups without decoding
// them and builds its own dictionaries, for which it relies on how arrow-go's lower
// layers behave. Nothing else here does. [CheckFastWriter] tests that behaviour, and
// the safe writer stands in if it has changed.
package pqfile

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
)

// Vector is one column of a [Batch].
type Vector struct {
	// Levels has 1 for each row with a value and 0 for each null.
	Levels []int16
	// Cells has the values, without gaps: an integer, 0 or 1 for a bool, the bits
	// of a float64 for both float kinds, and a reference to [Texts] for a string,
	// JSON, binary, decimal (16 bytes, big-endian), list or struct.
	Cells []uint64
}

// Batch is the rows of one row group. It holds no pointers per row, so it costs the collector nothing.
type Batch struct {
	Rows    int
	Vectors []Vector
	Texts   *Texts
	// Bytes is the size of the rows that a [Reader] has added, with a text counted each time it occurs.
	Bytes int
}

// CellBytes is the memory that a Batch takes for each row and column, apart from text.
const CellBytes = 10

// Reset empties the batch, keeps its memory, and gives it a number of columns.
func (b *Batch) Reset(columns int) {
	b.Rows, b.Bytes = 0, 0
	b.Vectors = append(b.Vectors[:cap(b.Vectors)], make([]Vector, max(0, columns-cap(b.Vectors)))...)[:columns]
	for i, v := range b.Vectors {
		b.Vectors[i] = Vector{v.Levels[:0], v.Cells[:0]}
	}
}

// extend adds rows to one column, except those marked in drop, which may be nil.
func (b *Batch) extend(column int, kind etl.Kind, from Vector, drop []bool) {
	v := &b.Vectors[column]
	before := *v
	if drop == nil {
		v.Levels, v.Cells = append(v.Levels, from.Levels...), append(v.Cells, from.Cells...)
	} else {
		v.Levels, v.Cells = slices.Grow(v.Levels, len(from.Levels)), slices.Grow(v.Cells, len(from.Cells))
		for row, level := range from.Levels {
			if !drop[row] {
				v.Levels, v.Cells = append(v.Levels, level), append(v.Cells, from.Cells[:level]...)
			}
			from.Cells = from.Cells[level:]
		}
	}
	b.Rows = len(v.Levels)
	b.Bytes += (b.Rows - len(before.Levels)) * CellBytes
	if IsText(kind) {
		for _, ref := range v.Cells[len(before.Cells):] {
			b.Bytes += len(b.Texts.At(ref))
		}
	}
}

// Texts stores strings under small numbers. A string that was added not long ago
// gets the same number again, which saves memory and lets a dictionary be built
// by comparing numbers. The zero value is empty.
type Texts struct {
	// A reference is a block's index and a 16-bit offset, where a 32-bit length and the bytes are.
	blocks [][]byte
	spare  [][]byte
	size   int
	// The blocks being filled, counted from 1. Strings that are looked at again lie close together.
	often, once int
	// recent is a lossy table: it stays in the processor's cache however many strings are unique.
	// An entry has the high half of a string's hash and its reference plus one.
	recent *[recentTexts]uint64
}

const textBlock, maxSpareBlocks, recentTexts = 1 << 16, 48, 1 << 15

// MaxTexts bounds [Texts.Size], so that references fit 32 bits.
const MaxTexts = 1 << 31

// Add stores a string. It reports false, and stores nothing, if that is not valid UTF-8.
func (t *Texts) Add(s string) (ref uint64, ok bool) {
	if t.recent == nil {
		t.recent = new([recentTexts]uint64)
	}
	const low = 1<<32 - 1
	hash := xxh3.HashString(s)
	// Of the two entries that a string can have, the first is for strings that have come again.
	set := t.recent[hash%recentTexts&^1:][:2]
	if e := set[0]; (e^hash) <= low && e != 0 && t.Text(e&low-1) == s {
		return e&low - 1, true
	}
	if e := set[1]; (e^hash) <= low && e != 0 && t.Text(e&low-1) == s {
		set[0], set[1] = e, set[0]
		return e&low - 1, true
	}
	if !utf8.ValidString(s) {
		return 0, false
	}
	ref = t.store(&t.often, s)
	set[1] = hash&^low | (ref + 1)
	return ref, true
}

// AddBinary stores any bytes. It is also for text that is unlikely to come again.
func (t *Texts) AddBinary(s string) (ref uint64) { return t.store(&t.once, s) }

// addAs stores a leaf's text in the way that suits its kind.
func (t *Texts) addAs(kind etl.Kind, s string) (ref uint64) {
	if kind == etl.KindString || kind == etl.KindJSON {
		if ref, ok := t.Add(s); ok {
			return ref
		}
	}
	return t.AddBinary(s)
}

func (t *Texts) store(open *int, s string) (ref uint64) {
	if *open == 0 || len(t.blocks[*open-1])+4+len(s) > textBlock {
		var block []byte
		if n := len(t.spare) - 1; n >= 0 && 4+len(s) <= textBlock {
			block, t.spare = t.spare[n], t.spare[:n]
		} else {
			block = make([]byte, 0, max(textBlock, 4+len(s)))
		}
		t.blocks, t.size = append(t.blocks, block), t.size+cap(block)
		*open = len(t.blocks)
	}
	block := &t.blocks[*open-1]
	ref = uint64(*open-1)<<16 | uint64(len(*block))
	*block = binary.LittleEndian.AppendUint32(*block, uint32(len(s)))
	*block = append(*block, s...)
	return ref
}

// At returns the bytes under a reference. They are valid until Reset.
func (t *Texts) At(ref uint64) []byte {
	b := t.blocks[ref>>16][uint16(ref):]
	return b[4 : 4+binary.LittleEndian.Uint32(b)]
}

// Text is At, as a string that is valid until Reset.
func (t *Texts) Text(ref uint64) string { return view(t.At(ref)) }

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Size returns the memory in use.
func (t *Texts) Size() int { return t.size }

// Reset forgets all strings, and keeps some of the memory.
func (t *Texts) Reset() {
	if t.size == 0 {
		return
	}
	for _, block := range t.blocks {
		if cap(block) == textBlock && len(t.spare) < maxSpareBlocks {
			t.spare = append(t.spare, block[:0])
		}
	}
	clear(t.blocks)
	t.blocks, t.size, t.often, t.once = t.blocks[:0], 0, 0, 0
	if t.recent != nil {
		clear(t.recent[:])
	}
}
