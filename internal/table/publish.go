package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/etl/etl"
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
	stores    lake.Stores
	format    Format
	state     *state
	owner     string
	retention *retention
	adopter   *adopter
	count     func(name string, n int64)

	// storesMayLag says that a store without the earlier commits lacks nothing, until the next commit.
	storesMayLag bool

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
	// Remove lists the files to delete, relative to the store.
	Remove []string
	Logs   []Change
	Retire []retired `json:",omitempty"`

	// These are for the task's counters, and are not stored.
	files, bytes, rewritten int64
}

func (p *publisher) markerPath() string { return lake.MetaFolder + "/commits/" + p.owner }

func markerContent(commit uint64) []byte { return fmt.Appendf(nil, "%020d", commit) }

// stageMarker also makes sure that the stores have not been moved or emptied. It looks
// after it has staged, because from then on a move takes the staged marker along and
// makes the commit fail. So there is no moment at which one goes unnoticed.
func (p *publisher) stageMarker(ctx context.Context) (err error) {
	if p.marker != nil {
		return nil
	}
	if p.marker, err = p.stores.Stage(ctx, p.markerPath(), markerContent(p.state.head.Commit+1)); err != nil {
		return err
	}
	return p.checkMarkers(ctx, p.state.head.Commit)
}

// checkMarkers refuses a store that lacks the commit oldest, and one that has commits which the state lacks.
func (p *publisher) checkMarkers(ctx context.Context, oldest uint64) error {
	known := p.state.head.Commit
	return p.stores.Each(func(_ int, store lake.Store) error {
		last, err := p.readMarker(ctx, store)
		switch {
		case err != nil:
			return err
		case last < oldest && !p.storesMayLag:
			return etl.Permanent(fmt.Errorf("this destination is not up to date: it has commit %d of %d. If it was moved, put it back. "+
				"Otherwise make it an exact copy of another one, or start again with a new state", last, known))
		case last > known:
			// This is not permanent, because a node that has just been replaced gets it too.
			return fmt.Errorf("the state is older than the tables: it knows commit %d, and they have %d. "+
				"Use the latest state, or delete the tables and start again with a new one", known, last)
		}
		return nil
	})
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
	changed := false
	for _, t := range tables {
		for _, plan := range plansOf[t] {
			if err := p.recordFile(ctx, plan, in, &t.change); err != nil {
				return err
			}
		}
		tableChanged, err := p.recordTable(ctx, t, in)
		if err != nil {
			return err
		}
		changed = changed || tableChanged
		t.Written, t.tableCommit = t.Schema, tableCommit{}
	}
	var err error
	if in.Remove, err = p.retention.expireUnsized(ctx, in.Remove); err != nil {
		return err
	}
	if !changed && len(in.Remove) == 0 && p.marker == nil {
		return nil
	}
	if err := p.stageMarker(ctx); err != nil {
		return err
	}
	for i, store := range p.stores {
		in.Destinations = append(in.Destinations, store.String())
		in.Staged[i] = append(in.Staged[i], p.marker[i])
	}
	p.intent, p.marker, p.storesMayLag = in, nil, false
	p.state.head.Commit = in.Commit
	return kv.PutJSON(ctx, p.state, intentKey, in)
}

