package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/etl/etl"
)

// pinSettings makes every session print values alike, and lifts limits that are
// meant for an application's queries. With row_security off, a policy causes an
// error instead of hiding rows. Settings that a server lacks drop out of the join.
const pinSettings = `SELECT pg_catalog.set_config(name, wanted, false) FROM pg_catalog.pg_settings JOIN (VALUES
	('client_encoding', 'UTF8'), ('TimeZone', 'UTC'), ('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'iso_8601'),
	('extra_float_digits', '3'), ('bytea_output', 'hex'), ('standard_conforming_strings', 'on'),
	('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
	('idle_in_transaction_session_timeout', '0'), ('default_transaction_isolation', 'read committed'),
	('synchronous_commit', 'local'), ('row_security', 'off'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0')
) AS pinned (name, wanted) USING (name)`

// database is a pool for short queries, and the means to open connections for long ones.
type database struct {
	*pgxpool.Pool
	types typeCache
}

// connect returns a database whose sessions carry the given application_name.
func (s *Source) connect(ctx context.Context, application string) (*database, error) {
	cfg, err := s.parse()
	if err != nil {
		return nil, etl.Permanent(err)
	}
	cfg.MaxConns, cfg.MinConns = min(cfg.MaxConns, 4), 0
	cfg.BeforeConnect = s.cfg.BeforeConnect
	conn := cfg.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 15*time.Second)
	conn.RuntimeParams["application_name"] = application
	delete(conn.RuntimeParams, "replication")
	conn.AfterConnect = func(ctx context.Context, c *pgconn.PgConn) error { return c.Exec(ctx, pinSettings).Close() }
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	return &database{Pool: pool}, err
}

// dial opens a connection outside the pool. adjust may be nil.
func (db *database) dial(ctx context.Context, adjust func(*pgconn.Config)) (*pgx.Conn, error) {
	cfg := db.Config()
	if cfg.BeforeConnect != nil {
		if err := cfg.BeforeConnect(ctx, cfg.ConnConfig); err != nil {
			return nil, err
		}
	}
	if adjust != nil {
		adjust(&cfg.ConnConfig.Config)
	}
	return pgx.ConnectConfig(ctx, cfg.ConnConfig)
}

// dialReplication opens a connection that takes replication commands, and is read through sock.
func (db *database) dialReplication(ctx context.Context, sock *socket) (*pgconn.PgConn, error) {
	conn, err := db.dial(ctx, func(cfg *pgconn.Config) {
		cfg.RuntimeParams["replication"] = "database"
		cfg.BuildFrontend = sock.frontend
	})
	if sqlState(err) == insufficientPrivilege {
		role := quote(db.Config().ConnConfig.User)
		return nil, fmt.Errorf("the role may not replicate; run ALTER ROLE %s REPLICATION: %w", role, err)
	}
	if err != nil {
		return nil, err
	}
	return conn.PgConn(), nil
}

// hangUp closes a connection without waiting long for a server that does not answer.
func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = conn.Close(ctx)
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}

// checkReplication fails, with the fix, if this role cannot follow this server.
func (db *database) checkReplication(ctx context.Context) error {
	var version int
	var level string
	var standby bool
	err := db.QueryRow(ctx, `SELECT current_setting('server_version_num')::int, current_setting('wal_level'), pg_is_in_recovery()`).
		Scan(&version, &level, &standby)
	switch {
	case err != nil:
		return err
	case version < 140000:
		return etl.Permanent(fmt.Errorf("the server is version %d, and 14 or later is needed", version/10000))
	case level != "logical":
		return etl.Permanent(fmt.Errorf("wal_level is %s; run ALTER SYSTEM SET wal_level = logical and restart the server", level))
	case standby:
		return errors.New("the server is a standby; connect to the primary")
	}
	conn, err := db.dialReplication(ctx, new(socket))
	if err == nil {
		hangUp(conn)
	}
	return err
}

// head returns a point in the WAL that follows every commit so far, and that a stream will reach.
func (db *database) head(ctx context.Context) (lsn pglogrepl.LSN, err error) {
	// Only flushed WAL is streamed. A transaction with synchronous_commit off may
	// lie beyond it, and committing an empty message flushes that.
	err = db.QueryRow(ctx, `SELECT CASE WHEN pg_current_wal_insert_lsn() <= flushed THEN flushed
		ELSE pg_logical_emit_message(true, 'etl', '') END::text FROM pg_current_wal_flush_lsn() flushed`).Scan(&lsn)
	return lsn, err
}

// SQLSTATE codes.
const (
	insufficientPrivilege = "42501"
	unknownDatabase       = "3D000"
	objectInUse           = "55006"
	limitExceeded         = "53400"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// explain prepares an error for leaving the package.
func explain(err error) error {
	state := sqlState(err)
	switch {
	case err == nil:
		return nil
	case state == insufficientPrivilege, strings.HasPrefix(state, "28"):
		err = etl.Permanent(fmt.Errorf("%w: %w", etl.ErrDenied, err))
	case state == unknownDatabase:
		err = etl.Permanent(fmt.Errorf("%w: %w", etl.ErrNotFound, err))
	case state == "" && errors.As(err, new(*pgconn.ConnectError)) && errors.As(err, new(net.Error)):
		err = fmt.Errorf("%w: %w", etl.ErrUnreachable, err)
	}
	return fmt.Errorf("postgres: %w", err)
}

func quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// literal quotes text for the commands that take no parameters.
func literal(text string) string {
	return "'" + strings.NewReplacer("'", "''", "\x00", "").Replace(text) + "'"
}

// poll calls done, with growing pauses, until it reports true or fails.
func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
