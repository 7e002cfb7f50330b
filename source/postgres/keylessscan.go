package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
)

// hashInSQL is [contentHasher] on the server.
func hashInSQL(t *table, columns []string) string {
	var texts []string
	for _, name := range hashedColumns(t, columns) {
		texts = append(texts, fmt.Sprintf(`%s || nullif(format('%%L', %s) COLLATE "C", 'NULL')`, literal(quote(name)), quote(name)))
	}
	return fmt.Sprintf(`encode(substr(sha256(convert_to(array_to_string(ARRAY[%s]::text[], ''), pg_client_encoding())), 1, %d), 'hex') COLLATE "C"`,
		strings.Join(texts, ", "), contentHashBytes)
}

// distinctRowsQuery selects each distinct row whose hash meets a condition, such as
// "= $1", in the order of the hashes. The server sorts them, on its disk if need be.
func distinctRowsQuery(t *table, columns []string, condition string) string {
	// The hash takes a system column's name, which no column of the table can have. OFFSET has it computed once.
	list := strings.TrimSuffix(hashInSQL(t, columns)+" AS cmin, "+t.selectList(columns), ", ")
	return fmt.Sprintf(`SELECT DISTINCT ON (cmin) count(*) OVER (PARTITION BY cmin), *
		FROM (SELECT %s FROM %s OFFSET 0) hashed WHERE cmin %s ORDER BY cmin`, list, t.target(), condition)
}

// distinctRow is a result of [distinctRowsQuery].
type distinctRow struct {
	copies int64
	hash   contentHash
	row    row
}

// distinctRowHead is the number of a result's columns that precede the table's.
const distinctRowHead = 2

func parseDistinctRow(values [][]byte) distinctRow {
	copies, _ := strconv.ParseInt(view(values[0]), 10, 64) // It is the result of count.
	return distinctRow{copies: copies, hash: contentHash(values[1]), row: values[distinctRowHead:]}
}

// keylessCursor is the row at which the scan of a keyless table stands.
type keylessCursor struct {
	Hash contentHash
	// Listed of its Copies have been given.
	Listed, Copies int64
}

// The rows between two cursors: few at first, so that a position comes early. Each cursor costs a write of the state.
const firstKeylessSpan, fullKeylessSpan = 512, 32 << 10

// queryKeyless starts reading the rest of a table.
func (s *scanner) queryKeyless(ctx context.Context, c *tableScan) (err error) {
	at := s.cursor.Keyless
	if s.counts != nil {
		part := scanPart{After: at.Hash, Snapshot: s.snapshot}
		if err := s.conn.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text").Scan(&part.Until); err != nil {
			return err
		}
		if err := s.counts.beginPart(ctx, c.table, part); err != nil {
			return err
		}
	}
	c.span = firstKeylessSpan
	sql := distinctRowsQuery(c.table, c.columns, ">= "+literal(string(at.Hash)))
	c.rows = s.conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, nil)
	if fields := c.rows.FieldDescriptions(); fields != nil { // they are nil if the query failed
		c.layout, err = s.db.resultLayout(ctx, c.table, fields[distinctRowHead:])
	}
	return err
}

// readKeyless reads until out is full or the table ends, and reports whether a cursor is due.
func (s *scanner) readKeyless(ctx context.Context, c *tableScan, out *cdc.Buffer) (resumable, last bool, err error) {
	at := &s.cursor.Keyless
	for !out.Holds(1) {
		if c.copied != nil && at.Listed < at.Copies {
			at.Listed++
			c.listed++
			put := out.Add(etl.OpPut, c.table.Name, s.cursor.Time)
			put.ID = copyID(c.table, at.Hash, at.Listed)
			c.layout.fill(out, put, c.copied, nil)
			continue
		}
		if !c.rows.NextRow() {
			_, err := c.rows.Close()
			return true, true, err
		}
		next := parseDistinctRow(c.rows.Values())
		c.copied = next.row
		// The row at which a scan resumes keeps the count of the earlier snapshot. The stream has what happened to it since.
		if next.hash != at.Hash {
			*at = keylessCursor{Hash: next.hash, Copies: next.copies}
			if err := s.counts.set(ctx, c.table, next.hash, next.copies); err != nil {
				return false, false, err
			}
		}
	}
	if c.listed < c.span {
		return false, false, nil
	}
	c.listed, c.span = 0, min(2*c.span, fullKeylessSpan)
	return true, false, nil
}

// selectDistinct visits the results of [distinctRowsQuery], until visit returns false.
func (db *database) selectDistinct(ctx context.Context, t *table, condition string, args []any, visit func(*layout, distinctRow) bool) error {
	return db.query(ctx, db, t, distinctRowsQuery(t, t.columnNames(), condition), args, distinctRowHead, func(l *layout, values [][]byte) bool {
		return visit(l, parseDistinctRow(values))
	})
}

// selectAllCopies visits the rows of a keyless table, until visit returns false.
func (db *database) selectAllCopies(ctx context.Context, t *table, visit func(selectedRow) bool) error {
	return db.selectDistinct(ctx, t, "IS NOT NULL", nil, func(l *layout, r distinctRow) bool {
		for n := range r.copies {
			if !visit(selectedRow{layout: l, row: r.row, id: copyID(t, r.hash, n+1)}) {
				return false
			}
		}
		return true
	})
}

// selectCopiesByID visits the rows of a keyless table that have the given ids. The server has to read the whole table for it.
func (db *database) selectCopiesByID(ctx context.Context, t *table, ids []string, visit func(selectedRow)) error {
	wanted := map[contentHash][]int64{}
	var hashes []string
	for _, id := range ids {
		_, key, _ := strings.Cut(id, "/")
		hash, number, _ := strings.Cut(key, "-")
		if n, err := strconv.ParseInt(number, 10, 64); err == nil && n > 0 && len(hash) == 2*contentHashBytes {
			wanted[contentHash(hash)] = append(wanted[contentHash(hash)], n)
			hashes = append(hashes, hash)
		}
	}
	if hashes == nil {
		return nil
	}
	return db.selectDistinct(ctx, t, "IN (SELECT unnest($1::text[]))", []any{hashes}, func(l *layout, r distinctRow) bool {
		for _, n := range wanted[r.hash] {
			if n <= r.copies {
				visit(selectedRow{layout: l, row: r.row, id: copyID(t, r.hash, n)})
			}
		}
		return true
	})
}
