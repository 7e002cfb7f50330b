package parquet

import (
	"math/bits"
	"slices"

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
	settled    uint32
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

// add numbers a result. It counts for last and superseded only after settle.
func (s *docSet) add(h xxh3.Uint128) (doc uint32) {
	if len(s.hashes) == cap(s.hashes) {
		s.hashes = slices.Grow(s.hashes, len(s.hashes))
	}
	s.hashes = append(s.hashes, h)
	return s.len() - 1
}

// settle enters the new results in the table. In one tight loop, their cache misses overlap.
// It calls repeated, if that is set, for each result of a document that already had one.
func (s *docSet) settle(repeated func(doc, previous uint32)) {
	if 2*len(s.hashes) > len(s.slots) {
		size := bits.Len(uint(len(s.hashes))) + 1
		s.slots, s.shift, s.settled = make([]uint32, 1<<size), 64-size, 0
	}
	for doc := s.settled; doc < s.len(); doc++ {
		slot, _ := s.probe(s.hashes[doc])
		if *slot != 0 {
			if s.superseded.set(*slot - 1); repeated != nil {
				repeated(doc, *slot-1)
			}
		}
		*slot = doc + 1
	}
	s.settled = s.len()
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
	s.hashes, s.superseded, s.settled = s.hashes[:0], nil, 0
}
