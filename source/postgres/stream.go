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
	"github.com/etl/etl/internal/cdc"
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
//
// The server sends each transaction whole, when it commits: a begin message, a
// description of each table before its first row, the rows, and a commit message.
// Between transactions, keepalive messages say how far it has read the WAL.
type stream struct {
	*replication
	db       *database
	bindings bindings
	toast    toast
	counts   *rowCounts
	// out is the batch that is being filled.
	out *cdc.Buffer

	// lsn and skip are as in logPosition, for the end of out. Inside a transaction they stay behind.
	lsn  pglogrepl.LSN
	skip uint64
	txn  transaction
	// split means that a batch ended inside the transaction, so the next should end with it.
	split bool
	// seen is a recent snapshot, and unseen are the transactions in out that it does not see.
	seen   snapshot
	unseen []uint32

	// delay is how long after its commit the last transaction of this read was sent.
	delay time.Duration
	// replyWanted means that the server asked for a confirmation, as it does before shutting down.
	replyWanted bool
	// broken is the error that left a message half handled.
	broken error

	// These are reused for each change. stamp is what follows the digest in its revision.
	old, now         tuple
	id, oldID, stamp []byte
}

type transaction struct {
	open    bool
	xid     uint32
	commit  pglogrepl.LSN
	time    time.Time
	changes uint64
	// delivered counts the changes that an earlier feed delivered.
	delivered uint64
}

func newStream(r *replication, w *watcher, counts *rowCounts, from logPosition) *stream {
	return &stream{
		replication: r, db: w.db, counts: counts, lsn: from.LSN, skip: from.Skip,
		bindings: bindings{watcher: w, byOID: map[uint32]*binding{}},
		toast:    toast{budget: int(w.req.Memory / 4), count: w.req.Count},
	}
}

// read adds to out until that should be handed over, or the stream has
// reached goal. It reports whether the server has nothing further at hand.
func (s *stream) read(ctx context.Context, goal pglogrepl.LSN, out *cdc.Buffer) (idle bool, err error) {
	if s.broken != nil {
		return false, s.broken
	}
	s.out = out
	if idle, err = s.receiveBatch(ctx, goal); err != nil {
		return false, err
	}
	if err := s.awaitVisible(ctx); err != nil {
		return false, err
	}
	return idle, s.toast.fetch(ctx, s.db, out)
}

func (s *stream) receiveBatch(ctx context.Context, goal pglogrepl.LSN) (idle bool, err error) {
	started := time.Now()
	s.sock.ctx, s.sock.wait, s.sock.heard = ctx, idleWait, started
	defer context.AfterFunc(ctx, s.sock.interrupt)()
	if s.split || len(s.out.Changes) > 0 {
		s.sock.wait = linger
	}
	if !s.txn.open {
		s.delay = 0
	}
	for s.txn.open || s.lsn < goal {
		msg, err := s.receive()
		if err != nil {
			return false, err
		}
		if msg != nil {
			if err := s.handle(ctx, msg); err != nil {
				s.broken = err
				return false, err
			}
		}
		switch {
		case s.txn.open:
			if s.out.Holds(2) || s.toast.full() {
				s.split = true
				return false, nil
			}
		case msg == nil:
			s.delay = 0
			return true, nil
		case s.split || s.out.Holds(1) || s.toast.full():
			s.split = false
			return false, nil
		case s.sock.heard.Sub(started) > s.sock.wait:
			// Writers that never pause must not keep the feed from being caught up.
			return s.delay < idleWait, nil
		case len(s.out.Changes) > 0 && s.sock.wait != linger:
			s.sock.wait, started = linger, s.sock.heard
		}
	}
	return false, nil
}

// position returns where the batch ends, and whether the feed can resume there.
func (s *stream) position() (lsn pglogrepl.LSN, skip uint64, ok bool) {
	if s.txn.open {
		return s.txn.commit, s.txn.changes, s.txn.changes > max(hugeTransaction, s.txn.delivered)
	}
	return s.lsn, s.skip, true
}

// awaitVisible waits until other sessions see the batch's transactions, since
// lookups must not be older than the feed. A commit is streamed once it is on
// disk, but becomes visible a moment later, or after a synchronous standby has it.
func (s *stream) awaitVisible(ctx context.Context) error {
	if len(s.unseen) == 0 {
		return nil
	}
	deadline := time.Now().Add(30 * time.Second)
	return poll(ctx, func() (done bool, err error) {
		var text string
		if err := s.db.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&text); err != nil {
			return false, err
		}
		if s.seen, err = parseSnapshot(text); err != nil {
			return false, err
		}
		s.unseen = slices.DeleteFunc(s.unseen, s.seen.sees)
		if len(s.unseen) > 0 && time.Now().After(deadline) {
			return false, errors.New("a commit is still waiting for a synchronous standby; check that synchronous_standby_names does not match this source")
		}
		return len(s.unseen) == 0, nil
	})
}

func (s *stream) handle(ctx context.Context, msg []byte) (err error) {
	r := reader{rest: msg, charset: s.charset}
	switch r.byte() {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		// All that committed before this point has been sent, unless a transaction is being sent now.
		if sent := pglogrepl.LSN(r.uint64()); !s.txn.open && sent > s.lsn {
			s.lsn, s.skip = sent, 0
		}
		r.time()
		if r.byte() != 0 {
			s.replyWanted = true
		}
	case pglogrepl.XLogDataByteID:
		err = s.decode(ctx, &r)
	}
	if r.bad {
		return errMalformed
	}
	return err
}

