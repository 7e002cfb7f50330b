package postgres

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/etl/etl"
)

const (
	// catalogInterval is how often a feed looks for altered tables, and measures its lag.
	catalogInterval = 2 * time.Second
	// idleInterval is how often a feed with no changes offers a later position, which lets the slot move on.
	idleInterval = 5 * time.Second
)

// feed lists tables when it has to, and otherwise streams.
type feed struct {
	source    *Source
	req       etl.Request
	ctx       context.Context
	cancel    context.CancelFunc
	wg        sync.WaitGroup
	db        *database
	slot      *slot
	watcher   *watcher
	preloaded *preloaded

	// at is the last position that was handed over.
	at      position
	atTime  time.Time
	listing *listing
	stream  *stream
	// replication is stream's, for Ack.
	replication atomic.Pointer[replication]
	// head is where the WAL ended when the feed was opened, until the feed has said CaughtUp. Then it is 0.
	head pglogrepl.LSN
	// relistAt follows the alterations that made tables stale up to relistRound.
	// They are listed when the stream is there, so that no row of the old form comes afterwards.
	relistAt    pglogrepl.LSN
	relistRound uint32
	synced      time.Time
	// owesPosition and owesCaughtUp say what the last batch lacked.
	owesPosition, owesCaughtUp bool

	// For Lag.
	serverLSN, readLSN atomic.Uint64
	delay              atomic.Int64
}

