package docindex

import (
	"bytes"
	"context"
	"encoding/binary"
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

// An id page lists idPageSize ordinals. Each is written as:
//
//   - a byte: how much of its id is the same as the start of the previous id;
//   - a varint: twice the length of the rest, plus one if the collection changes here;
//   - the rest of the id;
//   - if the collection changes, its length as a varint and its name.
//
// Two zero bytes stand for an ordinal without a document.
const idPageSize = 256

func idPageKey(ordinal uint64) string { return kv.Key("r", ordinal/idPageSize) }

// idWriter builds the newest id pages.
type idWriter struct {
	page       []byte
	last       []byte // the latest id, as far as this process wrote it
	collection string
	named      bool // whether this page has stated collection
	full       map[string][]byte
}

func (r *idWriter) open(ctx context.Context, store kv.Store, next uint64) error {
	page, err := store.Get(ctx, idPageKey(next))
	r.page, r.full = bytes.Clone(page), map[string][]byte{}
	return err
}

func (r *idWriter) add(ordinal uint64, id, collection string) {
	r.append(id, collection)
	if ordinal%idPageSize == idPageSize-1 {
		r.full[idPageKey(ordinal)] = bytes.Clone(r.page)
		r.page, r.last, r.named = r.page[:0], r.last[:0], false
	}
}

func (r *idWriter) append(id, collection string) {
	if id == "" {
		r.page = append(r.page, 0, 0)
		return
	}
	shared := 0
	limit := min(len(id), len(r.last), 255)
	for shared < limit && id[shared] == r.last[shared] {
		shared++
	}
	rest, head := id[shared:], uint64(len(id)-shared)<<1
	if !r.named || collection != r.collection {
		head |= 1
	}
	r.page = append(r.page, byte(shared))
	r.page = binary.AppendUvarint(r.page, head)
	r.page = append(r.page, rest...)
	r.last = append(r.last[:shared], rest...)
	if head&1 != 0 {
		r.page = append(binary.AppendUvarint(r.page, uint64(len(collection))), collection...)
		r.collection, r.named = strings.Clone(collection), true
	}
}

func (r *idWriter) flush(ctx context.Context, store kv.Store, next uint64) error {
	r.full[idPageKey(next)] = bytes.Clone(r.page)
	defer clear(r.full)
	return store.Apply(ctx, r.full)
}

// readPage calls visit for each ordinal of the page that holds ordinal, live or not.
func (x *Index) readPage(ctx context.Context, ordinal uint64, visit func(ordinal uint64, id, collection []byte)) error {
	page, err := x.store.Get(ctx, idPageKey(ordinal))
	if err != nil {
		return err
	}
	var id, collection []byte
	for ordinal -= ordinal % idPageSize; len(page) > 0; ordinal++ {
		shared := int(page[0])
		head, n := binary.Uvarint(page[1:])
		if n <= 0 || shared > len(id) || head>>1 > uint64(len(page)-1-n) {
			return damaged(ordinal)
		}
		rest := page[1+n:][:head>>1]
		page = page[1+n+len(rest):]
		if shared == 0 && head == 0 { // a gap, which leaves the last id standing
			visit(ordinal, nil, nil)
			continue
		}
		id = append(id[:shared], rest...)
		if head&1 != 0 {
			size, n := binary.Uvarint(page)
			if n <= 0 || size > uint64(len(page)-n) {
				return damaged(ordinal)
			}
			collection, page = page[n:n+int(size)], page[n+int(size):]
		}
		visit(ordinal, id, collection)
	}
	return nil
}

func damaged(ordinal uint64) error {
	return kv.Damaged("the record of document number %d cannot be read", ordinal)
}

// Entries returns the live ones of some ordinals, in order. It sorts the ordinals in place.
func (x *Index) Entries(ctx context.Context, ordinals []uint64) ([]Entry, error) {
	slices.Sort(ordinals)
	var live []uint64
	for _, ordinal := range slices.Compact(ordinals) {
		ok, err := x.live.has(ctx, ordinal)
		if err != nil {
			return nil, err
		}
		if ok {
			live = append(live, ordinal)
		}
	}
	found := make([]Entry, 0, len(live))
	for len(found) < len(live) {
		before := len(found)
		err := x.readPage(ctx, live[before], func(ordinal uint64, id, collection []byte) {
			if len(found) < len(live) && live[len(found)] == ordinal {
				found = append(found, Entry{ordinal, string(id), string(collection)})
			}
		})
		if err != nil {
			return nil, err
		}
		if len(found) == before {
			return nil, damaged(live[before])
		}
	}
	return found, nil
}

// Range returns up to limit of the live, flushed documents with ordinals in
// [from, below), and where to go on; next >= below is the end.
func (x *Index) Range(ctx context.Context, from, below uint64, limit int) (docs []Entry, next uint64, err error) {
	var ordinals []uint64
	for next = from; next < below && len(ordinals) < limit; {
		word, err := x.live.word(ctx, next)
		if err != nil {
			return nil, 0, err
		}
		rest := *word >> (next % 64)
		if rest&1 != 0 {
			ordinals = append(ordinals, next)
		}
		next += min(uint64(bits.TrailingZeros64(rest&^1)), 64-next%64)
	}
	docs, err = x.Entries(ctx, ordinals)
	return docs, next, err
}

// retire clears ordinals' live bits. A full page is written again without its
// dead ids each time that it shrinks to a quarter, which keeps the id pages within
// a small multiple of the live documents at little cost per update.
func (x *Index) retire(ctx context.Context, dead []uint64) error {
	slices.Sort(dead)
	// The page that was last may have filled up since it lost entries.
	if first := x.flushed; first%idPageSize != 0 {
		if err := x.shrink(ctx, first, idPageSize); err != nil {
			return err
		}
	}
	for len(dead) > 0 {
		first := dead[0]
		before, err := x.live.countPage(ctx, first, idPageSize)
		if err != nil {
			return err
		}
		for ; len(dead) > 0 && dead[0]/idPageSize == first/idPageSize; dead = dead[1:] {
			if err := x.live.clear(ctx, dead[0]); err != nil {
				return err
			}
		}
		if err := x.shrink(ctx, first, before); err != nil {
			return err
		}
		if err := x.dropOutcomes(ctx, first); err != nil {
			return err
		}
	}
	return nil
}

// shrink writes an id page again if it has lost enough since it had before live ordinals.
func (x *Index) shrink(ctx context.Context, ordinal uint64, before int) error {
	level := func(live int) int { return (bits.Len(uint(live)) + 1) / 2 }
	after, err := x.live.countPage(ctx, ordinal, idPageSize)
	if err != nil || ordinal/idPageSize == x.head.Next/idPageSize || level(after) == level(min(before, idPageSize-1)) {
		return err
	}
	var r idWriter
	if after > 0 {
		err = x.readPage(ctx, ordinal, func(ordinal uint64, id, collection []byte) {
			// countPage has just loaded this part of the bitmap, so has cannot fail.
			if live, _ := x.live.has(ctx, ordinal); !live {
				id = nil
			}
			r.append(string(id), string(collection))
		})
		if err != nil {
			return err
		}
	}
	return kv.Put(ctx, x.store, idPageKey(ordinal), r.page)
}
