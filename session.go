package etl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/tape"
)

// session is one attempt at running: from opening the sink and the feed at the
// saved state, to the first error. Nothing in it survives a failure, so recovery
// from an error is the same as from a crash.
//
// A reader goroutine cuts a feed into chunks, workers transform them, and the
// session's own goroutine applies them in order and commits.
type session struct {
	task   *Task
	cfg    *Config
	traits SinkTraits
	stop   <-chan struct{} // closed to ask for a graceful stop

	store   Store
	pending *kv.Buffer // what the next commit will save
	state   *taskState
	saved   []byte // state as last saved
	routes  []*route
	dead    *deadLetters

	writer Writer
	feed   Feed
	cache  *lookupCache
	work   chan *chunk
	spare  []*chunk // for jobs
	// trackAll is set when earlier sessions loaded ids that the cache knows nothing of.
	trackAll bool
	// unsettled means that the last commit did not look for jobs in time to do them, so another must follow.
	unsettled bool

	batch
	// failures and successes are counted for as long as the former are ahead.
	failures, successes int
	lastFailure         DeadLetter
	// rebuilt counts the results of rebuilds, less the failures that were known before.
	rebuilt    struct{ failures, successes int }
	progressed bool
	origin     Env
	abandoned  bool
	caughtUp   bool
}

// batch is what has happened since the last commit.
type batch struct {
	changes  int
	stats    Stats
	touched  []touch
	consumed []storedChange
}

// route is a transform in a session.
type route struct {
	*transformState
	name        string
	transformer Transformer // nil if Removed
	refresh     bool
	ledger      *ledger.Ledger
	hasJobs     bool
	parked      bool // changes from while it was disabled may be waiting
}

// wants treats an unknown collection, which a delete may have, as any.
func (r *route) wants(collection string) bool {
	return !r.Removed && (len(r.Collections) == 0 || collection == "" || containsFold(r.Collections, collection))
}

// errStopped ends a session that was asked to stop.
var errStopped = errors.New("stopped")

// runSession works until the feed has caught up or, if follow is set, until stop ends.
func (t *Task) runSession(stop context.Context, store Store, follow bool) (progressed bool, err error) {
	// Once everything is open, the work outlives stop for long enough to commit.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	s := &session{task: t, cfg: &t.cfg, stop: stop.Done(), store: store, pending: kv.NewBuffer(store)}
	opening := context.AfterFunc(stop, cancel)
	err = s.open(ctx)
	opening()

	var workers sync.WaitGroup
	if err == nil {
		workCtx, endWork := context.WithCancel(ctx)
		workers.Go(func() {
			select {
			case <-s.stop:
				select {
				case <-time.After(s.cfg.StopTimeout):
					cancel()
				case <-workCtx.Done():
				}
			case <-workCtx.Done():
			}
		})
		s.startWorkers(workCtx, &workers)
		t.observe(func(o *observed) { o.lagger, _ = s.feed.(Lagger) })
		err = s.run(ctx, follow)
		t.observe(func(o *observed) { o.keepLag() })
		endWork()
		close(s.work)
		workers.Wait()
	}
	s.abandoned = IsPermanent(err) && s.state != nil && s.state.LastCommit.IsZero() && !s.progressed
	if closeErr := s.close(); closeErr != nil {
		// All that counts is committed or will be redone, so this is no reason to fail.
		s.cfg.Logger.Warn("closing failed", "task", s.cfg.Name, "error", closeErr)
	}
	return s.progressed, err
}

func (s *session) open(ctx context.Context) (err error) {
	if s.state, err = loadConfigured(ctx, s.store, s.cfg); err != nil {
		return err
	}
	if s.state.Disabled {
		return ErrDisabled
	}
	if was, is := s.state.Shard, s.cfg.Shard; was.Index != is.Index || max(was.Count, 1) != max(is.Count, 1) {
		return Permanent(fmt.Errorf("the state belongs to shard %d of %d, and Config.Shard is %d of %d: changing that needs a reset",
			was.Index, max(was.Count, 1), is.Index, max(is.Count, 1)))
	}
	if s.dead, err = loadDeadLetters(ctx, s.pending); err != nil {
		return err
	}
	s.state.Epoch++
	if err := s.save(ctx); err != nil {
		return err
	}
	s.task.observe(func(o *observed) { o.opened(s.state.Version, s.dead) })

	env := s.env(s.cfg.Memory / 4)
	s.origin = env
	env.State = kv.Prefix(s.pending, sinkPrefix)
	env.declare = func(traits SinkTraits) error {
		s.traits = traits
		return nil
	}
	writer, err := s.cfg.Sink.Open(s.hooks(ctx), env)
	if err != nil {
		return fmt.Errorf("open the sink: %w", err)
	}
	s.writer = writer
	s.state.Current = s.traits.Current
	if s.state.Sink != s.traits.Fingerprint && s.state.Epoch > 1 {
		s.state.resetAll(s.cfg)
	}
	s.state.Sink = s.traits.Fingerprint
	if err := s.openRoutes(ctx); err != nil {
		return err
	}
	feed, err := s.cfg.Source.Open(s.hooks(ctx), s.request())
	if err != nil {
		return fmt.Errorf("open the source: %w", err)
	}
	s.feed, s.cache = feed, newLookupCache(feed, s.cfg)
	if _, ok := feed.(Deleter); s.traits.Outbox && !ok {
		return Permanent(errors.New("the sink deletes documents after processing, and this source cannot delete"))
	}
	return nil
}

