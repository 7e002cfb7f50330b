package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
)

// The catalog is how tasks that share a destination agree. Each table has a log
// of numbered entries, _etl/tables/<name in lower case>/<number>.json, each made
// with Create. The last one holds. An entry only ever extends the schema while a
// writer remains, so it is harmless even if its commit never happens.
const catalogFolder = metaFolder + "/tables"

type entry struct {
	Format         int
	Number         int
	History, Delta bool
	Schema         *schema
	Writers        []claim
	// Narrow holds, by writer's ID, the float64 columns that its files may still have as int64.
	Narrow map[string][]string `json:",omitempty"`
}

// claim marks a task's share of a table.
type claim struct {
	ID, Task             string
	CustomPartitionValue string
	Shard, Shards        int
}

// rivals returns the writers that would write the same documents as c. Shards of
// different counts would, unless the count is being changed: the task sees to that
// with a reset, after which a listed writer is the first to have the new count.
func (c claim) rivals(writers []claim) (rivals []claim) {
	alike := func(o claim) bool { return o.CustomPartitionValue == c.CustomPartitionValue }
	resharded := slices.ContainsFunc(writers, func(o claim) bool { return o.ID == c.ID || alike(o) && o.Shards == c.Shards })
	for _, o := range writers {
		if o.ID != c.ID && alike(o) && (o.Shard == c.Shard || o.Shards != c.Shards && !resharded) {
			rivals = append(rivals, o)
		}
	}
	return rivals
}

func (e entry) lists(id string) bool {
	return slices.ContainsFunc(e.Writers, func(c claim) bool { return c.ID == id })
}

func entryPath(table string, number int) string {
	return fmt.Sprintf("%s/%s/%010d.json", catalogFolder, fold(table), number)
}

func readEntry(ctx context.Context, d Destination, p string) (e entry, err error) {
	data, err := d.Read(ctx, p)
	if err != nil {
		return e, err
	}
	if err := json.Unmarshal(data, &e); err != nil || e.Format != format || e.Schema == nil || len(e.Schema.Columns) == 0 {
		return e, etl.Permanent(errors.Join(fmt.Errorf("%s is damaged, or not of format version %d", p, format), err))
	}
	return e, nil
}

