package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/etl/etl"
)

const (
	// A transaction with more changes than this is offered to the task in parts,
	// since the task needs memory for each document that it has not committed.
	hugeTransaction = 250_000
	// linger is how long a batch that is not full waits for more.
	linger = 10 * time.Millisecond
	// idleWait is how long a read waits for a first change.
	idleWait = 100 * time.Millisecond
)

// stream turns the messages of a replication connection into changes.
type stream struct {
	*replication
	db      *database
	watcher *watcher
	// lsn and skip are as in position, for the end of batch. Inside a transaction they stay behind.
	lsn  pglogrepl.LSN
	skip uint64
	txn  transaction
	// delay is how long after its commit the last transaction of this read was sent.
	delay time.Duration
	// pressed means that the server asked for a confirmation, as it does before shutting down.
	pressed bool
	// broken is the error that left a message half handled.
	broken error

	relations map[uint32]*binding
	// announced is the relation that the last message described, if it did.
	announced *binding

	batch builder
	// split means that a batch ended inside the transaction, so the next should end with it.
	split bool
	// seen is a recent snapshot, and unseen are the transactions in batch that it does not see.
	seen   snapshot
	unseen []uint32
	toast  toast

	old, now         tuple
	id, oldID, stamp []byte
}

type transaction struct {
	open    bool
	commit  pglogrepl.LSN
	time    time.Time
	changes uint64
	// delivered counts the changes that an earlier feed delivered.
	delivered uint64
}

// read adds to the batch until it should be handed over, or the stream has
// reached goal. It reports whether the server has nothing further at hand.
func (s *stream) read(ctx context.Context, goal pglogrepl.LSN) (idle bool, err error) {
	if s.broken != nil {
		return false, s.broken
	}
	s.sock.ctx, s.sock.wait, s.sock.heard = ctx, idleWait, time.Now()
	defer context.AfterFunc(ctx, s.sock.interrupt)()
	if s.split || len(s.batch.changes) > 0 {
		s.sock.wait = linger
	}
	if !s.txn.open {
		s.delay = 0
	}
	started := s.sock.heard
	for {
		if !s.txn.open && s.lsn >= goal {
			return false, nil
		}
		msg, err := s.receive()
		if err != nil {
			return false, err
		}
		if msg != nil {
			if s.broken = s.handle(ctx, msg); s.broken != nil {
				return false, s.broken
			}
		}
		switch waited := s.sock.heard.Sub(started); {
		case s.txn.open:
			if s.batch.filled(2) || s.toast.full() {
				s.split = true
				return false, nil
			}
		case msg == nil:
			s.delay = 0
			return true, nil
		case s.split || s.batch.filled(1) || s.toast.full():
			s.split = false
			return false, nil
		case waited > s.sock.wait:
			// Writers that never pause must not keep the feed from being caught up.
			return s.delay < idleWait, nil
		case len(s.batch.changes) > 0 && s.sock.wait != linger:
			s.sock.wait, started = linger, s.sock.heard
		}
	}
}

// position returns where the batch ends, if the feed can resume there.
func (s *stream) position() (lsn pglogrepl.LSN, skip uint64, ok bool) {
	if s.txn.open {
		return s.txn.commit, s.txn.changes, s.txn.changes > max(hugeTransaction, s.txn.delivered)
	}
	return s.lsn, s.skip, true
}

// complete makes the batch fit to hand over.
func (s *stream) complete(ctx context.Context) error {
	// A commit is streamed once it is on disk, but other sessions see it a moment
	// later, or after a standby has it. Lookups must not be older than the feed.
	deadline := time.Now().Add(30 * time.Second)
	err := poll(ctx, func() (bool, error) {
		if len(s.unseen) == 0 {
			return true, nil
		}
		var text string
		err := s.db.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&text)
		if err == nil {
			s.seen, err = parseSnapshot(text)
		}
		if s.unseen = slices.DeleteFunc(s.unseen, s.seen.sees); len(s.unseen) > 0 && time.Now().After(deadline) {
			err = errors.New("a commit is still waiting for a synchronous standby; check that synchronous_standby_names does not match this source")
		}
		return len(s.unseen) == 0, err
	})
	if err != nil {
		return err
	}
	return s.toast.fetch(ctx, s.db, &s.batch)
}

