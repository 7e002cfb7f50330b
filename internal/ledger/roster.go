package ledger

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/etl/etl/internal/kv"
)

// Entry is a live document.
type Entry struct {
	Ordinal        uint64
	ID, Collection string
}

// A roster page lists pageSize ordinals. Each is a byte with the length of what
// its id shares with the start of the last one, a varint of len(rest)<<1 | c, and
// the rest. If c is set, a varint length and a collection follow, which holds from there on.
const pageSize = 256

func pageKey(ordinal uint64) string { return kv.Key("r", ordinal/pageSize) }

// roster builds the newest pages.
type roster struct {
	page       []byte
	last       []byte // the latest id, as far as this process wrote it
	collection string
	named      bool // whether this page has stated collection
	full       map[string][]byte
}

func (r *roster) open(ctx context.Context, store kv.Store, next uint64) error {
	page, err := store.Get(ctx, pageKey(next))
	r.page, r.full = bytes.Clone(page), map[string][]byte{}
	return err
}

func (r *roster) add(ordinal uint64, id, collection string) {
	r.append(id, collection)
	if ordinal%pageSize == pageSize-1 {
		r.full[pageKey(ordinal)] = bytes.Clone(r.page)
		r.page, r.last, r.named = r.page[:0], r.last[:0], false
	}
}

func (r *roster) append(id, collection string) {
	if id == "" {
		r.page = append(r.page, 0, 0)
		return
	}
	shared := 0
	for limit := min(len(id), len(r.last), 255); shared < limit && id[shared] == r.last[shared]; {
		shared++
	}
	rest, head := id[shared:], uint64(len(id)-shared)<<1
	if !r.named || collection != r.collection {
		head |= 1
	}
	r.page, r.last = append(binary.AppendUvarint(append(r.page, byte(shared)), head), rest...), append(r.last[:shared], rest...)
	if head&1 != 0 {
		r.page = append(binary.AppendUvarint(r.page, uint64(len(collection))), collection...)
		r.collection, r.named = strings.Clone(collection), true
	}
}

func (r *roster) flush(ctx context.Context, store kv.Store, next uint64) error {
	r.full[pageKey(next)] = bytes.Clone(r.page)
	defer clear(r.full)
	return store.Apply(ctx, r.full)
}

// readPage calls visit for each ordinal of the page that holds ordinal, live or not.
func (l *Ledger) readPage(ctx context.Context, ordinal uint64, visit func(ordinal uint64, id, collection []byte)) error {
	page, err := l.store.Get(ctx, pageKey(ordinal))
	if err != nil {
		return err
	}
	if page == nil {
		return fmt.Errorf("the state is damaged: document number %d is missing", ordinal)
	}
	var id, collection []byte
	for ordinal -= ordinal % pageSize; len(page) > 0; ordinal++ {
		head, n := binary.Uvarint(page[1:])
		shared, end := int(page[0]), 1+n+int(head>>1)
		if shared == 0 && head == 0 { // a gap, which leaves the last id standing
			page = page[end:]
			visit(ordinal, nil, nil)
			continue
		}
		id, page = append(id[:shared], page[1+n:end]...), page[end:]
		if head&1 != 0 {
			size, n := binary.Uvarint(page)
			collection, page = page[n:n+int(size)], page[n+int(size):]
		}
		visit(ordinal, id, collection)
	}
	return nil
}

// entries returns the live ones of some ordinals, in order.
func (l *Ledger) entries(ctx context.Context, ordinals []uint64) ([]Entry, error) {
	slices.Sort(ordinals)
	var live []uint64
	for _, ordinal := range slices.Compact(ordinals) {
		if ok, err := l.live.has(ctx, ordinal); err != nil {
			return nil, err
		} else if ok {
			live = append(live, ordinal)
		}
	}
	found := make([]Entry, 0, len(live))
	for len(found) < len(live) {
		before := len(found)
		err := l.readPage(ctx, live[before], func(ordinal uint64, id, collection []byte) {
			if len(found) < len(live) && live[len(found)] == ordinal {
				found = append(found, Entry{ordinal, string(id), string(collection)})
			}
		})
		if err != nil {
			return nil, err
		}
		if len(found) == before {
			return nil, fmt.Errorf("the state is damaged: document number %d is cut off", live[before])
		}
	}
	return found, nil
}

// Range returns up to limit of the live, flushed documents with ordinals in
// [from, below), and where to go on; next >= below is the end.
func (l *Ledger) Range(ctx context.Context, from, below uint64, limit int) (docs []Entry, next uint64, err error) {
	var ordinals []uint64
	for next = from; next < below && len(ordinals) < limit; {
		word, err := l.live.word(ctx, next)
		if err != nil {
			return nil, 0, err
		}
		rest := *word >> (next % 64)
		if rest&1 != 0 {
			ordinals = append(ordinals, next)
		}
		next += min(uint64(bits.TrailingZeros64(rest&^1)), 64-next%64)
	}
	docs, err = l.entries(ctx, ordinals)
	return docs, next, err
}

// retire clears ordinals' live bits. A full page is written again without its
// dead ids each time that it shrinks to a quarter, which keeps the roster within
// a small multiple of the live documents at little cost per update.
func (l *Ledger) retire(ctx context.Context, dead []uint64) error {
	slices.Sort(dead)
	// The page that was last may have filled up since it lost entries.
	if first := l.flushed; first%pageSize != 0 {
		if err := l.shrink(ctx, first, pageSize); err != nil {
			return err
		}
	}
	for len(dead) > 0 {
		first := dead[0]
		before, err := l.live.count(ctx, first)
		if err != nil {
			return err
		}
		for ; len(dead) > 0 && dead[0]/pageSize == first/pageSize; dead = dead[1:] {
			if err := l.live.clear(ctx, dead[0]); err != nil {
				return err
			}
		}
		if err := l.shrink(ctx, first, before); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) shrink(ctx context.Context, ordinal uint64, before int) error {
	level := func(live int) int { return (bits.Len(uint(live)) + 1) / 2 }
	after, err := l.live.count(ctx, ordinal)
	if err != nil || ordinal/pageSize == l.head.Next/pageSize || level(after) == level(min(before, pageSize-1)) {
		return err
	}
	var r roster
	if after > 0 {
		err = l.readPage(ctx, ordinal, func(ordinal uint64, id, collection []byte) {
			// count has just loaded this part of the bitmap, so has cannot fail.
			if live, _ := l.live.has(ctx, ordinal); !live {
				id = nil
			}
			r.append(string(id), string(collection))
		})
		if err != nil {
			return err
		}
	}
	return kv.Put(ctx, l.store, pageKey(ordinal), r.page)
}