// readCatalog returns the last entry of each table below a folder, by folded name.
func readCatalog(ctx context.Context, d Destination, folder string) (map[string]entry, error) {
	last := map[string]string{}
	for f, err := range d.List(ctx, folder) {
		if err != nil {
			return nil, err
		}
		if name := path.Base(path.Dir(f.Path)); path.Ext(f.Path) == ".json" {
			last[name] = max(last[name], f.Path)
		}
	}
	entries := map[string]entry{}
	for name, p := range last {
		var err error
		if entries[name], err = readEntry(ctx, d, p); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// table is what a writer knows of one table.
type table struct {
	name   string
	config Table
	// schema is nil until some task has written a row.
	schema *schema
	// written is the schema of this task's files, and nil before its first commit to the table.
	written *schema
	// inherited says that the table had a schema when it was opened.
	inherited bool
	// widen lists the columns for which the present commit has refused a fraction.
	widen []string
	// used is set once the task has accepted a row.
	used bool
	// rewrite says that the present commit brings all its files to the schema.
	rewrite bool
	logs    []tableLog // one per destination

	layout   *pqfile.Layout
	layoutOf *schema
}

type tableLog struct {
	last entry
	// gone holds rivals that have no files, and so have lost their claim.
	gone []claim
}

func (l *tableLog) set(e entry) {
	e.Writers = slices.DeleteFunc(e.Writers, func(c claim) bool { return slices.Contains(l.gone, c) })
	if l.last = e; len(e.Writers) == 0 {
		l.last.Schema = nil
	}
}

// openTable reads a table's logs, and refuses a table that holds rows which this task would double.
func (w *writer) openTable(ctx context.Context, name string, written *schema) (*table, error) {
	t := &table{name: strings.Clone(name), written: written, used: written != nil, logs: make([]tableLog, len(w.cfg.To))}
	for key, config := range w.cfg.Tables {
		if fold(key) == fold(name) {
			t.config = config
		}
	}
	if err := w.each(func(i int, d Destination) error { return w.openLog(ctx, t, &t.logs[i], d) }); err != nil {
		return nil, err
	}
	for i := range t.logs {
		if err := w.adopt(t, t.logs[i].last); err != nil {
			return nil, etl.Permanent(fmt.Errorf("parquet: %s: %w", w.cfg.To[i], err))
		}
	}
	t.inherited = t.schema != nil
	return t, etl.Permanent(w.configure(t))
}

func (w *writer) openLog(ctx context.Context, t *table, log *tableLog, d Destination) error {
	// Files are listed first, since a writer enters the log before its files appear.
	owners := map[string]string{}
	if t.written == nil {
		for f, err := range d.List(ctx, t.name) {
			if err != nil {
				return err
			}
			if inDeltaLog(t.name, f.Path) {
				owners[""] = f.Path
			} else if strings.HasSuffix(f.Path, ".parquet") {
				owners[ownerOf(f.Path)] = f.Path
			}
		}
	}
	entries, err := readCatalog(ctx, d, path.Dir(entryPath(t.name, 0)))
	if err != nil {
		return err
	}
	e := entries[fold(t.name)]
	// The files of a table whose name is spelt differently were not listed, so its claims stand.
	if t.written == nil && e.Schema != nil && e.Schema.Name == t.name {
		log.gone = w.claim.rivals(e.Writers)
	}
	if file, ok := owners[w.claim.ID]; ok {
		// This is not permanent, because a node that has just been replaced gets it too.
		return fmt.Errorf("table %q has the file %s, which this task wrote and its state does not know; %s", t.name, file, rebuildRemedy)
	}
	if t.written == nil && owners[""] == "" {
		// This task has nothing in the table, so a claim of its own holds no schema in place.
		e.Writers = slices.DeleteFunc(e.Writers, func(c claim) bool { return c.ID == w.claim.ID && (len(e.Writers) == 1 || len(log.gone) > 0) })
	}
	log.set(e)
	for id, file := range owners {
		if known := log.last.lists(id) || id == "" && log.last.Schema != nil && log.last.Delta; !known {
			return errUnknownOutput(t.name, "the file "+file)
		}
	}
	return nil
}

func errUnknownOutput(table, what string) error {
	return etl.Permanent(fmt.Errorf("table %q has %s, which this task's state does not know. "+
		"If the state was lost, restore it or delete the table's folder; to share the table, give each task its own CustomPartitionValue", table, what))
}

// adopt takes in what a log says.
func (w *writer) adopt(t *table, e entry) (err error) {
	switch {
	case t.written != nil && !e.lists(w.claim.ID):
		return etl.Permanent(fmt.Errorf("table %q, which this task has written, is not here. "+
			"Copy the whole of another destination here, %s included, or delete the table everywhere and reset the task", t.name, metaFolder))
	case e.Schema == nil:
		return nil
	case e.History != w.cfg.History || e.Delta != w.cfg.Delta:
		return etl.Permanent(fmt.Errorf("table %q was written with History: %t and Delta: %t, and these cannot change. "+
			"Use another destination and a new state, or %s", t.name, e.History, e.Delta, rebuildRemedy))
	}
	if rivals := w.claim.rivals(e.Writers); len(rivals) > 0 {
		return errUnknownOutput(t.name, fmt.Sprintf("another writer, task %q", rivals[0].Task))
	}
	merged, err := t.schema.merge(e.Schema)
	if err == nil {
		err = w.checkWidening(t, merged)
	}
	if err != nil {
		// The next attempt starts from the log, and makes dead letters of what does not fit.
		return fmt.Errorf("another writer has changed table %q: %w", t.name, err)
	}
	t.schema = merged
	return nil
}

// checkWidening refuses to change a type in a Delta table that others write to:
// the log cannot describe their files and ours at once.
func (w *writer) checkWidening(t *table, next *schema) error {
	for _, log := range t.logs {
		if !w.cfg.Delta || !slices.ContainsFunc(log.last.Writers, func(c claim) bool { return c.ID != w.claim.ID }) {
			continue
		}
		for _, c := range log.last.Schema.Columns {
			if i, ok := next.place(c.Name); ok && c.Kind == etl.KindInt64 && next.Columns[i].Kind == etl.KindFloat64 && !t.widened(c.Name) {
				return fmt.Errorf("column %q cannot change from int64 to float64 in a Delta table with several writers", c.Name)
			}
		}
	}
	return nil
}

// widened reports whether some destination's log has the column as float64 already.
func (t *table) widened(name string) bool {
	return slices.ContainsFunc(t.logs, func(log tableLog) bool {
		return log.last.Schema != nil && slices.Contains(log.last.Schema.Columns, column{Column: etl.Column{Name: name, Kind: etl.KindFloat64}})
	})
}

// configure applies the settings to a table that exists.
func (w *writer) configure(t *table) error {
	if t.schema == nil {
		return nil
	}
	configured, err := newSchema(t.schema.Name, t.schema.Keys, t.config, w.cfg.History)
	if err == nil {
		configured, err = t.schema.merge(configured)
	}
	if err == nil {
		err = w.checkWidening(t, configured)
	}
	if err != nil {
		return fmt.Errorf("parquet: Config.Tables does not agree with the stored table %q: %w", t.name, w.withRemedy(t, err))
	}
	t.schema = configured
	return nil
}

// agree brings the table's schema and all its logs to the same state, with this task among the writers.
func (w *writer) agree(ctx context.Context, t *table) error {
	for again := true; again; {
		again = false
		for i, d := range w.cfg.To {
			before := t.schema
			if err := w.agreeWith(ctx, t, &t.logs[i], d); err != nil {
				return fmt.Errorf("parquet: %s: %w", d, err)
			}
			again = again || i > 0 && t.schema != before
		}
	}
	return nil
}

func (w *writer) agreeWith(ctx context.Context, t *table, log *tableLog, d Destination) error {
	for {
		last, taken := log.last, false
		p := entryPath(t.name, last.Number+1)
		if changes := !last.Schema.covers(t.schema); changes || !slices.Contains(last.Writers, w.claim) || w.hasWidened(t, *log) {
			if changes && log == &t.logs[0] {
				// This is counted first, since the entry may be made even if Create fails.
				w.env.Count("schema_changes", 1)
			}
			others := slices.DeleteFunc(slices.Clone(last.Writers), func(c claim) bool { return c.ID == w.claim.ID })
			next := entry{format, last.Number + 1, w.cfg.History, w.cfg.Delta, t.schema, append(others, w.claim), w.narrowAfter(t, last)}
			data, err := json.MarshalIndent(next, "", " ")
			if err == nil {
				err = d.Create(ctx, w.owner, p, data)
			}
			if taken = errors.Is(err, fs.ErrExist); !taken {
				log.last = next
				return err
			}
		}
		next, err := readEntry(ctx, d, p)
		if errors.Is(err, fs.ErrNotExist) && !taken {
			return nil
		}
		if err != nil {
			return err
		}
		unguarded := w.unguarded(t)
		log.set(next)
		if err := w.adopt(t, log.last); err != nil {
			return err
		}
		if i := slices.IndexFunc(unguarded, func(name string) bool { return w.narrowWriter(t, name) != nil }); i >= 0 {
			// The next attempt knows, and holds its fractions back.
			return fmt.Errorf("another writer has changed table %q: it has column %q as int64", t.name, unguarded[i])
		}
	}
}

// fileLayout returns the columns that a file written now has.
func (t *table) fileLayout(delta bool) (_ *pqfile.Layout, err error) {
	if t.layoutOf != t.schema {
		t.layout, err = pqfile.NewLayout(t.schema.shape(delta).Columns)
		t.layoutOf = t.schema
	}
	return t.layout, err
}

// stale reports whether this task's files must be rewritten. A plain reader takes
// the columns from whichever file it meets first, so even a new column counts,
// unless there is a Delta log to tell it.
func (t *table) stale(delta bool) bool {
	if t.written == nil || t.written == t.schema {
		return false
	}
	for _, c := range t.written.Columns {
		if i, _ := t.schema.place(c.Name); t.schema.Columns[i].Kind != c.Kind && (!delta || c.Kind != etl.KindNull) {
			return true
		}
	}
	return !delta && len(t.written.Columns) != len(t.schema.Columns)
}