func (s *stream) handle(ctx context.Context, msg []byte) (err error) {
	r := reader{rest: msg}
	switch r.byte() {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		// All that committed before this point has been sent, unless a transaction is being sent now.
		if sent := pglogrepl.LSN(r.uint64()); !s.txn.open && sent > s.lsn {
			s.lsn, s.skip = sent, 0
		}
		r.time()
		s.pressed = r.byte() != 0 || s.pressed
	case pglogrepl.XLogDataByteID:
		err = s.decode(ctx, &r)
	}
	if r.bad {
		return errMalformed
	}
	return err
}

func (s *stream) decode(ctx context.Context, r *reader) error {
	header := reader{rest: r.bytes(24)}
	announced := s.announced
	switch op := r.byte(); op {
	case 'B':
		s.txn = transaction{open: true, commit: pglogrepl.LSN(r.uint64()), time: r.time()}
		header.bytes(8 + 8)
		if s.delay = header.time().Sub(s.txn.time); s.txn.commit == s.lsn {
			s.txn.delivered = s.skip
		}
		if xid := r.uint32(); !s.seen.sees(xid) {
			s.unseen = append(s.unseen, xid)
		}
	case 'C':
		r.bytes(1 + 8)
		s.lsn, s.skip, s.txn.open = pglogrepl.LSN(r.uint64()), 0, false
	case 'R':
		return s.announce(ctx, r.relation(), announced)
	case 'I', 'U', 'D', 'T':
		s.announced = nil
		if s.txn.changes++; s.txn.changes <= s.txn.delivered {
			return nil
		}
		if op == 'T' {
			return s.truncate(ctx, r)
		}
		return s.change(ctx, r, op)
	}
	return nil
}

func (s *stream) truncate(ctx context.Context, r *reader) error {
	n := r.uint32()
	for r.byte(); n > 0 && !r.bad; n-- {
		b, err := s.bound(ctx, r.uint32())
		if err != nil {
			return err
		}
		for _, l := range b.layouts {
			s.batch.add(etl.OpMark, l.table.Name, s.txn.time)
			s.batch.add(etl.OpSweep, l.table.Name, s.txn.time)
		}
	}
	return nil
}

func (s *stream) change(ctx context.Context, r *reader, op byte) error {
	b, err := s.bound(ctx, r.uint32())
	if err != nil || len(b.layouts) == 0 {
		return err
	}
	// The old row comes with a delete, a changed key, or REPLICA IDENTITY FULL.
	hasOld := r.byte() != 'N'
	if hasOld {
		if r.tuple(&s.old, len(b.columns)); op != 'D' {
			r.byte()
		}
	}
	if op != 'D' {
		r.tuple(&s.now, len(b.columns))
	}
	if r.bad || op == 'D' && !hasOld {
		return errMalformed
	}
	if hasOld && op != 'D' {
		s.now.borrow(s.old.row)
	}
	s.stamp = strconv.AppendUint(append(s.stamp[:0], '-'), uint64(s.txn.commit), 16)
	s.stamp = strconv.AppendUint(append(s.stamp, '-'), s.txn.changes, 16)
	for _, l := range b.layouts {
		if l.key == nil {
			c := s.batch.add(etl.OpPut, l.table.Name, s.txn.time)
			c.Place, c.Line = "WAL "+s.txn.commit.String(), int(s.txn.changes)
			c.Err = fmt.Errorf("table %s did not have the key %q when this change was made", l.table.Name, l.table.Key)
			continue
		}
		if hasOld {
			s.oldID = l.appendID(s.oldID[:0], s.old.row)
		}
		if op == 'D' {
			s.batch.delete(l, s.oldID, s.stamp, s.txn.time)
			s.toast.forget(view(s.oldID))
			continue
		}
		if hasOld || len(s.now.unsent) > 0 {
			if s.id = l.appendID(s.id[:0], s.now.row); !hasOld {
				s.oldID = append(s.oldID[:0], s.id...)
			}
			s.toast.recall(l, view(s.oldID), &s.now)
			if !bytes.Equal(s.id, s.oldID) {
				s.batch.delete(l, s.oldID, s.stamp, s.txn.time)
				s.toast.forget(view(s.oldID))
			}
		}
		c := s.batch.add(etl.OpPut, l.table.Name, s.txn.time)
		if len(s.now.unsent) > 0 {
			c.ID = string(s.id)
			s.toast.postpone(len(s.batch.changes)-1, c.ID, l, &s.now, s.stamp)
			continue
		}
		s.batch.fill(c, l, s.now.row, s.stamp)
		s.toast.remember(l, c.ID, s.now.row)
	}
	return nil
}
