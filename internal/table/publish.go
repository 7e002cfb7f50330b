package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/schema"
)

// publisher makes a commit visible in two phases. Prepare records an intent in the
// state, which the task saves together with the feed's position: from then on the
// commit is decided. Commit carries the intent out, and removes it.
//
// Every commit also publishes a marker, a file with its number. By that a writer knows
// whether a destination and the state have seen the same commits.
type publisher struct {
	stores lake.Stores
	format Format
	state  *state
	owner  string
	count  func(name string, n int64)

	intent *intent
	marker []lake.Staged // by store, once the present commit has staged it
}

// intent is a commit that is decided. Carrying it out again, at any later time, is
// harmless: a staged file can be published only once, a removed name is never used
// again, and a format's log remembers each task's last commit.
type intent struct {
	Commit       uint64
	Destinations []string
	Staged       [][]lake.Staged // by destination, with the marker last
	Followup

	// These are for the task's counters, and are not stored.
	files, bytes, rewritten int64
}

func (p *publisher) markerPath() string { return lake.MetaFolder + "/commits/" + p.owner }

func markerContent(commit uint64) []byte { return fmt.Appendf(nil, "%020d", commit) }

func (p *publisher) stageMarker(ctx context.Context) (err error) {
	if p.marker == nil {
		p.marker, err = p.stores.Stage(ctx, p.markerPath(), markerContent(p.state.head.Commit+1))
	}
	return err
}

// readMarker returns the number of the last commit that a store has, or 0.
func (p *publisher) readMarker(ctx context.Context, store lake.Store) (commit uint64, err error) {
	data, err := store.Read(ctx, p.markerPath())
	if err == nil {
		commit, err = strconv.ParseUint(string(data), 10, 64)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("reading %s: %w", p.markerPath(), err)
	}
	return commit, nil
}

// record puts the new files and schemas in the state, with the intent to publish them.
func (p *publisher) record(ctx context.Context, tables []*table, plans []*filePlan) error {
	in := &intent{Commit: p.state.head.Commit + 1, Staged: make([][]lake.Staged, len(p.stores))}
	plansOf := map[*table][]*filePlan{}
	for _, plan := range plans {
		if !plan.unchanged {
			plansOf[plan.partition.table] = append(plansOf[plan.partition.table], plan)
		}
	}
	var changes []Change
	for _, t := range tables {
		change := Change{Schema: t.Schema, Previous: t.Written}
		for _, plan := range plansOf[t] {
			if err := p.recordFile(ctx, plan, in, &change); err != nil {
				return err
			}
		}
		newSchema := !t.Written.Covers(t.Schema)
		if newSchema {
			if err := kv.PutJSON(ctx, p.state, tablePrefix+schema.Fold(t.Name), t.Schema); err != nil {
				return err
			}
		}
		if newSchema || len(plansOf[t]) > 0 {
			changes = append(changes, change)
		}
		t.Written = t.Schema
	}
	var err error
	if in.Followup, err = p.format.Record(ctx, in.Commit, changes); err != nil {
		return err
	}
	if len(changes) == 0 && len(in.Remove) == 0 && p.marker == nil {
		return nil
	}
	if err := p.stageMarker(ctx); err != nil {
		return err
	}
	for i, store := range p.stores {
		in.Destinations = append(in.Destinations, store.String())
		in.Staged[i] = append(in.Staged[i], p.marker[i])
	}
	p.intent, p.marker = in, nil
	p.state.head.Commit = in.Commit
	return kv.PutJSON(ctx, p.state, intentKey, in)
}

// recordFile enters the outcome of one plan in the state, the intent and the table's change.
func (p *publisher) recordFile(ctx context.Context, plan *filePlan, in *intent, change *Change) error {
	partition := plan.partition
	moved := !plan.dirty && len(plan.rowGroups) == 0
	for _, f := range plan.stored {
		change.Remove = append(change.Remove, File{Path: partition.inTable(f.Name), Size: f.Size, Moved: moved})
		in.rewritten++
		if err := kv.Put(ctx, p.state, kv.Key(filePrefix, partition.id, f.Number), nil); err != nil {
			return err
		}
	}
	if plan.staged == nil {
		return nil
	}
	change.Add = append(change.Add, File{Path: partition.inTable(plan.file.Name), Size: plan.file.Size, Stats: plan.stats, Moved: moved})
	for i, staged := range plan.staged {
		in.Staged[i] = append(in.Staged[i], staged)
	}
	in.files++
	in.bytes += plan.file.Size
	return kv.PutJSON(ctx, p.state, kv.Key(filePrefix, partition.id, plan.file.Number), plan.file)
}

// publish carries out the intent.
func (p *publisher) publish(ctx context.Context) error {
	in := p.intent
	staged := in.stagedIn(p.stores)
	err := p.stores.Each(func(i int, store lake.Store) error {
		if staged[i] == nil {
			return nil
		}
		if err := store.Publish(ctx, staged[i], in.Remove); err != nil {
			return err
		}
		return lake.Parallel(len(in.Logs), lake.Requests, func(j int) error { return p.format.Log(ctx, i, in.Commit, in.Logs[j]) })
	})
	if err != nil {
		return err
	}
	if in.files+in.rewritten > 0 {
		p.count("bytes", in.bytes)
		p.count("files", in.files)
		p.count("files_rewritten", in.rewritten)
	}
	p.intent = nil
	return kv.Put(ctx, p.state, intentKey, nil)
}

// stagedIn returns the staged files by store. The stores may have changed since the
// intent was recorded: one with a new name is taken for one that has moved, and if
// none is left over for it, it gets nil.
func (in *intent) stagedIn(stores lake.Stores) [][]lake.Staged {
	staged := make([][]lake.Staged, len(stores))
	var moved [][]lake.Staged
	for was, name := range in.Destinations {
		if i := slices.IndexFunc(stores, func(s lake.Store) bool { return s.String() == name }); i >= 0 {
			staged[i] = in.Staged[was]
		} else {
			moved = append(moved, in.Staged[was])
		}
	}
	for i := range staged {
		if staged[i] == nil && len(moved) > 0 {
			staged[i], moved = moved[0], moved[1:]
		}
	}
	return staged
}