func (s *stream) decode(ctx context.Context, r *reader) error {
	r.bytes(8 + 8) // two LSNs
	sent := reader{rest: r.bytes(8)}
	switch op := r.byte(); op {
	case 'B':
		s.txn = transaction{open: true, commit: pglogrepl.LSN(r.uint64()), time: r.time()}
		s.delay = sent.time().Sub(s.txn.time)
		if s.txn.commit == s.lsn {
			s.txn.delivered = s.skip
		}
		s.txn.xid = r.uint32()
		if !s.seen.sees(s.txn.xid) {
			s.unseen = append(s.unseen, s.txn.xid)
		}
	case 'C':
		r.bytes(1 + 8) // flags, and the commit's own LSN
		s.lsn, s.skip, s.txn.open = pglogrepl.LSN(r.uint64()), 0, false
	case 'Y':
		s.db.types.noteStreamed(r.uint32(), typeName{schema: r.string(), name: r.string()})
	case 'R':
		return s.bindings.announce(ctx, r.relation())
	case 'I', 'U', 'D', 'T':
		s.bindings.announced = nil
		s.txn.changes++
		if s.txn.changes%1024 == 0 {
			s.db.env.Heartbeat() // a long run of changes may all be passed over
		}
		switch {
		case s.txn.changes <= s.txn.delivered:
			return nil
		case op == 'T':
			return s.truncate(ctx, r)
		}
		return s.change(ctx, r, op)
	}
	return nil
}

func (s *stream) truncate(ctx context.Context, r *reader) error {
	n := r.uint32()
	r.byte() // its options
	for ; n > 0 && !r.bad; n-- {
		b, err := s.bindings.get(ctx, r.uint32())
		if err != nil {
			return err
		}
		for _, l := range b.layouts {
			if !l.table.Keyless {
				s.deleteAll(l.table)
			} else if err := s.truncateKeyless(ctx, l.table); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stream) deleteAll(t *table) {
	s.out.Add(etl.OpMark, t.Name, s.txn.time)
	s.out.Add(etl.OpSweep, t.Name, s.txn.time)
}

// change handles an insert, update or delete.
func (s *stream) change(ctx context.Context, r *reader, op byte) error {
	b, err := s.bindings.get(ctx, r.uint32())
	if err != nil || len(b.layouts) == 0 {
		return err
	}
	// The old row comes with a delete, a changed key, or REPLICA IDENTITY FULL.
	hasOld, hasNew := r.byte() != 'N', op != 'D'
	if hasOld {
		r.tuple(&s.old, len(b.fields))
	}
	if hasOld && hasNew {
		r.byte() // the tag of the new row
	}
	if hasNew {
		r.tuple(&s.now, len(b.fields))
	}
	if r.bad || !hasOld && !hasNew {
		return errMalformed
	}
	if hasOld && hasNew {
		s.now.borrow(s.old.row)
	}
	s.stamp = strconv.AppendUint(append(s.stamp[:0], '-'), uint64(s.txn.commit), 16)
	s.stamp = strconv.AppendUint(append(s.stamp, '-'), s.txn.changes, 16)
	for _, l := range b.layouts {
		switch {
		case l.contents != nil:
			if err := s.changeKeyless(ctx, l, op, hasOld); err != nil {
				return err
			}
		case l.key == nil && len(l.table.FormerKey) == 0:
			// The table could not be followed then, or had no key. It is about to be read whole.
		case l.key == nil:
			c := s.out.Add(etl.OpPut, l.table.Name, s.txn.time)
			c.Place, c.Line = "WAL "+s.txn.commit.String(), int(s.txn.changes)
			c.Err = fmt.Errorf("table %s did not have the key %q when this change was made", l.table.Name, l.table.Key)
		case hasNew:
			s.put(l.layout, hasOld)
		default:
			s.oldID = l.appendID(s.oldID[:0], s.old.row)
			s.deleteOld(l.layout)
		}
		if hasNew && l.enums != nil {
			if err := s.bindings.checkLabels(ctx, b, l, s.now.row); err != nil {
				return err
			}
		}
	}
	return nil
}

// put adds the new row, after a delete of the old one if the key has changed.
func (s *stream) put(l *layout, hasOld bool) {
	s.now.unsent = slices.DeleteFunc(s.now.unsent, func(i int) bool { return l.labels[i] == "" })
	if hasOld || len(s.now.unsent) > 0 {
		s.id = l.appendID(s.id[:0], s.now.row)
		if hasOld {
			s.oldID = l.appendID(s.oldID[:0], s.old.row)
		} else {
			s.oldID = append(s.oldID[:0], s.id...)
		}
		s.toast.recall(l, view(s.oldID), &s.now)
		if !bytes.Equal(s.id, s.oldID) {
			s.deleteOld(l)
		}
	}
	c := s.out.Add(etl.OpPut, l.table.Name, s.txn.time)
	if len(s.now.unsent) > 0 {
		c.ID = string(s.id)
		s.toast.postpone(len(s.out.Changes)-1, c.ID, l, &s.now, s.stamp)
		return
	}
	l.fill(s.out, c, s.now.row, s.stamp)
	s.toast.remember(l, c.ID, s.now.row)
}

// deleteOld adds a delete of oldID.
func (s *stream) deleteOld(l *layout) {
	s.toast.forget(view(s.oldID))
	s.out.Reserve(len(s.oldID) + len(s.stamp))
	start := len(s.out.Block)
	s.out.Block = append(append(s.out.Block, s.oldID...), s.stamp...)
	both := view(s.out.Block[start:])
	c := s.out.Add(etl.OpDelete, l.table.Name, s.txn.time)
	c.ID, c.Revision = both[:len(s.oldID)], both[len(s.oldID):]
}
