package postgres

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/etl/etl"
)

// listing reads the rows that tables hold, under one snapshot.
//
// It goes through a table by ranges of blocks, which is as fast as a plain scan,
// needs no order of keys, and gives points to resume at. A resumed listing has a
// later snapshot, but every row that changed or moved in between is in the stream.
type listing struct {
	progress
	db     *database
	tables *watched
	// shard limits the listing to the rows that it owns.
	shard etl.Shard
	// sweep puts each table between an OpMark and an OpSweep.
	sweep bool
	// streamed means that the stream will bring each change that Snapshot does not see.
	streamed bool

	// ctx bounds the queries, which outlast a call of next.
	ctx    context.Context
	cancel context.CancelFunc
	conn   *pgx.Conn
	// unchanged is the condition that a row was as it is when the listing began, if it is needed and can be had.
	unchanged string

	// These describe Tables[0], once it is entered.
	table  *table
	layout *layout
	filter string
	blocks []int64 // the size of each file
	span   int64   // the number of blocks for the next query, over all files
	rows   *pgconn.ResultReader
	end    int64 // the block at which rows ends

	batch builder
}

// The blocks that one query reads: few at first, so that a position comes early.
const firstSpan, fullSpan = 4, 1024

// newProgress returns the start of a listing of the tables that are wanted.
func newProgress(w *watched, wanted func(*table) bool) (p progress) {
	for _, t := range w.Tables {
		if wanted(t) {
			p.Tables = append(p.Tables, listed{Name: t.Name, Files: digestFiles(t.Files)})
		}
	}
	return p
}

// open takes a snapshot: the exported one with the given name, or else a new one.
func (l *listing) open(ctx context.Context, exported string) (err error) {
	if l.conn == nil {
		if l.conn, err = l.db.dial(ctx, func(cfg *pgconn.Config) { cfg.BuildFrontend = new(socket).frontend }); err != nil {
			return err
		}
	}
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
	if exported != "" {
		begin += "SET TRANSACTION SNAPSHOT " + literal(exported)
	}
	if _, err := l.conn.Exec(ctx, begin); err != nil {
		return err
	}
	var taken progress
	if err := l.conn.QueryRow(ctx, "SELECT pg_current_snapshot()::text, now()").Scan(&taken.Snapshot, &taken.Time); err != nil {
		return err
	}
	if l.Snapshot == "" {
		l.Snapshot, l.Time = taken.Snapshot, taken.Time.UTC()
		return nil
	}
	first, err := parseSnapshot(l.Snapshot)
	if err != nil {
		return err
	}
	now, err := parseSnapshot(taken.Snapshot)
	if l.unchanged = ""; l.streamed && now.next <= math.MaxUint32 {
		l.unchanged = " AND " + first.condition()
	}
	return err
}

func (l *listing) close() {
	l.cancel()
	if l.conn != nil {
		hangUp(l.conn.PgConn())
	}
}

// next returns some rows, and whether the listing can be resumed after them. It is complete when Tables is empty.
func (l *listing) next(ctx context.Context) (batch etl.Batch, resumable bool, err error) {
	defer context.AfterFunc(ctx, l.cancel)()
	if err := l.ctx.Err(); err != nil || len(l.Tables) == 0 {
		return batch, true, err
	}
	if l.table == nil {
		if err := l.enter(l.ctx); err != nil {
			return batch, false, err
		}
	}
	if l.rows == nil && l.table.OID != 0 {
		if err := l.query(l.ctx); err != nil {
			return batch, false, err
		}
	}
	if l.rows != nil {
		for l.rows.NextRow() {
			l.batch.fill(l.batch.add(etl.OpPut, "", l.Time), l.layout, l.rows.Values(), nil)
			if l.batch.filled(1) {
				return l.batch.take(), false, nil
			}
		}
		if _, err := l.rows.Close(); err != nil {
			return batch, false, readError{l.table.Name, err}
		}
	}
	l.Step++
	if l.rows, l.Block = nil, l.end; l.filesAt(l.Block) == 0 {
		err = l.leave(l.ctx)
	}
	return l.batch.take(), true, err
}

