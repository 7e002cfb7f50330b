package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etl/etl"
)

// An excluded table is neither published nor read. An excluded column is in no query
// and no stored definition. The stream does carry it, and drops it on decoding: a
// column list in the publication would make the server refuse some of the application's
// updates and migrations.

// excludesTable honours a table's name with and without its schema.
func excludesTable(exclude etl.Exclusions, r relationName) bool {
	return r.OID != 0 && slices.ContainsFunc(r.spellings(), exclude.Collection)
}

func excludedFields(exclude etl.Exclusions, r relationName) (fields []string) {
	for _, name := range r.spellings() {
		fields = append(fields, exclude.Fields(name)...)
	}
	return fields
}

// exclude takes columns out of a new table.
func (t *table) exclude(columns []string) {
	t.excluded = columns
	t.Columns = slices.DeleteFunc(slices.Clone(t.Columns), func(c column) bool { return t.excludes(c.Name) })
	t.Omitted = slices.DeleteFunc(slices.Clone(t.Omitted), t.excludes)
}

// checkExcludedKey fails if a column of the key is excluded, or a part of one.
func (t *table) checkExcludedKey() error {
	for _, name := range t.Key {
		if t.excludes(name) || etl.Exclusions(t.excluded).Fields(name) != nil {
			return fmt.Errorf("column %q of table %s cannot be excluded: it is in the table's key, so each row's id would show it; "+
				"exclude the whole table, or give it another key", name, t.Name)
		}
	}
	return nil
}

// checkExclusions passes to mistaken each exclusion that names no table and no
// column, since what the user meant by it would be read. It fails if mistaken does.
func (db *database) checkExclusions(ctx context.Context, exclude etl.Exclusions, mistaken func(error) error) error {
	if len(exclude) == 0 {
		return nil
	}
	dir, err := db.directory(ctx, scope{})
	if err != nil {
		return err
	}
	// A partition's rows are read through its table, whatever is said of the partition.
	dir = slices.DeleteFunc(dir, func(r relationName) bool { return r.Partition })
	for _, entry := range exclude {
		mistake, err := db.mistakeIn(ctx, dir, entry)
		if mistake != nil {
			err = mistaken(mistake)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mistakeIn says what is wrong with one exclusion, if anything is.
func (db *database) mistakeIn(ctx context.Context, dir directory, entry string) (mistake, err error) {
	one := etl.Exclusions{entry}
	hint := "it names no table, and no column of one"
	for _, r := range dir {
		if excludesTable(one, r) {
			return nil, nil
		}
		if bare := r.Relation; !r.Visible && (one.Collection(bare) || one.Fields(bare) != nil) {
			hint = fmt.Sprintf("%s is not on the search path, so write %s.%s", r.qualified(), r.Schema, entry)
		}
		for _, name := range r.spellings() {
			fields := one.Fields(name)
			if fields == nil {
				continue
			}
			columns, err := db.columnsOf(ctx, r.OID)
			if err != nil {
				return nil, err
			}
			if hint = hintAboutField(r, name, fields[0], columns); hint == "" {
				return nil, nil
			}
		}
	}
	return fmt.Errorf("the exclusion %q matches nothing: %s", entry, hint), nil
}

// namedColumn is a column with the codec of its type.
type namedColumn struct {
	name string
	codec
}

func (db *database) columnsOf(ctx context.Context, table uint32) ([]namedColumn, error) {
	var names []string
	var types []uint32
	err := db.QueryRow(ctx, `SELECT array_agg(attname::text ORDER BY attnum), array_agg(atttypid ORDER BY attnum)
		FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped`, table).Scan(&names, &types)
	if err != nil {
		return nil, err
	}
	codecs, err := db.codecs(ctx, types)
	columns := make([]namedColumn, len(codecs))
	for i := range codecs {
		columns[i] = namedColumn{names[i], codecs[i]}
	}
	return columns, err
}

// hintAboutField returns "" if a field can be excluded from a table that the user has spelt as given.
func hintAboutField(r relationName, given, field string, columns []namedColumn) string {
	var names []string
	for _, c := range columns {
		inside := etl.Exclusions{field}.Fields(c.name) != nil
		switch {
		case strings.EqualFold(c.name, field):
			return ""
		case !inside:
			names = append(names, c.name)
		case c.scalarKind() != kindJSON:
			return fmt.Sprintf("column %s is not JSON, so it can only be excluded whole", c.name)
		case given != r.collection():
			// It is the task that removes a field from inside JSON, and it knows the table by one name.
			return fmt.Sprintf("write %s.%s", r.collection(), field)
		default:
			return ""
		}
	}
	return fmt.Sprintf("the columns of %s are %s", given, strings.Join(names, ", "))
}
