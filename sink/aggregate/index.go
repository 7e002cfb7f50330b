// Package aggregate keeps the results of a map-reduce up to date as documents
// are inserted, updated and deleted.
//
// Maps turn each document into entries with a key, and a reduce combines the
// entries of one key, its group, into a result. [New] takes them as typed Go
// functions and [Compile] as JavaScript. The [Index] is the sink of a task:
//
//	etl.Config{Source: source, Transforms: index.Transforms(), Sink: index, StateDir: dir}
//
// Each group is a tree of partial results in the task's state, so a change costs
// about the same in a group of millions as in a small one. The host reads results
// while the task runs, and [Index.Results] feeds them to a further task.
package aggregate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/reducetree"
)

var (
	// ErrNotOpen is a query's error until the index's task has started to run.
	ErrNotOpen = errors.New("the index is not open, because its task has not run yet")
	// ErrReduce means that reduce threw or panicked on a group. The group keeps its
	// entries, and has a result again once the offending document changes.
	ErrReduce = errors.New("reduce failed")
	// ErrNotReReducible ends a run when reduce gives a different answer on its own output.
	ErrNotReReducible = errors.New("reduce cannot be applied to its own results")
)

// The entries that an index adds to [etl.Stats.Counters].
const (
	// counterNodes counts the tree nodes that were reduced.
	counterNodes = "aggregate.nodes"
	// counterChecks counts the nodes on which reduce was also tested for [ErrNotReReducible].
	counterChecks = "aggregate.checks"
	// counterFailures counts the times that a group's result became an [ErrReduce].
	counterFailures = "aggregate.failures"
)

// Index is a map-reduce index, and the [etl.Sink] of one task. Its queries are safe
// for concurrent use, each sees whole commits, and they work until the task is closed.
//
// Its methods take a key as anything that encodes to the key's JSON, a
// json.RawMessage included, and give keys and results as JSON. [Typed] decodes them.
type Index struct {
	definition
	layout   reducetree.Layout
	logBytes int64
	// reductions counts calls of reduce, to choose those that are checked: on one
	// entry, on several, and on partial results. Each kind shows other faults.
	reductions [3]atomic.Int64

	mu      sync.Mutex
	view    *view
	changed chan struct{} // closed and replaced after each commit
}

// definition is what Go and JavaScript definitions both come down to.
type definition struct {
	name        string
	fingerprint string
	transforms  []etl.Transform
	key         keyForm
	entry       entryForm
	newReduce   func() (reduceFunc, error)
	// epsilon is the relative error of the floats in a result.
	epsilon float64
	// compiled means Go: results lack their key's fields, and the fingerprint does not cover the code.
	compiled bool
	err      error
}

// reduceFunc returns the JSON object that values reduce to. One goroutine calls it.
type reduceFunc func(key []byte, values [][]byte) ([]byte, error)

const (
	epsilon32 = 0x1p-23
	epsilon64 = 0x1p-52
	// defaultLogBytes is how much of the change log is kept for readers that lag.
	defaultLogBytes = 32 << 20
)

func newIndex(d definition) *Index {
	if d.name == "" || strings.Contains(d.name, "/") {
		d.err = fmt.Errorf("Name is %q; it names a collection, so it must not be empty or contain a slash", d.name)
	}
	if d.err != nil {
		d.err = fmt.Errorf("aggregate: %w", d.err)
	}
	d.fingerprint = d.name + "/" + d.fingerprint // the name is in every result's id
	return &Index{definition: d, layout: reducetree.DefaultLayout(), logBytes: defaultLogBytes, changed: make(chan struct{})}
}

// Name returns the index's name, which is the collection of its results.
func (ix *Index) Name() string { return ix.name }

// Untyped returns ix. It lets code that holds a [Typed] of unknown types, as an etl.Sink, reach its Index.
func (ix *Index) Untyped() *Index { return ix }

// Transforms returns the maps, for [etl.Config.Transforms].
func (ix *Index) Transforms() []etl.Transform { return slices.Clone(ix.transforms) }

// Validate reports what is wrong with the definition. [etl.NewTask] calls it.
func (ix *Index) Validate() error { return ix.err }

// Wait blocks until queries see every change of the source up to pos, and what
// follows from it through lookups. pos comes from the source's Head method.
func (ix *Index) Wait(ctx context.Context, pos etl.Position) error {
	return ix.await(ctx, func(v *view) (bool, error) {
		m, err := v.meta(ctx)
		return m.Settled && bytes.Compare(m.Position, pos) >= 0, err
	})
}

// await calls done when the index is open and after each commit, until it is satisfied.
func (ix *Index) await(ctx context.Context, done func(*view) (bool, error)) error {
	for {
		ix.mu.Lock()
		v, changed := ix.view, ix.changed
		ix.mu.Unlock()
		if v != nil {
			if ok, err := done(v); ok || err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// publish makes v the place that queries read, and wakes those who wait.
func (ix *Index) publish(v *view) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	close(ix.changed)
	ix.view, ix.changed = v, make(chan struct{})
}

func (ix *Index) opened() (*view, error) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if ix.view == nil {
		return nil, ix.errorf("%w", ErrNotOpen)
	}
	return ix.view, nil
}

func (ix *Index) errorf(format string, args ...any) error {
	return fmt.Errorf("aggregate %s: %w", ix.name, fmt.Errorf(format, args...))
}
