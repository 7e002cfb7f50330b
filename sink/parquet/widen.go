package parquet

import (
	"context"
	"fmt"
	"slices"

	"github.com/etl/etl"
)

// A reader that meets an int64 file first rounds the fractions in the others. So among
// tasks that share a table, a column widens in steps: the catalog gets the new type and
// notes whose files are narrow, each of those rewrites its files and strikes its note,
// and only then are fractions let in. The shards of one task do not wait for each other.

func (s *schema) has(name string, kind etl.Kind) bool {
	return s != nil && slices.ContainsFunc(s.Columns, func(c column) bool { return c.Kind == kind && c.Name == name })
}

// narrowWriter returns another task whose files may have a column as int64, or nil.
// In a Delta table there is checkWidening instead.
func (w *writer) narrowWriter(t *table, name string) *claim {
	for i := range t.logs {
		e := &t.logs[i].last
		for j := range e.Writers {
			c := &e.Writers[j]
			if !w.cfg.Delta && c.ID != w.claim.ID && c.CustomPartitionValue != w.claim.CustomPartitionValue &&
				(e.Schema.has(name, etl.KindInt64) || slices.Contains(e.Narrow[c.ID], name)) {
				return c
			}
		}
	}
	return nil
}

// checkFraction refuses a value of a float64 column that another task's files would have a reader round.
func (w *writer) checkFraction(t *table, name string, v etl.Value) error {
	other := w.narrowWriter(t, name)
	if other == nil {
		return nil
	}
	if _, err := v.As(etl.KindInt64); err == nil {
		return nil
	}
	if !slices.Contains(t.widen, name) {
		t.widen = append(t.widen, name)
	}
	return fmt.Errorf("%s has to wait until task %q with the partition value %q has rewritten its int64 files as float64; "+
		"let that task run, then retry the dead letters", v, other.Task, other.CustomPartitionValue)
}

// widenForRefused takes the first step for the fractions that were refused.
func (t *table) widenForRefused() {
	for _, name := range t.widen {
		if i, ok := t.schema.place(name); ok && t.schema.Columns[i].canBecome(etl.KindFloat64) {
			t.schema, t.used = t.schema.clone(), true
			t.schema.Columns[i].Kind = etl.KindFloat64
		}
	}
	t.widen = nil
}

// unguarded returns the float64 columns into which fractions are let.
func (w *writer) unguarded(t *table) (names []string) {
	for _, c := range t.schema.Columns {
		if c.Kind == etl.KindFloat64 && w.narrowWriter(t, c.Name) == nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// narrowAfter returns Narrow for the entry that follows last. t.written must have been published.
func (w *writer) narrowAfter(t *table, last entry) map[string][]string {
	narrow := map[string][]string{}
	for _, c := range t.schema.Columns {
		if c.Kind != etl.KindFloat64 || len(last.Writers) < 2 && last.lists(w.claim.ID) {
			continue
		}
		widens := last.Schema.has(c.Name, etl.KindInt64)
		for _, o := range last.Writers {
			if (widens || slices.Contains(last.Narrow[o.ID], c.Name)) && (o.ID != w.claim.ID || t.written.has(c.Name, etl.KindInt64)) {
				narrow[o.ID] = append(narrow[o.ID], c.Name)
			}
		}
	}
	return narrow
}

// hasWidened reports whether a log's note on this task is out of date.
func (w *writer) hasWidened(t *table, log tableLog) bool {
	return slices.ContainsFunc(log.last.Narrow[w.claim.ID], func(name string) bool { return !t.written.has(name, etl.KindInt64) })
}

// announceWidened strikes this task's notes without waiting for its next commit.
func (w *writer) announceWidened(ctx context.Context) error {
	for _, t := range w.tables {
		if t.used && slices.ContainsFunc(t.logs, func(log tableLog) bool { return w.hasWidened(t, log) }) {
			if err := w.agree(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}
