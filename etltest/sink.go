package etltest

import (
	"bytes"
	"context"
	"crypto/rand"
	"math"
	"slices"
	"sync"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/tape"
)

// Sink records each committed result exactly once, with its log lines. The zero
// value is ready. It may be read while a task runs, and passed on to a later
// task that has the same state.
type Sink struct {
	// Mirror is the sink's [etl.SinkTraits.Current], which turns lookup refresh on.
	Mirror bool

	mu        sync.Mutex
	committed Results
	commits   int
	staged    Results
	intent    string // names staged, here and in the state under intentKey
}

const intentKey = "intent"

// Results returns the committed results. They must not be changed.
func (s *Sink) Results() Results {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.committed)
}

// Commits returns the number of commits that had results.
func (s *Sink) Commits() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commits
}

// Open implements [etl.Sink].
func (s *Sink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	if err := env.Declare(etl.SinkTraits{Kind: "etltest", Current: s.Mirror, Log: true}); err != nil {
		return nil, err
	}
	w := &recorder{sink: s, state: env.State}
	return w, w.Commit(ctx)
}

type recorder struct {
	sink    *Sink
	state   etl.Store
	pending Results
}

func (w *recorder) Write(_ context.Context, results []etl.Result) error {
	parser := tape.Parser{MaxDepth: math.MaxInt32}
	for _, r := range results {
		r.Doc = &etl.Document{ID: r.Doc.ID, Collection: r.Doc.Collection, Revision: r.Doc.Revision, Modified: r.Doc.Modified, JSON: bytes.Clone(r.Doc.JSON)}
		// The task gives a sink no Root.
		if root, err := parser.Parse(r.Doc.JSON); err == nil {
			r.Doc.Root = etl.Node(root)
		}
		r.Log, r.Rows = slices.Clone(r.Log), slices.Clone(r.Rows)
		for i, row := range r.Rows {
			r.Rows[i].Keys, r.Rows[i].Values = slices.Clone(row.Keys), slices.Clone(row.Values)
		}
		w.pending = append(w.pending, r)
	}
	return nil
}

func (w *recorder) Prepare(ctx context.Context, _ etl.Checkpoint) error {
	if len(w.pending) == 0 {
		return nil
	}
	s := w.sink
	s.mu.Lock()
	defer s.mu.Unlock()
	s.staged, s.intent, w.pending = w.pending, rand.Text(), nil
	return kv.Put(ctx, w.state, intentKey, []byte(s.intent))
}

// Commit publishes the staged results if the state names them, and otherwise drops them.
func (w *recorder) Commit(ctx context.Context) error {
	intent, err := w.state.Get(ctx, intentKey)
	if err != nil {
		return err
	}
	s := w.sink
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.staged != nil && s.intent == string(intent) {
		s.committed = append(s.committed, s.staged...)
		s.commits++
	}
	s.staged = nil
	if intent == nil {
		return nil
	}
	return kv.Put(ctx, w.state, intentKey, nil)
}

func (*recorder) Close() error { return nil }
