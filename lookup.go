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
	entries     map[uint64]*lookupEntry // by ledger.Key, chained
	size        int
	largest     int // the size of the largest entry so far
	collections map[string]bool
}

type lookupEntry struct {
	next  *lookupEntry
	id    string
	size  int
	stale atomic.Bool
	ready sync.WaitGroup // done once the fields below are set

	found   bool
	doc     Document
	load    ledger.Load
	bad     error // the document cannot be read, which fails those that load it
	failure error // the source failed
}

// entryBytes is an entry's memory without its document's text and tape.
const entryBytes = 320

func newLookupCache(feed Feed, cfg *Config) *lookupCache {
	lookuper, _ := feed.(Lookuper)
	return &lookupCache{
		feed: lookuper, cfg: cfg, budget: int(cfg.Memory / 8), seed: rand.Uint64(),
		entries: map[uint64]*lookupEntry{}, collections: map[string]bool{},
	}
}

func (c *lookupCache) bit(key uint64) (*atomic.Uint64, uint64) {
	return &c.asked[key>>6%uint64(len(c.asked))], 1 << (key % 64)
}

var errLookupPanicked = errors.New("lookup: the source panicked")

// errGuessFailed is the failure of an entry that was fetched on a guess. Whoever really wants it asks again.
var errGuessFailed = errors.New("lookup: a guess failed")

// get returns an id's entry. If that has to be fetched, and guess is not nil, the
// ids that guess gives come in the same call.
func (c *lookupCache) get(ctx context.Context, id string, scratch *tape.Parser, guess func() []string) *lookupEntry {
	for {
		c.mu.Lock()
		e, isNew := c.enter(id)
		c.mu.Unlock()
		if isNew {
			c.fetch(ctx, e, scratch, guess)
		}
		if e.ready.Wait(); !errors.Is(e.failure, errGuessFailed) {
			return e
		}
		guess = nil
	}
}

// enter adds an id before the source is asked, so that a change which overtakes the answer finds it.
func (c *lookupCache) enter(id string) (e *lookupEntry, isNew bool) {
	key := ledger.Key(id)
	first := c.entries[key]
	for e = first; e != nil; e = e.next {
		if e.id == id {
			return e, false
		}
	}
	word, bit := c.bit(key)
	word.Or(bit)
	c.used.Store(true)
	e = &lookupEntry{next: first, id: strings.Clone(id), load: ledger.Load{Key: key}}
	e.ready.Add(1)
	c.entries[key] = e
	return e, true
}

func (c *lookupCache) fetch(ctx context.Context, wanted *lookupEntry, scratch *tape.Parser, guess func() []string) {
	entries, ids := []*lookupEntry{wanted}, []string{wanted.id}
	if guess != nil {
		guesses := guess()
		c.mu.Lock()
		for _, id := range guesses {
			if len(ids)*c.largest > c.budget/4/c.cfg.Workers {
				break
			}
			if e, isNew := c.enter(id); isNew {
				entries, ids = append(entries, e), append(ids, e.id)
			}
		}
		c.mu.Unlock()
	}
	sizes, err := make([]int, len(ids)), errLookupPanicked
	defer func() { c.settle(entries, sizes, err) }()
	docs, err := c.lookup(ctx, ids)
	if len(ids) == 1 && errors.Is(err, ErrBadLookup) {
		wanted.bad, wanted.load.Print, sizes[0], err = err, ledger.Print(wanted.id, []byte{0}), entryBytes, nil
	}
	for i, doc := range docs {
		sizes[i] = entries[i].fill(doc, scratch, c.cfg)
	}
}

// settle publishes the outcome of a fetch.
func (c *lookupCache) settle(entries []*lookupEntry, sizes []int, err error) {
	if err != nil && len(entries) > 1 {
		err = errGuessFailed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, e := range entries {
		if e.failure = err; err != nil {
			c.drop(e.load.Key)
		} else if e.found && (i == 0 || e.doc.Collection != entries[i-1].doc.Collection) {
			c.collections[e.doc.Collection] = true
		}
		if c.largest = max(c.largest, sizes[i]); !e.stale.Load() {
			e.size = sizes[i]
			c.size += e.size
		}
		e.ready.Done()
	}
	if c.size > c.budget {
		c.evict(c.budget * 3 / 4)
	}
}

// fill takes the source's answer, and returns the entry's size.
func (e *lookupEntry) fill(d *Document, scratch *tape.Parser, cfg *Config) int {
	if d == nil {
		e.load.Print = ledger.Print(e.id, nil)
		return entryBytes + len(e.id)
	}
	e.found, e.load.Print = true, ledger.Print(d.ID, d.JSON)
	// The copies keep the cache from pinning the source's buffers.
	names := strings.Join([]string{d.ID, d.Collection, d.Revision}, "")
	id, collection := len(d.ID), len(d.ID)+len(d.Collection)
	e.doc = Document{ID: names[:id], Collection: names[id:collection], Revision: names[collection:], Modified: d.Modified, JSON: bytes.Clone(d.JSON)}
	scratch.Reset()
	scratch.MaxDepth = cfg.MaxDepth
	if err := e.doc.parse(scratch, cfg.MaxDocumentBytes); err != nil {
		e.bad, e.doc.JSON = fmt.Errorf("load %q: %w", e.id, err), nil
		return entryBytes + len(names)
	}
	root, size := tape.Node(e.doc.Root).Detach()
	e.doc.Root = Node(root)
	return entryBytes + len(names) + len(d.JSON) + size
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
	for e := c.entries[key]; e != nil; e = e.next {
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
