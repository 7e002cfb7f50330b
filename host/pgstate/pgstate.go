// Package pgstate keeps a task's state in PostgreSQL, so that several replicas
// of a service can start the same task. One of them is responsible for it at a
// time. When that one dies, stalls or is cut off, another takes over from the
// last commit, and the first can no longer write.
package pgstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/etl/etl"
)

// Config says where the state is, and who this node is.
type Config struct {
	// Pool is the host's own. The responsible node takes one connection out of it
	// for the lease, so that a busy pool cannot cost it the task.
	Pool *pgxpool.Pool
	// Task names the state, and is the same on every node. Each task, and each shard, needs its own.
	Task string
	// Node names this replica. The default is the host name and the process id.
	Node string
	// Preferred names the node that takes the task back whenever it is running.
	Preferred string
	// Schema holds the tables etl_state and etl_lease. The default is to go by the search path.
	Schema string
	// Timeout is how long a node may be silent before another takes over. The default is 5 seconds.
	Timeout time.Duration
}

// Store is an [etl.Store] and an [etl.Lease], for [etl.Config.State].
type Store struct {
	cfg Config
	// tables puts the tables' names into SQL.
	tables  *strings.Replacer
	created atomic.Bool
	// turn is held from Acquire to release.
	turn *semaphore.Weighted
	term atomic.Pointer[term]
}

// New returns a store. It creates its tables, if they are missing, when it is first used.
func New(cfg Config) *Store {
	host, _ := os.Hostname() // the process id alone will do
	cfg.Node = cmp.Or(cfg.Node, fmt.Sprintf("%s/%d", host, os.Getpid()))
	cfg.Timeout = cmp.Or(cfg.Timeout, 5*time.Second)
	schema := ""
	if cfg.Schema != "" {
		schema = pgx.Identifier{cfg.Schema}.Sanitize() + "."
	}
	return &Store{cfg: cfg, turn: semaphore.NewWeighted(1), tables: strings.NewReplacer("{state}", schema+"etl_state", "{lease}", schema+"etl_lease")}
}

// Validate checks the configuration, without connecting.
func (s *Store) Validate() error {
	switch {
	case s.cfg.Pool == nil:
		return errors.New("pgstate: Config.Pool is nil")
	case s.cfg.Task == "":
		return errors.New("pgstate: Config.Task is empty")
	case s.cfg.Timeout < 100*time.Millisecond:
		return fmt.Errorf("pgstate: Config.Timeout is %v, and must be at least 100ms", s.cfg.Timeout)
	}
	for field, text := range map[string]string{"Task": s.cfg.Task, "Node": s.cfg.Node, "Schema": s.cfg.Schema} {
		if len(text) > 512 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return fmt.Errorf("pgstate: Config.%s must be at most 512 bytes of UTF-8, without NUL", field)
		}
	}
	return nil
}

// createTables is format version 1.
//
// The lease's term rises with each holder. Its unique index makes it a key, so
// that a write's FOR KEY SHARE holds off a change of holder but not a renewal.
// Until wanted_until, the preferred node is waiting for the task.
const createTables = `
SELECT pg_advisory_xact_lock(hashtextextended('etl_state', 0));
CREATE TABLE IF NOT EXISTS {state} (task text COLLATE "C", key bytea, value bytea NOT NULL, PRIMARY KEY (task, key));
CREATE TABLE IF NOT EXISTS {lease} (
	task text COLLATE "C" PRIMARY KEY,
	node text NOT NULL DEFAULT '',
	term bigint NOT NULL DEFAULT 0,
	held_until timestamptz NOT NULL DEFAULT '-infinity',
	wanted_until timestamptz NOT NULL DEFAULT '-infinity',
	UNIQUE (task, term))`

