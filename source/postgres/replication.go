package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// replication is a connection that streams from a slot. receive and close are
// called from one goroutine, and confirm from any.
type replication struct {
	conn *pgconn.PgConn
	sock *socket

	mu        sync.Mutex    // for writing
	confirmed pglogrepl.LSN // 0, which the server ignores, until there is something to confirm

	stop context.CancelFunc
	wg   sync.WaitGroup
}

// silence is how long the server may fail to answer before the connection counts as lost.
const silence = time.Minute

// replicate starts the stream at from.
func (s *slot) replicate(ctx context.Context, publication string, from pglogrepl.LSN) (*replication, error) {
	var timeout time.Duration
	err := s.db.QueryRow(ctx, `SELECT setting::int8 * 1000000 FROM pg_settings WHERE name = 'wal_sender_timeout'`).Scan((*int64)(&timeout))
	if err != nil {
		return nil, err
	}
	r := &replication{sock: new(socket)}
	if r.conn, err = s.db.dialReplication(ctx, r.sock); err != nil {
		return nil, err
	}
	err = pglogrepl.StartReplication(ctx, r.conn, quote(s.name), from, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names " + literal(quote(publication))},
	})
	// The server skips ahead without a word if the slot is further on. Now that we hold it, nobody can move it.
	if lost := s.check(ctx, from); lost != nil {
		err = lost
	} else if sqlState(err) == objectInUse {
		err = fmt.Errorf("another process is following the same slot: %w", err)
	}
	if err != nil {
		hangUp(r.conn)
		return nil, err
	}
	r.sock.conn, r.sock.heard = r.conn.Conn(), time.Now()
	interval := 2 * time.Second
	if timeout > 0 {
		interval = min(interval, timeout/4)
	}
	alive, stop := context.WithCancel(context.Background())
	r.stop = stop
	// The server hangs up on a silent client, and a commit may take any time.
	r.wg.Go(func() { every(alive, interval, func() { _ = r.confirm(0) }) })
	return r, nil
}

// every calls do now, and again after each interval until ctx ends.
func every(ctx context.Context, interval time.Duration, do func()) {
	for ticker := time.NewTicker(interval); ctx.Err() == nil; {
		do()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// confirm lets the server forget what precedes lsn, and asks it how far it has read.
func (r *replication) confirm(lsn pglogrepl.LSN) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.confirmed = max(r.confirmed, lsn)
	if err := r.sock.conn.SetWriteDeadline(time.Now().Add(10 * time.Second)); err != nil {
		return err
	}
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), r.conn,
		pglogrepl.StandbyStatusUpdate{WALWritePosition: r.confirmed, ReplyRequested: true})
}

// receive returns the next message, which is valid until the next call, or nil if none came within sock.wait.
func (r *replication) receive() ([]byte, error) {
	for {
		msg, err := r.conn.Frontend().Receive()
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			return msg.Data, nil
		case *pgproto3.ErrorResponse:
			return nil, pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return nil, errors.New("the server ended the stream")
		case nil:
			if r.sock.ctx.Err() != nil {
				return nil, r.sock.ctx.Err()
			}
			if errors.Is(err, os.ErrDeadlineExceeded) && time.Since(r.sock.heard) < silence {
				return nil, nil
			}
			return nil, fmt.Errorf("receive changes: %w", err)
		}
	}
}

// close waits until the server has hung up, since by then it has taken in the last confirmation and freed the slot.
func (r *replication) close() {
	r.stop()
	r.wg.Wait()
	conn := r.sock.conn
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	r.conn.Frontend().Send(&pgproto3.Terminate{})
	if r.conn.Frontend().Flush() == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
	_ = conn.Close()
	hangUp(r.conn)
}
