package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/text/encoding/charmap"

	"github.com/etl/etl"
)

// replication is a connection that streams from a slot. receive and close are
// called from one goroutine, and confirm from any.
type replication struct {
	conn *pgconn.PgConn
	sock *socket
	// publication is the one being streamed.
	publication string
	// charset is nil if the server sends UTF-8.
	charset *charmap.Charmap

	mu        sync.Mutex    // for writing
	confirmed pglogrepl.LSN // 0, which the server ignores, until there is something to confirm

	stop context.CancelFunc
	wg   sync.WaitGroup
}

// replicate starts the stream at a position.
func (s *slot) replicate(ctx context.Context, publication string, from logPosition) (*replication, error) {
	var timeout time.Duration
	err := s.db.QueryRow(ctx, `SELECT setting::int8 * 1000000 FROM pg_settings WHERE name = 'wal_sender_timeout'`).Scan((*int64)(&timeout))
	if err != nil {
		return nil, err
	}
	r := &replication{sock: new(socket), publication: publication, charset: incompleteCharset(s.db.encoding())}
	if r.conn, err = s.db.dialReplication(ctx, r.sock); err != nil {
		return nil, err
	}
	if err := r.start(ctx, s, from); err != nil {
		hangUp(r.conn)
		return nil, err
	}
	r.sock.conn = r.conn.Conn()
	interval := 2 * time.Second
	if timeout > 0 {
		interval = min(interval, timeout/4)
	}
	alive, stop := context.WithCancel(context.Background())
	r.stop = stop
	// The server hangs up on a silent client, and a commit may take any time.
	// The answers also show the watchdog that an idle connection is alive.
	r.wg.Go(func() { every(alive, interval, func() { _ = r.confirm(0) }) })
	return r, nil
}

func (r *replication) start(ctx context.Context, s *slot, from logPosition) error {
	now, err := identify(ctx, r.conn)
	if err != nil {
		return err
	}
	if now != from.History {
		return errors.New("another server has taken the primary's place since the feed was opened")
	}
	names := literal(quote(r.publication))
	if r.charset != nil {
		if names, err = r.charset.NewEncoder().String(names); err != nil {
			return err
		}
	}
	err = pglogrepl.StartReplication(ctx, r.conn, quote(s.name), from.LSN, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names " + names},
	})
	if sqlState(err) == objectInUse {
		err = fmt.Errorf("another process is following the same slot: %w", err)
	}
	// The server skips ahead without a word if the slot is further on. Now that we hold it, nobody can move it.
	return cmp.Or(s.check(ctx, from.LSN), err)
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
			return nil, r.explainFailure(pgconn.ErrorResponseToPgError(msg))
		case *pgproto3.NoticeResponse:
			// From version 18 on, the server only warns of a missing publication, and leaves the change out.
			if msg.Code == notInPrerequisiteState && msg.Routine == "LoadPublications" {
				return nil, publicationLost(r.publication)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return nil, errors.New("the server ended the stream")
		case nil:
			if r.sock.ctx.Err() != nil {
				return nil, r.sock.ctx.Err()
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return nil, nil
			}
			return nil, fmt.Errorf("receive changes: %w", err)
		}
	}
}

// explainFailure recognises the errors that the same WAL would cause again at every attempt.
func (r *replication) explainFailure(err *pgconn.PgError) error {
	switch {
	case err.Code == undefinedObject && strings.Contains(err.Routine, "publication"):
		return publicationLost(r.publication)
	case err.Code == untranslatableCharacter:
		return fmt.Errorf("%w: the server cannot send a change as UTF-8; update the row and reset the task: %w", etl.ErrHistoryLost, err)
	}
	return err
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
