package parquet

import (
	"context"
	"slices"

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

	rewritten int
}

// Commit implements [etl.Writer].
func (w *writer) Commit(ctx context.Context) error {
	in := w.intent
	if err := w.finish(ctx); err != nil || in == nil {
		return err
	}
	var bytes int64
	for _, f := range in.Staged[0] {
		bytes += f.Size
	}
	w.env.Count("bytes", bytes)
	w.env.Count("files", int64(len(in.Staged[0])))
	w.env.Count("files_rewritten", int64(in.rewritten))
	return nil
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
