package deadletter

import (
	"bytes"
	"context"
	"encoding/gob"
	"iter"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/multimap"
)

// A page is a gob of []Letter, compressed. It is closed when it passes this size
// before compression, which bounds the work of removing one letter.
const maxPageBytes = 128 << 10

func pageKey(version uint64) string { return kv.Key("p", version) }

func (l *Letter) size() int {
	const fixed = 200
	c := &l.Change
	return fixed + len(l.Cause) + len(c.ID) + len(c.Collection) + len(c.Revision) + len(c.JSON) + len(c.Place) + len(c.Err)
}

// clone lets go of the source's buffers, which may be used again.
func (l Letter) clone() Letter {
	c := &l.Change
	for _, text := range []*string{&l.Cause, &c.ID, &c.Collection, &c.Revision, &c.Place, &c.Err} {
		*text = strings.Clone(*text)
	}
	c.JSON = bytes.Clone(c.JSON)
	return l
}

func (l *Log) finishPage(ctx context.Context) error {
	if len(l.page) == 0 {
		return nil
	}
	page := l.page
	l.page, l.pageBytes = nil, 0
	return l.writePage(ctx, pageKey(page[len(page)-1].Version), page)
}

func (l *Log) writePage(ctx context.Context, key string, letters []Letter) error {
	if len(letters) == 0 {
		return kv.Put(ctx, l.store, key, nil)
	}
	var plain bytes.Buffer
	if err := gob.NewEncoder(&plain).Encode(letters); err != nil {
		return err
	}
	// The encoder's result has room for the worst case, which the store would keep alive.
	return kv.Put(ctx, l.store, key, bytes.Clone(s2.EncodeBetter(nil, plain.Bytes())))
}

// readPage returns the page that holds a version, or else the next one. Its key is empty if there is none.
func (l *Log) readPage(ctx context.Context, version uint64) (key string, letters []Letter, err error) {
	var plain []byte
	var bad error
	err = l.store.Scan(ctx, pageKey(version), kv.End("p"), func(found string, page []byte) bool {
		key = found
		plain, bad = s2.Decode(nil, page)
		return false
	})
	if err != nil || key == "" {
		return "", nil, err
	}
	if bad == nil {
		bad = gob.NewDecoder(bytes.NewReader(plain)).Decode(&letters)
	}
	if bad != nil {
		return "", nil, kv.Damaged("the dead letters up to version %d cannot be read: %w", kv.Number(key), bad)
	}
	return key, letters, nil
}

// removeFromPages takes letters in order of version.
func (l *Log) removeFromPages(ctx context.Context, ended []multimap.Pair) error {
	for len(ended) > 0 {
		key, letters, err := l.readPage(ctx, ended[0].Number())
		if err != nil {
			return err
		}
		before := len(ended)
		letters = slices.DeleteFunc(letters, func(letter Letter) bool {
			if len(ended) == 0 || letter.Version != ended[0].Number() {
				return false
			}
			if l.OnRemove != nil {
				l.OnRemove(&letter)
			}
			ended = ended[1:]
			return true
		})
		if len(ended) == before {
			return kv.Damaged("the dead letter of version %d is missing", ended[0].Number())
		}
		if err := l.writePage(ctx, key, letters); err != nil {
			return err
		}
	}
	return nil
}

// After yields the flushed letters with a version above the one given, oldest
// first. It reads a page at a time, so the store may change in between.
func (l *Log) After(ctx context.Context, version uint64) iter.Seq2[*Letter, error] {
	return func(yield func(*Letter, error) bool) {
		for {
			key, letters, err := l.readPage(ctx, version+1)
			if err != nil {
				yield(nil, err)
			}
			if key == "" {
				return
			}
			for i := range letters {
				if letters[i].Version > version && !yield(&letters[i], nil) {
					return
				}
			}
			version = kv.Number(key)
		}
	}
}
