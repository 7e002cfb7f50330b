package table

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/pqfile"
)

// history is the mode in which every version's rows stay.
//
// When a document no longer has rows in a table, it gets a delete marker in each
// partition where it last had some. The index has an entry for each of those
// partitions. Stored files are never read, so all is settled memtable by memtable:
// before a flush, each result's partitions are compared with its predecessor's.
type history struct {
	index      *multimap.Map
	partitions *partitionSet

	// These cover the memtable that is being filled.
	docs     docSet
	versions []version // by number in docs
	placed   []uint32  // the ids of the partitions that each version has rows in, one version after another
}

// version is what it takes to write a marker for a result.
type version struct {
	stamp
	previous  uint32 // the same document's previous result in the memtable, or noDoc
	placedEnd uint32 // where its partitions end in history.placed
}

// versionBytes is the memory that a result takes apart from its rows.
const versionBytes = 64

// add passes over a dead letter, which is no version of its document.
func (h *history) add(m *memtable, r *etl.Result, doc *packedDoc) {
	if r.Err != nil {
		return
	}
	number := h.docs.add(doc.hash)
	m.add(number, doc)
	for _, row := range doc.rows {
		if p := row.partition; p.lastDoc != number+1 {
			p.lastDoc = number + 1
			h.placed = append(h.placed, uint32(p.id))
		}
	}
	if len(doc.rows) == 0 {
		doc.stamp = newStamp(m, r)
	}
	h.versions = append(h.versions, version{doc.stamp, noDoc, uint32(len(h.placed))})
	m.bytes += versionBytes
}

func (h *history) partitionsOf(doc uint32) []uint32 {
	start := uint32(0)
	if doc > 0 {
		start = h.versions[doc-1].placedEnd
	}
	return h.placed[start:h.versions[doc].placedEnd]
}

// historyEntry has more bits of the hash, which tell apart the documents that share a key.
func historyEntry(hash xxh3.Uint128, partition uint32) multimap.Pair {
	return multimap.Pair{Key: hash.Hi, Value: indexValue(uint64(partition), uint64(uint32(hash.Lo)))}
}

// indexedPartitions appends to ids the partitions that the sorted entries give a document.
func indexedPartitions(ids []uint32, entries []multimap.Pair, hash xxh3.Uint128) []uint32 {
	at, _ := slices.BinarySearchFunc(entries, hash.Hi, func(p multimap.Pair, key uint64) int { return cmp.Compare(p.Key, key) })
	for ; at < len(entries) && entries[at].Key == hash.Hi; at++ {
		id, _ := splitIndexValue(entries[at].Value)
		if entries[at] == historyEntry(hash, uint32(id)) {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

// beforeFlush adds the memtable's markers, and brings the index up to date.
func (h *history) beforeFlush(ctx context.Context, m *memtable) (progress, error) {
	h.docs.update(func(doc, previous uint32) { h.versions[doc].previous = previous })
	found, err := h.docs.find(ctx, h.index)
	if err != nil {
		return progress{}, err
	}
	add := make([]multimap.Pair, 0, len(h.placed))
	var remove []multimap.Pair
	var indexed []uint32
	markers := markers{memtable: m, partitions: h.partitions, plans: map[*table]*rowPlan{}}
	for doc := range h.docs.count {
		v, hash := h.versions[doc], h.docs.hash(doc)
		var before []uint32
		if v.previous != noDoc {
			before = h.partitionsOf(v.previous)
		} else {
			indexed = indexedPartitions(indexed[:0], found, hash)
			before = indexed
			for _, id := range indexed {
				remove = append(remove, historyEntry(hash, id))
			}
		}
		now := h.partitionsOf(doc)
		if !slices.Equal(before, now) {
			if err := markers.add(ctx, doc, v.stamp, before, now); err != nil {
				return progress{}, err
			}
		}
		if !h.docs.superseded.has(doc) {
			for _, id := range now {
				add = append(add, historyEntry(hash, id))
			}
		}
	}
	h.reset(false)
	return progress{}, h.index.Update(ctx, add, remove)
}

// markers writes delete markers to a memtable.
type markers struct {
	*memtable
	partitions *partitionSet
	plans      map[*table]*rowPlan
	row        []byte
}

// add writes a marker to each partition in before whose table has no partition in now.
func (m *markers) add(ctx context.Context, doc uint32, s stamp, before, now []uint32) error {
	s.deleted = true
	for _, id := range before {
		p, err := m.partitions.registerID(ctx, uint64(id))
		if err != nil {
			return err
		}
		if p == nil || slices.ContainsFunc(now, func(id uint32) bool { return m.partitions.byID[uint64(id)].table == p.table }) {
			continue
		}
		if m.plans[p.table] == nil {
			m.plans[p.table] = m.addPlan(newRowPlan(p.table, nil))
		}
		var end int
		m.row, end = startRow(m.row[:0], m.plans[p.table], &s)
		m.addRow(p, doc, m.row[:end], len(p.table.Schema.Columns)*pqfile.CellBytes)
	}
	return nil
}

func (h *history) results() uint32 { return h.docs.count }

func (*history) findCandidates(context.Context) error { return nil }

func (*history) filter(*filePlan, *source) func(string) bool { return nil }

func (*history) newEntries([]*filePlan) []multimap.Pair { return nil }

func (h *history) reset(release bool) {
	h.docs.reset(release)
	h.versions, h.placed = h.versions[:0], h.placed[:0]
	if release {
		h.versions, h.placed = nil, nil
	}
}

func (*history) rebuildable() bool { return false }
