package etltest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/dryrun"
	"github.com/etl/etl/internal/rowtext"
	"github.com/etl/etl/sink/parquet"
)

// Results are what a sink was given, in order.
type Results []etl.Result

// Row is a row or event, with the id of the document that produced it.
type Row struct {
	etl.Row
	ID string
}

// Rows returns the rows of a table or queue, or of all if table is empty.
func (rs Results) Rows(table string) []Row {
	var rows []Row
	for _, r := range rs {
		for _, row := range r.Rows {
			if table == "" || row.Shape.Table == table {
				rows = append(rows, Row{row, r.Doc.ID})
			}
		}
	}
	return rows
}

// Log returns the lines of output() and console.log().
func (rs Results) Log() []string {
	var lines []string
	for _, r := range rs {
		lines = append(lines, r.Log...)
	}
	return lines
}

// Err joins the errors of the dead letters, each with its document's id. It is nil if there are none.
func (rs Results) Err() error {
	var errs []error
	for _, r := range rs {
		if r.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.Doc.ID, r.Err))
		}
	}
	return errors.Join(errs...)
}

// Tables returns the tables, with their columns' types, that a Parquet sink with these settings
// would make of the results. It touches no destination. The error is [Results.Err], with what that sink would refuse.
func (rs Results) Tables(cfg parquet.Config) ([]etl.Shape, error) {
	ctx := context.Background() // Nothing here waits.
	tables, err := dryrun.New(ctx, cfg)
	if err != nil {
		return nil, err
	}
	checked := slices.Clone(rs)
	for i := range checked {
		if _, err := tables.Check(ctx, &checked[i]); err != nil {
			return nil, err
		}
	}
	return tables.Tables(), checked.Err()
}

// Current returns the last result for each transform and document, leaving out
// deleted documents: what a table of the source's present state would hold.
func (rs Results) Current() Results {
	var current Results
	seen := map[[2]string]bool{}
	for _, r := range slices.Backward(rs) {
		key := [2]string{r.Transform, r.Doc.ID}
		if !seen[key] && !r.Deleted {
			current = append(current, r)
		}
		seen[key] = true
	}
	slices.Reverse(current)
	return current
}

// JSON returns the columns as a JSON object.
func (r Row) JSON() string { return string(r.AppendJSON(nil)) }

// Key returns a partition key or event attribute, or null if the row has no such key.
func (r Row) Key(name string) etl.Value {
	if i := slices.Index(r.Shape.Keys, name); i >= 0 {
		return r.Keys[i]
	}
	return etl.Value{}
}

// Partition returns the partition keys or event attributes as "year=1997/month=2",
// with none of the escaping that a folder's name gets.
func (r Row) Partition() string { return rowtext.Keys(r.Row) }

// String returns the table, partition and columns, as in `Sales/year=1997 {"Qty":2}`.
func (r Row) String() string { return rowtext.Line(r.Row, r.Partition()) }
