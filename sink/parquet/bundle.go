package parquet

import (
	"cmp"
	"slices"

	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/pqfile"
)

// bundle is what goes into one file of a partition.
type bundle struct {
	// files are stored already. The first one's number, and in a plain table its name, pass to the new file.
	files  []fileRecord
	pieces []*piece
	size   int64
	// dirty says that a stored file may hold superseded rows or has an old schema.
	dirty bool

	// These are set when the bundle is to be written.
	part   *part
	layout *pqfile.Layout
	file   fileRecord

	// And these by assemble. With no staged file, the bundle is unchanged or has no rows left.
	unchanged   bool
	staged      []Staged // by destination
	added       delta.File
	add, remove []multimap.Pair // the index entries of stored rows
}

func (b *bundle) changes() bool { return b.dirty || len(b.pieces) > 0 || len(b.files) > 1 }

const (
	// maxSmallFiles is how many files under half the full size a partition keeps.
	maxSmallFiles = 8
	// While a backlog is being read, only cheap merges are made, up to this many files.
	maxBacklogFiles = 48
	cheapMerge      = 256 << 10
)

// place adds new rows to a partition's bundles. They go to a file that is rewritten
// anyway where they can, so that a reader sees an update in one step.
func place(bundles []*bundle, pieces []*piece, fileBytes int64) []*bundle {
	for _, p := range pieces {
		if p.size == 0 {
			continue
		}
		var best *bundle
		for _, b := range bundles {
			if b.changes() && (best == nil || b.size < best.size) {
				best = b
			}
		}
		// A full file takes a few rows more, since it has probably just lost as many.
		if best == nil || best.size+p.size > fileBytes && (!best.dirty || best.size+p.size > fileBytes+fileBytes/8) {
			best = &bundle{}
			bundles = append(bundles, best)
		}
		best.pieces, best.size = append(best.pieces, p), best.size+p.size
	}
	return bundles
}

// compact merges the smallest bundles while there are too many. A merge also takes in
// each next one that is not much larger than the rest together. That leaves files in
// tiers of size, so a row is rewritten only a few times on its way to a full file.
func compact(bundles []*bundle, fileBytes int64, backlog bool) []*bundle {
	for {
		slices.SortStableFunc(bundles, func(a, b *bundle) int { return cmp.Compare(a.size, b.size) })
		small := slices.IndexFunc(bundles, func(b *bundle) bool { return b.size > fileBytes/2 })
		if small < 0 {
			small = len(bundles)
		}
		if small <= maxSmallFiles {
			return bundles
		}
		n, size := 2, bundles[0].size+bundles[1].size
		for ; n < small && size+bundles[n].size <= fileBytes && (small-n >= maxSmallFiles || bundles[n].size <= 2*size); n++ {
			size += bundles[n].size
		}
		if backlog && size > cheapMerge && small <= maxBacklogFiles {
			return bundles
		}
		merged := bundles[n-1]
		for _, b := range slices.Backward(bundles[:n-1]) {
			merged.files, merged.pieces = append(merged.files, b.files...), append(merged.pieces, b.pieces...)
			merged.dirty = merged.dirty || b.dirty
		}
		merged.size, bundles = size, bundles[n-1:]
	}
}
