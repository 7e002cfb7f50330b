package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/schema"
)

// Table is what one task knows of one table. It is not safe for concurrent use.
type Table struct {
	Name     string
	Settings schema.Settings
	// Schema is nil until some task has written a row. The caller sets it as rows
	// bring changes, and Sync sets it to take in other writers'.
	Schema *schema.Schema
	// Written is the schema of this task's files, which the caller keeps up to
	// date. It is nil before the task's first commit to the table.
	Written *schema.Schema

	catalog *Catalog
	logs    []log // one for each store
	// inherited says that the table had a schema when it was opened.
	inherited bool
}

// log is what is known of a table's entries in one store.
type log struct {
	last Entry
	// lapsed holds rivals that have no files, and so have lost their claim.
	lapsed []Claim
}

func (l *log) set(e Entry) {
	e.Writers = slices.DeleteFunc(e.Writers, func(c Claim) bool { return slices.Contains(l.lapsed, c) })
	if len(e.Writers) == 0 {
		e.Schema = nil
	}
	l.last = e
}

// Open reads a table's entries. It refuses a table with rows that this task would write a second time.
func (c *Catalog) Open(ctx context.Context, name string, written *schema.Schema) (*Table, error) {
	t := &Table{
		Name: strings.Clone(name), Settings: c.Settings[schema.Fold(name)], Written: written,
		catalog: c, logs: make([]log, len(c.Stores)),
	}
	t.Settings.History, t.Settings.Nested = c.Kind.History, c.Nested
	if err := c.Stores.Each(func(i int, store lake.Store) error { return t.openLog(ctx, &t.logs[i], store) }); err != nil {
		return nil, err
	}
	for i, l := range t.logs {
		if err := t.merge(l.last); err != nil {
			return nil, etl.Permanent(fmt.Errorf("parquet: %s: %w", c.Stores[i], err))
		}
	}
	t.inherited = t.Schema != nil
	if err := t.applySettings(); err != nil {
		return nil, etl.Permanent(fmt.Errorf("parquet: Config.Tables does not agree with the stored table %q: %w", t.Name, t.WithRemedy(err)))
	}
	return t, nil
}

// logOwner stands for the owner of a transaction log, which all of a table's writers share.
const logOwner = ""

// listOwners returns one file for each owner that has any in the table.
func (t *Table) listOwners(ctx context.Context, store lake.Store) (map[string]string, error) {
	owners := map[string]string{}
	for f, err := range store.List(ctx, t.Name) {
		switch {
		case err != nil:
			return nil, err
		case lake.InLog(t.Name, f.Path):
			owners[logOwner] = f.Path
		case strings.HasSuffix(f.Path, ".parquet"):
			owners[lake.OwnerOf(f.Path)] = f.Path
		}
	}
	return owners, nil
}

func (t *Table) openLog(ctx context.Context, l *log, store lake.Store) error {
	if t.Written != nil {
		e, err := Read(ctx, store, t.Name)
		l.set(e)
		return err
	}
	// The task is new to this table, so every file there must be some other listed
	// writer's. Files are listed first, since a writer enters the log before its files appear.
	owners, err := t.listOwners(ctx, store)
	if err != nil {
		return err
	}
	e, err := Read(ctx, store, t.Name)
	if err != nil {
		return err
	}
	me := t.catalog.Claim
	// Rivals are dropped here, and any file that they have is refused below. The files
	// of a table whose name is spelt differently were not listed, so its claims stand.
	if e.Schema != nil && e.Schema.Name == t.Name {
		l.lapsed = me.rivals(e.Writers)
	}
	if file, ok := owners[me.ID]; ok {
		// This is not permanent, because a node that has just been replaced gets it too.
		return fmt.Errorf("table %q has the file %s, which this task wrote and its state does not know; %s", t.Name, file, lake.RebuildRemedy)
	}
	if owners[logOwner] == "" && (len(e.Writers) == 1 || len(l.lapsed) > 0) {
		// This task has nothing in the table, so a claim of its own holds no schema in place.
		e.Writers = e.writersOtherThan(me.ID)
	}
	l.set(e)
	logged := l.last.Schema != nil && (l.last.Delta || l.last.Iceberg)
	for id, file := range owners {
		// Another program may have moved the listed writers' rows to files of its own. A rival's could be among them.
		moved := !lake.IsOurs(file) && len(l.lapsed) == 0
		known := l.last.lists(id) || logged && (id == logOwner || moved)
		if !known {
			return t.errUnknownOutput("the file " + file)
		}
	}
	return nil
}

func (t *Table) errUnknownOutput(what string) error {
	return etl.Permanent(fmt.Errorf("table %q has %s, which this task's state does not know. "+
		"If the state was lost, restore it or delete the table's folder; to share the table, give each task its own CustomPartitionValue", t.Name, what))
}

