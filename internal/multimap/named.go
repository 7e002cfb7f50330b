package multimap

import (
	"context"
	"iter"

	"github.com/zeebo/xxh3"
)

// A named pair maps a name, such as a document's id, to a number. Its key is a
// hash of the name, and its value is the number followed by checkBits more bits of
// the hash. That makes 86 bits, enough to stand for a name among billions.
const (
	checkBits = 22
	checkMask = 1<<checkBits - 1
)

// Named returns the pair that maps name to number.
func Named(name string, seed, number uint64) Pair {
	hash := xxh3.HashString128Seed(name, seed)
	return Pair{Key: hash.Hi, Value: number<<checkBits | hash.Lo&checkMask}
}

// Number returns the number of a named pair.
func (p Pair) Number() uint64 { return p.Value >> checkBits }

// Matches takes two sorted lists of named pairs. It yields each of the first that
// has its name in the second, and with it the highest-numbered pair of that name there.
func Matches(pairs, others []Pair) iter.Seq2[Pair, Pair] {
	return func(yield func(Pair, Pair) bool) {
		end := 0 // of the others whose keys are at most p's
		for _, p := range pairs {
			for end < len(others) && others[end].Key <= p.Key {
				end++
			}
			for i := end - 1; i >= 0 && others[i].Key == p.Key; i-- {
				if (others[i].Value^p.Value)&checkMask != 0 {
					continue
				}
				if !yield(p, others[i]) {
					return
				}
				break
			}
		}
	}
}

// FindPairs sorts pairs, and returns what the map holds under their keys.
func (m *Map) FindPairs(ctx context.Context, pairs []Pair) ([]Pair, error) {
	Sort(pairs)
	if m.Empty() {
		return nil, nil
	}
	keys := make([]uint64, len(pairs))
	for i, p := range pairs {
		keys[i] = p.Key
	}
	return m.Find(ctx, keys)
}
