package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
)

// Widening says how an int64 column becomes float64 in a table that several tasks
// write to. Each can rewrite only its own files, so they cannot all change at once.
type Widening int

const (
	// WidenInSteps is for files that readers take one by one. A reader that meets an
	// int64 file first would round the fractions in the others. So first the catalog
	// gets the new type, with a note for each writer whose files are narrow. Each of those
	// rewrites its files and removes its note. Only then are fractions let in. The
	// shards of one task do not wait for each other.
	WidenInSteps Widening = iota
	// WidenAlone is for a format that states one type for all files. A column of a shared table cannot widen.
	WidenAlone
)

// CheckChange refuses a new schema that the table's other writers stand in the way of.
func (t *Table) CheckChange(next *schema.Schema) error {
	if t.catalog.Widening != WidenAlone {
		return nil
	}
	for _, l := range t.logs {
		if len(l.last.writersOtherThan(t.catalog.Claim.ID)) == 0 {
			continue
		}
		for _, c := range l.last.Schema.Columns {
			i, ok := next.Place(c.Name)
			if !ok || c.Kind != etl.KindInt64 || next.Columns[i].Kind != etl.KindFloat64 {
				continue
			}
			// If one store has the new type already, the others have to follow.
			if !slices.ContainsFunc(t.logs, func(l log) bool { return l.last.Schema.Has(c.Name, etl.KindFloat64) }) {
				return fmt.Errorf("column %q cannot change from int64 to float64 in a Delta table with several writers", c.Name)
			}
		}
	}
	return nil
}

// narrowWriter returns another task whose files may have a column as int64, or nil.
func (t *Table) narrowWriter(column string) *Claim {
	if t.catalog.Widening != WidenInSteps {
		return nil
	}
	me := t.catalog.Claim
	for _, l := range t.logs {
		for i, c := range l.last.Writers {
			otherTask := c.ID != me.ID && c.CustomPartitionValue != me.CustomPartitionValue
			if otherTask && (l.last.Schema.Has(column, etl.KindInt64) || slices.Contains(l.last.Narrow[c.ID], column)) {
				return &l.last.Writers[i]
			}
		}
	}
	return nil
}

// HoldsBackFractions reports whether CheckFraction may refuse a value of a float64 column.
func (t *Table) HoldsBackFractions(column string) bool { return t.narrowWriter(column) != nil }

// CheckFraction refuses a value of a float64 column that another task's files would have a reader round.
func (t *Table) CheckFraction(column string, v etl.Value) error {
	other := t.narrowWriter(column)
	if other == nil {
		return nil
	}
	if _, err := v.As(etl.KindInt64); err == nil {
		return nil
	}
	if !slices.Contains(t.refused, column) {
		t.refused = append(t.refused, column)
	}
	return fmt.Errorf("%s has to wait until task %q with the partition value %q has rewritten its int64 files as float64; "+
		"let that task run, then retry the dead letters", v, other.Task, other.CustomPartitionValue)
}

// WidenForRefused takes the first step for the fractions that were refused, so that
// a retry can succeed. It reports whether that changed the schema.
func (t *Table) WidenForRefused() (changed bool) {
	for _, column := range t.refused {
		if i, ok := t.Schema.Place(column); ok && t.Schema.Columns[i].CanBecome(etl.KindFloat64) {
			t.Schema = t.Schema.Clone()
			t.Schema.Columns[i].Kind = etl.KindFloat64
			changed = true
		}
	}
	t.refused = nil
	return changed
}

// openToFractions returns the float64 columns that do not hold fractions back.
func (t *Table) openToFractions() (columns []string) {
	for _, c := range t.Schema.Columns {
		if c.Kind == etl.KindFloat64 && !t.HoldsBackFractions(c.Name) {
			columns = append(columns, c.Name)
		}
	}
	return columns
}

// narrowAfter returns Narrow for the entry that follows last. The files of t.Written must have been published.
func (t *Table) narrowAfter(last Entry) map[string][]string {
	me := t.catalog.Claim.ID
	if len(last.writersOtherThan(me)) == 0 {
		return nil
	}
	narrow := map[string][]string{}
	for _, c := range t.Schema.Columns {
		if c.Kind != etl.KindFloat64 {
			continue
		}
		widensNow := last.Schema.Has(c.Name, etl.KindInt64)
		for _, w := range last.Writers {
			wasNarrow := widensNow || slices.Contains(last.Narrow[w.ID], c.Name)
			if wasNarrow && (w.ID != me || t.Written.Has(c.Name, etl.KindInt64)) {
				narrow[w.ID] = append(narrow[w.ID], c.Name)
			}
		}
	}
	return narrow
}

// hasWidened reports whether a log's note on this task is out of date.
func (t *Table) hasWidened(l log) bool {
	return slices.ContainsFunc(l.last.Narrow[t.catalog.Claim.ID], func(column string) bool { return !t.Written.Has(column, etl.KindInt64) })
}

// AnnounceWidened removes this task's notes after it has published the rewritten
// files, so that other tasks need not wait for its next commit.
func (t *Table) AnnounceWidened(ctx context.Context) error {
	if !slices.ContainsFunc(t.logs, t.hasWidened) {
		return nil
	}
	return t.Sync(ctx)
}
