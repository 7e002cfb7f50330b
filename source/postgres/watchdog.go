package postgres

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// silenceLimit is how long a connection may wait for the server before the watchdog asks why.
	silenceLimit = 15 * time.Second
	// inquiryLimit is how long the server has for its answer to that.
	inquiryLimit = 10 * time.Second
)

var errSilent = errors.New("the server stopped answering on this connection")

// watchdog puts a deadline on every call to the server.
//
// A fixed one would not do: creating a slot waits for open transactions, and a
// scan waits for a migration's lock, for as long as those take. So when a
// connection has waited for silenceLimit without receiving a byte, the watchdog
// opens a new one and asks the server what that session is doing. If it is at work,
// the wait goes on. If it is idle or gone, or the server cannot be asked, something
// between the two has lost the connection. The watchdog then closes all of them,
// since they share the path, and the calls fail.
type watchdog struct {
	db *database

	mu    sync.Mutex
	conns map[*watchedConn]bool
}

// watchedConn is a connection that tells the watchdog when it waits.
type watchedConn struct {
	net.Conn
	watchdog *watchdog
	// pid is the server's process. It is zero while connecting, which has its own timeout.
	pid     atomic.Uint32
	waiting atomic.Int32 // the reads and writes in progress
	// silence is the time spent waiting since the last byte came, as the watchdog has sampled it.
	silence atomic.Int64
	cut     atomic.Bool
}

func (w *watchdog) watch(conn net.Conn) *watchedConn {
	c := &watchedConn{Conn: conn, watchdog: w}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conns[c] = true
	return c
}

func (w *watchdog) all() []*watchedConn {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.conns))
}

// run samples the connections until ctx ends.
func (w *watchdog) run(ctx context.Context) {
	const tick = time.Second
	every(ctx, tick, func() {
		for _, c := range w.all() {
			if c.waiting.Load() == 0 || c.pid.Load() == 0 {
				continue
			}
			// The tick between the inquiry and the cut lets an answer arrive that was just on its way.
			switch silence := time.Duration(c.silence.Add(int64(tick))); {
			case silence == silenceLimit && w.isAtWork(ctx, c.pid.Load()):
				c.silence.Store(0)
			case silence > silenceLimit:
				w.db.env.Logger.Warn("postgres: the server has stopped answering on an open connection, so all are being closed", "silence", silence)
				w.cutAll()
				return
			}
		}
	})
}

// isAtWork asks the server whether a session has a reason to be silent.
func (w *watchdog) isAtWork(ctx context.Context, pid uint32) bool {
	ctx, cancel := context.WithTimeout(ctx, inquiryLimit)
	defer cancel()
	conn, err := w.db.dial(ctx, nil)
	if err != nil {
		// A server that has no connection to spare is alive, and may well be slow.
		return sqlState(err) == tooManyConnections
	}
	defer hangUp(conn.PgConn())
	var wait string
	var replicating bool
	var blockers []int32
	err = conn.QueryRow(ctx, `SELECT coalesce(wait_event_type, ''), backend_type = 'walsender', pg_blocking_pids(pid)
		FROM pg_stat_activity WHERE pid = $1 AND application_name = current_setting('application_name')`,
		pgx.QueryExecModeExec, pid).Scan(&wait, &replicating, &blockers)
	if err != nil || wait == "Client" || wait == "Activity" {
		return false
	}
	if wait == "Lock" {
		w.db.env.Logger.Warn("postgres: waiting for other sessions to end their transactions", "pids", blockers)
	}
	// A new slot has to wait for open transactions. Any other wait for a lock is no progress.
	if wait != "Lock" || replicating {
		w.db.env.Heartbeat()
	}
	return true
}

func (w *watchdog) cutAll() {
	for _, c := range w.all() {
		c.cut.Store(true)
		_ = c.Close()
	}
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.call(c.Conn.Read, p)
	if n > 0 {
		c.silence.Store(0)
	}
	return n, err
}

func (c *watchedConn) Write(p []byte) (int, error) { return c.call(c.Conn.Write, p) }

func (c *watchedConn) call(do func([]byte) (int, error), p []byte) (int, error) {
	c.waiting.Add(1)
	n, err := do(p)
	c.waiting.Add(-1)
	if err != nil && c.cut.Load() {
		err = errSilent
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.watchdog.mu.Lock()
	delete(c.watchdog.conns, c)
	c.watchdog.mu.Unlock()
	return c.Conn.Close()
}
