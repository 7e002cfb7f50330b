package pgstate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/etl/etl"
)

const maxKeyBytes = 1024

// Get implements [etl.Store]. Any node may read.
func (s *Store) Get(ctx context.Context, key string) (value []byte, err error) {
	const query = `SELECT (SELECT value FROM {state} WHERE task = {task} AND key = $1 AND key <> '')`
	err = s.call(ctx, "read", s.callTimeout(), func(ctx context.Context, _ func()) error {
		return s.cfg.Pool.QueryRow(ctx, s.sql(query), []byte(key)).Scan(&value)
	})
	return value, err
}

// Scan implements [etl.Store].
func (s *Store) Scan(ctx context.Context, from, to string, visit func(key string, value []byte) bool) error {
	from = max(from, "\x00") // The empty key holds the version.
	if to == "" {
		to = strings.Repeat("\xff", maxKeyBytes+1)
	}
	query := s.sql(`SELECT key, value FROM {state} WHERE task = {task} AND key >= $1 AND key < $2 ORDER BY key LIMIT $3`)
	// The server must end the transaction if this node is cut off, or it would hold back VACUUM.
	begin := fmt.Sprintf(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL idle_in_transaction_session_timeout = %d`, min(6*s.callTimeout(), time.Hour).Milliseconds())

	return s.call(ctx, "read", s.callTimeout(), func(ctx context.Context, extend func()) error {
		return pgx.BeginTxFunc(ctx, s.cfg.Pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
			// Pages start small, since many scans want only their first key.
			for limit, wanted := 2, true; wanted; limit = min(16*limit, 8192) {
				var key, value pgtype.DriverBytes
				rows, _ := tx.Query(ctx, query, []byte(from), []byte(to), limit) // ForEachRow returns the error.
				tag, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
					extend()
					if wanted {
						from = string(key) + "\x00"
						wanted = visit(from[:len(key)], value)
					}
					return nil
				})
				if err != nil || tag.RowsAffected() < int64(limit) {
					return err
				}
			}
			return nil
		})
	})
}

// applyWrites is one statement, so that the server finishes it whatever becomes of the node.
//
// The lease part makes the commit durable whatever the pool's settings. Its advisory
// lock only labels the session, for a successor that finds it stuck all the same.
//
// The version, under the empty key, changes with every write. If it is not the one
// that this node wrote last, the state has changed behind the task's back: the database
// went back in time, or a write that seemed to fail arrived after all. More writes
// would then mix two histories.
const applyWrites = `
WITH lease AS MATERIALIZED (
	SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
	FROM {lease} WHERE task = {task} AND term = $1 AND held_until > clock_timestamp()
		AND pg_try_advisory_xact_lock_shared(tableoid::int, hashtext(task)) IS NOT NULL
	FOR KEY SHARE
), allowed AS (
	UPDATE {state} SET value = int8send($2::bigint + 1)
	WHERE EXISTS (SELECT FROM lease) AND task = {task} AND key = '' AND value = int8send($2::bigint)
	RETURNING task
), deleted AS (
	DELETE FROM {state} WHERE EXISTS (SELECT FROM allowed) AND task = {task} AND key = ANY ($3::bytea[])
), written AS (
	INSERT INTO {state} SELECT task, key, value FROM allowed, unnest($4::bytea[], $5::bytea[]) w (key, value)
	ON CONFLICT (task, key) DO UPDATE SET value = excluded.value
)
SELECT EXISTS (SELECT FROM lease), EXISTS (SELECT FROM allowed)`

var errStateChanged = fmt.Errorf("%w: the state is not as this node last wrote it, "+
	"as after a failover to a standby that lacked the latest commits", etl.ErrStandby)

// Apply implements [etl.Store]. It fails unless this node holds the lease at the moment of the write.
func (s *Store) Apply(ctx context.Context, writes map[string][]byte) error {
	t := s.term.Load()
	if t == nil || t.ctx.Err() != nil {
		return fmt.Errorf("pgstate: write: %w", etl.ErrStandby)
	}
	var deleted, keys, values [][]byte
	timeout := s.callTimeout()
	for _, key := range slices.Sorted(maps.Keys(writes)) {
		if key == "" || len(key) > maxKeyBytes {
			return etl.Permanent(fmt.Errorf("pgstate: a key has %d bytes, and must have 1 to %d", len(key), maxKeyBytes))
		}
		value := writes[key]
		if len(value) == 0 {
			deleted = append(deleted, []byte(key))
		} else {
			keys, values = append(keys, []byte(key)), append(values, value)
		}
		// A large write gets as long as a slow server needs: a second for each megabyte or thousand keys.
		timeout += time.Millisecond + time.Duration(len(value))*time.Microsecond
	}

	t.writing.Lock()
	defer t.writing.Unlock()
	// A node that has lost the lease must not wait for an answer that cannot be yes.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	return s.call(ctx, "write", timeout, func(ctx context.Context, _ func()) error {
		var holdsLease, written bool
		err := s.cfg.Pool.QueryRow(ctx, s.sql(applyWrites), t.number, t.version, deleted, keys, values).Scan(&holdsLease, &written)
		switch {
		case err != nil && t.ctx.Err() != nil:
			return errors.Join(etl.ErrStandby, t.failure())
		case err != nil:
			return err
		case !holdsLease:
			t.end(nil)
			return etl.ErrStandby
		case !written:
			t.end(errStateChanged)
			return errStateChanged
		}
		t.version++
		return nil
	})
}
