package postgres

import (
	"context"
	"errors"
	"time"
)

// A scan holds a lock on its table, and a migration waits for that lock. Every later
// query on the table then waits for the migration, the task's own lookups included. But
// the task reads no more of the scan until its lookups are answered, and the server cannot
// see that cycle. So a scan that nobody is reading gives way to whoever waits for its lock.
// It fails, and the task resumes it from the last commit.

// giveWayInterval is how long a scan must go unread before it gives way.
const giveWayInterval = 2 * time.Second

var errGaveWay = errors.New("the scan let go of its table for another session's statement, and will resume")

// giveWay runs until the scanner is closed, or has given way.
func (s *scanner) giveWay(pid uint32, disconnect func() error) {
	every(s.ctx, giveWayInterval/2, func() {
		since := s.unread.Load()
		if since != nil && time.Since(*since) > giveWayInterval && s.db.isInTheWay(s.ctx, pid) {
			s.cancel(errGaveWay)
			_ = disconnect()
		}
	})
}

// isInTheWay reports whether anybody waits for a session's lock on a table. It does
// not use the pool, whose connections may all be waiting, and says no if it cannot tell.
func (db *database) isInTheWay(ctx context.Context, pid uint32) (awaited bool) {
	conn, err := db.dial(ctx, nil)
	if err != nil {
		return false
	}
	defer hangUp(conn.PgConn())
	const query = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND $1 = ANY (pg_blocking_pids(pid)))"
	return conn.QueryRow(ctx, query, pid).Scan(&awaited) == nil && awaited
}
