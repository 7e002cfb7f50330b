package docindex

import (
	"context"
	"encoding/binary"
	"math/bits"

	"github.com/etl/etl/internal/kv"
)

// A bitmap page is little-endian words. One without a set bit is not stored.
const (
	bitmapWords = 256
	bitmapBits  = 64 * bitmapWords
)

type bitmapPage struct {
	number uint64
	words  [bitmapWords]uint64
	dirty  bool
}

// bitmap is a set of ordinals. It caches the pages used since the last flush.
type bitmap struct {
	store kv.Store
	pages map[uint64]*bitmapPage
	last  *bitmapPage // the page of the latest call to word
}

func (b *bitmap) word(ctx context.Context, ordinal uint64) (*uint64, error) {
	number := ordinal / bitmapBits
	if b.last == nil || b.last.number != number {
		page := b.pages[number]
		if page == nil {
			data, err := b.store.Get(ctx, kv.Key("l", number))
			if err != nil {
				return nil, err
			}
			page = &bitmapPage{number: number}
			for i := range min(len(data)/8, bitmapWords) {
				page.words[i] = binary.LittleEndian.Uint64(data[8*i:])
			}
			if b.pages == nil {
				b.pages = map[uint64]*bitmapPage{}
			}
			b.pages[number] = page
		}
		b.last = page
	}
	return &b.last.words[ordinal%bitmapBits/64], nil
}

func (b *bitmap) has(ctx context.Context, ordinal uint64) (bool, error) {
	word, err := b.word(ctx, ordinal)
	return err == nil && *word>>(ordinal%64)&1 != 0, err
}

func (b *bitmap) setRange(ctx context.Context, from, below uint64) error {
	for from < below {
		word, err := b.word(ctx, from)
		if err != nil {
			return err
		}
		n := min(64-from%64, below-from)
		*word |= (1<<n - 1) << (from % 64)
		b.last.dirty = true
		from += n
	}
	return nil
}

func (b *bitmap) clear(ctx context.Context, ordinal uint64) error {
	word, err := b.word(ctx, ordinal)
	if err == nil {
		*word &^= 1 << (ordinal % 64)
		b.last.dirty = true
	}
	return err
}

// count returns the number of set bits in [from, below).
func (b *bitmap) count(ctx context.Context, from, below uint64) (int, error) {
	count := 0
	for from < below {
		word, err := b.word(ctx, from)
		if err != nil {
			return 0, err
		}
		n := min(64-from%64, below-from)
		count += bits.OnesCount64(*word >> (from % 64) & (1<<n - 1))
		from += n
	}
	return count, nil
}

// countPage returns the number of set bits on the page of the given size that holds ordinal.
func (b *bitmap) countPage(ctx context.Context, ordinal, size uint64) (int, error) {
	first := ordinal - ordinal%size
	return b.count(ctx, first, first+size)
}

func (b *bitmap) flush(ctx context.Context) error {
	writes := map[string][]byte{}
	for number, page := range b.pages {
		if !page.dirty {
			continue
		}
		var data []byte
		if page.words != [bitmapWords]uint64{} {
			for _, word := range page.words {
				data = binary.LittleEndian.AppendUint64(data, word)
			}
		}
		writes[kv.Key("l", number)] = data
	}
	b.pages, b.last = nil, nil
	return b.store.Apply(ctx, writes)
}
