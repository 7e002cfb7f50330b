package multimap

import (
	"math/bits"
	"slices"
)

// Sort orders pairs by key, then value. Keys are mostly hashes, so one counting
// pass over their top bits leaves very little for comparisons to do.
func Sort(pairs []Pair) {
	if len(pairs) < 256 {
		slices.SortFunc(pairs, compare)
		return
	}
	if slices.IsSortedFunc(pairs, compare) {
		return
	}
	shift := 64 - min(bits.Len(uint(len(pairs)))-2, 17)
	ends := make([]uint32, 1<<(64-shift))
	for _, p := range pairs {
		ends[p.Key>>shift]++
	}
	var sum uint32
	for i, n := range ends {
		ends[i], sum = sum, sum+n
	}
	for _, p := range slices.Clone(pairs) {
		pairs[ends[p.Key>>shift]] = p
		ends[p.Key>>shift]++
	}
	var from uint32
	for _, end := range ends {
		sortBucket(pairs[from:end])
		from = end
	}
}

func sortBucket(b []Pair) {
	if len(b) > 24 {
		slices.SortFunc(b, compare)
		return
	}
	for i := 1; i < len(b); i++ {
		p, j := b[i], i
		for ; j > 0 && (b[j-1].Key > p.Key || b[j-1].Key == p.Key && b[j-1].Value > p.Value); j-- {
			b[j] = b[j-1]
		}
		b[j] = p
	}
}
