package etl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etl/etl/internal/deadletter"
	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/jobs"
	"github.com/etl/etl/internal/lookup"
	"github.com/etl/etl/internal/pipeline"
	"github.com/etl/etl/internal/state"
	"github.com/etl/etl/internal/supervisor"
	"github.com/etl/etl/internal/tracker"
)

// maxChunkLength is the most changes that a worker takes at once.
const maxChunkLength = 512

// The runner's own operations; see state.Op.
const (
	opDisplace = OpAlias + 1 + iota
	opWithdraw
	// opSkip marks a change that no transform gets, such as another shard's.
	opSkip
)

func storeChange(c *Change) state.Change {
	stored := state.Change{Op: state.Op(c.Op), ID: c.ID, Collection: c.Collection, Revision: c.Revision, JSON: c.JSON, Place: c.Place, Line: c.Line}
	stored.Schema = c.Schema.inner()
	if c.Op == opWithdraw {
		stored.Op = state.Withdraw
	}
	if c.Err != nil {
		stored.Err = c.Err.Error()
	}
	if year := c.Modified.UTC().Year(); year >= 0 && year <= 9999 { // JSON has no form for others.
		stored.Modified = c.Modified.UTC()
	}
	return stored
}

func restoreChange(stored *state.Change) Change {
	ops := [...]Op{OpPut, OpDelete, OpMark, OpSweep, state.Displace: opDisplace, state.Withdraw: opWithdraw}
	c := Change{Op: ops[stored.Op], Place: stored.Place, Line: stored.Line}
	c.Document = Document{ID: stored.ID, Collection: stored.Collection, Revision: stored.Revision, Modified: stored.Modified, JSON: stored.JSON}
	c.Schema = restoreSchema(stored.Schema)
	if stored.Err != "" {
		c.Err = errors.New(stored.Err)
	}
	return c
}

// chunk is a run of changes on its way from a feed, through a worker, to the sink.
type chunk struct {
	changes    []Change
	occasions  []uint64 // one for each change, if they come from a job
	selector   *tracker.Selector
	superseded guard.Superseded
	changed    []lookup.Change
	// These are set on the last chunk of a batch.
	position Position
	caughtUp bool
	done     func()

	// A worker sets these for changes[from:to]. It stops before the end if the rows grow large.
	from, to int
	results  []Result
	notes    []note // one for each result
	loads    []docindex.Load
	arena    arena
}

// note is what the task needs to know about a result, and the sink does not.
type note struct {
	transform *tracker.Transform
	change    int
	loads     []docindex.Load
}

// take copies the first of some changes, since workers write to them. It returns the rest, and the size of those taken.
func (c *chunk) take(changes []Change, length int, limit int64) (rest []Change, size int64) {
	n := 0
	for n < min(len(changes), length) && size <= limit {
		size += int64(len(changes[n].JSON))
		n++
	}
	c.changes = append(c.changes, changes[:n]...)
	return changes[n:], size
}

// fate returns what a look-ahead has learnt about a change.
func (c *chunk) fate(change *Change) guard.Fate {
	if c.superseded == nil || change.Op != OpPut {
		return guard.Stands
	}
	return c.superseded[guard.VersionOf(change.ID, change.Revision, change.JSON)]
}

// stored returns the changes that a disabled transform would have had.
func (c *chunk) stored() (changes []state.Change) {
	for i := range c.changes {
		if op := c.changes[i].Op; op != OpAlias && op != opSkip {
			changes = append(changes, storeChange(&c.changes[i]))
		}
	}
	return changes
}

// addResult returns a zero result to fill in, which is quicker than copying one. clearResults has zeroed the spare room.
func (c *chunk) addResult() *Result {
	c.results = slices.Grow(c.results, 1)[:len(c.results)+1]
	return &c.results[len(c.results)-1]
}

func (c *chunk) clearResults(limit int64) {
	clear(c.results)
	c.results, c.notes, c.loads = c.results[:0], c.notes[:0], c.loads[:0]
	c.arena.reset(limit)
}

// reset keeps the chunk's memory, and gives the source's back.
func (c *chunk) reset(limit int64) {
	if c.done != nil {
		c.done()
	}
	clear(c.changes)
	c.clearResults(limit)
	*c = chunk{changes: c.changes[:0], changed: c.changed[:0], results: c.results, notes: c.notes, loads: c.loads, arena: c.arena}
}

// deliver hands a transformed chunk to the sink, and has the workers go on with it if they stopped early.
func (s *session) deliver(ctx context.Context, item *pipeline.Item[chunk]) error {
	for c := &item.Value; ; {
		if err := s.apply(ctx, c); err != nil || c.to == len(c.changes) {
			return err
		}
		s.pool.Submit(item)
		if err := item.Wait(ctx); err != nil {
			return err
		}
	}
}

