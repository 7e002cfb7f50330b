package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/etl/etl"
)

// described is a definition, as yet without its key, with what decides whether the table can be followed.
type described struct {
	definition
	Kind      string
	Partition bool
	// Reachable means that the role may use the table's schema.
	Reachable bool
	Readable  bool
	Filtered  bool
	Role      string
	// Unlogged names the table or a partition that is not in the WAL.
	Unlogged string
	// Parts are the table itself, and then its partitions that hold rows.
	Parts []part
}

// describeQuery takes no lock on the tables, so a migration does not hold it up.
// ATTACH PARTITION rewrites the pg_attribute rows of the user's columns but not
// those of the system's, which is what tells an attached partition from a born one.
const describeQuery = `
WITH RECURSIVE tree (root, oid) AS (
	SELECT DISTINCT oid, oid FROM unnest($1::oid[]) oid
	UNION ALL
	SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND relispartition
), parts AS (
	SELECT root, c.oid, relkind, relpersistence, relreplident, relfilenode, relowner, version,
		(SELECT r.oid::int8 FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = c.oid AND pubname = $2) AS entry,
		ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
			AND (attgenerated = 'v' OR attgenerated = 's' AND version < 180000) ORDER BY attnum) AS omitted
	FROM tree JOIN pg_class c USING (oid), CAST(current_setting('server_version_num') AS int) version
)
SELECT json_build_object(
	'OID', c.oid::int8, 'Schema', nspname, 'Relation', relname, 'Kind', c.relkind, 'Partitioned', c.relkind = 'p',
	'Partition', relispartition, 'Reachable', has_schema_privilege(n.oid, 'USAGE'), 'Readable', has_table_privilege(c.oid, 'SELECT'),
	'Filtered', row_security_active(c.oid), 'Role', current_user, 'Omitted', top.omitted, 'Width', relnatts,
	'Columns', ARRAY(SELECT json_build_object('Number', attnum, 'Name', attname, 'Type', atttypid::int8,
			'Modifier', atttypmod, 'Dimensions', least(attndims, 6),
			'Backfilled', atthasmissing OR EXISTS (SELECT FROM parts JOIN pg_attribute b ON b.attrelid = parts.oid
				WHERE root = c.oid AND b.attname = a.attname AND b.atthasmissing), 'Version', xmin::text)
		FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
	'Files', ARRAY(SELECT json_build_object('OID', p.oid::int8, 'Node', p.relfilenode::int8, 'Entry', CASE WHEN p.oid <> root THEN entry END,
			'Born', p.relfilenode = p.oid AND EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute b USING (attrelid)
				WHERE attrelid = p.oid AND a.attnum = -1 AND b.attnum > 0 AND a.xmin = b.xmin AND a.cmin = b.cmin))
		FROM parts p WHERE root = c.oid AND p.relkind = 'r' ORDER BY p.oid),
	'Membership', coalesce(top.entry, %s),
	'Unlogged', (SELECT min(p.oid::regclass::text) FROM parts p WHERE root = c.oid AND (p.relpersistence <> 'p' OR p.relkind = 'f')),
	'Parts', ARRAY(SELECT json_build_object('OID', p.oid::int8, 'Name', p.oid::regclass::text, 'Identity', p.relreplident,
			'Owned', pg_has_role(p.relowner, 'USAGE'), 'Published', entry IS NOT NULL, 'Virtual', version >= 180000 AND omitted <> '{}',
			'Indexes', ARRAY(SELECT json_build_object('Name', (SELECT quote_ident(relname) FROM pg_class WHERE oid = indexrelid),
					'Primary', indisprimary, 'Identity', indisreplident, 'Deferrable', NOT indimmediate, 'Generated', names && omitted,
					'Columns', names, 'Types', types)
				FROM pg_index, LATERAL (SELECT array_agg(attname::text ORDER BY n), array_agg(format_type(atttypid, -1) ORDER BY n)
					FROM unnest(indkey) WITH ORDINALITY k (number, n) JOIN pg_attribute ON attrelid = indrelid AND attnum = number
					WHERE n <= indnkeyatts AND attnotnull AND NOT EXISTS (SELECT FROM pg_constraint
						WHERE conrelid = indrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey))) k (names, types)
				WHERE indrelid = p.oid AND indisunique AND indisvalid AND indpred IS NULL AND cardinality(names) = indnkeyatts
				ORDER BY NOT indisprimary, indexrelid))
		FROM parts p WHERE root = c.oid AND (p.oid = root OR p.relkind = 'r') ORDER BY p.oid <> root, p.oid))
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN parts top ON top.oid = c.oid AND top.root = c.oid`

// describe reads the catalog. Tables that do not exist are missing from the result.
func (db *database) describe(ctx context.Context, oids []uint32, publication string) (map[uint32]described, error) {
	schemaMembership := "0"
	if db.version >= 150000 {
		schemaMembership = `(SELECT s.oid::int8 FROM pg_publication_namespace s JOIN pg_publication p ON p.oid = pnpubid
			WHERE pnnspid = n.oid AND pubname = $2)`
	}
	rows, _ := db.Query(ctx, fmt.Sprintf(describeQuery, schemaMembership), oids, publication)
	list, err := pgx.CollectRows(rows, pgx.RowToAddrOf[described])
	if err != nil {
		return nil, err
	}
	err = db.noteTypeVersions(ctx, list)
	found := map[uint32]described{}
	for _, d := range list {
		found[d.OID] = *d
	}
	return found, err
}

// refusal says why the table cannot be followed, whatever its key, and is nil if it can.
func (d *described) refusal() error {
	name, role := d.quoted(), quote(d.Role)
	switch {
	case d.Kind != "r" && d.Kind != "p":
		return fmt.Errorf("%s is a view or a foreign table, and only tables have changes to follow", name)
	case d.Partition:
		return fmt.Errorf("%s is a partition; name the partitioned table instead", name)
	case d.Unlogged != "":
		return fmt.Errorf("changes to %s are not in the WAL; run ALTER TABLE %[1]s SET LOGGED", d.Unlogged)
	case !d.Reachable:
		return fmt.Errorf("%w: run GRANT USAGE ON SCHEMA %s TO %s", etl.ErrDenied, quote(d.Schema), role)
	case !d.Readable:
		return fmt.Errorf("%w: run GRANT SELECT ON %s TO %s", etl.ErrDenied, name, role)
	case d.Filtered:
		return fmt.Errorf("%w: row security would hide rows of %s; run ALTER ROLE %s BYPASSRLS", etl.ErrDenied, name, role)
	case strings.Contains(d.Schema+d.Relation, "/"):
		return fmt.Errorf("table %s has a slash in its name, so its ids would be ambiguous", name)
	}
	return nil
}
