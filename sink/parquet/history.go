package parquet

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/multimap"
)

// version is what a history table needs to know of a result, to write a marker for it.
type version struct {
	stamp
	previous uint32 // the same document's previous result in the generation, or noDoc
	placed   uint32 // where its partitions end in generation.placed
}

func (g *generation) placedOf(doc uint32) []uint32 {
	start := uint32(0)
	if doc > 0 {
		start = g.versions[doc-1].placed
	}
	return g.placed[start:g.versions[doc].placed]
}

// placement is the index's entry for a partition that holds a document's latest
// rows. More bits of the hash tell apart the documents that share a key.
func placement(h xxh3.Uint128, part uint32) multimap.Pair {
	return multimap.Pair{Key: h.Hi, Value: uint64(uint32(h.Lo))<<partBits | uint64(part)}
}

// markDeletions adds a marker row for each result that leaves a table without
// rows of its document, in every partition where the document last had some.
// Then it brings the index up to date with the generation.
func (w *writer) markDeletions(ctx context.Context) error {
	g := w.filling
	w.docs.settle(func(doc, previous uint32) { g.versions[doc].previous = previous })
	var found []multimap.Pair
	if !w.index.Empty() && len(g.versions) > 0 {
		var err error
		if found, err = w.index.Find(ctx, w.docs.keys()); err != nil {
			return err
		}
	}
	add, remove := make([]multimap.Pair, 0, len(g.placed)), []multimap.Pair(nil)
	markers := map[*table]*plan{}
	var indexed []uint32
	for i, v := range g.versions {
		doc, h := uint32(i), w.docs.hash(uint32(i))
		now, before := g.placedOf(doc), indexed[:0]
		if v.previous != noDoc {
			before = g.placedOf(v.previous)
		} else {
			at, _ := slices.BinarySearchFunc(found, h.Hi, func(p multimap.Pair, key uint64) int { return cmp.Compare(p.Key, key) })
			for ; at < len(found) && found[at].Key == h.Hi; at++ {
				if part, _ := splitSlot(found[at].Value); found[at] == placement(h, uint32(part)) {
					before, remove = append(before, uint32(part)), append(remove, found[at])
				}
			}
			indexed = before
		}
		if !slices.Equal(before, now) {
			if err := w.mark(ctx, doc, before, now, markers); err != nil {
				return err
			}
		}
		if !w.docs.superseded.has(doc) {
			for _, part := range now {
				add = append(add, placement(h, part))
			}
		}
	}
	w.docs.reset()
	return w.index.Update(ctx, add, remove)
}

func (w *writer) mark(ctx context.Context, doc uint32, before, now []uint32, markers map[*table]*plan) error {
	g := w.filling
	for _, id := range before {
		p, err := w.partByID(ctx, uint64(id))
		if err != nil {
			return err
		}
		if p == nil {
			continue
		}
		t := p.table
		if slices.ContainsFunc(now, func(id uint32) bool { return w.enrolled[uint64(id)].table == t }) {
			continue
		}
		if markers[t] == nil {
			markers[t] = g.addPlan(&plan{stream: w.stream(p.Transform, t), schema: t.schema})
		}
		w.packAutomatic(g.versions[doc].stamp, true)
		w.packed = append(binary.AppendUvarint(w.packed[:0], uint64(markers[t].number)), w.automatic...)
		g.append(p, doc, w.packed, len(t.schema.Columns)*cellBytes, w.limits.rowGroup)
	}
	return nil
}
