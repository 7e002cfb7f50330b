package aggregate

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
)

// owners finds the leaves that hold a document's entries, by the hash of its owner.
type owners struct {
	pairs *multimap.Map
	// updating runs an update while the task reads on.
	updating errgroup.Group
	// filter is a Bloom filter of all hashes in pairs, if that started empty. In a
	// first build nearly every document is new, and each search would read all earlier ones.
	filter []uint64
}

func openOwners(ctx context.Context, store etl.Store, filterBytes int64) (*owners, error) {
	pairs, err := multimap.Open(ctx, store)
	o := &owners{pairs: pairs}
	if err == nil && pairs.Empty() {
		o.filter = make([]uint64, filterBytes/8)
	}
	return o, err
}

// probe returns a hash's word of the filter, and its four bits there.
func (o *owners) probe(hash uint64) (word *uint64, bits uint64) {
	word = &o.filter[hash>>32*uint64(len(o.filter))>>32]
	return word, 1<<(hash>>8&63) | 1<<(hash>>14&63) | 1<<(hash>>20&63) | 1<<(hash>>26&63)
}

// find returns the pairs of the hashes, which are sorted and which it uses up.
func (o *owners) find(ctx context.Context, hashes []uint64) ([]multimap.Pair, error) {
	if o.filter != nil {
		hashes = slices.DeleteFunc(hashes, func(hash uint64) bool {
			word, bits := o.probe(hash)
			return *word&bits != bits
		})
	}
	if len(hashes) == 0 {
		return nil, nil
	}
	if err := o.wait(); err != nil {
		return nil, err
	}
	return o.pairs.Find(ctx, hashes)
}

// update starts to link and unlink pairs. docs holds every hash that is in linked.
func (o *owners) update(ctx context.Context, docs, linked, unlinked []multimap.Pair) error {
	if err := o.wait(); err != nil {
		return err
	}
	for i := 0; i < len(docs) && o.filter != nil; i++ {
		word, bits := o.probe(docs[i].Key)
		*word |= bits
	}
	o.updating.Go(func() error { return o.pairs.Update(ctx, linked, unlinked) })
	return nil
}

// wait returns when the last update is in the store.
func (o *owners) wait() error { return o.updating.Wait() }
