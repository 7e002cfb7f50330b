package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etl/etl"
)

// Sink writes the rows of each commit to a JSON Lines file in Dir, exactly once.
type Sink struct{ Dir string }

// intentKey holds, in the task's state, the name of a file that is prepared and perhaps not yet published.
const intentKey = "intent"

// Open finishes the commit that a crash cut short, and removes what was never recorded.
func (s Sink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	w := &writer{dir: s.Dir, state: env.State}
	if err := errors.Join(env.Declare(etl.SinkTraits{Kind: "json-lines"}), os.MkdirAll(s.Dir, 0o755)); err != nil {
		return nil, err
	}
	if err := w.Commit(ctx); err != nil {
		return nil, err
	}
	return w, os.RemoveAll(w.staged())
}

type writer struct {
	dir   string
	state etl.Store
	lines []byte
	last  uint64 // the version of the latest result
}

func (w *writer) staged() string { return filepath.Join(w.dir, ".staged") }

func (w *writer) Write(_ context.Context, results []etl.Result) error {
	for _, result := range results {
		for _, row := range result.Rows {
			w.lines = append(row.AppendJSON(w.lines), '\n')
		}
		w.last = result.Version
	}
	return nil
}

// Prepare makes the rows durable where readers do not look, and notes their final name.
func (w *writer) Prepare(ctx context.Context, _ etl.Checkpoint) error {
	if len(w.lines) == 0 {
		return nil
	}
	file, err := os.Create(w.staged())
	if err != nil {
		return err
	}
	_, err = file.Write(w.lines)
	w.lines = w.lines[:0]
	if err := errors.Join(err, file.Sync(), file.Close(), w.syncDir()); err != nil {
		return err
	}
	return w.state.Apply(ctx, map[string][]byte{intentKey: fmt.Appendf(nil, "%020d.jsonl", w.last)})
}

// Commit publishes the file. After a crash it runs again, and may find that done.
func (w *writer) Commit(ctx context.Context) error {
	name, err := w.state.Get(ctx, intentKey)
	if err != nil || name == nil {
		return err
	}
	final := filepath.Join(w.dir, string(name))
	_, err = os.Stat(final)
	if errors.Is(err, os.ErrNotExist) {
		err = os.Rename(w.staged(), final)
	}
	if err := errors.Join(err, w.syncDir()); err != nil {
		return err
	}
	return w.state.Apply(ctx, map[string][]byte{intentKey: nil})
}

func (w *writer) syncDir() error {
	dir, err := os.Open(w.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Close leaves a prepared file in place, since its commit may have been saved.
func (*writer) Close() error { return nil }