// recordTable enters a table's schema in the state, and what remains to be done for its change in the intent.
func (p *publisher) recordTable(ctx context.Context, t *table, in *intent) (changed bool, err error) {
	c := &t.change
	c.Schema = t.Schema
	newSchema, newFiles := !t.Written.Covers(t.Schema), len(c.Add)+len(c.Remove)+len(c.Mark) > 0
	if newSchema {
		if err := kv.PutJSON(ctx, p.state, tablePrefix+schema.Fold(t.Name), t.Schema); err != nil {
			return false, err
		}
	}
	changed = newSchema || newFiles || len(t.abandoned) > 0
	if !p.format.Logged() {
		in.Remove = append(in.Remove, unreplaced(c)...)
		return changed, nil
	}
	var gone retired
	if changed {
		if gone, err = p.retention.account(ctx, c, t.abandoned); err != nil {
			return false, err
		}
	}
	if len(gone.Files) > 0 {
		in.Retire = append(in.Retire, gone)
	}
	if in.Remove, err = p.retention.expire(ctx, t.Name, gone.Bytes, in.Remove); err != nil {
		return false, err
	}
	newColumns := newSchema && (t.Written == nil || !slices.EqualFunc(t.Written.Shape().Columns, t.Schema.Shape().Columns, etl.Column.Equal))
	if !newFiles && !newColumns {
		return changed, nil
	}
	c.Expired = p.retention.ledgers[t.Name].Expired
	if c.Adopts, err = p.adopter.adoptsAll(ctx, t); err != nil {
		return false, err
	}
	c.Note, err = t.snapshot.Note()
	in.Logs = append(in.Logs, *c)
	return true, err
}

// unreplaced returns the files that a change removes, except those that it replaces under their own names.
func unreplaced(c *Change) (files []string) {
	replaced := map[string]bool{}
	for _, f := range c.Add {
		replaced[f.Path] = true
	}
	for _, f := range c.Remove {
		if !replaced[f.Path] {
			files = append(files, c.Schema.Name+"/"+f.Path)
		}
	}
	return files
}

// recordFile enters the outcome of one plan in the state, the intent and the table's change.
func (p *publisher) recordFile(ctx context.Context, plan *filePlan, in *intent, change *Change) error {
	partition := plan.partition
	moved := !plan.dirty && len(plan.rowGroups) == 0
	for _, f := range plan.stored {
		change.Remove = append(change.Remove, File{Path: partition.inTable(f.Name), Size: f.Size, Moved: moved})
		in.rewritten++
		if err := p.state.dropFile(ctx, partition, f); err != nil {
			return err
		}
	}
	if plan.staged == nil {
		return nil
	}
	change.Add = append(change.Add, File{Path: partition.inTable(plan.file.Name), Size: plan.file.Size, Rows: plan.rows, Stats: plan.stats, Moved: moved})
	for i, staged := range plan.staged {
		in.Staged[i] = append(in.Staged[i], staged)
	}
	in.files++
	in.bytes += plan.file.Size
	return p.state.putFile(ctx, partition, plan.file)
}

// publish carries out the intent. late says that there has been time for its staged files to be deleted.
func (p *publisher) publish(ctx context.Context, late bool) error {
	in := p.intent
	staged := in.stagedIn(p.stores)
	err := p.stores.Each(func(i int, store lake.Store) error {
		if staged[i] == nil {
			return nil
		}
		err := store.Publish(ctx, staged[i], in.Remove)
		if err == nil && late {
			err = p.checkPublished(ctx, store)
		}
		if errors.Is(err, lake.ErrStagedGone) {
			return errLost(err, staged[i])
		}
		if err != nil {
			return err
		}
		return lake.Parallel(len(in.Logs), lake.Requests, func(j int) error { return p.format.Log(ctx, i, in.Commit, in.Logs[j]) })
	})
	if err != nil {
		return err
	}
	for _, gone := range in.Retire {
		if err := p.retention.retire(ctx, in.Commit, gone); err != nil {
			return err
		}
	}
	if in.files+in.rewritten > 0 {
		p.count("bytes", in.bytes)
		p.count("files", in.files)
		p.count("files_rewritten", in.rewritten)
	}
	p.intent = nil
	return kv.Put(ctx, p.state, intentKey, nil)
}

// checkPublished catches lost files that the store has taken for published, since those that they replace have the same size.
func (p *publisher) checkPublished(ctx context.Context, store lake.Store) error {
	last, err := p.readMarker(ctx, store)
	if err == nil && last < p.intent.Commit {
		return lake.ErrStagedGone
	}
	return err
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