// deliverSteps runs a job's changes through the workers to the sink, ahead of the feed's chunks under way.
func (s *session) deliverSteps(ctx context.Context, selector *tracker.Selector, steps []jobs.Step) error {
	if len(s.jobChunks) == 0 {
		for range s.budget.Window {
			s.jobChunks = append(s.jobChunks, pipeline.NewItem[chunk]())
		}
	}
	items := s.jobChunks[:0]
	for part := range slices.Chunk(steps, max(len(steps)/s.budget.Window+1, min(32, int(s.chunkLength.Load())))) {
		items = items[:len(items)+1]
		c := &items[len(items)-1].Value
		c.selector = selector
		for i := range part {
			c.changes, c.occasions = append(c.changes, restoreChange(&part[i].Change)), append(c.occasions, part[i].Occasion)
		}
		s.pool.Submit(items[len(items)-1])
	}
	for _, item := range items {
		if err := item.Wait(ctx); err != nil {
			return err
		}
		if err := s.deliver(ctx, item); err != nil {
			return err
		}
		item.Value.reset(s.budget.ChunkOutput)
	}
	return nil
}

// apply gives the results that a worker has made to the sink, and records what came of them.
func (s *session) apply(ctx context.Context, c *chunk) error {
	for i := range c.results {
		result, note := &c.results[i], &c.notes[i]
		s.state.Version++
		result.Version, result.task, result.occasion = s.state.Version, s.origin, note.transform.Generation
		result.refreshable = note.transform.Refresh
		if c.occasions != nil {
			result.fromJob, result.occasion = true, c.occasions[note.change]
		}
	}
	if len(c.results) > 0 {
		if err := s.watch.Call(supervisor.Sink, func() error { return s.writer.Write(ctx, c.results) }); err != nil {
			return fmt.Errorf("write to the sink: %w", err)
		}
	}
	s.committer.Batch.Changes += c.to - c.from
	first := 0 // the first result of the change
	for i := c.from; i < c.to; i++ {
		end := first
		for end < len(c.notes) && c.notes[end].change == i {
			end++
		}
		var err error
		switch change := &c.changes[i]; change.Op {
		case OpPut, OpDelete, opWithdraw:
			err = s.record(ctx, c, change, c.results[first:end], c.notes[first:end])
		case OpMark:
			s.tracker.Mark(c.selector, change.Collection)
		case OpSweep:
			err = s.tracker.Sweep(ctx, c.selector, change.Collection)
		case opDisplace:
			c.selector.Only.Displace(change.ID)
		}
		if err != nil {
			return err
		}
		first = end
	}
	s.committer.TakeRequests()
	return nil
}

// record tells the tracker of one document's change, and of its results.
func (s *session) record(ctx context.Context, c *chunk, change *Change, results []Result, notes []note) (err error) {
	if len(results) < len(s.tracker.Transforms) && change.Err == nil && change.ID != "" {
		s.tracker.Passed(c.selector, change.ID, change.Collection)
	}
	// Records that reach no transform have dead letters too. Every shard sees those without an id, and one is enough.
	switch {
	case c.selector.Only != nil, change.ID == "" && s.cfg.Shard.Index > 0:
	case change.Err != nil && len(results) == 0:
		s.state.Version++
		err = s.fail(ctx, nil, s.state.Version, change, change.Err)
	default:
		err = s.tracker.ClearUnclaimed(ctx, change.ID, change.Place, change.Line)
	}
	if err != nil || len(results) == 0 {
		return err
	}
	deleteLater := false
	for i := range results {
		result, t := &results[i], notes[i].transform
		if change.Op == OpPut {
			t.Put(change.ID, result.Version, s.outcomeOf(change, result, !c.selector.Respelling), notes[i].loads)
		} else {
			t.Delete(change.ID, result.Version)
		}
		if result.Err == nil {
			deleteLater = deleteLater || result.DeleteFromSource && change.Op == OpPut
		} else if c.fate(change) == guard.Stands {
			if err := s.fail(ctx, t, result.Version, change, result.Err); err != nil {
				return err
			}
		}
	}
	if deleteLater {
		s.tracker.DeleteLater(change.ID, change.Collection, change.Revision)
	}
	switch {
	case change.Op != OpPut:
		s.committer.Batch.Deleted++
	case c.occasions != nil:
		s.committer.Batch.Refreshed++
	default:
		s.committer.Batch.Documents++
	}
	return nil
}

// outcomeOf also counts the result's rows, if that is wanted. What it returns is valid until the next call.
func (s *session) outcomeOf(change *Change, result *Result, count bool) *docindex.Outcome {
	o := &s.outcome
	o.Collection, o.Failed, o.Tables = change.Collection, result.Err != nil, o.Tables[:0]
	for rows := result.Rows; len(rows) > 0 && !o.Failed; {
		shape, run := rows[0].Shape, 1
		for run < len(rows) && rows[run].Shape == shape {
			run++
		}
		rows = rows[run:]
		if count {
			s.committer.Batch.AddRows(shape.Table, run)
		}
		if s.traits.Current && !slices.Contains(o.Tables, shape.Table) {
			o.Tables = append(o.Tables, shape.Table)
		}
	}
	return o
}

func (s *session) fail(ctx context.Context, t *tracker.Transform, version uint64, change *Change, cause error) error {
	letter := deadletter.Letter{Version: version, Change: storeChange(change), Cause: deadletter.Cause(cause), Time: s.cfg.Clock.Now().UTC()}
	if script, ok := errors.AsType[*ScriptError](cause); ok {
		letter.ScriptLine = script.Line
	}
	s.committer.Batch.DeadLetters++
	return s.tracker.Fail(ctx, t, letter)
}
