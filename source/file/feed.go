package file

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

const (
	pollEvery = 250 * time.Millisecond
	// A position needs a synced checkpoint, so only some batches have one.
	saveEvery = 250 * time.Millisecond
	saveBytes = 64 << 20
	// A followed file that has lost text may be in the middle of being saved.
	quietTime, quietTries = 200 * time.Millisecond, 10
)

type feed struct {
	etl.Request
	source         *Source
	ctx            context.Context // of Open, for the cutter, which outlasts a call
	store          *kv.Buffer
	maxBytes       int
	window         int
	free           chan *chunk
	buffers        chan *buffer
	reuseDocuments bool
	lag            atomic.Int64

	// mu guards the rest of this group. Next does not hold it while it waits for changes.
	mu         sync.Mutex
	err        error // ends the feed
	serial     uint64
	view       *view
	at         position
	pass       *pass   // nil between passes
	latest     []*file // of the latest pass, which lookups see
	lookups    bool    // some were answered, now or in an earlier run
	pristine   bool    // the state has nothing older to remove
	savedAt    time.Time
	unsaved    int
	unflushed  int // bytes of the catalog
	thoroughAt time.Time
	idleSince  time.Time
	warned     map[string]stamp
	rescan     *rescan

	index index

	ackMu sync.Mutex
	bases []uint64 // checkpoints without a parent that are not acknowledged yet
}

func newFeed(s *Source, req etl.Request) *feed {
	req.Workers, req.Memory = cmp.Or(req.Workers, runtime.GOMAXPROCS(0)), cmp.Or(req.Memory, 32<<20)
	req.Logger = cmp.Or(req.Logger, slog.New(slog.DiscardHandler))
	f := &feed{
		Request: req, source: s, store: kv.NewBuffer(req.State), maxBytes: cmp.Or(req.MaxDocumentBytes, 16<<20), window: 1,
		view: &view{}, at: position{kind: mainFeed}, warned: map[string]stamp{},
	}
	if req.Workers > 1 {
		f.window = req.Workers + 1
	}
	f.free, f.buffers = make(chan *chunk, 4*f.window+8), make(chan *buffer, 4*f.window+8)
	return f
}

func (f *feed) open(ctx context.Context) error {
	f.ctx, f.savedAt, f.thoroughAt = ctx, f.Clock.Now(), f.Clock.Now()
	if _, err := kv.GetJSON(ctx, f.store, serialKey, &f.serial); err != nil {
		return err
	}
	if f.Rescan {
		return f.openRescan(ctx)
	}
	indexed, err := f.store.Get(ctx, indexedKey)
	if err != nil {
		return err
	}
	f.lookups, f.pristine = indexed != nil, f.serial == 0
	var ghosts []piece
	if f.From != nil {
		if f.at, err = decodePosition(f.From, mainFeed); err != nil {
			return err
		}
		if f.view, err = loadView(ctx, f.store, f.at.check); err != nil {
			return err
		}
		if f.lookups {
			if ghosts, err = f.findGhosts(ctx); err != nil {
				return err
			}
		}
	}
	p, err := f.survey(ctx, true)
	if err != nil {
		return err
	}
	if len(p.files) == 0 {
		f.Logger.Warn("the folder has no .jsonl, .ndjson, .json or .ravendbdump files", "folder", f.source.path)
	}
	p.changed = p.changed || f.From == nil || len(ghosts) > 0
	f.pass, f.latest = p, p.files
	switch {
	case f.FromNow && f.From == nil:
		f.start(p)
		err = f.runAhead(ctx, p)
		p.todo = nil
	case p.changed:
		err = f.plan(ctx, p, ghosts)
	}
	return err
}

// Next implements etl.Feed.
func (f *feed) Next(ctx context.Context) (etl.Batch, error) {
	for {
		_, wake := f.source.asked()
		batch, wait, err := f.step(ctx)
		if err != nil || wait == 0 {
			return batch, err
		}
		select {
		case <-f.Clock.After(wait):
		case <-wake:
		case <-ctx.Done():
			return etl.Batch{}, ctx.Err()
		}
	}
}

