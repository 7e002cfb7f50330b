package table

import (
	"cmp"
	"context"
	"slices"

	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/pqfile"
)

// filePlan is what goes into one file of a partition.
type filePlan struct {
	// stored lists files that exist already. The new file takes over the first one's number.
	stored    []fileRecord
	rowGroups []*rowGroup
	size      int64
	// dirty says that a stored file may hold superseded rows or has an old schema.
	dirty bool

	// The planner sets these on the plans that are to be carried out.
	partition *partition
	layout    *pqfile.Layout
	file      fileRecord

	// The assembler sets these. With no staged file, the plan is unchanged or has no rows left.
	unchanged bool
	staged    []lake.Staged // by store
	stats     string
	rows      int64
	// index holds the changes of the entries for stored rows.
	index struct {
		add, remove []multimap.Pair
		// adopted has the keys of adopted rows, whose old entries point to abandoned files.
		adopted []uint64
	}
}

func (p *filePlan) changes() bool { return p.dirty || len(p.rowGroups) > 0 || len(p.stored) > 1 }

// planner decides which files a partition is to have. It starts with one plan for
// each stored file, adds the new row groups, and merges plans while there are too
// many small ones. Only the plans that differ from a stored file are carried out.
type planner struct {
	state     *state
	format    Format
	adopter   *adopter
	owner     string
	fileBytes int64
	compacts  bool
}

// plan returns the files to write in one partition. backlog puts off costly merges.
func (pl *planner) plan(ctx context.Context, p *partition, backlog bool) ([]*filePlan, error) {
	layout, err := p.table.fileLayout()
	if err != nil {
		return nil, err
	}
	if layout, err = p.table.snapshot.FileLayout(layout, p.storedFolder()); err != nil {
		return nil, err
	}
	plans, err := pl.storedFiles(ctx, p)
	if err != nil {
		return nil, err
	}
	for _, g := range p.rowGroups {
		g.encoded.Wait()
		if g.err != nil {
			return nil, g.err
		}
	}
	plans = place(plans, p.rowGroups, pl.fileBytes)
	if pl.compacts {
		plans = compact(plans, pl.fileBytes, backlog)
	}
	plans = slices.DeleteFunc(plans, func(plan *filePlan) bool { return !plan.changes() })
	for _, plan := range plans {
		plan.partition, plan.layout, plan.file = p, layout, pl.name(p, plan.stored)
	}
	return plans, nil
}

// storedFiles returns a plan for each of the partition's files, unless none of them can change.
func (pl *planner) storedFiles(ctx context.Context, p *partition) (plans []*filePlan, _ error) {
	if p.isNew || !pl.compacts && !p.table.rewrite && len(p.candidates) == 0 {
		return nil, nil
	}
	files, err := pl.state.files(ctx, p.id)
	for _, f := range files {
		plans = append(plans, &filePlan{stored: []fileRecord{f}, size: f.Size, dirty: p.table.rewrite || p.candidates[f.Number]})
	}
	if err != nil {
		return nil, err
	}
	return pl.adopter.reconcile(ctx, p, plans)
}

func (pl *planner) name(p *partition, replaces []fileRecord) fileRecord {
	head := &pl.state.head
	unused := func(number uint64) string { return lake.FileName(pl.owner, p.Transform, head.Commit+1, number) }
	if len(replaces) > 0 {
		old := replaces[0]
		if pl.format.Logged() {
			old.Name = unused(old.Number)
		}
		return fileRecord{Number: old.Number, Name: old.Name}
	}
	head.Files++
	return fileRecord{Number: head.Files, Name: unused(head.Files)}
}

// place adds new rows to a partition's plans. Where they can, they go to a file that
// is rewritten anyway, so that a reader sees an update in one step.
func place(plans []*filePlan, groups []*rowGroup, fileBytes int64) []*filePlan {
	fits := func(plan *filePlan, g *rowGroup) bool {
		if plan.dirty {
			// A full file takes a few rows more, since it has probably just lost as many.
			return plan.size+g.size <= fileBytes+fileBytes/8
		}
		return plan.size+g.size <= fileBytes
	}
	for _, g := range groups {
		if g.size == 0 {
			continue
		}
		var smallest *filePlan
		for _, plan := range plans {
			if plan.changes() && (smallest == nil || plan.size < smallest.size) {
				smallest = plan
			}
		}
		if smallest == nil || !fits(smallest, g) {
			smallest = &filePlan{}
			plans = append(plans, smallest)
		}
		smallest.rowGroups = append(smallest.rowGroups, g)
		smallest.size += g.size
	}
	return plans
}

const (
	// maxSmallFiles is how many files under half the full size a partition keeps.
	maxSmallFiles = 8
	// While a backlog is being read, only merges of up to cheapMerge bytes are made, until there are maxBacklogFiles.
	cheapMerge      = 256 << 10
	maxBacklogFiles = 48
)

// compact merges the smallest plans while there are too many. A merge also takes in
// each next one that is not much larger than the rest together. That leaves files in
// tiers of size, so a row is rewritten only a few times on its way to a full file.
func compact(plans []*filePlan, fileBytes int64, backlog bool) []*filePlan {
	for {
		slices.SortStableFunc(plans, func(a, b *filePlan) int { return cmp.Compare(a.size, b.size) })
		small := slices.IndexFunc(plans, func(p *filePlan) bool { return p.size > fileBytes/2 })
		if small < 0 {
			small = len(plans)
		}
		if small <= maxSmallFiles {
			return plans
		}
		n, size := 2, plans[0].size+plans[1].size
		for n < small && size+plans[n].size <= fileBytes {
			stillTooMany := small-n >= maxSmallFiles
			if !stillTooMany && plans[n].size > 2*size {
				break
			}
			size += plans[n].size
			n++
		}
		if backlog && size > cheapMerge && small <= maxBacklogFiles {
			return plans
		}
		// The largest comes first and keeps its number, which leaves the fewest index entries to change.
		merged := plans[n-1]
		for _, p := range slices.Backward(plans[:n-1]) {
			merged.stored = append(merged.stored, p.stored...)
			merged.rowGroups = append(merged.rowGroups, p.rowGroups...)
			merged.dirty = merged.dirty || p.dirty
		}
		merged.size = size
		plans = plans[n-1:]
	}
}
