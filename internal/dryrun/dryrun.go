// Package dryrun shows what a table sink would make of results, for etl test and package etltest.
package dryrun

import (
	"context"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/delta"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/table"
	"github.com/etl/etl/internal/table/catalog"
	"github.com/etl/etl/sink/parquet"
)

// Tables checks results as a sink does that starts with an empty destination.
type Tables struct {
	*table.Checker
	// RefuseEvents is for a job that is known to write tables. Otherwise a result that has only events is taken to be for a queue.
	RefuseEvents bool
}

// New touches none of cfg's destinations.
func New(ctx context.Context, cfg parquet.Config) (*Tables, error) {
	settings := map[string]schema.Settings{}
	for name, t := range cfg.Tables {
		settings[schema.Fold(name)] = schema.Settings{IDColumn: t.IDColumn, Columns: t.Columns, History: cfg.History}
	}
	var format table.Format = table.Plain{}
	if cfg.Delta {
		format = deltaFolders{}
	}
	checker, err := table.NewChecker(ctx, table.Config{Kind: catalog.Kind{History: cfg.History}, Format: format, Nested: cfg.Nested, Settings: settings})
	return &Tables{Checker: checker}, err
}

// deltaFolders spells folders as a Delta table does, which is all that a check can show of that format.
type deltaFolders struct{ table.Plain }

func (deltaFolders) Folder(name string) string { return new(delta.Format).Folder(name) }

// Check returns the partition folder of each row, or nil for events. A result that is refused gets an Err, and loses its rows.
func (t *Tables) Check(ctx context.Context, r *etl.Result) (folders []string, err error) {
	if !t.RefuseEvents && !slices.ContainsFunc(r.Rows, func(row etl.Row) bool { return !row.Shape.Event }) {
		return nil, nil
	}
	folders, err = t.Checker.Check(ctx, r)
	if r.Err != nil {
		r.Rows = nil
	}
	return folders, err
}