// step returns a batch, or how long to wait for one.
func (f *feed) step(ctx context.Context) (batch etl.Batch, wait time.Duration, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := cmp.Or(f.err, ctx.Err()); err != nil {
		return batch, 0, err
	}
	defer func() {
		if f.pass != nil {
			f.err = err // a pass cannot go on from a failure
		}
	}()
	if f.Rescan {
		return f.stepRescan(ctx)
	}
	if f.pass == nil {
		if wait, err = f.poll(ctx); wait > 0 || err != nil {
			return batch, wait, err
		}
	}
	p := f.pass
	k, err := f.take(ctx, p)
	if err != nil {
		return batch, 0, err
	}
	if k != nil {
		batch = k.batch()
		f.lag.Add(-k.block.weight)
		if len(p.queue) > 0 || len(p.todo) > 0 || p.unread != nil {
			if f.unsaved += len(k.data); !p.whole && (f.unsaved >= saveBytes || f.Clock.Now().Sub(f.savedAt) >= saveEvery) {
				batch.Position, err = f.save(ctx, p, &k.piece)
			}
			return batch, 0, err
		}
	}
	batch.CaughtUp = true
	batch.Position, f.err = f.finish(ctx, p)
	return batch, 0, f.err
}

// poll starts a pass if there is cause, or says how long to wait.
func (f *feed) poll(ctx context.Context) (wait time.Duration, err error) {
	f.index.handles.close()
	began := time.Now()
	thorough := f.Clock.Now().Sub(f.thoroughAt) >= thoroughEvery
	p, err := f.survey(ctx, thorough)
	for try := 0; err == nil && p.dropped && try < quietTries && (try == 0 || p.age < quietTime); try++ {
		if err = sleep(ctx, quietTime); err == nil {
			p, err = f.survey(ctx, thorough)
		}
	}
	if err != nil {
		return 0, err
	}
	if thorough {
		f.thoroughAt = f.Clock.Now()
	}
	if head, _ := f.source.asked(); !p.changed && head <= f.at.order {
		f.warnOfWaiting(time.Minute)
		// Listing a large folder must not keep a core busy.
		return max(pollEvery, 10*time.Since(began).Truncate(pollEvery/2)), nil
	}
	if f.pass = p; !p.changed {
		return 0, nil
	}
	f.index.expire()
	f.latest, f.savedAt = p.files, f.Clock.Now()
	return 0, f.plan(ctx, p, nil)
}

// finish ends a pass, and returns the position after it if that has moved.
func (f *feed) finish(ctx context.Context, p *pass) (pos etl.Position, err error) {
	p.close()
	f.pass = nil
	f.lag.Store(0)
	if head, _ := f.source.asked(); p.changed {
		f.at.order = p.listedAt
		pos, err = f.save(ctx, p, nil)
	} else if head > f.at.order {
		f.at.order = p.listedAt
		pos = f.at.encode()
	}
	f.warnOfParts(p)
	if f.idleSince.IsZero() {
		f.warnOfWaiting(0)
	}
	f.idleSince = f.Clock.Now()
	return pos, err
}

// warnOfParts reports new files that look like parts of a collection that the task reads, such as orders-2026.
func (f *feed) warnOfParts(p *pass) {
	for _, file := range p.files {
		if !file.changed || file.kept > 0 || len(file.blocks) == 0 || !file.blocks[0].Plain || f.wants(file.collection) {
			continue
		}
		for _, name := range f.Collections {
			rest, ok := strings.CutPrefix(strings.ToLower(file.collection), strings.ToLower(name))
			if ok && strings.IndexAny(rest, "-_. (0123456789") == 0 {
				f.Logger.Warn("the file is a collection of its own, and is not read; to make it a part, give it the collection's name in another folder",
					"file", file.name, "collection", name)
			}
		}
	}
}

// warnOfWaiting reports the files that end in mid-document, once the feed has been idle for a time.
func (f *feed) warnOfWaiting(idle time.Duration) {
	if idle > 0 && f.Clock.Now().Sub(f.idleSince) < idle {
		return
	}
	for _, file := range f.latest {
		if file.Waiting > 0 && f.warned[file.name] != file.Stamp {
			f.warned[file.name] = file.Stamp
			f.Logger.Warn("the file ends too soon; its last document waits for the rest", "file", file.name, "line", file.Waiting)
			if f.Count != nil {
				f.Count("unfinished files", 1)
			}
		}
	}
}

// Ack implements etl.Feed.
func (f *feed) Ack(ctx context.Context, pos etl.Position) error {
	at, err := decodePosition(pos, mainFeed)
	if err != nil {
		return err
	}
	var base uint64
	f.ackMu.Lock()
	for len(f.bases) > 0 && f.bases[0] <= at.check {
		base, f.bases = f.bases[0], f.bases[1:]
	}
	f.ackMu.Unlock()
	if base == 0 || f.State == nil {
		return nil
	}
	return collect(ctx, f.State, base)
}

// Lag implements etl.Lagger.
func (f *feed) Lag() etl.Lag { return etl.Lag{Bytes: max(f.lag.Load(), 0)} }

// Close implements etl.Feed.
func (f *feed) Close() error {
	if f.pass != nil {
		f.pass.close()
	}
	f.index.handles.close()
	return errors.Join(f.store.Wait(), f.index.spool.close())
}
