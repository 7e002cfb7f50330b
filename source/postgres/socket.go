package postgres

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// socket is the reading side of a connection that carries many small messages.
type socket struct {
	raw io.Reader

	// The rest is set once a connection streams, and is then read without the driver's help.
	conn    net.Conn
	ctx     context.Context
	wait    time.Duration // how long a read may find nothing
	drained bool          // the last read took all there was
	heard   time.Time     // when bytes last came
}

func (s *socket) frontend(r io.Reader, w io.Writer) *pgproto3.Frontend {
	s.raw = r
	return pgproto3.NewFrontend(bufio.NewReaderSize(s, 256<<10), w)
}

func (s *socket) Read(p []byte) (int, error) {
	if s.conn == nil {
		return s.raw.Read(p)
	}
	// The server sends each change by itself. Letting them gather spares both
	// sides a wake-up for every row.
	if s.drained {
		time.Sleep(time.Millisecond)
	}
	if err := s.conn.SetReadDeadline(time.Now().Add(s.wait)); err != nil {
		return 0, err
	}
	if err := s.ctx.Err(); err != nil { // after the deadline is set, which may have undone an interrupt
		return 0, err
	}
	n, err := s.raw.Read(p)
	// TLS yields one record at a time, so there a short read says nothing.
	_, encrypted := s.conn.(*tls.Conn)
	s.drained = !encrypted && n > 0 && n < len(p)/2
	if n > 0 {
		s.heard = time.Now()
	}
	return n, err
}

// interrupt ends a Read whose ctx is done.
func (s *socket) interrupt() { _ = s.conn.SetReadDeadline(time.Now()) }
