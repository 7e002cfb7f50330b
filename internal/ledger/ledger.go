// Package ledger remembers which documents one transform has been given, and
// what each of them loaded. The task needs that to find the documents that
// vanished from a source, and those that a changed lookup affects.
//
// Every result takes the next ordinal, and only a document's latest is live.
// In the store:
//
//	h         the header
//	r<page>   the roster: ids and collections by ordinal
//	l<page>   a bitmap of the live ordinals
//	i...      multimap: hash of id -> ordinal, and more hash bits
//	d...      multimap: print of a loaded document -> ordinals (posting lists)
//	s...      multimap: key of a loaded id -> the prints that were loaded under it
package ledger

import (
	"context"
	"math/rand/v2"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/multimap"
)

// An index value is ordinal<<checkBits | check. With the key that makes 86 bits
// of a seeded hash, enough to stand for the id among billions of documents.
const (
	checkBits = 22
	checkMask = 1<<checkBits - 1
)

type header struct {
	Seed, Next uint64
}

// Ledger is one transform's record. It is not safe for concurrent use, and its
// store must be a buffer that is saved as a whole, after Flush.
type Ledger struct {
	store             kv.Store
	head              header
	index, deps, seen *multimap.Map
	live              bitmap
	roster            roster

	flushed   uint64 // head.Next at the last Flush
	added     []multimap.Pair
	deleted   []uint64
	displaced []multimap.Pair
	edges     edges
}

// Open reads the ledger that has store to itself.
func Open(ctx context.Context, store kv.Store) (*Ledger, error) {
	l := &Ledger{store: store, head: header{Seed: rand.Uint64()}, live: bitmap{store: store}}
	_, err := kv.GetJSON(ctx, store, "h", &l.head)
	if err != nil {
		return nil, err
	}
	l.flushed = l.head.Next
	for prefix, m := range map[string]**multimap.Map{"i": &l.index, "d": &l.deps, "s": &l.seen} {
		if *m, err = multimap.Open(ctx, kv.Prefix(store, prefix)); err != nil {
			return nil, err
		}
	}
	l.deps.Keep = func(ctx context.Context, p multimap.Pair) (bool, error) { return l.live.has(ctx, p.Value) }
	return l, l.roster.open(ctx, store, l.head.Next)
}

// Next returns the ordinal that the next document will get.
func (l *Ledger) Next() uint64 { return l.head.Next }

func (l *Ledger) pair(id string) multimap.Pair {
	h := xxh3.HashString128Seed(id, l.head.Seed)
	return multimap.Pair{Key: h.Hi, Value: l.head.Next<<checkBits | h.Lo&checkMask}
}

// Put records a new version of a document, with what it loaded.
func (l *Ledger) Put(id, collection string, loads []Load) {
	l.added = append(grown(l.added), l.pair(id))
	l.roster.add(l.head.Next, id, collection)
	if len(loads) > 0 {
		l.edges.add(uint32(l.head.Next-l.flushed), loads)
	}
	l.head.Next++
}

// Delete records that a document is gone.
func (l *Ledger) Delete(id string) {
	l.added = append(grown(l.added), l.pair(id))
	l.deleted = append(l.deleted, l.head.Next)
	l.roster.add(l.head.Next, "", "")
	l.head.Next++
}

// Displace records that the id now names a document that the transform does not
// read. If it named one that it did read, Flush returns that.
func (l *Ledger) Displace(id string) {
	if l.head.Next > 0 {
		l.displaced = append(l.displaced, l.pair(id))
	}
}

// Flush writes what was recorded, and retires the versions that it replaces. It
// returns the displaced documents, which stay live until they are deleted.
func (l *Ledger) Flush(ctx context.Context) ([]Entry, error) {
	if l.head.Next > l.flushed {
		for _, step := range []func(context.Context) error{l.flushDocuments, l.flushLoads} {
			if err := step(ctx); err != nil {
				return nil, err
			}
		}
		l.flushed = l.head.Next
		if err := kv.PutJSON(ctx, l.store, "h", l.head); err != nil {
			return nil, err
		}
	}
	return l.findDisplaced(ctx)
}

func (l *Ledger) flushDocuments(ctx context.Context) error {
	old, err := find(ctx, l.index, l.added)
	if err != nil {
		return err
	}
	if err := l.live.setRange(ctx, l.flushed, l.head.Next); err != nil {
		return err
	}
	dead := l.deleted
	var remove []multimap.Pair
	for i, p := range l.added {
		// Pairs are in order of key and then ordinal, so a later version follows an earlier one.
		for _, later := range l.added[i+1:] {
			if later.Key != p.Key {
				break
			}
			if sameID(later, p) {
				dead = append(dead, p.Value>>checkBits)
				break
			}
		}
		for len(old) > 0 && old[0].Key < p.Key {
			old = old[1:]
		}
		for j := 0; j < len(old) && old[j].Key == p.Key; j++ {
			if sameID(old[j], p) {
				dead, remove = append(dead, old[j].Value>>checkBits), append(remove, old[j])
			}
		}
	}
	if err := l.roster.flush(ctx, l.store, l.head.Next); err != nil {
		return err
	}
	if err := l.retire(ctx, dead); err != nil {
		return err
	}
	add := l.added
	if len(dead) > 0 {
		add = add[:0]
		for _, p := range l.added {
			if live, err := l.live.has(ctx, p.Value>>checkBits); err != nil {
				return err
			} else if live {
				add = append(add, p)
			}
		}
	}
	l.added, l.deleted = l.added[:0], nil
	if err := l.live.flush(ctx); err != nil {
		return err
	}
	return l.index.Update(ctx, add, remove)
}

func (l *Ledger) findDisplaced(ctx context.Context) ([]Entry, error) {
	rest := l.displaced
	l.displaced = l.displaced[:0]
	known, err := find(ctx, l.index, rest)
	if err != nil {
		return nil, err
	}
	var ordinals []uint64
	for _, p := range known {
		for rest[0].Key < p.Key {
			rest = rest[1:]
		}
		for i := 0; i < len(rest) && rest[i].Key == p.Key; i++ {
			if sameID(rest[i], p) && rest[i].Value > p.Value {
				ordinals = append(ordinals, p.Value>>checkBits)
				break
			}
		}
	}
	return l.entries(ctx, ordinals)
}

func sameID(a, b multimap.Pair) bool { return (a.Value^b.Value)&checkMask == 0 }

// find sorts pairs, and returns what m holds under their keys.
func find(ctx context.Context, m *multimap.Map, pairs []multimap.Pair) ([]multimap.Pair, error) {
	multimap.Sort(pairs)
	if m.Empty() {
		return nil, nil
	}
	keys := make([]uint64, len(pairs))
	for i, p := range pairs {
		keys[i] = p.Key
	}
	return m.Find(ctx, keys)
}