func openFeed(ctx context.Context, s *Source, req etl.Request) (*feed, error) {
	req.Logger = cmp.Or(req.Logger, slog.Default())
	session := sessionName(&req.Env)
	if req.Rescan {
		session = "etl rescan"
	}
	db, err := s.connect(ctx, session)
	if err != nil {
		return nil, err
	}
	f := &feed{source: s, req: req, db: db, synced: time.Now()}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.watcher = newWatcher(db, &f.req, s.cfg.Publication)
	f.preloaded = &preloaded{db: db, tables: map[string]*tableCopy{}}
	if req.From != nil {
		f.at, err = decodePosition(req.From)
	}
	if err == nil && req.Rescan {
		err = f.openRescan(ctx)
	} else if err == nil {
		err = f.openMain(ctx)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (f *feed) openRescan(ctx context.Context) error {
	if err := f.watcher.sync(ctx, request{}); err != nil {
		return err
	}
	switch {
	case f.req.From == nil:
		return f.list(ctx, newProgress(f.watcher.ready.Load(), f.read), "")
	case f.at.listing == nil:
		return f.list(ctx, progress{}, "")
	}
	return f.list(ctx, *f.at.listing, "")
}

func (f *feed) openMain(ctx context.Context) (err error) {
	cfg, env := f.source.cfg, &f.req.Env
	f.preloaded.free = env.Memory * 3 / 4
	f.slot = &slot{db: f.db, req: &f.req}
	if f.slot.name, err = slotName(ctx, cfg.Slot, &f.req); err != nil {
		return err
	}
	pub := &publication{db: f.db, log: env.Logger, name: cfg.Publication}
	if pub.name == "" {
		pub.name, pub.mark = f.slot.name, markPrefix+owner(env)
	}
	f.watcher.publication = pub
	for _, step := range []func(context.Context) error{f.db.checkReplication, f.slot.evict, pub.inspect} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	f.source.lastSlot.Store(&f.slot.name)
	if f.req.From == nil {
		err = f.start(ctx)
	} else {
		err = f.resume(ctx)
	}
	if err != nil {
		return err
	}
	f.readLSN.Store(uint64(f.at.lsn))
	f.serverLSN.Store(uint64(f.head))
	f.wg.Go(func() {
		every(f.ctx, catalogInterval, func() {
			// Not interrupted by Close, which would cost the connection and a wait.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(f.ctx), catalogInterval)
			defer cancel()
			var end pglogrepl.LSN
			if f.db.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&end) == nil {
				f.serverLSN.Store(uint64(end))
			}
		})
	})
	return nil
}

// start begins a feed anew. The publication has to be older than the slot.
func (f *feed) start(ctx context.Context) (err error) {
	if _, err := f.slot.status(ctx); err != nil {
		return err
	}
	if err := f.watcher.sync(ctx, request{}); err != nil {
		return err
	}
	f.at.lsn, err = f.slot.begin(ctx, func(snapshot string) error {
		return f.list(ctx, newProgress(f.watcher.ready.Load(), func(t *table) bool { return !f.req.FromNow && f.read(t) }), snapshot)
	})
	f.head = f.at.lsn
	return err
}

func (f *feed) resume(ctx context.Context) (err error) {
	if err := f.slot.check(ctx, f.at.lsn); err != nil {
		return err
	}
	if pub := f.watcher.publication; !pub.exists {
		return fmt.Errorf("%w: publication %q was dropped; reset the task", etl.ErrHistoryLost, pub.name)
	}
	if err := f.watcher.load(ctx); err != nil {
		return err
	}
	if err := f.watcher.sync(ctx, request{}); err != nil {
		return err
	}
	if f.head, err = f.db.head(ctx); err != nil {
		return err
	}
	if f.at.listing != nil {
		return f.list(ctx, *f.at.listing, "")
	}
	return f.openStream(ctx)
}

// read reports whether transforms read a table.
func (f *feed) read(t *table) bool { return f.req.Collections == nil || f.watcher.named(t.Name) }

// list starts or resumes a listing.
func (f *feed) list(ctx context.Context, p progress, snapshot string) error {
	l := &listing{progress: p, db: f.db, tables: f.watcher.ready.Load(), streamed: !f.req.Rescan, batch: newBuilder()}
	// Listing a stale table also tells every shard which of its lookups have changed.
	if l.sweep = f.at.round > 0; !l.sweep {
		l.shard = f.req.Shard
	}
	l.ctx, l.cancel = context.WithCancel(f.ctx)
	if f.listing = l; len(p.Tables) == 0 {
		return nil
	}
	err := l.open(ctx, snapshot)
	if err != nil {
		l.cancel()
	}
	return err
}

func (f *feed) openStream(ctx context.Context) error {
	r, err := f.slot.replicate(ctx, f.watcher.publication.name, f.at.lsn)
	if err != nil {
		return err
	}
	f.replication.Store(r)
	f.stream = &stream{
		replication: r, db: f.db, watcher: f.watcher, lsn: f.at.lsn, skip: f.at.skip,
		relations: map[uint32]*binding{}, batch: newBuilder(), toast: toast{budget: int(f.req.Memory / 4), count: f.req.Count},
	}
	return nil
}

// Next implements [etl.Feed].
func (f *feed) Next(ctx context.Context) (etl.Batch, error) {
	for ctx.Err() == nil {
		next := f.nextStreamed
		if f.listing != nil {
			next = f.nextListed
		} else if f.req.Rescan {
			<-ctx.Done()
			break
		}
		batch, worthwhile, err := next(ctx)
		if err != nil {
			return etl.Batch{}, cmp.Or(ctx.Err(), explain(err))
		}
		if worthwhile {
			if f.owesPosition, f.owesCaughtUp = batch.Position == nil, !batch.CaughtUp; batch.CaughtUp {
				f.head = 0
			}
			return batch, nil
		}
	}
	return etl.Batch{}, ctx.Err()
}

func (f *feed) nextListed(ctx context.Context) (etl.Batch, bool, error) {
	l := f.listing
	batch, resumable, err := l.next(ctx)
	if err != nil {
		return batch, false, err
	}
	f.preloaded.apply(batch.Changes, false)
	if f.at.listing = &l.progress; len(l.Tables) == 0 {
		l.close()
		f.at.listing, f.listing, f.atTime = nil, nil, time.Now()
		batch.CaughtUp = f.req.Rescan || f.req.From == nil && f.head != 0
	}
	if resumable {
		batch.Position = f.at.encode()
	}
	return batch, true, nil
}

// nextStreamed reads for a while, and reports whether the result is worth handing over.
func (f *feed) nextStreamed(ctx context.Context) (batch etl.Batch, worthwhile bool, err error) {
	if f.stream == nil {
		return batch, false, f.openStream(ctx)
	}
	s := f.stream
	if !s.txn.open && len(s.batch.changes) == 0 {
		if err := f.review(ctx); err != nil || f.listing != nil {
			return batch, false, err
		}
	}
	goal := cmp.Or(f.relistAt, f.head, math.MaxUint64)
	idle, err := s.read(ctx, goal)
	if err == nil {
		err = s.complete(ctx)
	}
	if err != nil {
		return batch, false, err
	}
	f.readLSN.Store(uint64(s.lsn))
	f.delay.Store(int64(s.delay))
	lsn, skip, resumable := s.position()
	caughtUp := !s.txn.open && f.watcher.ready.Load().Round == f.at.round && (f.head == 0 && idle || f.head != 0 && lsn >= f.head)
	awaited := pglogrepl.LSN(f.source.awaited.Load())
	worthwhile = len(s.batch.changes) > 0 || resumable && f.owesPosition || caughtUp && (f.head != 0 || f.owesCaughtUp) ||
		resumable && lsn > f.at.lsn && (s.pressed || f.at.lsn < awaited && awaited <= lsn || time.Since(f.atTime) > idleInterval)
	if !worthwhile {
		return batch, false, nil
	}
	batch = s.batch.take()
	f.preloaded.apply(batch.Changes, true)
	if batch.CaughtUp = caughtUp; resumable {
		f.at.lsn, f.at.skip, f.atTime, s.pressed = lsn, skip, time.Now(), false
		batch.Position = f.at.encode()
	}
	return batch, true, nil
}

// review looks for stale tables, and starts listing them when the stream has come far enough.
func (f *feed) review(ctx context.Context) (err error) {
	if time.Since(f.synced) > catalogInterval {
		if err := f.watcher.sync(ctx, request{}); err != nil {
			return err
		}
		f.synced = time.Now()
	}
	tables, listed := f.watcher.ready.Load(), f.at.round
	if tables.Round == listed {
		return nil
	}
	if f.relistRound != tables.Round {
		if f.relistAt, err = f.db.head(ctx); err != nil {
			return err
		}
		f.relistRound = tables.Round
	}
	if f.stream.lsn < f.relistAt {
		return nil
	}
	f.at, f.relistAt = position{lsn: f.stream.lsn, round: tables.Round}, 0
	f.stream.toast.reset()
	return f.list(ctx, newProgress(tables, func(t *table) bool {
		if t.Stale > listed {
			f.req.Logger.Info("postgres: reading a table again, since its rows changed outside the stream", "table", t.Name)
		}
		return t.Stale > listed
	}), "")
}

// Ack implements [etl.Feed].
func (f *feed) Ack(_ context.Context, pos etl.Position) error {
	p, err := decodePosition(pos)
	// Without a stream the feed has not moved from where it was opened.
	if r := f.replication.Load(); err == nil && r != nil {
		err = r.confirm(p.lsn)
	}
	return explain(err)
}

// Lag implements [etl.Lagger].
func (f *feed) Lag() etl.Lag {
	return etl.Lag{Bytes: max(int64(f.serverLSN.Load()-f.readLSN.Load()), 0), Time: max(time.Duration(f.delay.Load()), 0)}
}

// Close implements [etl.Feed].
func (f *feed) Close() error {
	f.cancel()
	if f.listing != nil {
		f.listing.close()
	}
	if f.stream != nil {
		f.stream.close()
	}
	f.wg.Wait()
	f.db.Close()
	return nil
}
