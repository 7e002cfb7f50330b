package lookup

import (
	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/multimap"
)

// Change is the new state of an id that may have been loaded.
type Change struct {
	docindex.Load
	id uint64 // a hash that tells apart the ids with one Key
}

// Watching reports whether changes must be passed to Invalidate. If not, any
// lookup from here on is newer than the changes that have been read.
func (c *Cache) Watching() bool { return c.cfg.LoadedBefore || c.used.Load() }

// Invalidate drops an id's entry. If the id may ever have been loaded, it appends
// the change to changes. A nil body means that the document has gone.
func (c *Cache) Invalidate(changes []Change, id string, body []byte) []Change {
	key := docindex.Key(id)
	word, bit := c.askedBit(key)
	if word.Load()&bit != 0 {
		c.mu.Lock()
		c.drop(key)
		c.mu.Unlock()
	} else if !c.cfg.LoadedBefore {
		return changes
	}
	load := docindex.Load{Key: key, Content: docindex.ContentHash(id, body)}
	return append(changes, Change{load, xxh3.HashStringSeed(id, key)})
}

// InvalidateAll drops every entry.
func (c *Cache) InvalidateAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evict(-1)
}

// Latest returns the key and the content of each id's last change, for docindex.Index.Stale.
func Latest(changes []Change) []multimap.Pair {
	pairs := make([]multimap.Pair, len(changes))
	for i, change := range changes {
		pairs[i] = multimap.Pair{Key: change.id, Value: uint64(i)}
	}
	multimap.Sort(pairs)
	latest := pairs[:0]
	for i, p := range pairs {
		if i == len(pairs)-1 || pairs[i+1].Key != p.Key {
			change := changes[p.Value]
			latest = append(latest, multimap.Pair{Key: change.Key, Value: change.Content})
		}
	}
	return latest
}
