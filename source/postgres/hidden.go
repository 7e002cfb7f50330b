package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// An exclusion is a name, but it means the data. A rename must not let that out, nor must
// detaching a partition, which makes it a table with a name of its own. So the state keeps
// the numbers of the tables and columns that each exclusion has matched, and of their
// partitions. They stay excluded for as long as the task has that exclusion, even across a reset.

// hiddenKey is the state key that holds a [hiddenSet] as JSON.
const hiddenKey = "hidden"

type hiddenSet struct {
	// System is the cluster in which the numbers have their meaning.
	System string
	Items  []hiddenItem
}

// hiddenItem is a table, or a column, that an exclusion has matched.
type hiddenItem struct {
	// Exclusion is a hash of the user's words.
	Exclusion int64
	Table     uint32
	// Column is 0 for the whole table.
	Column int16
	// Name is what the column is called now. It is not stored.
	Name string `json:"-"`
}

func hashExclusion(entry string) int64 { return int64(xxh3.HashString(strings.ToLower(entry))) }

// hiddenQuery takes items that have either a column's number or a field as the user spelt it, or neither.
const hiddenQuery = `
WITH RECURSIVE hidden (exclusion, oid, name) AS (
	SELECT exclusion, c.oid, attname FROM unnest($1::int8[], $2::oid[], $3::int2[], $4::text[]) given (exclusion, oid, number, field)
	JOIN pg_class c USING (oid) LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		AND (attnum = number OR starts_with(lower(field) || '.', lower(attname::text COLLATE "default") || '.'))
	WHERE attname IS NOT NULL OR number = 0 AND field = ''
	UNION
	SELECT exclusion, inhrelid, name FROM hidden JOIN pg_inherits ON inhparent = hidden.oid JOIN pg_class c ON c.oid = inhrelid AND relispartition
)
SELECT exclusion, oid, coalesce(attnum, 0::int2), coalesce(name::text, '')
FROM hidden LEFT JOIN pg_attribute ON attrelid = oid AND attname = name ORDER BY 1, 2, 3`

// findHidden returns what the exclusions match now or have matched before, and saves that.
func (w *watcher) findHidden(ctx context.Context, dir directory) ([]hiddenItem, error) {
	if w.req.Rescan && len(w.req.Exclude) == 0 {
		return nil, nil
	}
	var saved hiddenSet
	if _, err := kv.GetJSON(ctx, w.req.State, hiddenKey, &saved); err != nil {
		return nil, err
	}
	var exclusions []int64
	var tables []uint32
	var numbers []int16
	var fields []string
	add := func(item hiddenItem, field string) {
		exclusions, tables = append(exclusions, item.Exclusion), append(tables, item.Table)
		numbers, fields = append(numbers, item.Column), append(fields, field)
	}
	for _, entry := range w.req.Exclude {
		one, hash := etl.Exclusions{entry}, hashExclusion(entry)
		for _, item := range saved.Items {
			if item.Exclusion == hash && (w.req.Rescan || saved.System == w.system) {
				add(item, "")
			}
		}
		for _, r := range dir {
			if excludesTable(one, r) {
				add(hiddenItem{Exclusion: hash, Table: r.OID}, "")
			}
			for _, field := range excludedFields(one, r) {
				add(hiddenItem{Exclusion: hash, Table: r.OID}, field)
			}
		}
	}
	var items []hiddenItem
	if tables != nil {
		rows, _ := w.db.Query(ctx, hiddenQuery, exclusions, tables, numbers, fields)
		var err error
		if items, err = pgx.CollectRows(rows, pgx.RowToStructByPos[hiddenItem]); err != nil {
			return nil, err
		}
	}
	same := func(a, b hiddenItem) bool {
		return a.Exclusion == b.Exclusion && a.Table == b.Table && a.Column == b.Column
	}
	if w.req.Rescan || slices.EqualFunc(saved.Items, items, same) && (items == nil || saved.System == w.system) {
		return items, nil
	}
	return items, kv.PutJSON(ctx, w.req.State, hiddenKey, hiddenSet{System: w.system, Items: items})
}

// applyHidden notes what is excluded of a candidate. It returns false if that is all of it.
func (c *candidate) applyHidden(exclude etl.Exclusions, hidden []hiddenItem) bool {
	c.excluded = excludedFields(exclude, c.relation)
	for _, item := range hidden {
		if item.Table != c.relation.OID {
			continue
		}
		if item.Column == 0 {
			return false
		}
		// The task removes a field from inside a column, but only while the names are as the user spelt them.
		inside := func(entry string) bool {
			return hashExclusion(entry) == item.Exclusion && etl.Exclusions{entry}.Fields(c.name+"."+item.Name) != nil
		}
		if !slices.ContainsFunc(exclude, inside) {
			c.excluded = append(c.excluded, item.Name)
		}
	}
	return !exclude.Collection(c.name)
}

// strangers returns those of the columns that the table has never heard of, if it has
// excluded ones. Any of them may be an excluded column under another name.
func (t *table) strangers(columns []string) []string {
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool {
		return t.excluded == nil || !t.shows(name) || t.column(name).Number != 0
	})
}
