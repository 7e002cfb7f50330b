package table

import (
	"context"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
)

// mode decides what a document's new result does to its earlier rows, and keeps the
// index that this takes. The methods are listed in the order in which a commit calls them.
type mode interface {
	// add takes the next result, and stores its rows in the memtable.
	add(m *memtable, r *etl.Result, doc *packedDoc)
	// beforeFlush may add rows of its own to the memtable.
	beforeFlush(ctx context.Context, m *memtable) (progress, error)
	// results returns the number of results that the mode remembers.
	results() uint32
	// findCandidates marks the stored files that may have superseded rows, and registers their partitions.
	findCandidates(ctx context.Context) error
	// filter returns a test for the ids of a source's rows, in order, which reports
	// those to leave out and notes in plan.index how the index changes. It is nil if the
	// source stays as it is. Filters of different plans run concurrently.
	filter(plan *filePlan, s *source) (superseded func(id string) bool)
	// newEntries returns the index's entries for the rows that came in this commit.
	newEntries(plans []*filePlan) []multimap.Pair
	// reset ends a commit. With release, it gives its memory back.
	reset(release bool)
	// rebuildable reports whether a reset of the task can bring back all that the tables held.
	rebuildable() bool
}

// progress is how far a commit had come when a memtable was flushed.
type progress struct {
	// results counts the results so far.
	results uint32
	// superseded marks those whose rows need not be encoded at all.
	superseded bitset
}
