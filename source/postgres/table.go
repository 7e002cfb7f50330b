package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
)

// table is one of a feed's tables, under one name. It does not change once it is
// shared, and its exported fields are stored as JSON.
type table struct {
	// Name is the collection, and the start of each id.
	Name string
	definition
	// FormerKey is Key before its last change. The stream may still hold rows from then.
	FormerKey []string
	// Refusal says why a table that lookups want cannot be followed. It then has no definition.
	Refusal string `json:",omitempty"`
	// Loaded is found only in a state from before [cdc.Loaded] held the names of the tables that lookups want.
	Loaded bool `json:",omitempty"`
	// Stale is the last [tableSet.Round] in which rows were found to have changed without the stream saying so.
	Stale uint32
}

// definition is what the catalog says about a table. OID is 0 if there is no such table.
type definition struct {
	OID              uint32
	Schema, Relation string
	Partitioned      bool
	Key              []string
	KeyTypes         []string
	Columns          []column
	// Omitted are the generated columns that this server cannot stream.
	Omitted []string
	// Files are the table itself, or its partitions.
	Files []file
	// Membership is the catalog's row that puts the table or its schema in the publication, or 0.
	Membership uint32
}

type column struct {
	Number int
	Name   string
	Type   uint32
	// Backfilled means that it was added with a default, which the existing rows took on.
	Backfilled bool
	// Version changes whenever the column is altered.
	Version string
}

type file struct {
	OID, Node uint32
	// Born means that it was created as a partition, not attached, and never rewritten.
	Born bool
}

func (d *definition) quoted() string { return quote(d.Schema, d.Relation) }

// target names the table's own rows: those of its partitions, but not of tables that inherit from it.
func (d *definition) target() string {
	if d.Partitioned {
		return d.quoted()
	}
	return "ONLY " + d.quoted()
}

func (d *definition) hasFile(oid uint32) bool {
	return slices.ContainsFunc(d.Files, func(f file) bool { return f.OID == oid })
}

func (d *definition) fileOIDs() (oids []uint32) {
	for _, f := range d.Files {
		oids = append(oids, f.OID)
	}
	return oids
}

func digestFiles(files []file) uint64 {
	var text []byte
	for _, f := range files {
		text = fmt.Appendln(text, f.OID, f.Node)
	}
	return xxh3.Hash(text)
}

// described is a definition with what decides whether the table can be followed.
type described struct {
	definition
	Kind      string
	Partition bool
	Readable  bool
	Owned     bool
	Filtered  bool
	Role      string
	// Unlogged and Unidentified name the table or a partition that is not in the
	// WAL, or whose updates could not be replicated with the key.
	Unlogged, Unidentified string
}

// describeQuery takes no lock on the tables, so a migration does not hold it up.
// ATTACH PARTITION rewrites the pg_attribute rows of the user's columns but not
// those of the system's, which is what tells an attached partition from a born one.
const describeQuery = `
WITH RECURSIVE tree (root, oid) AS (
	SELECT oid, oid FROM unnest($1::oid[]) oid
	UNION ALL
	SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND relispartition
), parts AS (
	SELECT root, c.oid, relkind, relpersistence, relreplident, relfilenode,
		ARRAY(SELECT attname::text FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, n), pg_attribute
			WHERE indrelid = c.oid AND indimmediate AND indisvalid AND relreplident <> 'n'
			AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
			AND n <= indnkeyatts AND attrelid = c.oid AND attnum = number ORDER BY n) AS key,
		ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
			AND (attgenerated = 'v' OR attgenerated = 's' AND version < 180000) ORDER BY attnum) AS omitted, version
	FROM tree JOIN pg_class c USING (oid), CAST(current_setting('server_version_num') AS int) version
)
SELECT json_build_object(
	'OID', c.oid::int8, 'Schema', nspname, 'Relation', relname, 'Kind', c.relkind, 'Partitioned', c.relkind = 'p',
	'Partition', relispartition, 'Readable', has_table_privilege(c.oid, 'SELECT'), 'Filtered', row_security_active(c.oid),
	'Owned', pg_has_role(relowner, 'USAGE'), 'Role', current_user, 'Key', top.key, 'Omitted', top.omitted,
	'KeyTypes', ARRAY(SELECT format_type(atttypid, -1) FROM unnest(top.key) WITH ORDINALITY k (name, n)
		JOIN pg_attribute ON attrelid = c.oid AND attname = name ORDER BY n),
	'Columns', ARRAY(SELECT json_build_object('Number', attnum, 'Name', attname, 'Type', atttypid::int8,
			'Backfilled', atthasmissing OR EXISTS (SELECT FROM parts JOIN pg_attribute b ON b.attrelid = parts.oid
				WHERE root = c.oid AND b.attname = a.attname AND b.atthasmissing), 'Version', xmin::text)
		FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
	'Files', ARRAY(SELECT json_build_object('OID', p.oid::int8, 'Node', p.relfilenode::int8,
			'Born', p.relfilenode = p.oid AND EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute b USING (attrelid)
				WHERE attrelid = p.oid AND a.attnum = -1 AND b.attnum > 0 AND a.xmin = b.xmin AND a.cmin = b.cmin))
		FROM parts p WHERE root = c.oid AND p.relkind = 'r' ORDER BY p.oid),
	'Membership', coalesce((SELECT r.oid::int8 FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
		WHERE prrelid = c.oid AND pubname = $2), %s),
	'Unlogged', (SELECT min(p.oid::regclass::text) FROM parts p WHERE root = c.oid AND (p.relpersistence <> 'p' OR p.relkind = 'f')),
	'Unidentified', (SELECT min(p.oid::regclass::text) FROM parts p WHERE root = c.oid AND (top.key = '{}' OR top.key && top.omitted
		OR p.relkind = 'r' AND CASE p.relreplident WHEN 'f' THEN version >= 180000 AND p.omitted <> '{}' ELSE NOT p.key @> top.key END)))
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN parts top ON top.oid = c.oid AND top.root = c.oid`

