package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// typeVersion is what can change how stored values print, while their column and their rows stay the same.
// It covers the types inside the column's type too: those of a domain, an array, a range or a composite.
type typeVersion struct {
	// Labels are those of the enums.
	Labels []label `json:",omitempty"`
	// Form stands for the attributes of the composites, and for the locale of money.
	Form string `json:",omitempty"`
}

type label struct {
	// Row is the label's row in the catalog, and the transaction that last wrote it.
	Row, Text string
}

// printsUnlike reports whether a value that existed at an older version may print differently now. A new label changes none.
func (v typeVersion) printsUnlike(old typeVersion) bool {
	if old.Form != "" && old.Form != v.Form {
		return true
	}
	return !slices.Equal(old.Labels, v.Labels) && !containsAll(v.Labels, old.Labels)
}

func (v typeVersion) labelSet() map[string]bool {
	set := map[string]bool{}
	for _, l := range v.Labels {
		set[l.Text] = true
	}
	return set
}

const typeVersionQuery = `
WITH RECURSIVE inside (root, oid) AS (
	SELECT oid, oid FROM unnest($1::oid[]) oid
	UNION
	SELECT root, part FROM inside JOIN pg_type t USING (oid), LATERAL (
		VALUES (typbasetype), (typelem)
		UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
		UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
	) parts (part) WHERE part <> 0
)
SELECT t, json_build_object(
	'Labels', (SELECT json_agg(json_build_object('Row', e.oid || '/' || e.xmin::text, 'Text', enumlabel) ORDER BY e.oid)
		FROM inside JOIN pg_enum e ON enumtypid = inside.oid WHERE root = t),
	'Form', concat(
		(SELECT current_setting('lc_monetary') FROM inside WHERE root = t AND oid = 'pg_catalog.money'::regtype),
		(SELECT string_agg(concat(attrelid, '.', attnum, ':', atttypid), ' ' ORDER BY attrelid, attnum)
			FROM inside JOIN pg_type USING (oid) JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 WHERE root = t)))
FROM unnest($1::oid[]) t`

// noteTypeVersions fills in the typeVersion of the tables' columns.
func (db *database) noteTypeVersions(ctx context.Context, tables []*described) error {
	const firstUserOID = 16384
	var oids []uint32
	for _, d := range tables {
		for _, c := range d.Columns {
			if c.Type >= firstUserOID || c.Type == moneyOID || c.Type == moneyArrayOID {
				oids = append(oids, c.Type)
			}
		}
	}
	if oids == nil {
		return nil
	}
	slices.Sort(oids)
	rows, _ := db.Query(ctx, typeVersionQuery, slices.Compact(oids))
	versions := map[uint32]typeVersion{}
	var oid uint32
	var version typeVersion
	_, err := pgx.ForEachRow(rows, []any{&oid, &version}, func() error {
		versions[oid], version = version, typeVersion{}
		return nil
	})
	for _, d := range tables {
		for i := range d.Columns {
			d.Columns[i].typeVersion = versions[d.Columns[i].Type]
		}
	}
	return err
}
