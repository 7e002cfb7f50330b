package lookup

import (
	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/fieldset"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/tape"
)

// Change is the new state of an id that may have been loaded.
type Change struct {
	docindex.Changed
	id uint64 // a hash that tells apart the ids with one Key
}

// Watching reports whether changes must be passed to Invalidate. If not, any
// lookup from here on is newer than the changes that have been read.
func (c *Cache) Watching() bool { return c.cfg.LoadedBefore || c.used.Load() }

// Invalidate drops an id's entry. If the id may ever have been loaded, it appends the change
// to changes. A nil JSON means that the document has gone. One goroutine at a time may call it.
func (c *Cache) Invalidate(changes []Change, d *Document) []Change {
	key := docindex.Key(d.ID)
	word, bit := c.askedBit(key)
	if word.Load()&bit != 0 {
		c.mu.Lock()
		c.drop(key)
		c.mu.Unlock()
	} else if !c.cfg.LoadedBefore {
		return changes
	}
	changed := docindex.Changed{Load: docindex.Load{Key: key, Content: d.contentHash()}}
	if d.JSON != nil {
		changed.Parts = c.fieldSets.Hashes(d.Collection, d.ID, func() (tape.Node, error) {
			root, err := c.cfg.Parse(&c.changed, d.JSON)
			return root.WithSchema(d.Schema), err
		})
	}
	for i := range changed.Parts {
		changed.Parts[i] &= multimap.MaxValue
	}
	return append(changes, Change{changed, xxh3.HashStringSeed(d.ID, key)})
}

// contentHash stands for all of a document. Its types count, since a dependant may have copied them.
func (d *Document) contentHash() uint64 {
	if d.JSON == nil {
		return docindex.ContentHash(d.ID, nil)
	}
	return docindex.ContentHash(d.ID, d.JSON) ^ d.Schema.Sum()&multimap.MaxValue
}

// loadOf returns how to record that some fields of an entry were read.
func (c *Cache) loadOf(e *entry, fields *fieldset.Set) docindex.Load {
	if !c.fieldSets.Add(e.doc.Collection, fields) {
		return e.load
	}
	return docindex.Load{Key: e.load.Key, Content: fields.Hash(e.doc.Collection, e.doc.ID, e.doc.Root) & multimap.MaxValue}
}

// FieldSets returns what to save for the next run's Config.
func (c *Cache) FieldSets() fieldset.Stored { return c.fieldSets.Stored() }

// InvalidateAll drops every entry.
func (c *Cache) InvalidateAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evict(-1)
}

// Latest returns each id's last change, for docindex.Index.Stale.
func Latest(changes []Change) []docindex.Changed {
	pairs := make([]multimap.Pair, len(changes))
	for i, change := range changes {
		pairs[i] = multimap.Pair{Key: change.id, Value: uint64(i)}
	}
	multimap.Sort(pairs)
	var latest []docindex.Changed
	for i, p := range pairs {
		if i == len(pairs)-1 || pairs[i+1].Key != p.Key {
			latest = append(latest, changes[p.Value].Changed)
		}
	}
	return latest
}
