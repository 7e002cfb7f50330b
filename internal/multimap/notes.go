package multimap

import (
	"bytes"
	"context"
	"iter"
	"slices"

	"github.com/etl/etl/internal/kv"
)

// Notes is a map from pairs to short notes, in the same runs as a [Map]. A new note replaces the old one.
type Notes struct{ m *Map }

// Noted is a pair and its note.
type Noted struct {
	Pair
	Note []byte
}

// OpenNotes is like [Open].
func OpenNotes(ctx context.Context, store kv.Store) (Notes, error) {
	m, err := Open(ctx, store)
	m.noted = true
	return Notes{m}, err
}

// Empty reports whether the map is sure to hold nothing.
func (n Notes) Empty() bool { return n.m.Empty() }

// Put takes pairs in rising order, and copies their notes. An empty note removes its pair.
func (n Notes) Put(ctx context.Context, notes iter.Seq2[Pair, []byte]) error {
	w := n.m.newRun()
	for pair, note := range notes {
		w.add(item{Pair: pair, dead: len(note) == 0}, note)
	}
	return n.m.finish(ctx, w)
}

// Find returns every pair whose key is in keys, in order. keys must be sorted and may repeat.
func (n Notes) Find(ctx context.Context, keys []uint64) ([]Noted, error) {
	var found []Noted
	err := n.m.probe(ctx, keys, func(it item, note []byte) { found = append(found, Noted{it.Pair, bytes.Clone(note)}) })
	// Of equal pairs, the one from the newest run comes first and stays.
	slices.SortStableFunc(found, func(a, b Noted) int { return compare(a.Pair, b.Pair) })
	found = slices.CompactFunc(found, func(a, b Noted) bool { return a.Pair == b.Pair })
	return slices.DeleteFunc(found, func(f Noted) bool { return len(f.Note) == 0 }), err
}
