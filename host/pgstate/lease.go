package pgstate

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// The lease goes by the server's clock alone. Its statements are sent as one
// message each, which the server commits without hearing from the node again,
// so a node that is paused at any point leaves the row unlocked.
const oneMessage = pgx.QueryExecModeSimpleProtocol

const (
	// The row is locked while a write of the last holder is under way.
	takeLease = `
		UPDATE {lease} SET node = $2, term = term + 1, held_until = clock_timestamp() + $3::interval, wanted_until = '-infinity'
		WHERE task = (SELECT task FROM {lease} WHERE task = $1 AND held_until <= clock_timestamp()
			AND ($4 OR wanted_until <= clock_timestamp()) FOR UPDATE SKIP LOCKED)
		RETURNING term`
	// Each row that passes ends a session, so the subquery must be evaluated first.
	endStuckWrites = `
		WITH stuck AS MATERIALIZED (
			SELECT pid FROM {lease} l, pg_locks JOIN pg_stat_activity USING (pid)
			WHERE task = $1 AND held_until <= clock_timestamp() AND locktype = 'advisory' AND datname = current_database()
				AND classid = l.tableoid AND objid = hashtext(task)::oid AND objsubid = 2 AND pg_has_role(usesysid, 'USAGE'))
		SELECT pg_terminate_backend(pid) FROM stuck`
	wantLease  = `UPDATE {lease} SET wanted_until = clock_timestamp() + $2::interval WHERE task = $1`
	renewLease = `
		UPDATE {lease} SET held_until = clock_timestamp() + $3::interval WHERE task = $1 AND term = $2
		RETURNING wanted_until > clock_timestamp()`
	releaseLease = `UPDATE {lease} SET held_until = '-infinity' WHERE task = $1 AND term = $2`
)

// term is one node's time as the holder of the lease.
type term struct {
	number int64
	// ctx ends when the lease is lost or released.
	ctx context.Context
	end context.CancelFunc
	// conn is the connection for renewals.
	conn *pgx.Conn
}

func (s *Store) preferred() bool { return s.cfg.Node == s.cfg.Preferred }

// Acquire implements [etl.Lease].
func (s *Store) Acquire(ctx context.Context) (lost <-chan struct{}, release func(), err error) {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	t, since, err := s.await(ctx)
	if err != nil {
		s.turn.Release(1)
		return nil, nil, err
	}
	t.ctx, t.end = context.WithCancel(context.Background())
	leaving, leave := context.WithCancel(t.ctx)
	s.term.Store(t)
	var keeper sync.WaitGroup
	keeper.Go(func() { s.keep(t, since, leave) })
	return leaving.Done(), sync.OnceFunc(func() {
		t.end()
		keeper.Wait()
		// If this fails, the lease runs out by itself.
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout/2)
		defer cancel()
		if s.connect(ctx, t) == nil {
			_, _ = t.conn.Exec(ctx, s.sql(releaseLease), oneMessage, s.cfg.Task, t.number)
			_ = t.conn.Close(ctx)
		}
		s.turn.Release(1)
	}), nil
}

// await returns a new term, and a time no later than its start.
func (s *Store) await(ctx context.Context) (*term, time.Time, error) {
	for first := true; ; first = false {
		since := time.Now()
		t, err := s.take(ctx, first)
		if t != nil || err != nil {
			return t, since, err
		}
		select {
		case <-ctx.Done():
			return nil, since, ctx.Err()
		case <-time.After(s.cfg.Timeout / 10):
		}
	}
}

// take tries once. It returns nil if the lease is not to be had.
func (s *Store) take(ctx context.Context, first bool) (*term, error) {
	// A connection that has gone silent must not keep this node from ever taking over.
	ctx, cancel := context.WithTimeout(ctx, max(2*s.cfg.Timeout, 10*time.Second))
	defer cancel()
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	conn, err := s.cfg.Pool.Acquire(ctx)
	if err != nil {
		return nil, failure("take the lease", err)
	}
	defer conn.Release()
	if first {
		_, err = conn.Exec(ctx, s.sql(`INSERT INTO {lease} (task) VALUES ($1) ON CONFLICT DO NOTHING`), oneMessage, s.cfg.Task)
	}
	t := new(term)
	if err == nil {
		err = conn.QueryRow(ctx, s.sql(takeLease), oneMessage, s.cfg.Task, s.cfg.Node, s.cfg.Timeout, s.preferred()).Scan(&t.number)
	}
	if err == nil {
		t.conn = conn.Hijack()
		return t, nil
	}
	if errors.Is(err, pgx.ErrNoRows) {
		if _, err = conn.Exec(ctx, s.sql(endStuckWrites), oneMessage, s.cfg.Task); err == nil && s.preferred() {
			_, err = conn.Exec(ctx, s.sql(wantLease), oneMessage, s.cfg.Task, s.cfg.Timeout/2)
		}
	}
	return nil, failure("take the lease", err)
}

// keep renews the lease until the term ends. It calls leave when the preferred node wants the task.
func (s *Store) keep(t *term, renewed time.Time, leave func()) {
	defer t.end()
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(s.cfg.Timeout / 5):
		}
		// Not cancelled with the term, which would cost the connection that releases it.
		start := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout*2/5)
		var wanted bool
		err := s.connect(ctx, t)
		if err == nil {
			err = t.conn.QueryRow(ctx, s.sql(renewLease), oneMessage, s.cfg.Task, t.number, s.cfg.Timeout).Scan(&wanted)
		}
		cancel()
		if err == nil {
			renewed = start
		} else if errors.Is(err, pgx.ErrNoRows) || time.Since(renewed) >= s.cfg.Timeout {
			return
		}
		if wanted && !s.preferred() {
			leave()
		}
	}
}

// connect gives the term a connection, if it has lost its own.
func (s *Store) connect(ctx context.Context, t *term) error {
	if !t.conn.IsClosed() {
		return nil
	}
	conn, err := s.cfg.Pool.Acquire(ctx)
	if err == nil {
		t.conn = conn.Hijack()
	}
	return err
}

// Holder implements [etl.Lease].
func (s *Store) Holder(ctx context.Context) (node string, err error) {
	if err := s.prepare(ctx); err != nil {
		return "", err
	}
	err = s.cfg.Pool.QueryRow(ctx, s.sql(`SELECT coalesce(max(node), '') FROM {lease} WHERE task = $1 AND held_until > clock_timestamp()`),
		s.cfg.Task).Scan(&node)
	return node, failure("read the lease", err)
}
