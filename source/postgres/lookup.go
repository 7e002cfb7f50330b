package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/etl/etl"
)

// Lookup implements [etl.Lookuper].
func (f *feed) Lookup(ctx context.Context, ids []string) ([]*etl.Document, error) {
	docs := make([]*etl.Document, len(ids))
	err := f.byTable(ctx, ids, func(t *table, indexes []int, ids []string) error {
		found, err := f.preloaded.lookup(ctx, t, ids)
		if err == nil && found == nil {
			found = map[string]*etl.Document{}
			now := time.Now().UTC()
			err = f.db.selectByID(ctx, t, ids, func(l *layout, r row) {
				doc := l.document(r, now)
				found[doc.ID] = doc
			})
		}
		for i, id := range ids {
			docs[indexes[i]] = found[id]
		}
		return err
	})
	if err != nil {
		return nil, explain(err)
	}
	return docs, nil
}

// Delete implements [etl.Deleter]. A row counts as being at a revision if it has the same content.
func (f *feed) Delete(ctx context.Context, docs []etl.Document) error {
	ids := make([]string, len(docs))
	for i := range docs {
		ids[i] = docs[i].ID
	}
	return explain(f.byTable(ctx, ids, func(t *table, indexes []int, ids []string) error {
		wanted := map[string]bool{}
		for i, id := range ids {
			revision := docs[indexes[i]].Revision
			wanted[revision[:min(len(revision), digestSize)]+id] = true
		}
		return inParts(ids, func(ids []string) error {
			return f.db.deleteRows(ctx, t, ids, func(doc *etl.Document) bool { return wanted[doc.Revision+doc.ID] })
		})
	}))
}

func (db *database) deleteRows(ctx context.Context, t *table, ids []string, wanted func(*etl.Document) bool) error {
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		var doomed []string
		condition, args := t.matching(ids)
		err := db.selectRows(ctx, tx, t, condition+" FOR UPDATE", args, func(l *layout, r row) bool {
			if doc := l.document(r, time.Time{}); wanted(doc) {
				doomed = append(doomed, doc.ID)
			}
			return true
		})
		if err == nil && doomed != nil {
			condition, args = t.matching(doomed)
			_, err = tx.Exec(ctx, "DELETE FROM "+t.target()+condition, args...)
		}
		return err
	})
	if sqlState(err) == insufficientPrivilege {
		return fmt.Errorf("an outbox needs GRANT UPDATE, DELETE ON %s: %w", t.quoted(), err)
	}
	return err
}

// byTable groups ids by the table that they name, and spells that as the feed does. It passes over those that name none.
func (f *feed) byTable(ctx context.Context, ids []string, visit func(t *table, indexes []int, ids []string) error) error {
	groups := map[string][]int{}
	for i, id := range ids {
		if name, _, ok := strings.Cut(id, "/"); ok && storable(id) {
			groups[name] = append(groups[name], i)
		}
	}
	for name, indexes := range groups {
		t, err := f.watcher.loadable(ctx, name)
		if err != nil {
			return err
		}
		if t == nil {
			continue
		}
		spelled := make([]string, len(indexes))
		for i, index := range indexes {
			spelled[i] = t.Name + ids[index][len(name):]
		}
		if err := visit(t, indexes, spelled); err != nil {
			return err
		}
	}
	return nil
}

// storable reports whether PostgreSQL can hold the text.
func storable(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

// matching returns the WHERE clause for the rows with the given ids, and its arguments.
func (t *table) matching(ids []string) (string, []any) {
	parts := make([][]string, len(t.Key))
	for _, id := range ids {
		for i, part := range splitKey(id[len(t.Name)+1:], len(t.Key)) {
			parts[i] = append(parts[i], part)
		}
	}
	// Not prepared: the columns of SELECT * may change.
	args := []any{pgx.QueryExecModeExec}
	var columns, values, arrays, aliases []string
	for i, name := range t.Key {
		args = append(args, parts[i])
		columns, values = append(columns, quote(name)), append(values, fmt.Sprintf("k%d::%s", i, t.KeyTypes[i]))
		arrays, aliases = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(aliases, fmt.Sprintf("k%d", i))
	}
	return fmt.Sprintf(" WHERE (%s) IN (SELECT %s FROM unnest(%s) AS keys (%s))", strings.Join(columns, ", "),
		strings.Join(values, ", "), strings.Join(arrays, ", "), strings.Join(aliases, ", ")), args
}

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// selectByID visits the rows of t with the given ids, and perhaps rows whose
// keys are equal but spelled differently. A row is valid only during its visit.
func (db *database) selectByID(ctx context.Context, t *table, ids []string, visit func(*layout, row)) error {
	return inParts(ids, func(ids []string) error {
		condition, args := t.matching(ids)
		return db.selectRows(ctx, db, t, condition, args, func(l *layout, r row) bool {
			visit(l, r)
			return true
		})
	})
}

// inParts runs a statement for ids, halving them while they are too many or while
// it fails on text that is no value of the key's type. Such an id names no row.
func inParts(ids []string, run func([]string) error) error {
	const maxKeys = 10_000
	if len(ids) <= maxKeys {
		if err := run(ids); !invalidKey(err) {
			return err
		}
		if len(ids) == 1 {
			return nil
		}
	}
	if err := inParts(ids[:len(ids)/2], run); err != nil {
		return err
	}
	return inParts(ids[len(ids)/2:], run)
}

// invalidKey recognises a data exception, or the failed check of a domain, in a SELECT.
func invalidKey(err error) bool {
	state := sqlState(err)
	return errors.As(err, new(readError)) && (strings.HasPrefix(state, "22") || state == "23514")
}

// readError is the failure of a SELECT.
type readError struct {
	table string
	err   error
}

func (e readError) Error() string { return fmt.Sprintf("read table %s: %v", e.table, e.err) }
func (e readError) Unwrap() error { return e.err }

// selectRows visits the rows of SELECT * with a clause, until visit returns false.
func (db *database) selectRows(ctx context.Context, q querier, t *table, clause string, args []any, visit func(*layout, row) bool) error {
	rows, err := q.Query(ctx, "SELECT * FROM "+t.target()+clause, args...)
	if err != nil {
		return readError{t.Name, err}
	}
	defer rows.Close()
	var l *layout
	for rows.Next() {
		if l == nil {
			if l, err = db.resultLayout(ctx, t, rows.FieldDescriptions()); err != nil {
				return err
			}
		}
		if !visit(l, rows.RawValues()) {
			return nil
		}
	}
	if err := rows.Err(); err != nil {
		return readError{t.Name, err}
	}
	return nil
}