// enter locks Tables[0] against being rewritten, and measures it.
func (l *listing) enter(ctx context.Context) error {
	entry := &l.Tables[0]
	t := l.tables.find(entry.Name)
	if t == nil { // the task no longer reads it
		t = &table{Name: entry.Name}
	}
	l.table, l.layout, l.blocks, l.span, l.filter = t, nil, nil, firstSpan, ""
	for t.OID != 0 {
		files, rewritten, err := l.measure(ctx, t)
		if err != nil {
			return readError{t.Name, err}
		}
		if !rewritten {
			if digest := digestFiles(files); digest != entry.Files {
				l.Block, entry.Files, entry.Restarted = 0, digest, true
			}
			break
		}
		// A rewritten table looks empty to an older snapshot.
		if _, err := l.conn.Exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
		if err := l.open(ctx, ""); err != nil {
			return err
		}
	}
	if !entry.Restarted {
		l.filter = l.unchanged
	}
	if l.sweep && l.Block == 0 {
		l.batch.add(etl.OpMark, t.Name, l.Time)
	}
	if l.shard.Count <= 1 || t.OID == 0 {
		return nil
	}
	owned, err := l.shardCondition(ctx, t)
	l.filter += owned
	return err
}

// measure returns the files of t, and whether any was rewritten after the snapshot was taken.
func (l *listing) measure(ctx context.Context, t *table) (files []file, rewritten bool, err error) {
	if _, err := l.conn.Exec(ctx, "SAVEPOINT locked; LOCK TABLE "+t.target()+" IN ACCESS SHARE MODE"); err != nil {
		return nil, false, err
	}
	// The functions tell how things are now, and pg_class how they were in the snapshot.
	rows, _ := l.conn.Query(ctx, `SELECT p.oid, pg_relation_filenode(p.oid), c.relfilenode IS DISTINCT FROM pg_relation_filenode(p.oid),
			c.oid IS NULL AND p.oid <> $1::text::regclass, pg_relation_size(p.oid) / current_setting('block_size')::int
		FROM (SELECT $1::text::regclass::oid UNION SELECT relid::oid FROM pg_partition_tree($1::text::regclass)) p (oid)
		LEFT JOIN pg_class c USING (oid) WHERE pg_relation_filenode(p.oid) IS NOT NULL ORDER BY 1`, t.quoted())
	var f file
	var differs, newPartition bool
	var blocks int64
	l.blocks = nil
	_, err = pgx.ForEachRow(rows, []any{&f.OID, &f.Node, &differs, &newPartition, &blocks}, func() error {
		if !newPartition {
			files, l.blocks, rewritten = append(files, f), append(l.blocks, blocks), rewritten || differs
		}
		return nil
	})
	return files, rewritten, err
}

// leave finishes Tables[0] and lets go of its lock.
func (l *listing) leave(ctx context.Context) (err error) {
	if l.sweep {
		l.batch.add(etl.OpSweep, l.table.Name, l.Time)
	}
	if l.table.OID != 0 {
		_, err = l.conn.Exec(ctx, "ROLLBACK TO locked; RELEASE locked")
	}
	l.Tables, l.Block, l.table = l.Tables[1:], 0, nil
	return err
}

// filesAt counts the files that have the given block.
func (l *listing) filesAt(block int64) (n int64) {
	for _, size := range l.blocks {
		if size > block {
			n++
		}
	}
	return n
}

// query starts reading the next range of blocks, in all partitions at once.
func (l *listing) query(ctx context.Context) (err error) {
	l.end = l.Block + max(l.span/max(l.filesAt(l.Block), 1), 1)
	l.span = min(2*l.span, fullSpan)
	sql := fmt.Sprintf("SELECT * FROM %s WHERE ctid >= '(%d,0)' AND ctid < '(%d,0)'%s", l.table.target(), l.Block, l.end, l.filter)
	l.rows = l.conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, nil)
	if fields := l.rows.FieldDescriptions(); l.layout == nil && fields != nil { // nil if the query failed
		l.layout, err = l.db.resultLayout(ctx, l.table, fields)
	}
	return err
}

// shardCondition is [etl.Shard.Owns] in SQL, or "" if SQL does not print the table's ids as appendID does.
func (l *listing) shardCondition(ctx context.Context, t *table) (string, error) {
	types := map[string]uint32{}
	for _, c := range t.Columns {
		types[c.Name] = c.Type
	}
	id := []string{literal(t.Name)}
	for _, name := range t.Key {
		codecs, err := l.db.codecs(ctx, []uint32{types[name]})
		if err != nil || codecs[0].rewritesKey() {
			return "", err
		}
		part := "concat(" + quote(name) + `) COLLATE "C"`
		if len(t.Key) > 1 {
			part = "replace(replace(" + part + ", '%', '%25'), '/', '%2F')"
		}
		id = append(id, part)
	}
	return fmt.Sprintf(" AND ('x' || encode(substr(sha256(convert_to(%s, 'UTF8')), 1, 4), 'hex'))::bit(32)::int8 %% %d = %d",
		strings.Join(id, " || '/' || "), l.shard.Count, l.shard.Index), nil
}