// prepare creates the tables. A role that may only use them gets by if they exist.
func (s *Store) prepare(ctx context.Context) error {
	if s.created.Load() {
		return nil
	}
	if err := s.Validate(); err != nil {
		return etl.Permanent(err)
	}
	var exist bool
	err := s.cfg.Pool.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL AND to_regclass($2) IS NOT NULL`,
		s.sql("{state}"), s.sql("{lease}")).Scan(&exist)
	if err == nil && !exist {
		_, err = s.cfg.Pool.Exec(ctx, s.sql(createTables))
	}
	if err == nil {
		s.created.Store(true)
	}
	return failure("create the tables", err)
}

func (s *Store) sql(text string) string { return s.tables.Replace(text) }

func failure(doing string, err error) error {
	if err == nil {
		return nil
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pgErr.Code {
		case "42501", "28000", "28P01":
			err = etl.Permanent(fmt.Errorf("%w: %w", etl.ErrDenied, err))
		case "3D000", "3F000": // the database or the schema
			err = etl.Permanent(fmt.Errorf("%w: %w", etl.ErrNotFound, err))
		}
	}
	return fmt.Errorf("pgstate: %s: %w", doing, err)
}

// Get implements [etl.Store]. Any node may read.
func (s *Store) Get(ctx context.Context, key string) (value []byte, err error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	err = s.cfg.Pool.QueryRow(ctx, s.sql(`SELECT value FROM {state} WHERE task = $1 AND key = $2`), s.cfg.Task, []byte(key)).Scan(&value)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return value, failure("read", err)
}

// Scan implements [etl.Store].
func (s *Store) Scan(ctx context.Context, from, to string, visit func(key string, value []byte) bool) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	if to == "" {
		to = strings.Repeat("\xff", maxKey+1)
	}
	query := s.sql(`SELECT key, value FROM {state} WHERE task = $1 AND key >= $2 AND key < $3 ORDER BY key LIMIT $4`)
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return failure("read", pgx.BeginTxFunc(ctx, s.cfg.Pool, options, func(tx pgx.Tx) error {
		// Pages start small, since many scans want only their first key.
		for limit, going := 2, true; going; limit = min(16*limit, 8192) {
			var key, value pgtype.DriverBytes
			rows, _ := tx.Query(ctx, query, s.cfg.Task, []byte(from), []byte(to), limit)
			tag, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
				if going {
					from = string(key) + "\x00"
					going = visit(from[:len(key)], value)
				}
				return nil
			})
			if err != nil || tag.RowsAffected() < int64(limit) {
				return err
			}
		}
		return nil
	}))
}

const maxKey = 1024

// applyWrites is one statement, so that the server finishes it whatever becomes
// of the node. The advisory lock only labels the session, for a successor that
// finds it stuck all the same. A commit must be durable whatever the pool's settings.
const applyWrites = `
WITH fence AS MATERIALIZED (
	SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
	FROM {lease} WHERE task = $1 AND term = $2 AND held_until > clock_timestamp()
		AND pg_try_advisory_xact_lock_shared(tableoid::int, hashtext(task)) IS NOT NULL
	FOR KEY SHARE
), deleted AS (
	DELETE FROM {state} WHERE EXISTS (SELECT FROM fence) AND task = $1 AND key = ANY ($3::bytea[])
), written AS (
	INSERT INTO {state} SELECT $1, key, value FROM unnest($4::bytea[], $5::bytea[]) w (key, value) WHERE EXISTS (SELECT FROM fence)
	ON CONFLICT (task, key) DO UPDATE SET value = excluded.value
)
SELECT * FROM fence`

// Apply implements [etl.Store]. It fails unless this node holds the lease at the moment of the write.
func (s *Store) Apply(ctx context.Context, writes map[string][]byte) error {
	t := s.term.Load()
	if t == nil || t.ctx.Err() != nil {
		return failure("write", etl.ErrStandby)
	}
	var deleted, keys, values [][]byte
	for _, key := range slices.Sorted(maps.Keys(writes)) {
		if key == "" || len(key) > maxKey {
			return failure("write", etl.Permanent(fmt.Errorf("a key has %d bytes, and must have 1 to %d", len(key), maxKey)))
		}
		if value := writes[key]; len(value) == 0 {
			deleted = append(deleted, []byte(key))
		} else {
			keys, values = append(keys, []byte(key)), append(values, value)
		}
	}
	// A node that is cut off must not wait for an answer that cannot be yes.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	tag, err := s.cfg.Pool.Exec(ctx, s.sql(applyWrites), s.cfg.Task, t.number, deleted, keys, values)
	if err == nil && tag.RowsAffected() == 0 || err != nil && t.ctx.Err() != nil {
		t.end()
		err = etl.ErrStandby
	}
	return failure("write", err)
}
