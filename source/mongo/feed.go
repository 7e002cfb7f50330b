package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// listBatch is the number of a page's documents that make one batch.
const listBatch = 256

// feed alternates between listings and the stream. The first listing is the
// snapshot; later ones follow a drop or rename.
type feed struct {
	db         *mongo.Database
	ctx        context.Context // ends at Close
	stop       func()
	background sync.WaitGroup

	shard                etl.Shard
	rescan               bool
	batchSize, pageBytes int
	scope                scope
	lookups              lookups
	spare                chan []etl.Change

	// newest is the latest time that the feed has seen. Lookups are at least as new.
	newest atomic.Uint64
	// behind is the time that the feed has reached, or 0 while it is caught up.
	behind atomic.Uint64

	// The rest belongs to Next.
	pos     position
	goal    clusterTime // the latest write when the feed was opened
	through clusterTime // like pos.Through, but for this feed's collections
	reached bool        // the first CaughtUp has been given
	idle    bool        // the latest batch said CaughtUp
	started bool
	encoder encoder
	lister  *lister
	stream  stream
}

// Open implements [etl.Source].
func (s *Source) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	db, release, err := s.connect()
	if err != nil {
		return nil, err
	}
	memory := int(cmp.Or(req.Memory, 32<<20))
	f := &feed{
		db: db, shard: req.Shard, rescan: req.Rescan, batchSize: s.cfg.BatchSize, pageBytes: min(memory/16, 4<<20),
		scope: scope{read: req.Collections}, lookups: lookups{room: memory / 4},
		spare: make(chan []etl.Change, 16), encoder: encoder{blockSize: 128 << 10}, stream: stream{window: keysPerQuery},
	}
	var cancel func()
	f.ctx, cancel = context.WithCancel(ctx)
	f.stop = func() {
		cancel()
		f.background.Wait()
		f.stream.close()
		release()
	}
	if err := f.open(ctx, req); err != nil {
		f.stop()
		return nil, explain(err)
	}
	return f, nil
}

func (f *feed) open(ctx context.Context, req etl.Request) (err error) {
	if f.goal, err = serverTime(ctx, f.db); err != nil {
		return err
	}
	if err := f.checkCollections(ctx, req); err != nil {
		return err
	}
	if f.pos, err = f.start(ctx, req); err != nil {
		return err
	}
	if f.through = f.pos.Through; f.pos.Before {
		f.through = f.pos.Time - 1
	}
	f.newest.Store(uint64(f.goal))
	f.behind.Store(uint64(f.pos.Time))
	if req.Rescan {
		return nil
	}
	if _, err := kv.GetJSON(ctx, req.State, loadedKey, &f.scope.loaded); err != nil {
		return err
	}
	f.scope.state = req.State
	// A missing right or lost history shows now, and not after a long snapshot.
	return f.watch(ctx)
}

func (f *feed) checkCollections(ctx context.Context, req etl.Request) error {
	all, err := readCatalog(ctx, f.db)
	if err != nil {
		return err
	}
	for _, name := range req.Collections {
		i := slices.IndexFunc(all, func(c collection) bool { return strings.EqualFold(c.Name, name) })
		switch {
		case !followable(name):
			return etl.Permanent(fmt.Errorf("%q is not the name of a collection that can be followed", name))
		case i >= 0:
			err = errors.Join(err, all[i].check())
		case req.Logger != nil:
			// MongoDB makes a collection at its first write, so this is no error.
			req.Logger.Warn("the MongoDB collection does not exist yet", "database", f.db.Name(), "collection", name)
		}
	}
	return err
}

// start returns the position that the feed begins at.
func (f *feed) start(ctx context.Context, req etl.Request) (position, error) {
	here := position{Database: f.db.Name(), Time: f.goal}
	reply, err := f.db.Client().Database("admin").RunCommand(ctx, bson.D{{Key: "replSetGetConfig", Value: 1}}).Raw()
	if id, ok := reply.Lookup("config", "settings", "replicaSetId").ObjectIDOK(); ok {
		here.ReplicaSet = id.Hex()
	} else if _, refused := errors.AsType[mongo.CommandError](err); err != nil && (!refused || mongo.IsNetworkError(err)) {
		return here, err
	}
	switch {
	case req.From != nil:
		from, err := parsePosition(req.From)
		if err != nil {
			return from, err
		}
		return from, from.checkOrigin(here)
	case req.FromNow && !req.Rescan:
		here.Through = here.Time
		return here, nil
	case req.Rescan && req.Until != nil:
		until, err := parsePosition(req.Until)
		if err != nil {
			return until, err
		}
		if here.Time = until.Time; until.Before {
			here.Time-- // the stream will give a write at that time to a collection that it has only now taken in
		}
	}
	here.Listing = new(listing)
	return here, nil
}

func (f *feed) Next(ctx context.Context) (etl.Batch, error) {
	var changes []etl.Change
	select {
	case changes = <-f.spare:
	default:
		changes = make([]etl.Change, 0, listBatch)
	}
	for {
		var moved bool
		var err error
		switch {
		case f.pos.Listing != nil:
			changes, moved, err = f.list(ctx, changes)
		case !f.started && (f.rescan || f.through >= f.goal):
			moved = true
		case f.rescan:
			<-ctx.Done()
			err = ctx.Err()
		default:
			changes, moved, err = f.follow(ctx, changes)
		}
		if err != nil {
			return etl.Batch{}, explain(cmp.Or(ctx.Err(), err))
		}
		f.started = true
		caughtUp := f.pos.Listing == nil && (f.rescan || f.through >= f.goal && (!f.reached || f.stream.drained()))
		if len(changes) > 0 || moved || caughtUp && !f.idle {
			return f.batch(changes, moved, caughtUp), nil
		}
	}
}

func (f *feed) batch(changes []etl.Change, moved, caughtUp bool) etl.Batch {
	b := etl.Batch{Changes: changes, CaughtUp: caughtUp, Done: func() {
		clear(changes)
		select {
		case f.spare <- changes[:0]:
		default:
		}
	}}
	if moved {
		f.pos.Serial++
		b.Position = f.pos.encode()
	}
	f.reached, f.idle = f.reached || caughtUp, caughtUp
	if caughtUp {
		f.behind.Store(0)
	} else {
		f.behind.Store(uint64(f.pos.Time))
	}
	return b
}

// Ack has nothing to do: the oplog keeps its history whoever reads it.
func (*feed) Ack(context.Context, etl.Position) error { return nil }

func (f *feed) Close() error {
	f.stop()
	return nil
}

// Lag is the age of the latest change given, or of the snapshot, while there is a backlog.
func (f *feed) Lag() etl.Lag {
	behind := clusterTime(f.behind.Load())
	if behind == 0 {
		return etl.Lag{}
	}
	return etl.Lag{Time: max(0, time.Since(behind.wall()))}
}
