package pqfile

import (
	"bytes"
	"math/bits"

	"github.com/zeebo/xxh3"
)

// dictionary numbers the distinct cells of a column. It compares whole words,
// which is several times faster than leaving the hashing to arrow-go.
type dictionary struct {
	values  []uint64 // the distinct cells
	indices []int32  // for each cell, its place in values
	slots   []int32  // an open hash table of places plus one
	moved   []int32
}

const (
	// Below this many cells, a dictionary's own page costs more than it saves.
	minDictionaryCells = 64
	maxDictionary      = 1 << 15
	// Of this many leading cells, some must repeat for the attempt to go on.
	sampleCells = 1024
)

func (d *dictionary) table(entries int) (slots []int32, shift int) {
	size := bits.Len(uint(entries)) + 1
	d.slots = resize(d.slots, 1<<size)
	clear(d.slots)
	return d.slots, 64 - size
}

// build reports whether a dictionary pays. It gives up early when it does not.
func (d *dictionary) build(cells []uint64) bool {
	if len(cells) < minDictionaryCells {
		return false
	}
	limit := min(len(cells)/4, maxDictionary)
	slots, shift := d.table(limit)
	values, indices := resize(d.values, limit+1), resize(d.indices, len(cells))
	d.values, d.indices = values, indices
	n := 0
	for i, cell := range cells {
		at := int(cell * 0x9e3779b97f4a7c15 >> (shift & 63))
		for slots[at] != 0 && values[slots[at]-1] != cell {
			at = (at + 1) & (len(slots) - 1)
		}
		if slots[at] == 0 {
			values[n] = cell
			if n == limit || n == sampleCells && i < sampleCells+sampleCells/64 {
				return false
			}
			n++
			slots[at] = int32(n)
		}
		indices[i] = slots[at] - 1
	}
	d.values = values[:n]
	return true
}

// unify merges entries that refer to equal texts, since arrow-go wants each only once.
func (d *dictionary) unify(texts *Texts) {
	slots, shift := d.table(len(d.values))
	d.moved = resize(d.moved, len(d.values))
	n := 0
	for i, ref := range d.values {
		text := texts.At(ref)
		at := int(xxh3.Hash(text) >> shift)
		for slots[at] != 0 && !bytes.Equal(texts.At(d.values[slots[at]-1]), text) {
			at = (at + 1) & (len(slots) - 1)
		}
		if slots[at] == 0 {
			d.values[n] = ref
			n++
			slots[at] = int32(n)
		}
		d.moved[i] = slots[at] - 1
	}
	if n < len(d.values) {
		d.values = d.values[:n]
		for i, index := range d.indices {
			d.indices[i] = d.moved[index]
		}
	}
}

// resize returns a slice of n elements with any content, in the memory of s if that is enough.
func resize[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n, n+n/4)
	}
	return s[:n]
}
