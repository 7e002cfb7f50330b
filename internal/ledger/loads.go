package ledger

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/multimap"
)

// Load is one state of a loaded id. Comparing prints rather than times tells a
// real change from the feed merely reaching a version that was looked up ahead of it.
type Load struct {
	Key   uint64 // from Key
	Print uint64 // from Print
}

// Key hashes an id so that ids which differ only in case or quotes agree, since a source may answer one with the other.
func Key(id string) uint64 {
	var buf [64]byte
	folded, all := buf[:0], byte(0)
	for i := range len(id) {
		if id[i] != '"' {
			folded, all = append(folded, id[i]|0x20), all|id[i]
		}
	}
	if all >= utf8.RuneSelf {
		return xxh3.HashString(strings.ToLower(strings.ToUpper(strings.ReplaceAll(id, `"`, ""))))
	}
	return xxh3.Hash(folded)
}

// Print hashes a document. A nil body stands for its absence.
func Print(id string, body []byte) uint64 {
	if body == nil {
		return Key(id) & multimap.MaxValue
	}
	return (xxh3.Hash(body) ^ xxh3.HashString(id)) & multimap.MaxValue
}

// posting is the ordinals that loaded one print, as varint steps.
type posting struct {
	key, last uint64
	steps     []byte
}

func (l *Ledger) post(load Load) {
	p := l.postings[load.Print]
	if p == nil {
		p = &posting{key: load.Key}
		l.postings[load.Print] = p
	}
	p.steps = binary.AppendUvarint(p.steps, l.head.Next-p.last)
	p.last = l.head.Next
}

func (l *Ledger) flushLoads(ctx context.Context) error {
	prints := slices.Sorted(maps.Keys(l.postings))
	seen := make([]multimap.Pair, 0, len(prints))
	err := l.deps.AddSorted(ctx, func(yield func(multimap.Pair) bool) {
		for _, loaded := range prints {
			p := l.postings[loaded]
			seen = append(seen, multimap.Pair{Key: p.key, Value: loaded})
			for ordinal, rest := uint64(0), p.steps; len(rest) > 0; {
				step, n := binary.Uvarint(rest)
				ordinal, rest = ordinal+step, rest[n:]
				if !yield(multimap.Pair{Key: loaded, Value: ordinal}) {
					return
				}
			}
		}
	})
	if err != nil {
		return err
	}
	clear(l.postings)
	return l.seen.Update(ctx, seen, nil)
}

// HasLoads reports whether any flushed document may have loaded another.
func (l *Ledger) HasLoads() bool { return !l.seen.Empty() }

// Stale takes the new states of changed documents, as (Key, Print) pairs, and
// returns the other prints that were loaded under those keys. It returns each
// once, so the caller must see to their Dependants.
func (l *Ledger) Stale(ctx context.Context, changed []multimap.Pair) ([]uint64, error) {
	loaded, err := find(ctx, l.seen, changed)
	if err != nil {
		return nil, err
	}
	var stale []multimap.Pair
	var prints []uint64
	for _, p := range loaded {
		for changed[0].Key < p.Key {
			changed = changed[1:]
		}
		for i := 0; i < len(changed) && changed[i].Key == p.Key; i++ {
			if changed[i].Value != p.Value {
				stale, prints = append(stale, p), append(prints, p.Value)
				break
			}
		}
	}
	return prints, l.seen.Update(ctx, nil, stale)
}

// Dependants returns up to limit of the live documents with ordinals in
// [from, below) that loaded a print, and where to go on; next >= below is the end.
func (l *Ledger) Dependants(ctx context.Context, loaded, from, below uint64, limit int) (docs []Entry, next uint64, err error) {
	ordinals, next, _, err := l.deps.Values(ctx, loaded, from, limit)
	if err != nil {
		return nil, 0, err
	}
	end, _ := slices.BinarySearch(ordinals, below)
	docs, err = l.entries(ctx, ordinals[:end])
	return docs, next, err
}
