package file

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/multimap"
)

// The id index maps the hash of an id, without its case, to serial<<ordinalBits | ordinal.
const ordinalBits = 20

// index finds the records with an id. It is brought up to date by the first lookup after a change.
type index struct {
	mu      sync.RWMutex // held for reading during a lookup
	current bool
	pairs   *multimap.Map
	indexed map[uint64]bool
	blocks  map[uint64]*located

	cacheMu sync.Mutex
	cache   map[uint64][]record
	cached  int64

	handles handles
	spool   spool
}

// located is a block of the latest pass.
type located struct {
	file  *file
	block *block
	rank  int // among all blocks
}

func (x *index) expire() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.current = false
}

// updateIndex completes the catalog, and enters the blocks that are new.
func (f *feed) updateIndex(ctx context.Context) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	x := &f.index
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.current || f.err != nil {
		return f.err
	}
	defer func() { f.err = err }()
	if f.pass != nil {
		if err := f.runAhead(ctx, f.pass); err != nil {
			return err
		}
	}
	if err := f.openIndex(ctx); err != nil {
		return err
	}
	x.blocks = map[uint64]*located{}
	var added []*block
	for _, file := range f.latest {
		for i := range file.blocks {
			b := &file.blocks[i]
			if x.blocks[b.Serial] = (&located{file, b, len(x.blocks)}); !x.indexed[b.Serial] {
				added = append(added, b)
			}
		}
	}
	// Merges drop the pairs of blocks that have gone. Should one come back after a crash, it is entered again.
	before := len(x.indexed)
	maps.DeleteFunc(x.indexed, func(serial uint64, _ bool) bool { return x.blocks[serial] == nil })
	if len(added) > 0 || len(x.indexed) < before || !f.lookups {
		if err := f.enter(ctx, added); err != nil {
			return err
		}
	}
	x.current, f.lookups = true, !f.Rescan
	return x.spool.keep(x.blocks)
}

func (f *feed) openIndex(ctx context.Context) (err error) {
	x := &f.index
	if x.pairs != nil {
		return nil
	}
	x.indexed, x.cache = map[uint64]bool{}, map[uint64][]record{}
	store := kv.Store(new(kv.Buffer))
	if !f.Rescan {
		store = kv.Prefix(f.store, indexPrefix)
		list, err := f.store.Get(ctx, indexedKey)
		if err != nil {
			return err
		}
		for d, serial := (decoder{rest: list}), 0; len(d.rest) > 0; {
			if serial += d.number(); serial > 0 {
				x.indexed[uint64(serial)] = true
			}
		}
	}
	if x.pairs, err = multimap.Open(ctx, store); err == nil {
		x.pairs.CacheBytes = int(min(f.Memory/2, 1<<30))
		x.pairs.Keep = func(_ context.Context, p multimap.Pair) (bool, error) { return x.indexed[p.Value>>ordinalBits], nil }
	}
	return err
}

// enter adds blocks to the index. It saves the catalog before any answer is
// given, so that a later run knows what lookups may have seen. The index can follow later.
func (f *feed) enter(ctx context.Context, blocks []*block) error {
	x := &f.index
	if err := cmp.Or(f.putIndexed(ctx), f.flush(ctx)); err != nil {
		return err
	}
	for len(blocks) > 0 {
		n, count := 0, 0
		for ; n < len(blocks) && count <= int(f.Memory/64); n++ {
			count += blocks[n].Count
			x.indexed[blocks[n].Serial] = true
		}
		pairs, err := f.pairsOf(ctx, blocks[:n], count)
		if blocks = blocks[n:]; err != nil {
			return err
		}
		if err := cmp.Or(x.pairs.Update(ctx, pairs, nil), f.putIndexed(ctx)); err != nil {
			return err
		}
		if err := f.startFlush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// putIndexed stores the steps between the sorted serial numbers, after a 0 that keeps the list from being empty.
func (f *feed) putIndexed(ctx context.Context) error {
	list, last := []byte{0}, uint64(0)
	for _, serial := range slices.Sorted(maps.Keys(f.index.indexed)) {
		list, last = binary.AppendUvarint(list, serial-last), serial
	}
	return kv.Put(ctx, f.store, indexedKey, list)
}

// pairsOf returns the index's pairs for blocks with count records in all.
func (f *feed) pairsOf(ctx context.Context, blocks []*block, count int) ([]multimap.Pair, error) {
	const none = multimap.MaxValue // for a record without an id
	pairs := make([]multimap.Pair, count)
	var parts errgroup.Group
	rest := pairs
	for part := range slices.Chunk(blocks, len(blocks)/f.Workers+1) {
		into := rest
		for _, b := range part {
			rest = rest[b.Count:]
		}
		parts.Go(func() (err error) {
			var records []record
			for _, b := range part {
				if records, err = loadRecords(ctx, f.store, records, b); err != nil || len(records) != b.Count {
					return cmp.Or(err, errDamagedState)
				}
				for i := range records {
					if into[i].Value = none; records[i].id != "" {
						into[i] = multimap.Pair{Key: ledger.Key(records[i].id), Value: b.Serial<<ordinalBits | uint64(i)}
					}
				}
				into = into[b.Count:]
			}
			return nil
		})
	}
	err := parts.Wait()
	return slices.DeleteFunc(pairs, func(p multimap.Pair) bool { return p.Value == none }), err
}

// records returns a block's records, through a cache.
func (f *feed) records(ctx context.Context, b *block) ([]record, error) {
	const recordBytes = 112 // with its stored form
	x := &f.index
	x.cacheMu.Lock()
	records, ok := x.cache[b.Serial]
	x.cacheMu.Unlock()
	if ok {
		return records, nil
	}
	records, err := loadRecords(ctx, f.store, make([]record, 0, b.Count), b)
	if err != nil {
		return nil, err
	}
	x.cacheMu.Lock()
	defer x.cacheMu.Unlock()
	for serial, other := range x.cache {
		if x.cached <= f.Memory/2 {
			break
		}
		x.cached -= int64(len(other)) * recordBytes
		delete(x.cache, serial)
	}
	x.cached += int64(len(records)-len(x.cache[b.Serial])) * recordBytes
	x.cache[b.Serial] = records
	return records, nil
}