func (s *session) openRoutes(ctx context.Context) error {
	for _, t := range s.cfg.Transforms {
		refresh := t.Refresh == RefreshOn || t.Refresh == RefreshDefault && s.traits.Current
		s.routes = append(s.routes, &route{transformState: s.state.Transforms[t.Name], name: t.Name, transformer: t.Transformer, refresh: refresh})
	}
	for _, name := range slices.Sorted(maps.Keys(s.state.Transforms)) {
		if ts := s.state.Transforms[name]; ts.Removed {
			s.routes = append(s.routes, &route{transformState: ts, name: name})
		}
	}
	for _, r := range s.routes {
		var err error
		if r.ledger, err = ledger.Open(ctx, kv.Prefix(s.pending, kv.Key(ledgerPrefix, r.Number))); err != nil {
			return err
		}
		s.trackAll = s.trackAll || r.refresh && r.ledger.HasLoads()
		first, err := firstKey(ctx, s.pending, kv.Key(jobPrefix, r.Number), "")
		if err != nil {
			return err
		}
		r.hasJobs, r.parked = first != "", !r.Removed // the latter until unpark has looked
		if r.Removed {
			r.Rebuild = nil
			if err := s.addJob(ctx, r, job{Kind: jobSweep, Below: r.ledger.Next()}); err != nil {
				return err
			}
		} else if b := r.Rebuild; b != nil && b.Main && r.Disabled {
			r.Rebuild = &rebuild{}
		} else if b != nil && b.Main && s.state.Position == nil {
			// Jobs may have run since the last attempt, on documents that this one's listing no longer has.
			b.Started, b.Below = true, r.ledger.Next()
		}
	}
	return nil
}

func (t *Task) env(st *taskState, memory int64) Env {
	return Env{
		Task: t.cfg.Name, StateID: st.ID, Epoch: st.Epoch, Shard: t.cfg.Shard, CustomPartitionValue: t.cfg.CustomPartitionValue,
		Memory: memory, Workers: t.cfg.Workers, Logger: t.cfg.Logger.With("task", t.cfg.Name), Clock: t.cfg.Clock, Count: t.count,
	}
}

func (s *session) hooks(ctx context.Context) context.Context {
	return hook.With(ctx, hook.Run{
		Saved: kv.Prefix(s.store, sinkPrefix), Restarted: s.state.restarted(), ReuseDocuments: s.cfg.copies(),
		IsAbandoned: func() bool { return s.abandoned },
	})
}

func (s *session) env(memory int64) Env { return s.task.env(s.state, memory) }

func (t *Task) request(st *taskState, state Store) Request {
	env := t.env(st, t.cfg.Memory/8)
	env.State = state
	return Request{Env: env, Collections: t.cfg.collections(), MaxDocumentBytes: t.cfg.MaxDocumentBytes, MaxDepth: t.cfg.MaxDepth}
}

func (s *session) request() Request {
	req := s.task.request(s.state, kv.Prefix(s.store, sourcePrefix))
	req.From, req.FromNow = s.state.Position, s.state.FromNow && s.state.Position == nil
	return req
}

func (s *session) startWorkers(ctx context.Context, wg *sync.WaitGroup) {
	s.work = make(chan *chunk, 2*s.window())
	env := s.env(s.cfg.Memory / 16 / int64(s.cfg.Workers))
	for range s.cfg.Workers {
		w := &worker{s: s, parser: tape.Parser{MaxDepth: s.cfg.MaxDepth}}
		for _, r := range s.routes {
			w.runners = append(w.runners, newRunner(r.transformer, env, s.cache, s.traits.Log))
		}
		wg.Go(func() {
			for c := range s.work {
				if c.err = ctx.Err(); c.err == nil {
					c.err = w.run(ctx, c)
				}
				c.done <- struct{}{}
			}
		})
	}
}

// window is the number of chunks that may be under way.
func (s *session) window() int { return 2*s.cfg.Workers + 2 }

// run does the transforms' catching up first, in an order that keeps each
// document's versions in sequence, and then reads the main feed.
func (s *session) run(ctx context.Context, follow bool) error {
	var waiting []*route
	for _, r := range s.routes {
		if r.Disabled || r.Removed {
			continue
		}
		// Whatever is parked came after the start of a rescan that is under way.
		if b := r.Rebuild; b != nil && !b.Main && b.Started {
			if err := s.rescan(ctx, r); err != nil {
				return err
			}
		}
		if err := s.unpark(ctx, r); err != nil {
			return err
		}
		r.parked = false
		if b := r.Rebuild; b != nil && !b.Main {
			waiting = append(waiting, r)
		}
	}
	if !follow || len(waiting) > 0 {
		// The nearer the main feed is to the present, the less it repeats of a rescan.
		if err := s.pump(ctx, s.mainStream(false)); err != nil {
			return err
		}
	}
	for _, r := range waiting {
		if err := s.rescan(ctx, r); err != nil {
			return err
		}
	}
	if follow {
		return s.pump(ctx, s.mainStream(true))
	}
	return nil
}

func (s *session) stopping() bool { return isClosed(s.stop) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *session) close() error {
	var errs []error
	if s.feed != nil {
		errs = append(errs, s.feed.Close())
	}
	if s.writer != nil {
		errs = append(errs, s.writer.Close())
	}
	return errors.Join(errs...)
}
