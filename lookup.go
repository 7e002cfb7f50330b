package etl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/tape"
)

// lookupCache holds looked-up documents for all workers. The feed's reader drops
// an entry before any worker sees the change to it, or any change after that one.
type lookupCache struct {
	feed   Lookuper // nil if the source has no lookups
	cfg    *Config
	budget int
	seed   uint64

	used atomic.Bool
	// asked has a bit for each key ever requested, so that the reader can pass over the rest without the lock.
	asked [1 << 14]atomic.Uint64
	// sweeps counts evictions, at which workers let go of their own references.
	sweeps atomic.Uint64
	// drops counts the times that entries went stale, so that workers need not look while it stands still.
	drops atomic.Uint64

	mu          sync.Mutex
	entries     map[uint64][]*lookupEntry
	size        int
	collections map[string]bool
}

type lookupEntry struct {
	id    string
	size  int
	stale atomic.Bool
	ready chan struct{} // closed once the fields below are set

	doc     *Document
	load    ledger.Load
	bad     error // the document cannot be read, which fails those that load it
	failure error // the source failed
}

func newLookupCache(feed Feed, cfg *Config) *lookupCache {
	lookuper, _ := feed.(Lookuper)
	return &lookupCache{
		feed: lookuper, cfg: cfg, budget: int(cfg.Memory / 8), seed: rand.Uint64(),
		entries: map[uint64][]*lookupEntry{}, collections: map[string]bool{},
	}
}

func (c *lookupCache) bit(key uint64) (*atomic.Uint64, uint64) {
	return &c.asked[key>>6%uint64(len(c.asked))], 1 << (key % 64)
}

// get enters the id before it asks the source, so that a change which overtakes the answer finds it.
func (c *lookupCache) get(ctx context.Context, id string) *lookupEntry {
	key := ledger.Key(id)
	word, bit := c.bit(key)
	word.Or(bit)
	c.used.Store(true)

	c.mu.Lock()
	for _, e := range c.entries[key] {
		if e.id == id {
			c.mu.Unlock()
			<-e.ready
			return e
		}
	}
	e := &lookupEntry{id: strings.Clone(id), ready: make(chan struct{}), load: ledger.Load{Key: key}}
	c.entries[key] = append(c.entries[key], e)
	c.mu.Unlock()

	size := c.fetch(ctx, e)
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.doc != nil {
		c.collections[e.doc.Collection] = true
	}
	if !e.stale.Load() {
		e.size = size
		c.size += size
	}
	if c.size > c.budget {
		c.evict(c.budget * 3 / 4)
	}
	return e
}

// fetch fills e and returns about how much memory that took.
func (c *lookupCache) fetch(ctx context.Context, e *lookupEntry) int {
	const overhead = 600 // the entry, and the workers' views of it
	defer close(e.ready)
	e.failure = errors.New("lookup: the source panicked")
	docs, err := c.lookup(ctx, []string{e.id})
	if e.failure = err; err != nil {
		return 0
	}
	if docs[0] == nil {
		e.load.Print = ledger.Print(e.id, nil)
		return overhead + len(e.id)
	}
	// The copies keep the cache from pinning the source's buffers.
	d := docs[0]
	e.doc = &Document{
		ID: strings.Clone(d.ID), Collection: strings.Clone(d.Collection), Revision: strings.Clone(d.Revision),
		Modified: d.Modified, JSON: bytes.Clone(d.JSON),
	}
	e.load.Print = ledger.Print(d.ID, d.JSON)
	parser := tape.Parser{MaxDepth: c.cfg.MaxDepth}
	if err := e.doc.parse(&parser, c.cfg.MaxDocumentBytes); err != nil {
		e.bad, e.doc.JSON = fmt.Errorf("load %q: %w", e.id, err), nil
	}
	return overhead + len(e.doc.JSON) + parser.Size()
}

// lookup asks the source, past the cache.
func (c *lookupCache) lookup(ctx context.Context, ids []string) ([]*Document, error) {
	if c.feed == nil {
		return nil, Permanent(ErrNoLookup)
	}
	docs, err := c.feed.Lookup(ctx, ids)
	if err != nil {
		return nil, fmt.Errorf("lookup: %w", err)
	}
	if len(docs) != len(ids) {
		return nil, Permanent(fmt.Errorf("lookup: the source gave %d answers for %d ids", len(docs), len(ids)))
	}
	return docs, nil
}

// evict drops entries in the map's random order until size is at most limit; all of them if it is negative.
func (c *lookupCache) evict(limit int) {
	for key := range c.entries {
		if c.size <= limit {
			break
		}
		c.drop(key)
	}
	c.sweeps.Add(1)
}

func (c *lookupCache) drop(key uint64) {
	for _, e := range c.entries[key] {
		e.stale.Store(true)
		c.drops.Add(1)
		c.size -= e.size
	}
	delete(c.entries, key)
}

// invalidate drops the entries under a key, and reports whether it may ever have had any.
func (c *lookupCache) invalidate(key uint64) bool {
	if word, bit := c.bit(key); word.Load()&bit == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(key)
	return true
}

func (c *lookupCache) invalidateAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evict(-1)
}

// mergeCollections adds those that lookups have found documents in.
func (c *lookupCache) mergeCollections(known []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.collections)) {
		if !containsFold(known, name) {
			known = append(known, name)
		}
	}
	clear(c.collections)
	return known
}
