package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/source/file/internal/folder"
	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// The first format had no rules, reaches or contents in its checkpoints, and
// did not record what lookups had seen. A view is upgraded in memory as it is
// loaded. The next complete checkpoint is written in full, and once that is
// committed the old ones are removed, so a kill at any point loses nothing.

// Outdated reports whether the view's checkpoint has the first format.
func (v *View) Outdated() bool { return v.firstFormat != nil }

// upgrade fills in what the first format left out, as it was then understood.
func (c *Catalog) upgrade(ctx context.Context, v *View) (err error) {
	var records []record.Record
	for _, f := range v.files {
		for i := range f.Blocks {
			if b := &f.Blocks[i]; b.Contents == 0 && b.Count > 0 {
				if records, err = c.Records(ctx, records[:0], b); err != nil {
					return err
				}
				b.Contents, v.chain = record.ContentsOf(records), compactSoon
			}
		}
	}
	if !v.Outdated() {
		return nil
	}
	v.Rules = identity.Rules{Collections: c.req.Collections}
	for _, f := range v.files {
		// Deletes reached everything, unless the file began with documents of a collection that was not read.
		if len(f.Blocks) > 0 && f.Blocks[0].Contents&(record.LocalDocuments|record.Labels) == record.LocalDocuments && !v.Rules.Reads(f.Collection) {
			f.Reach = identity.ReachOwn
		}
	}
	return nil
}

// SeenInFirstFormat returns what lookups may have seen beyond an outdated view, or nil:
// the blocks that were stored after it. Each had its collection's name after its records.
func (c *Catalog) SeenInFirstFormat(ctx context.Context, v *View) (*View, error) {
	seen := &View{Rules: v.Rules, files: map[string]*File{}}
	var damage error
	err := c.Store.Scan(ctx, kv.Key(recordsPrefix, v.firstFormat.Last+1), kv.End(recordsPrefix), func(key string, stored []byte) bool {
		records, collection, err := record.Decode(nil, stored)
		if err != nil {
			damage = kv.Damaged("the file source's records of block %d: %w", kv.Number(key), err)
		}
		// The name sorts after those of real files.
		f := NewFile(folder.File{Name: fmt.Sprintf("\U0010ffff%d/%s.jsonl", kv.Number(key), collection)})
		f.Reach = identity.ReachOwn
		f.Blocks = []record.Block{{Serial: kv.Number(key), Size: 1 << 48, Count: len(records), Contents: record.ContentsOf(records)}}
		seen.files[f.Name] = f
		return damage == nil
	})
	if err := cmp.Or(err, damage); err != nil || len(seen.files) == 0 {
		return nil, err
	}
	maps.Copy(seen.files, v.files)
	return seen, nil
}
