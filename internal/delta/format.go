package delta

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/table"
	"github.com/etl/etl/internal/table/catalog"
)

// Format is the [table.Format] of Delta tables.
//
// A file is never changed: a commit adds new ones, and then swaps them for the old in
// the log. A file that has left the log stays for the readers of older versions. It is
// noted in the state, and the first commit after the retention period deletes it.
type Format struct {
	stores  lake.Stores
	appID   string
	options Options
	// retired has the keys (time of removal in Unix seconds, commit, counter), and paths as values.
	retired etl.Store

	mu   sync.Mutex
	logs map[logKey]*Log
}

type logKey struct {
	store int
	table string
}

// NewFormat returns the format for one writer.
func NewFormat(stores lake.Stores, env etl.Env, retention time.Duration) *Format {
	return &Format{
		stores: stores, appID: "etl-" + lake.OwnerID(env.StateID), retired: kv.Prefix(env.State, table.FormatPrefix),
		options: Options{Retention: retention, Clock: env.Clock, Logger: env.Logger}, logs: map[logKey]*Log{},
	}
}

func (f *Format) log(store int, table string) *Log {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := logKey{store, table}
	if f.logs[key] == nil {
		f.logs[key] = New(f.stores[store], table, f.options)
	}
	return f.logs[key]
}

// Layout leaves out the columns that have only been null, for which Delta has no type. It has no unsigned ones either.
func (*Format) Layout(s *schema.Schema) (*pqfile.Layout, error) {
	return pqfile.NewSignedLayout(s.TypedShape().Columns)
}

// Outdated counts only a change of type, since the log tells readers of new columns.
func (*Format) Outdated(written, later *schema.Schema) bool {
	for _, c := range written.Columns {
		i, _ := later.Place(c.Name)
		if c.Kind != etl.KindNull && later.Columns[i].Kind != c.Kind {
			return true
		}
	}
	return false
}

// Widening implements [table.Format].
func (*Format) Widening() catalog.Widening { return catalog.WidenAlone }

// Folder escapes the characters that programs disagree on when they turn a path into
// the log's URI. deltalake compares URIs as they are spelt, so after its OPTIMIZE it
// would read both the new files and those old ones whose paths have a space.
func (*Format) Folder(name string) string {
	var escaped []byte
	for _, c := range []byte(name) {
		if strings.IndexByte(" !$&()+,;@~", c) >= 0 {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

// Name implements [table.Format].
func (*Format) Name(_, unused string) string { return unused }

// Stats implements [table.Format].
func (*Format) Stats(file []byte) (string, error) { return statsOf(file) }

// Snapshot implements [table.Format].
func (f *Format) Snapshot(ctx context.Context, name string) (table.Snapshot, error) {
	all := make(snapshots, len(f.stores))
	err := f.stores.Each(func(i int, _ lake.Store) (err error) {
		all[i], err = f.log(i, name).current(ctx)
		return err
	})
	if err != nil || slices.ContainsFunc(all, func(s *snapshot) bool { return s.version < 0 }) {
		return nil, err
	}
	return all, nil
}

// snapshots is a table in each store.
type snapshots []*snapshot

func (all snapshots) Has(path string) bool {
	return !slices.ContainsFunc(all, func(s *snapshot) bool { return !s.Has(path) })
}

func (all snapshots) Partition(file string) ([]table.File, error) { return all[0].Partition(file) }

// maxExpired bounds the files that one commit deletes.
const maxExpired = 10_000

// Record implements [table.Format].
func (f *Format) Record(ctx context.Context, commit uint64, changes []table.Change) (followup table.Followup, _ error) {
	seconds := func(t time.Time) uint64 { return uint64(max(t.Unix(), 0)) }
	now := f.options.now()
	writes := map[string][]byte{}
	for _, c := range changes {
		newColumns := c.Previous != nil && len(c.Previous.TypedShape().Columns) != len(c.Schema.TypedShape().Columns)
		if newColumns || len(c.Add)+len(c.Remove) > 0 {
			followup.Logs = append(followup.Logs, c)
		}
		for _, file := range slices.Concat(c.Remove, c.Abandoned) {
			writes[kv.Key("", seconds(now), commit, uint64(len(writes)))] = []byte(path.Join(c.Schema.Name, file.Path))
		}
	}
	expired := kv.Key("", seconds(now.Add(-f.options.Retention)))
	err := f.retired.Scan(ctx, "", expired, func(key string, file []byte) bool {
		followup.Remove = append(followup.Remove, string(file))
		writes[key] = nil
		return len(followup.Remove) < maxExpired
	})
	if err != nil || len(writes) == 0 {
		return followup, err
	}
	return followup, f.retired.Apply(ctx, writes)
}

// Log implements [table.Format].
func (f *Format) Log(ctx context.Context, store int, commit uint64, c table.Change) error {
	return f.log(store, c.Schema.Name).Commit(ctx, Commit{
		AppID: f.appID, AppVersion: int64(commit), Schema: c.Schema.TypedShape(), Add: c.Add, Remove: c.Remove,
	})
}
