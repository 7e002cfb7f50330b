package parquet

import (
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/multimap"
)

// docSet numbers results in feed order, and knows which is each document's last.
//
// A document is known by a 128-bit hash of its id, seeded by the task's state and
// the transform. The high half is its key in the index; documents may share a key.
type docSet struct {
	hashes     []xxh3.Uint128
	slots      []uint32 // an open hash table of result numbers plus one
	shift      int
	superseded bitset
}

type bitset []uint64

func (b bitset) has(i uint32) bool { return int(i/64) < len(b) && b[i/64]>>(i%64)&1 != 0 }

func (b *bitset) set(i uint32) {
	*b = append(*b, make([]uint64, max(0, int(i/64)+1-len(*b)))...)
	(*b)[i/64] |= 1 << (i % 64)
}

const noDoc = ^uint32(0)

func (s *docSet) len() uint32 { return uint32(len(s.hashes)) }

// probe returns the slot that holds the document or would, and whether another document has its key.
func (s *docSet) probe(h xxh3.Uint128) (slot *uint32, shared bool) {
	for at := int(h.Hi >> (s.shift & 63)); ; at = (at + 1) & (len(s.slots) - 1) {
		if slot = &s.slots[at]; *slot == 0 {
			return slot, shared
		}
		if other := s.hashes[*slot-1]; other.Hi == h.Hi {
			if other.Lo == h.Lo {
				return slot, shared
			}
			shared = true
		}
	}
}

// add numbers a result, and returns the number of the document's previous one, or noDoc.
func (s *docSet) add(h xxh3.Uint128) (doc, previous uint32) {
	if 2*len(s.hashes) >= len(s.slots) {
		size := max(bits.Len(uint(len(s.slots)))+1, 8)
		s.slots, s.shift = make([]uint32, 1<<size), 64-size
		s.hashes = append(make([]xxh3.Uint128, 0, len(s.slots)/2), s.hashes...)
		for i, h := range s.hashes {
			slot, _ := s.probe(h)
			*slot = uint32(i) + 1
		}
	}
	slot, _ := s.probe(h)
	if doc, previous = s.len(), *slot-1; previous != noDoc {
		s.superseded.set(previous)
	}
	s.hashes, *slot = append(s.hashes, h), doc+1
	return doc, previous
}

// last returns the number of the document's last result, or noDoc.
func (s *docSet) last(h xxh3.Uint128) (doc uint32, sharesKey bool) {
	if len(s.hashes) == 0 {
		return noDoc, false
	}
	slot, shared := s.probe(h)
	return *slot - 1, shared
}

// keys returns the keys of all documents, sorted.
func (s *docSet) keys() []uint64 {
	pairs := make([]multimap.Pair, len(s.hashes))
	for i, h := range s.hashes {
		pairs[i].Key = h.Hi
	}
	multimap.Sort(pairs)
	keys := make([]uint64, len(pairs))
	for i, p := range pairs {
		keys[i] = p.Key
	}
	return keys
}

func (s *docSet) reset() {
	clear(s.slots)
	s.hashes, s.superseded = s.hashes[:0], nil
}