func (db *database) describe(ctx context.Context, oids []uint32, publication string) (map[uint32]described, error) {
	schemaMembership := "0"
	if db.version >= 150000 {
		schemaMembership = `(SELECT s.oid::int8 FROM pg_publication_namespace s JOIN pg_publication p ON p.oid = pnpubid
			WHERE pnnspid = n.oid AND pubname = $2)`
	}
	rows, _ := db.Query(ctx, fmt.Sprintf(describeQuery, schemaMembership), oids, publication)
	found := map[uint32]described{}
	list, err := pgx.CollectRows(rows, pgx.RowTo[described])
	for _, d := range list {
		found[d.OID] = d
	}
	return found, err
}

// refusal says why the table cannot be followed, and is nil if it can.
func (d *described) refusal() error {
	name, role := d.quoted(), quote(d.Role)
	switch {
	case d.Kind != "r" && d.Kind != "p":
		return fmt.Errorf("%s is a view or a foreign table, and only tables have changes to follow", name)
	case d.Partition:
		return fmt.Errorf("%s is a partition; name the partitioned table instead", name)
	case d.Unlogged != "":
		return fmt.Errorf("changes to %s are not in the WAL; run ALTER TABLE %[1]s SET LOGGED", d.Unlogged)
	case d.Unidentified != "":
		return fmt.Errorf("table %s has no usable key, and publishing it would make its updates and deletes fail; "+
			"give it a primary key that is neither deferrable nor generated and run ALTER TABLE %[1]s REPLICA IDENTITY DEFAULT, "+
			"or name a unique index with REPLICA IDENTITY USING INDEX", d.Unidentified)
	case !d.Readable:
		return fmt.Errorf("%w: run GRANT SELECT ON %s TO %s", etl.ErrDenied, name, role)
	case d.Filtered:
		return fmt.Errorf("%w: row security would hide rows of %s; run ALTER ROLE %s BYPASSRLS", etl.ErrDenied, name, role)
	case strings.Contains(d.Schema+d.Relation, "/"):
		return fmt.Errorf("table %s has a slash in its name, so its ids would be ambiguous", name)
	}
	return nil
}

// drifted reports whether, between two definitions of a table, rows may have
// changed in a way that logical replication does not report.
func (db *database) drifted(ctx context.Context, old, now *definition) (bool, error) {
	if old.OID != now.OID || !slices.Equal(old.Key, now.Key) || !slices.Equal(old.Omitted, now.Omitted) ||
		old.Membership != 0 && old.Membership != now.Membership || len(now.Columns) < len(old.Columns) {
		return true, nil
	}
	moved := slices.ContainsFunc(old.Files, func(f file) bool {
		return !slices.ContainsFunc(now.Files, func(g file) bool { return f.OID == g.OID && f.Node == g.Node })
	})
	if moved && now.Partitioned { // a partition was dropped, detached or truncated
		return true, nil
	}
	for i, c := range now.Columns {
		if i >= len(old.Columns) {
			if c.Backfilled || moved {
				return true, nil
			}
		} else if o := old.Columns[i]; o.Number != c.Number || o.Name != c.Name || o.Type != c.Type || moved && o.Version != c.Version {
			return true, nil
		}
	}
	var attached []uint32
	for _, f := range now.Files {
		if !f.Born && !old.hasFile(f.OID) {
			attached = append(attached, f.OID)
		}
	}
	if attached == nil {
		return false, nil
	}
	var filled bool
	err := db.QueryRow(ctx, `SELECT bool_or(coalesce(pg_relation_size(oid), 1) > 0) FROM unnest($1::oid[]) oid`, attached).Scan(&filled)
	return filled, err
}
