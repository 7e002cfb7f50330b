package reducetree_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/sink/aggregate/internal/reducetree"
)

type sum struct{}

func (sum) Reduce(values [][]byte, _ []byte) (reducetree.Partial, error) {
	total := 0
	for _, v := range values {
		n, err := strconv.Atoi(string(v))
		if err != nil {
			return reducetree.Partial{}, err
		}
		total += n
	}
	return reducetree.Partial{Value: fmt.Append(nil, total)}, nil
}

// Documents come, change and go at random. At the end all go, which must leave nothing behind.
func TestRootIsTheSumOfTheEntries(t *testing.T) {
	const documents, rounds = 60, 300
	random, store := rand.New(rand.NewPCG(1, 1)), new(kv.Buffer)
	root := reducetree.Root{Group: 1}
	values, leaves := map[uint64]int{}, map[uint64]reducetree.LeafID{}
	for round := range rounds + 1 {
		var removals []reducetree.Removal
		var adds []reducetree.Add
		for doc := range uint64(documents) {
			if round < rounds && random.IntN(10) > 0 {
				continue
			}
			owner := fmt.Append(nil, doc)
			if leaf, ok := leaves[doc]; ok {
				removals = append(removals, reducetree.Removal{Leaf: leaf, OwnerHash: doc, Owner: owner})
			}
			delete(values, doc)
			if round < rounds && random.IntN(3) > 0 {
				values[doc] = random.IntN(1000)
				adds = append(adds, reducetree.Add{OwnerHash: doc, Stored: reducetree.AppendEntry(nil, owner, fmt.Append(nil, values[doc]))})
			}
		}
		slices.SortFunc(removals, func(a, b reducetree.Removal) int { return cmp.Compare(a.Leaf, b.Leaf) })

		u := reducetree.NewUpdater(store, reducetree.Layout{LeafEntries: 2, Fanout: 3}, sum{})
		var err error
		root, err = u.Update(t.Context(), root, "key", removals, adds)
		if err := cmp.Or(err, store.Apply(t.Context(), u.Writes)); err != nil {
			t.Fatal(err)
		}
		for _, p := range u.Unlinked {
			delete(leaves, p.Key)
		}
		for _, p := range u.Linked {
			leaves[p.Key] = reducetree.LeafID(p.Value)
		}

		want := 0
		for _, n := range values {
			want += n
		}
		if root.Entries != int64(len(values)) || len(leaves) != len(values) || len(values) > 0 && string(root.Value) != fmt.Sprint(want) {
			t.Fatalf("round %d: the root has %d entries and the sum %s, want %d and %d", round, root.Entries, root.Value, len(values), want)
		}
	}
	if left, err := reducetree.Read(t.Context(), store, reducetree.Layout{Fanout: 3}, 1, 10); left != nil || err != nil {
		t.Errorf("an empty tree left %+v, %v", left, err)
	}
}
