package table

import (
	"context"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
)

// current is the mode in which a result replaces all earlier rows of its document.
//
// The index has an entry for each file that holds rows of a document. In Prepare, it
// gives the files that may hold the commit's documents. The assembler reads the id
// column of those, and leaves out the rows that have a newer result. Keys are hashes,
// so now and then a file is read for nothing, but the ids themselves decide.
type current struct {
	hasher
	index      *multimap.Map
	partitions *partitionSet
	docs       docSet // the commit's
}

// add treats a dead letter like a delete, since its earlier rows are no longer true.
func (c *current) add(m *memtable, _ *etl.Result, doc *packedDoc) { m.add(c.docs.add(doc.hash), doc) }

func (c *current) beforeFlush(context.Context, *memtable) (progress, error) {
	c.docs.update(nil)
	return progress{c.docs.count, slices.Clone(c.docs.superseded)}, nil
}

func (c *current) results() uint32 { return c.docs.count }

func (c *current) findCandidates(ctx context.Context) error {
	found, err := c.docs.find(ctx, c.index)
	if err != nil {
		return err
	}
	var obsolete []multimap.Pair
	for _, entry := range found {
		id, file := splitIndexValue(entry.Value)
		p, err := c.partitions.registerID(ctx, id)
		if err != nil {
			return err
		}
		if p == nil {
			obsolete = append(obsolete, entry)
			continue
		}
		if p.candidates == nil {
			p.candidates = map[uint64]bool{}
		}
		p.candidates[file] = true
	}
	return c.index.Update(ctx, nil, obsolete)
}

func (c *current) filter(plan *filePlan, s *source) func(id string) bool {
	p, seed := plan.partition, c.seedOf(plan.partition.Transform)
	to := indexValue(p.id, plan.file.Number)
	if s.rowGroup != nil && s.rowGroup.adopted {
		return func(id string) bool {
			h := c.hash(id, seed)
			doc, _ := c.docs.last(h)
			plan.index.adopted = append(plan.index.adopted, h.Hi)
			if doc == noDoc {
				plan.index.add = append(plan.index.add, multimap.Pair{Key: h.Hi, Value: to})
			}
			return doc != noDoc
		}
	}
	if g := s.rowGroup; g != nil {
		// These rows are the commit's own, so only results that came after the flush count.
		if !slices.ContainsFunc(g.docs, func(d docRows) bool { return c.docs.superseded.has(d.doc) }) {
			return nil
		}
		return func(id string) bool {
			doc, _ := c.docs.last(c.hash(id, seed))
			return doc != noDoc && doc >= g.results
		}
	}
	from := indexValue(p.id, s.file.Number)
	moves := from != to
	if !moves && !p.candidates[s.file.Number] {
		return nil
	}
	return func(id string) bool {
		h := c.hash(id, seed)
		doc, sharesKey := c.docs.last(h)
		superseded := doc != noDoc
		if superseded || moves {
			plan.index.remove = append(plan.index.remove, multimap.Pair{Key: h.Hi, Value: from})
		}
		// A changed document with the same key would take this one's entry with it. An addition outweighs that removal.
		if !superseded && (sharesKey || moves) {
			plan.index.add = append(plan.index.add, multimap.Pair{Key: h.Hi, Value: to})
		}
		return superseded
	}
}

func (c *current) newEntries(plans []*filePlan) []multimap.Pair {
	count := 0
	for _, plan := range plans {
		for _, g := range plan.rowGroups {
			count += len(g.docs)
		}
	}
	entries := make([]multimap.Pair, 0, count)
	for _, plan := range plans {
		file := indexValue(plan.partition.id, plan.file.Number)
		for _, g := range plan.rowGroups {
			for _, d := range g.docs {
				if !c.docs.superseded.has(d.doc) {
					entries = append(entries, multimap.Pair{Key: c.docs.hash(d.doc).Hi, Value: file})
				}
			}
		}
	}
	multimap.Sort(entries)
	return entries
}

func (c *current) reset(release bool) { c.docs.reset(release) }

func (*current) rebuildable() bool { return true }
