package pgstate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// The lease goes by the server's clock alone. A standby asks for it ten times in each
// Config.Timeout, and the holder renews it five times, on a connection of its own.
const (
	insertLease = `INSERT INTO {lease} (task) VALUES ({task}) ON CONFLICT DO NOTHING`
	// The row is locked while a write of the last holder is under way. A term's number
	// is the time in microseconds, so that none is given twice if the database goes
	// back in time. It is also the state's first version in that term (see applyWrites).
	takeLease = `
		WITH taken AS (
			UPDATE {lease} SET node = {node}, held_until = clock_timestamp() + {timeout}, wanted_until = '-infinity',
				term = greatest(term + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
			WHERE task = (SELECT task FROM {lease} WHERE task = {task} AND held_until <= clock_timestamp()
				AND ({preferred} OR wanted_until <= clock_timestamp()) FOR UPDATE SKIP LOCKED)
			RETURNING task, term
		), version AS (
			INSERT INTO {state} SELECT task, '', int8send(term) FROM taken
			ON CONFLICT (task, key) DO UPDATE SET value = excluded.value
		)
		SELECT term FROM taken`
	// Each row that passes ends a session, so the subquery must be evaluated first.
	endStuckWrites = `
		WITH stuck AS MATERIALIZED (
			SELECT pid FROM {lease} l, pg_locks JOIN pg_stat_activity USING (pid)
			WHERE task = {task} AND held_until <= clock_timestamp() AND locktype = 'advisory' AND datname = current_database()
				AND classid = l.tableoid AND objid = hashtext(task)::oid AND objsubid = 2 AND pg_has_role(usesysid, 'USAGE'))
		SELECT pg_terminate_backend(pid) FROM stuck`
	wantLease  = `UPDATE {lease} SET wanted_until = clock_timestamp() + {timeout} / 2 WHERE task = {task}`
	renewLease = `
		UPDATE {lease} SET held_until = clock_timestamp() + {timeout} WHERE task = {task} AND term = (TABLE this_term)
		RETURNING wanted_until > clock_timestamp()`
	releaseLease = `UPDATE {lease} SET held_until = '-infinity' WHERE task = {task} AND term = (TABLE this_term)`
	leaseHolder  = `
		SELECT convert_to(coalesce(max(node), ''), 'UTF8') FROM {lease} WHERE task = {task} AND held_until > clock_timestamp()`
)

// execAtOnce sends a statement as one message, which the server commits without
// hearing from the node again. So a node that is paused at any point leaves the
// lease's row unlocked. It returns the first value of the result as text, or "".
func execAtOnce(ctx context.Context, conn *pgx.Conn, statement string) (string, error) {
	results, err := conn.PgConn().Exec(ctx, statement).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}

// term is one node's time as the holder of the lease.
type term struct {
	number int64
	// ctx ends when the lease is lost or released. The cause is set if the node had to give it up.
	ctx context.Context
	end context.CancelCauseFunc

	// These belong to the goroutine that renews the lease.
	conn    *pgx.Conn
	renewed time.Time // no later than the server's last renewal

	writing sync.Mutex
	version int64 // of the state, after this node's last write
}

// failure returns why the node gave the lease up, or nil if it did not.
func (t *term) failure() error {
	if err := context.Cause(t.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (s *Store) preferred() bool { return s.cfg.Node == s.cfg.Preferred }

// Acquire implements [etl.Lease]. If this node had to give the lease up, the next
// call leaves a standby time to take it and then fails with the reason, so that
// the task reports it.
func (s *Store) Acquire(ctx context.Context) (lost <-chan struct{}, release func(), err error) {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	t, err := s.await(ctx)
	if err != nil {
		s.turn.Release(1)
		return nil, nil, err
	}
	s.term.Store(t)
	leaving, leave := context.WithCancel(t.ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { s.keep(t, leave) })
	return leaving.Done(), sync.OnceFunc(func() {
		t.end(nil)
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout/2)
		defer cancel()
		_, _ = s.execInTerm(ctx, t, releaseLease) // If this fails, the lease runs out by itself.
		_ = t.conn.Close(ctx)
		s.turn.Release(1)
	}), nil
}

// await returns when this node has begun a term.
func (s *Store) await(ctx context.Context) (t *term, err error) {
	last := s.term.Swap(nil)
	if last != nil && last.failure() != nil {
		sleep(ctx, s.cfg.Timeout/2)
		return nil, fmt.Errorf("pgstate: this node gave up the task: %w", last.failure())
	}
	for first := true; ctx.Err() == nil; first = false {
		err = s.call(ctx, "take the lease", s.callTimeout(), func(ctx context.Context, _ func()) (err error) {
			t, err = s.take(ctx, first)
			return err
		})
		if t != nil || err != nil {
			return t, err
		}
		sleep(ctx, s.cfg.Timeout/10)
	}
	return nil, ctx.Err()
}

// sleep waits for d, and returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// take tries once. It returns nil if the lease is not to be had.
func (s *Store) take(ctx context.Context, first bool) (*term, error) {
	conn, err := s.cfg.Pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	exec := func(statement string) (string, error) { return execAtOnce(ctx, conn.Conn(), s.sql(statement)) }
	if first {
		if _, err := exec(insertLease); err != nil {
			return nil, err
		}
	}
	start := time.Now()
	taken, err := exec(takeLease)
	if err != nil {
		return nil, err
	}
	if taken == "" {
		if _, err := exec(endStuckWrites); err != nil || !s.preferred() {
			return nil, err
		}
		_, err := exec(wantLease)
		return nil, err
	}
	number, err := strconv.ParseInt(taken, 10, 64)
	if err != nil {
		return nil, err
	}
	t := &term{number: number, version: number, conn: conn.Hijack(), renewed: start}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	return t, nil
}

// keep renews the lease until the term ends. It calls leave when the preferred node wants the task.
func (s *Store) keep(t *term, leave func()) {
	for sleep(t.ctx, s.cfg.Timeout/5) {
		// The end of the term does not cancel this, since that would cost the connection that releases it.
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout*2/5)
		start := time.Now()
		wanted, err := s.execInTerm(ctx, t, renewLease)
		cancel()
		switch {
		case err != nil && time.Since(t.renewed) >= s.cfg.Timeout:
			t.end(fmt.Errorf("renew the lease: %w", err))
		case err != nil: // There is time for another try.
		case wanted == "": // Another node holds it.
			t.end(nil)
		default:
			t.renewed = start
		}
		if wanted == "t" && !s.preferred() {
			leave()
		}
	}
}

// execInTerm runs a statement on the term's connection, or on a new one if that is broken.
func (s *Store) execInTerm(ctx context.Context, t *term, statement string) (string, error) {
	if t.conn.IsClosed() {
		conn, err := s.cfg.Pool.Acquire(ctx)
		if err != nil {
			return "", err
		}
		t.conn = conn.Hijack()
	}
	return execAtOnce(ctx, t.conn, fmt.Sprintf("WITH this_term AS (VALUES (%d)) %s", t.number, s.sql(statement)))
}

// Holder implements [etl.Lease].
func (s *Store) Holder(ctx context.Context) (string, error) {
	var node []byte
	err := s.call(ctx, "read the lease", s.callTimeout(), func(ctx context.Context, _ func()) error {
		return s.cfg.Pool.QueryRow(ctx, s.sql(leaseHolder)).Scan(&node)
	})
	return string(node), err
}
