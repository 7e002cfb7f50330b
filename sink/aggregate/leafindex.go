package aggregate

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
)

// leafIndex finds the leaves that hold an owner's entries, so that an update or a
// delete can take them out. It maps the owner's hash to each [reducetree.LeafID].
type leafIndex struct {
	pairs *multimap.Map
	// updating runs an update while the task reads on.
	updating errgroup.Group
	// filter is a Bloom filter of all hashes in pairs, if that started empty. In a
	// first build nearly every document is new, and each search would read all earlier ones.
	filter []uint64
}

func openLeafIndex(ctx context.Context, store etl.Store, filterBytes int64) (*leafIndex, error) {
	pairs, err := multimap.Open(ctx, store)
	x := &leafIndex{pairs: pairs}
	if err == nil && pairs.Empty() {
		x.filter = make([]uint64, filterBytes/8)
	}
	return x, err
}

// probe returns a hash's word of the filter, and its four bits there.
func (x *leafIndex) probe(hash uint64) (word *uint64, bits uint64) {
	word = &x.filter[hash>>32*uint64(len(x.filter))>>32]
	return word, 1<<(hash>>8&63) | 1<<(hash>>14&63) | 1<<(hash>>20&63) | 1<<(hash>>26&63)
}

// find returns the pairs of the sorted hashes. It may overwrite that slice.
func (x *leafIndex) find(ctx context.Context, hashes []uint64) ([]multimap.Pair, error) {
	if x.filter != nil {
		hashes = slices.DeleteFunc(hashes, func(hash uint64) bool {
			word, bits := x.probe(hash)
			return *word&bits != bits
		})
	}
	if len(hashes) == 0 {
		return nil, nil
	}
	if err := x.wait(); err != nil {
		return nil, err
	}
	return x.pairs.Find(ctx, hashes)
}

// update starts to link and unlink pairs. docs holds every hash that is in linked.
func (x *leafIndex) update(ctx context.Context, docs, linked, unlinked []multimap.Pair) error {
	if err := x.wait(); err != nil {
		return err
	}
	if x.filter != nil {
		for _, doc := range docs {
			word, bits := x.probe(doc.Key)
			*word |= bits
		}
	}
	x.updating.Go(func() error { return x.pairs.Update(ctx, linked, unlinked) })
	return nil
}

// wait returns when the last update is in the store.
func (x *leafIndex) wait() error { return x.updating.Wait() }
