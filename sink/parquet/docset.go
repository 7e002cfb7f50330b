package parquet

import (
	"math/bits"

	"github.com/zeebo/xxh3"
)

// docSet numbers results in feed order, and knows which is each document's last.
//
// A document is known by a 128-bit hash of its id, seeded by the task's state and
// the transform. The high half is its key in the index; documents may share a key.
type docSet struct {
	blocks     []*[docBlock]xxh3.Uint128 // the results' hashes
	count      uint32
	slots      []uint32 // an open hash table of result numbers plus one
	settled    uint32
	superseded bitset
}

type bitset []uint64

func (b bitset) has(i uint32) bool { return int(i/64) < len(b) && b[i/64]>>(i%64)&1 != 0 }

func (b *bitset) set(i uint32) {
	*b = append(*b, make([]uint64, max(0, int(i/64)+1-len(*b)))...)
	(*b)[i/64] |= 1 << (i % 64)
}

const noDoc, docBlock = ^uint32(0), 1024

func (s *docSet) len() uint32 { return s.count }

func (s *docSet) hash(doc uint32) xxh3.Uint128 { return s.blocks[doc/docBlock][doc%docBlock] }

// probe returns the slot that holds the document or would, and whether another document has its key.
func (s *docSet) probe(h xxh3.Uint128) (slot *uint32, shared bool) {
	for at, _ := bits.Mul64(h.Hi, uint64(len(s.slots))); ; at++ {
		if at == uint64(len(s.slots)) {
			at = 0
		}
		if slot = &s.slots[at]; *slot == 0 {
			return slot, shared
		}
		if other := s.hash(*slot - 1); other.Hi == h.Hi {
			if other.Lo == h.Lo {
				return slot, shared
			}
			shared = true
		}
	}
}

// add numbers a result. It counts for last and superseded only after settle.
func (s *docSet) add(h xxh3.Uint128) (doc uint32) {
	if int(s.count/docBlock) == len(s.blocks) {
		s.blocks = append(s.blocks, new([docBlock]xxh3.Uint128))
	}
	s.blocks[s.count/docBlock][s.count%docBlock] = h
	s.count++
	return s.len() - 1
}

// settle enters the new results in the table. In one tight loop, their cache misses overlap.
// It calls repeated, if that is set, for each result of a document that already had one.
func (s *docSet) settle(repeated func(doc, previous uint32)) {
	if n := int(s.count); n+n/2+1 > len(s.slots) {
		s.slots, s.settled = make([]uint32, 3*n+1), 0
	}
	for doc := s.settled; doc < s.len(); doc++ {
		slot, _ := s.probe(s.hash(doc))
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
	if s.count == 0 {
		return noDoc, false
	}
	slot, shared := s.probe(h)
	return *slot - 1, shared
}

// keys returns the keys of all documents, sorted. The table has them nearly in order already.
func (s *docSet) keys() []uint64 {
	keys := make([]uint64, 0, s.count)
	for _, slot := range s.slots {
		if slot != 0 {
			keys = append(keys, s.hash(slot-1).Hi)
		}
	}
	for i := range keys {
		for j := i; j > 0 && keys[j-1] > keys[j]; j-- {
			keys[j-1], keys[j] = keys[j], keys[j-1]
		}
	}
	return keys
}

func (s *docSet) reset() {
	clear(s.slots)
	s.count, s.superseded, s.settled = 0, nil, 0
}
