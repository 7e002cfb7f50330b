package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// relationName is a table or something like one.
type relationName struct {
	OID              uint32
	Schema, Relation string
	// Visible means that the search path finds it without its schema.
	Visible bool
	// Default means that it is read when a task names no collections.
	Default bool
}

func (r relationName) qualified() string { return r.Schema + "." + r.Relation }

// directory lists the relations of a database.
type directory []relationName

// directory lists the user's relations. The default ones are those of the given
// publication or, if that is "", the tables on the search path, other than those of host/pgstate.
func (db *database) directory(ctx context.Context, publication string) (directory, error) {
	rows, _ := db.Query(ctx, `SELECT c.oid, nspname, relname, pg_table_is_visible(c.oid) IS TRUE,
			relname NOT IN ('etl_state', 'etl_lease') AND CASE WHEN $1 = ''
			THEN pg_table_is_visible(c.oid) IS TRUE AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
			ELSE (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = $1) END
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 2, 3`, publication)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[relationName])
}

// defaults returns the names of the tables that are read when a task names none.
func (d directory) defaults() (names []string) {
	for _, r := range d {
		if r.Default && r.Visible {
			names = append(names, r.Relation)
		} else if r.Default {
			names = append(names, r.qualified())
		}
	}
	return names
}

// resolve finds "table" or "schema.table", ignoring case unless that leaves a
// choice. It returns the name as the database spells it, or as given and with OID 0.
func (d directory) resolve(name string) (string, uint32, error) {
	var spellings []string
	var oids []uint32
	for _, r := range d {
		if r.Visible && strings.EqualFold(name, r.Relation) {
			spellings, oids = append(spellings, r.Relation), append(oids, r.OID)
		} else if strings.Contains(name, ".") && strings.EqualFold(name, r.qualified()) {
			spellings, oids = append(spellings, r.qualified()), append(oids, r.OID)
		}
	}
	switch exact := slices.Index(spellings, name); {
	case exact >= 0:
		return name, oids[exact], nil
	case len(oids) == 1:
		return spellings[0], oids[0], nil
	case len(oids) == 0:
		return name, 0, nil
	}
	return name, 0, fmt.Errorf("%q could be any of the tables %q; spell it exactly", name, spellings)
}
