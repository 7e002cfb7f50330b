package parquet

import (
	"context"
	"iter"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/kv"
)

// logCommit is one table's part of an intent.
type logCommit struct {
	Schema      *schema
	Add, Remove []delta.File
}

type deltaKey struct {
	destination int
	table       string
}

// maxExpired bounds the files that one commit deletes.
const maxExpired = 10_000

// recordDelta adds the log entries to an intent. A file that leaves the log stays
// for the readers of older versions, and a later commit deletes it.
func (w *writer) recordDelta(ctx context.Context, in *intent, state *batch, tables []*table, bundles []*bundle) error {
	now := time.Now()
	if w.env.Clock != nil {
		now = w.env.Clock.Now()
	}
	commits := map[string]*logCommit{}
	commitOf := func(t *table) *logCommit {
		if commits[t.name] == nil {
			commits[t.name] = &logCommit{Schema: t.schema}
		}
		return commits[t.name]
	}
	for _, t := range tables {
		if t.written != nil && len(t.written.shape(true).Columns) != len(t.schema.shape(true).Columns) {
			commitOf(t)
		}
	}
	var retired uint64
	for _, b := range bundles {
		if b.staged != nil {
			c := commitOf(b.part.table)
			c.Add = append(c.Add, b.added)
		}
		for _, f := range b.files {
			c := commitOf(b.part.table)
			c.Remove = append(c.Remove, delta.File{Path: path.Join(b.part.Folder, f.Name), Size: f.Size, Moved: b.onlyMoves()})
			retired++
			state.writes[kv.Key(retiredPrefix, uint64(max(now.Unix(), 0)), in.Commit, retired)] = []byte(b.part.path(f.Name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(commits)) {
		in.Logs = append(in.Logs, *commits[name])
	}
	expired := kv.Key(retiredPrefix, uint64(max(now.Add(-w.cfg.Retention).Unix(), 0)))
	return w.env.State.Scan(ctx, retiredPrefix, expired, func(key string, file []byte) bool {
		in.Remove, state.writes[key] = append(in.Remove, string(file)), nil
		return len(in.Remove) < maxExpired
	})
}

func (w *writer) openLogs(in *intent) {
	for _, c := range in.Logs {
		for i, d := range w.cfg.To {
			if key := (deltaKey{i, c.Schema.Name}); w.logs[key] == nil {
				w.logs[key] = delta.New(logStore{d, w.owner}, key.table, delta.Options{Retention: w.cfg.Retention, Clock: w.env.Clock, Logger: w.env.Logger})
			}
		}
	}
}

func (w *writer) commitLog(ctx context.Context, destination int, commit uint64, c logCommit) error {
	return w.logs[deltaKey{destination, c.Schema.Name}].Commit(ctx, delta.Commit{
		AppID: "etl-" + w.owner.ID, AppVersion: int64(commit), Schema: c.Schema.shape(true), Add: c.Add, Remove: c.Remove,
	})
}

// logStore is a destination as package delta wants it.
type logStore struct {
	Destination
	owner Owner
}

func (s logStore) Create(ctx context.Context, path string, data []byte) error {
	return s.Destination.Create(ctx, s.owner, path, data)
}

func (s logStore) Put(ctx context.Context, path string, data []byte) error {
	staged, err := s.Stage(ctx, s.owner, path, data)
	if err != nil {
		return err
	}
	return s.Publish(ctx, []Staged{staged}, nil)
}

func (s logStore) Remove(ctx context.Context, paths []string) error {
	return s.Publish(ctx, nil, paths)
}

func (s logStore) List(ctx context.Context, folder string) iter.Seq2[delta.Entry, error] {
	return func(yield func(delta.Entry, error) bool) {
		for f, err := range s.Destination.List(ctx, folder) {
			if !yield(delta.Entry{Path: f.Path, Modified: f.Modified}, err) {
				return
			}
		}
	}
}
