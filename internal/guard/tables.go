package guard

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/etl/etl/internal/docindex"
)

// A table is at risk if a document that had rows there now fails. It is also at risk
// if documents go while all that comes in their place fails, as when a file is
// replaced by one with other ids, or by one that cannot be read. The batch is refused
// if no document with rows in such a table survives.

// table is the rows that one collection, in lower case, has in one table. Without a collection it is all of its rows.
type table struct{ collection, name string }

type tableSet map[table]bool

// add adds the tables in which a document had rows: whole, or only its own collection's part.
func (set tableSet) add(outcome *docindex.Outcome, whole bool) {
	for _, name := range outcome.Tables {
		if whole {
			set[table{name: name}] = true
		} else {
			set[table{strings.ToLower(outcome.Collection), name}] = true
		}
	}
}

// addAll adds the tables of the documents that an index has in a collection, or in any if that is empty.
func (set tableSet) addAll(ctx context.Context, open OpenIndex, collection string, whole bool) error {
	index, err := open(ctx)
	if err != nil {
		return err
	}
	return index.Runs(ctx, 0, func(run docindex.Run) bool {
		if covers(collection, run.Collection) {
			set.add(run.Outcome, whole)
		}
		return true
	})
}

// drop removes the tables in which a document has rows.
func (set tableSet) drop(outcome *docindex.Outcome) {
	for _, collection := range [...]string{"", strings.ToLower(outcome.Collection)} {
		for _, name := range outcome.Tables {
			delete(set, table{collection, name})
			// An unknown table may be any, on either side.
			delete(set, table{collection, docindex.UnknownTable})
			if name == docindex.UnknownTable {
				maps.DeleteFunc(set, func(t table, _ bool) bool { return t.collection == collection })
			}
		}
	}
}

func (set tableSet) firstName() string {
	var names []string
	for t := range set {
		names = append(names, strings.TrimPrefix(t.name, docindex.UnknownTable))
	}
	return slices.Min(names)
}

func (g *Guard) tablesAtRisk(ctx context.Context, collection string, s *suspect, f failures) (tableSet, error) {
	// A sweep or a replacement ends a listing, whose failures may have been committed already.
	from, failing := g.start.Ordinal, f.fresh > 0
	if below, swept := g.swept[collection]; swept {
		from, failing = below, s.streak.Failed+s.streak.Unreadable > 0
	} else if len(g.predecessors) > 0 {
		from, failing = s.streak.Start.Ordinal, s.streak.Failed+s.streak.Unreadable > 0
	}
	successes, err := g.successes(ctx, collection, from, 1)
	if err != nil {
		return nil, err
	}
	onlyFailures := failing && successes == 0
	// A record without an id may have been any document.
	if g.deletes && (onlyFailures || s.newUnreadable > 0) {
		if err := f.tables.addAll(ctx, g.OpenSaved, collection, false); err != nil {
			return nil, err
		}
	}
	if !onlyFailures {
		return f.tables, nil
	}
	for _, predecessor := range g.predecessors {
		if err := f.tables.addAll(ctx, predecessor, "", true); err != nil {
			return nil, err
		}
	}
	return f.tables, nil
}

// dropSurviving removes the tables in which some document still has rows, and will when the sweeps under way are done.
func (g *Guard) dropSurviving(ctx context.Context, tables tableSet) error {
	err := g.Index.Runs(ctx, 0, func(run docindex.Run) bool {
		if _, swept := g.swept[strings.ToLower(run.Collection)]; !swept {
			tables.drop(run.Outcome)
		}
		return len(tables) > 0
	})
	for collection, below := range g.swept {
		if err != nil || len(tables) == 0 {
			break
		}
		err = g.Index.Runs(ctx, below, func(run docindex.Run) bool {
			if strings.EqualFold(run.Collection, collection) {
				tables.drop(run.Outcome)
			}
			return len(tables) > 0
		})
	}
	return err
}
