package file

import (
	"context"
	"maps"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/ledger"
)

// Two sieves spare the differ most of its work. Each may let too much through, but never too little.

// siftIDs finds the buckets of ids whose records in gone and in new blocks are
// not the same, in the same order. An edit moves all the blocks after it, but
// changes few ids. It returns about how many of dirty records are left.
func (d *differ) siftIDs(ctx context.Context, dirty int) (int, error) {
	if !slices.ContainsFunc(d.before.pieces, func(p piece) bool { return p.gone }) {
		return dirty, nil
	}
	size := max(min(2*dirty, int(d.feed.Memory/32)), 1)
	var sums [2][]uint64
	for i, side := range []struct {
		*listing
		wanted func(*piece) bool
	}{{d.before, isGone}, {d.after, hasNew}} {
		sum := make([]uint64, size)
		err := d.walk(ctx, side.listing, side.wanted, func(p *piece, _ uint32, r *record) {
			if p.gone || isNew(p, r) {
				key := d.key(p, r)
				bucket, seed := &sum[bucketOf(key, size)], r.hash+uint64(r.flags&^sharesLine)
				if d.feed.aside(p.file, r) {
					seed = ^seed
				}
				*bucket = xxh3.HashStringSeed(p.file.name, *bucket*31+seed+key.Lo)
			}
		})
		if sums[i] = sum; err != nil {
			return 0, err
		}
	}
	d.buckets = make([]bool, size)
	differing, used := 0, 1
	for i := range d.buckets {
		if d.buckets[i] = sums[0][i] != sums[1][i]; d.buckets[i] {
			differing++
		}
		if sums[0][i]|sums[1][i] != 0 {
			used++
		}
	}
	return int(int64(dirty) * int64(differing+1) / int64(used)), nil
}

func bucketOf(key xxh3.Uint128, buckets int) uint64 {
	bucket, _ := bits.Mul64(key.Hi, uint64(buckets))
	return bucket
}

// siftBlocks asks the id index, if there is one, which blocks share no id with a few new or gone ones.
func (d *differ) siftBlocks(ctx context.Context, dirty int) error {
	f, x := d.feed, &d.feed.index
	if !f.lookups || dirty > d.after.count/16 || int64(dirty)*contestBytes > f.Memory {
		return nil
	}
	var keys []uint64
	note := func(p *piece, _ uint32, r *record) {
		if p.gone || isNew(p, r) {
			keys = append(keys, ledger.Key(r.id))
		}
	}
	if err := d.walk(ctx, d.before, isGone, note); err != nil {
		return err
	}
	if err := d.walk(ctx, d.after, hasNew, note); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if err := f.openIndex(ctx); err != nil {
		return err
	}
	slices.Sort(keys)
	pairs, err := x.pairs.Find(ctx, keys)
	d.unrelated = maps.Clone(x.indexed)
	for _, p := range pairs {
		delete(d.unrelated, p.Value>>ordinalBits)
	}
	return err
}

// related reports whether a block may have a record of an id that has changed.
func (d *differ) related(p *piece) bool { return p.gone || !d.unrelated[p.block.Serial] }