// merge takes in what an entry says.
func (t *Table) merge(e Entry) error {
	me := t.catalog.Claim
	switch {
	case t.Written != nil && !e.lists(me.ID):
		return etl.Permanent(fmt.Errorf("table %q, which this task has written, is not here. If the destination was moved, put it back. "+
			"Copy the whole of another destination here, %s included, or delete the table everywhere and reset the task", t.Name, lake.MetaFolder))
	case e.Schema == nil:
		return nil
	case e.Iceberg != t.catalog.Kind.Iceberg:
		return etl.Permanent(fmt.Errorf("table %q cannot change between Iceberg and another format. "+
			"Use another destination and a new state, or %s", t.Name, lake.RebuildRemedy))
	case e.Kind != t.catalog.Kind:
		return etl.Permanent(fmt.Errorf("table %q was written with History: %t and Delta: %t, and these cannot change. "+
			"Use another destination and a new state, or %s", t.Name, e.History, e.Delta, lake.RebuildRemedy))
	}
	if rivals := me.rivals(e.Writers); len(rivals) > 0 {
		return t.errUnknownOutput(fmt.Sprintf("another writer, task %q", rivals[0].Task))
	}
	merged, err := t.Schema.Merge(e.Schema)
	if err != nil {
		// The next attempt starts from the log, and takes its spellings and keys.
		return fmt.Errorf("another writer has changed table %q: %w", t.Name, err)
	}
	t.Schema = merged
	return nil
}

func (t *Table) applySettings() (err error) {
	if t.Schema != nil {
		t.Schema, err = t.Schema.Configure(t.Settings, t.Shared())
	}
	return err
}

// Shared reports whether other tasks write to the table too.
func (t *Table) Shared() bool {
	return slices.ContainsFunc(t.logs, func(l log) bool { return len(l.last.writersOtherThan(t.catalog.Claim.ID)) > 0 })
}

// MayBeShared also counts the tasks that are likely to join.
func (t *Table) MayBeShared() bool { return t.Shared() || !t.catalog.Claim.whole() }

// WithRemedy is for a row that does not fit the schema. After a reset, the likely
// cause is a transform that has changed since the schema was stored.
func (t *Table) WithRemedy(err error) error {
	switch {
	case !t.catalog.Restarted || !t.inherited:
		return err
	case t.Settings.History || t.Shared():
		return fmt.Errorf("%w; to change the stored schema, write to a table with a new name", err)
	}
	return fmt.Errorf("%w; to change the stored schema, %s", err, lake.RebuildRemedy)
}

// Sync brings Schema and the entries in all stores to the same state, with this task among the writers.
func (t *Table) Sync(ctx context.Context) error {
	// What a later store adds to the schema has to reach the earlier ones too.
	for again := true; again; {
		again = false
		for i, store := range t.catalog.Stores {
			before := t.Schema
			if err := t.syncLog(ctx, i); err != nil {
				return fmt.Errorf("parquet: %s: %w", store, err)
			}
			again = again || i > 0 && t.Schema != before
		}
	}
	return nil
}

// syncLog reads one store's new entries, and adds one if the last does not say all that it should.
func (t *Table) syncLog(ctx context.Context, i int) error {
	l, store := &t.logs[i], t.catalog.Stores[i]
	for {
		file := entryPath(t.Name, l.last.Number+1)
		extends := !l.last.Schema.Covers(t.Schema)
		outdated := extends || !slices.Contains(l.last.Writers, t.catalog.Claim)
		if extends && i == 0 && !l.last.Schema.SameColumns(t.Schema) {
			// This is counted first, since the entry may be made even if Create fails.
			t.catalog.Count("schema_changes", 1)
		}
		if outdated {
			if err := t.addEntry(ctx, l, store, file); !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		next, err := readEntry(ctx, store, file)
		if errors.Is(err, fs.ErrNotExist) && !outdated {
			return nil
		}
		if err != nil {
			return err
		}
		l.set(next)
		if err := t.merge(l.last); err != nil {
			return err
		}
	}
}

func (t *Table) addEntry(ctx context.Context, l *log, store lake.Store, file string) error {
	me := t.catalog.Claim
	next := Entry{
		Format: formatVersion, Number: l.last.Number + 1, Kind: t.catalog.Kind, Schema: t.Schema,
		Writers: append(l.last.writersOtherThan(me.ID), me),
	}
	data, err := json.MarshalIndent(next, "", " ")
	if err != nil {
		return err
	}
	if err := store.Create(ctx, file, data); err != nil {
		return err
	}
	l.last = next
	return nil
}
