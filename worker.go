package etl

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/tape"
)

// chunkSize is the most changes that a worker takes at once.
const chunkSize = 512

const (
	// opUnread stands, among parked changes, for a put that the transform does not
	// read. It still matters if the id used to name a document that it did read.
	opUnread = OpAlias + 1 + iota
	// opWithdraw ends the rows of a document that still exists, but is no longer the transform's.
	opWithdraw
	// opForeign marks a change to a document of another shard.
	opForeign
)

// chunk is a run of changes on its way from a feed, through a worker, to the sink.
type chunk struct {
	changes []Change
	lane    *lane
	// Set on the last chunk of a batch.
	position Position
	caughtUp bool
	release  func()

	bytes   int64
	touched []touch

	done    chan struct{} // receives once the fields below are set
	err     error         // the source failed, or the run is over
	results []Result
	notes   []note // one per result
	loads   []ledger.Load
	arena   arena
}

// note is what the task needs to know about a result, and the sink does not.
type note struct {
	route    *route
	change   int
	loadsEnd int
}

func newChunk() *chunk { return &chunk{done: make(chan struct{}, 1)} }

// reset keeps the memory, but no reference to the source's buffers.
func (c *chunk) reset() {
	clear(c.changes)
	clear(c.results)
	c.arena.reset()
	*c = chunk{
		changes: c.changes[:0], touched: c.touched[:0], results: c.results[:0], notes: c.notes[:0], loads: c.loads[:0],
		done: c.done, arena: c.arena,
	}
}

// lane says which transforms a chunk is for.
type lane struct {
	// reads reports whether a transform takes the changes of a collection.
	reads func(r *route, collection string) bool
	// round overrides the transforms' own if it is not 0.
	round uint64
	// only is the one transform concerned, or nil on the main feed.
	only *route
	// partial means that collections which the transform wants and does not read here are up to date.
	partial bool
}

// covers reports whether the chunk's changes are, for r, the next ones in order.
func (l *lane) covers(r *route) bool { return l.only == r || l.only == nil && !r.Disabled }

// displaces reports whether a change in a collection ends r's rows for that id, since r does not get it.
func (l *lane) displaces(r *route, collection string) bool {
	// A rescan of everything will put or sweep the document itself.
	if b := r.Rebuild; l.partial || b != nil && len(b.Keep) == 0 {
		return l.covers(r) && !r.wants(collection)
	}
	return l.covers(r) && !l.reads(r, collection)
}

// worker runs every transform on one goroutine.
type worker struct {
	s       *session
	runners []runner // by route
	parser  tape.Parser

	// The transforms for the previous change, which mostly suit the next one too.
	lane       *lane
	collection string
	matches    []int
}

func (w *worker) run(ctx context.Context, c *chunk) error {
	for i := range w.runners {
		w.runners[i].out.loader.guesser.reset()
	}
	for i := range c.changes {
		change := &c.changes[i]
		if w.prepare(c, change); change.Op > OpDelete && change.Op != opWithdraw || change.ID == "" {
			continue
		}
		for _, index := range w.match(c.lane, change.Collection) {
			r, run := w.s.routes[index], &w.runners[index]
			c.results = append(c.results, Result{Transform: r.name, Doc: &change.Document, Deleted: change.Op == OpDelete, Err: change.Err})
			if change.Op == OpPut && change.Err == nil {
				run.out.loader.guesser.ahead = c.changes[i:]
				if err := run.transform(ctx, &c.arena, &c.results[len(c.results)-1]); err != nil {
					return err
				}
				if r.refresh {
					c.loads = append(c.loads, run.out.loader.loads...)
				}
			}
			c.notes = append(c.notes, note{r, i, len(c.loads)})
		}
		change.Root = Node{}
	}
	return nil
}

// prepare parses a document that some transform is to get.
func (w *worker) prepare(c *chunk, change *Change) {
	switch cfg := w.s.cfg; {
	case change.Op > OpDelete:
	case change.ID != "" && !cfg.Shard.Owns(change.ID):
		change.Op = opForeign
	case change.Op == OpDelete || change.Err != nil:
	case change.ID == "":
		change.Err = errors.New("the document has no id")
	case change.Root.Exists() && len(change.JSON) <= cfg.MaxDocumentBytes:
	case len(w.match(c.lane, change.Collection)) > 0:
		w.parser.Reset() // one small tape stays in the processor's cache
		change.Err = change.parse(&w.parser, cfg.MaxDocumentBytes)
	}
}

func (w *worker) match(l *lane, collection string) []int {
	if l != w.lane || collection != w.collection {
		w.lane, w.collection, w.matches = l, collection, w.matches[:0]
		for i, r := range w.s.routes {
			if l.reads(r, collection) {
				w.matches = append(w.matches, i)
			}
		}
	}
	return w.matches
}

// parse sets Root.
func (d *Document) parse(p *tape.Parser, maxBytes int) error {
	if len(d.JSON) > maxBytes {
		return fmt.Errorf("the document has %d bytes, and the limit is %d", len(d.JSON), maxBytes)
	}
	root, err := p.Parse(d.JSON)
	if err != nil {
		return err
	}
	if root.Kind() != tape.Object {
		return errors.New("the document is not a JSON object")
	}
	d.Root = Node(root)
	return nil
}

// runner is one worker's instance of one transform.
type runner struct {
	transformer Transformer
	env         Env
	fn          TransformFunc
	out         Output
	parent, ctx context.Context
}

func newRunner(t Transformer, env Env, cache *lookupCache, logging bool) runner {
	return runner{transformer: t, env: env, out: Output{logging: logging, loader: loader{cache: cache}}}
}

// transform fills in result. Its error is never the document's fault.
func (r *runner) transform(ctx context.Context, a *arena, result *Result) error {
	if r.fn == nil {
		fn, err := r.transformer.Start(r.env)
		if err != nil {
			return Permanent(fmt.Errorf("start transform %s: %w", result.Transform, err))
		}
		r.fn = fn
		r.out.loader.forget()
	}
	out := &r.out
	out.arena, out.first, out.log, out.failure = a, len(a.rows), nil, nil
	out.loader.begin()
	out.Fail(r.call(ctx, result.Doc))
	result.Err = out.failure
	result.Log, result.loaded = out.log, len(out.loader.loads) > 0
	if out.loader.failure != nil {
		return out.loader.failure
	}
	if result.Err == nil {
		result.Rows = out.rows()
	}
	return ctx.Err()
}

func (r *runner) call(ctx context.Context, doc *Document) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic%s: %v", panicSite(), p)
			r.fn = nil // it may have been left half way through something
		}
	}()
	if r.parent != ctx {
		r.parent, r.ctx = ctx, hook.WithLastLoad(ctx, &r.out.loader.last)
	}
	return r.fn(r.ctx, doc, &r.out)
}

// panicSite names the line that panicked, when called from the deferred function.
func panicSite() string {
	var pcs [16]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	for more := true; more; {
		var f runtime.Frame
		if f, more = frames.Next(); f.Function != "" && !strings.HasPrefix(f.Function, "runtime.") && !strings.HasPrefix(f.Function, "internal/") {
			return fmt.Sprintf(" at %s:%d", f.File[strings.LastIndexByte(f.File, '/')+1:], f.Line)
		}
	}
	return ""
}
