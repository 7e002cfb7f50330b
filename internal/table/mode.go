package table

import (
	"context"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
)

// mode decides what a document's new result does to its earlier rows, and keeps the
// index that this takes. The methods are listed in the order in which a commit calls them.
type mode interface {
	// add takes the next result, and stores its rows in the memtable.
	add(m *memtable, r *etl.Result, doc *packedDoc)
	// beforeFlush may add rows of its own to the memtable. It returns the results whose rows need not be encoded.
	beforeFlush(ctx context.Context, m *memtable) (superseded bitset, err error)
	// results returns the number of results that the mode remembers.
	results() uint32
	// settle compares the results with the index, once all are flushed. It registers
	// each partition that has rows to delete, and notes those in it.
	settle(ctx context.Context) error

	// admit is called for each new row group when it is encoded. It may add to the rows that are dropped.
	admit(g *rowGroup)
	// adopt is admit for rows from another program's file.
	adopt(g *rowGroup, b *pqfile.Batch)
	// search finds the rows to delete in a file that has some which the index does not know.
	search(ctx context.Context, p *partition, f *storedFile) error

	// updateIndex is called when every partition has been planned.
	updateIndex(ctx context.Context) error
	// reset ends a commit. With release, it gives its memory back.
	reset(release bool)
	// rebuildable reports whether a reset of the task can bring back all that the tables held.
	rebuildable() bool
}
