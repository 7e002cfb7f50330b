package guard

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"github.com/etl/etl/internal/docindex"
)

// table is the rows that one collection, in lower case, has in one table.
type table struct{ collection, name string }

func compareTables(a, b table) int {
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.collection, b.collection))
}

// tablesAtRisk returns the tables in which the batch's failing documents had rows at
// the last commit, or with anyDocument, in which any document of the collection had.
func (g *Guard) tablesAtRisk(ctx context.Context, collection string, anyDocument bool) (map[table]bool, error) {
	saved, err := g.OpenSaved(ctx)
	if err != nil || saved.Next() == 0 {
		return nil, err
	}
	tables := map[table]bool{}
	note := func(outcome *docindex.Outcome) {
		for _, name := range outcome.Tables {
			if covers(collection, outcome.Collection) {
				tables[table{strings.ToLower(outcome.Collection), name}] = true
			}
		}
	}
	if anyDocument {
		return tables, saved.Runs(ctx, 0, func(run docindex.Run) bool {
			note(run.Outcome)
			return true
		})
	}
	ids, err := g.failingIDs(ctx, collection)
	if err != nil {
		return nil, err
	}
	return tables, saved.OutcomesOf(ctx, ids, note)
}

// failingIDs returns the documents whose latest version failed in this batch.
func (g *Guard) failingIDs(ctx context.Context, collection string) ([]string, error) {
	var ordinals []uint64
	err := g.Index.Runs(ctx, g.batchStart.Ordinal, func(run docindex.Run) bool {
		if run.Failed && covers(collection, run.Collection) {
			for ordinal := run.From; ordinal < run.Below; ordinal++ {
				ordinals = append(ordinals, ordinal)
			}
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	entries, err := g.Index.Entries(ctx, ordinals)
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	return ids, err
}

// dropSurviving removes the tables in which some document still has rows.
func (g *Guard) dropSurviving(ctx context.Context, tables map[table]bool) error {
	return g.Index.Runs(ctx, 0, func(run docindex.Run) bool {
		collection := strings.ToLower(run.Collection)
		for _, name := range run.Tables {
			delete(tables, table{collection, name})
			// An unknown table may be any, on either side.
			delete(tables, table{collection, docindex.UnknownTable})
			if name == docindex.UnknownTable {
				maps.DeleteFunc(tables, func(t table, _ bool) bool { return t.collection == collection })
			}
		}
		return len(tables) > 0
	})
}
