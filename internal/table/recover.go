package table

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/schema"
)

// recover finishes a commit that was decided, drops what was only staged, and makes
// sure that the stores hold what the state says.
//
// After a reset it first forgets the tables whose folders were deleted, together with
// their part of the unfinished commit. So deleting a table and resetting the task is a
// way out of any trouble with that table, even a commit that can never be finished.
func (w *Writer) recover(ctx context.Context) error {
	p := w.publisher
	written, err := w.state.schemas(ctx)
	if err != nil {
		return err
	}
	if _, err := kv.GetJSON(ctx, w.state, intentKey, &p.intent); err != nil {
		return err
	}
	if p.intent != nil && !p.intent.isWhole() {
		return etl.Permanent(kv.Damaged("the record of an unfinished commit is incomplete"))
	}
	if w.cfg.Restarted {
		if written, err = w.forgetDeleted(ctx, written); err != nil {
			return err
		}
		// A reset is also the remedy for rows that somebody has changed.
		w.state.head.Salt = w.state.head.Commit
	}
	// The tables come first, so that nothing is published under changed settings.
	if err := w.tables.openWritten(ctx, written); err != nil {
		return err
	}
	// A task without tables has missed nothing. But a history cannot be rebuilt, so for it a wrong store must not pass for an emptied one.
	p.storesMayLag = len(written) == 0 && w.mode.rebuildable()
	// This comes before publishing, which would put a few files into a deleted table's folder.
	tables, staged := w.tables.inUse(), p.intent.paths()
	if err := lake.Parallel(len(tables), lake.Requests, func(i int) error { return w.tables.checkPresence(ctx, tables[i], staged) }); err != nil {
		return err
	}
	if p.intent != nil {
		if err := p.resume(ctx, w.cfg.Restarted); err != nil {
			return err
		}
	}
	steps := []func() error{
		func() error { return p.checkMarkers(ctx, w.state.head.Commit) },
		func() error { return w.cfg.Stores.Each(func(_ int, s lake.Store) error { return s.Discard(ctx) }) },
	}
	if err := lake.Parallel(len(steps), len(steps), func(i int) error { return steps[i]() }); err != nil {
		return err
	}
	return w.dropUnlisted(ctx)
}

// forgetDeleted drops each table that is in no store, and returns the others.
func (w *Writer) forgetDeleted(ctx context.Context, tables []*schema.Schema) (kept []*schema.Schema, _ error) {
	for _, t := range tables {
		lacking, err := w.tables.catalog.Lacking(ctx, t.Name)
		if err != nil {
			return nil, err
		}
		if len(lacking) < len(w.cfg.Stores) {
			kept = append(kept, t)
			continue
		}
		if err := w.state.forget(ctx, t.Name); err != nil {
			return nil, err
		}
		if in := w.publisher.intent; in != nil {
			in.dropTable(t.Name)
		}
	}
	return kept, nil
}

// resume finishes the commit that an earlier writer has left.
func (p *publisher) resume(ctx context.Context, restarted bool) error {
	in := p.intent
	// A state from a backup must not publish over what later commits have done.
	if err := p.checkMarkers(ctx, in.Commit-1); err != nil {
		return err
	}
	if restarted {
		// The staged marker may have been lost along with the files of the forgotten tables.
		markers, err := p.stores.Stage(ctx, p.markerPath(), markerContent(in.Commit))
		if err != nil {
			return err
		}
		for i, staged := range in.stagedIn(p.stores) {
			if staged != nil {
				staged[len(staged)-1] = markers[i]
			}
		}
	}
	err := p.publish(ctx, true)
	if errors.Is(err, lake.ErrStagedGone) {
		return etl.Permanent(err)
	}
	return err
}

func (in *intent) isWhole() bool {
	return in.Commit > 0 && len(in.Staged) == len(in.Destinations) &&
		!slices.ContainsFunc(in.Staged, func(staged []lake.Staged) bool { return len(staged) == 0 }) &&
		!slices.ContainsFunc(in.Logs, func(c Change) bool { return c.Schema == nil })
}

// paths returns those of the staged files. in may be nil.
func (in *intent) paths() map[string]bool {
	paths := map[string]bool{}
	if in != nil {
		for _, s := range slices.Concat(in.Staged...) {
			paths[s.Path] = true
		}
	}
	return paths
}

func tableOf(file string) string {
	table, _, _ := strings.Cut(file, "/")
	return table
}

func (in *intent) dropTable(name string) {
	for i, staged := range in.Staged {
		in.Staged[i] = slices.DeleteFunc(staged, func(s lake.Staged) bool { return tableOf(s.Path) == name })
	}
	in.Remove = slices.DeleteFunc(in.Remove, func(file string) bool { return tableOf(file) == name })
	in.Retire = slices.DeleteFunc(in.Retire, func(r retired) bool { return r.Table == name })
	in.Logs = slices.DeleteFunc(in.Logs, func(c Change) bool { return c.Schema.Name == name })
}

// errLost is for a commit whose staged files are gone. The feed has moved past it, so its rows exist nowhere else.
func errLost(cause error, staged []lake.Staged) error {
	tables := map[string]bool{}
	for _, s := range staged[:len(staged)-1] {
		tables[tableOf(s.Path)] = true
	}
	if len(tables) == 0 {
		return fmt.Errorf("%w. Reset the task", cause)
	}
	return fmt.Errorf("%w. If another destination has the commit, copy the whole of it here. "+
		"Otherwise move or delete the folders of the tables %q, and reset the task", cause, slices.Sorted(maps.Keys(tables)))
}
