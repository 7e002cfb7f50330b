package parquet

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// intent is a commit that is decided. Carrying it out again, at any later time,
// is harmless: a staged file can be published only once, a removed name is never
// used again, and a Delta log remembers each task's last commit.
type intent struct {
	Commit       uint64
	Destinations []string
	Staged       [][]Staged // by destination
	Remove       []string
	Logs         []logCommit

	files, bytes, rewritten int64
}

// Commit implements [etl.Writer].
func (w *writer) Commit(ctx context.Context) error {
	in := w.intent
	if err := w.finish(ctx); err != nil || in == nil {
		return err
	}
	w.env.Count("bytes", in.bytes)
	w.env.Count("files", in.files)
	w.env.Count("files_rewritten", in.rewritten)
	return w.announceWidened(ctx)
}

// finish carries out the intent, if there is one.
func (w *writer) finish(ctx context.Context) error {
	in := w.intent
	if in == nil {
		return nil
	}
	// The destinations may have changed since. One with a new name is taken for one that has moved.
	names := w.destinations()
	var moved []int
	for i, name := range in.Destinations {
		if !slices.Contains(names, name) {
			moved = append(moved, i)
		}
	}
	was := make([]int, len(names))
	for i, name := range names {
		if was[i] = slices.Index(in.Destinations, name); was[i] < 0 && len(moved) > 0 {
			was[i], moved = moved[0], moved[1:]
		}
	}
	w.openLogs(in)
	err := w.each(func(i int, d Destination) error {
		if was[i] < 0 {
			return nil
		}
		if err := d.Publish(ctx, in.Staged[was[i]], in.Remove); err != nil {
			return err
		}
		return parallel(len(in.Logs), requests, func(j int) error { return w.commitLog(ctx, i, in.Commit, in.Logs[j]) })
	})
	if err != nil {
		return err
	}
	w.intent = nil
	return kv.Put(ctx, w.env.State, intentKey, nil)
}

// The marker is a file with the number of the last commit that the task published in a destination.
func (w *writer) markerPath() string { return metaFolder + "/commits/" + w.owner.ID }

func (w *writer) stageMarker(ctx context.Context) error {
	if w.marker != nil {
		return nil
	}
	w.marker = make([]Staged, len(w.cfg.To))
	return w.each(func(i int, d Destination) (err error) {
		w.marker[i], err = d.Stage(ctx, w.owner, w.markerPath(), fmt.Appendf(nil, "%020d", w.head.Commit+1))
		return err
	})
}

// checkMarker refuses a destination that has missed commits, and a state that has.
func (w *writer) checkMarker(ctx context.Context, d Destination) error {
	var last uint64
	data, err := d.Read(ctx, w.markerPath())
	if err == nil {
		last, err = strconv.ParseUint(string(data), 10, 64)
	}
	switch {
	case unlessMissing(err) != nil:
		return fmt.Errorf("reading %s: %w", w.markerPath(), err)
	case last < w.head.Commit && (len(w.tables) > 0 || w.cfg.History):
		// A task without tables has missed nothing. But history cannot be rebuilt, so a wrong destination must not pass for an emptied one.
		return etl.Permanent(fmt.Errorf("this destination is not up to date: it has commit %d of %d. "+
			"Make it an exact copy of another one, or start again with a new state", last, w.head.Commit))
	case last > w.head.Commit:
		// This is not permanent, because a node that has just been replaced gets it too.
		return fmt.Errorf("the state is older than the tables: it knows commit %d, and they have %d. "+
			"Use the latest state, or delete the tables and start again with a new one", w.head.Commit, last)
	}
	return nil
}
