// Package guard keeps a mass failure, such as a broken script or a changed column,
// from being committed. Its rule is that failures never empty a table, and that
// mended data always lets the task go on.
//
// A [Guard] judges each collection of one transform by itself, just before a commit.
// It counts from the document index, and so by each document's latest version. A
// batch is refused if
//
//   - its failures would take the collection's last rows out of a current table (tables.go); or
//   - enough documents newly fail, and they outnumber those that succeed.
//
// The second count runs over a [Streak], which begins with a batch that has a
// failure, is saved with each commit, and ends once successes have caught up. A
// document that was failing already does no new harm, and is not counted again.
//
// A refused batch is not committed, so a later run meets the same failures, even if
// the data has been mended since. The task therefore reads on as far as memory
// allows before it gives up, and then looks ahead in the feed (see [LookAhead]).
package guard

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/etl/etl/internal/docindex"
)

// State is what a guard saves.
type State struct {
	// Load is set while the transform reads the existing documents, to where that began. Streaks
	// then cover the whole load, so that bad documents which lie together count against all the good.
	Load *Point `json:",omitempty"`
	// Streaks is by lower-case collection. The empty name is for records whose collection is unknown.
	Streaks map[string]Streak `json:",omitempty"`
}

// Point is a moment in a transform's work: its index's next ordinal, and the task's last version.
type Point struct{ Ordinal, Version uint64 }

// Streak is a stretch in which failures may have outnumbered successes.
type Streak struct {
	Start Point
	// Failed counts the documents that began to fail since Start, and still do.
	// Unreadable is how many more records without an id there are.
	Failed, Unreadable int
}

// OpenIndex returns an index as it was at the last commit.
type OpenIndex func(context.Context) (*docindex.Index, error)

// Config describes a guard.
type Config struct {
	// Limit is Config.MaxFailures. If it is negative, the guard lets everything pass.
	Limit int
	// Current means that a failure takes the document's rows out of the sink.
	Current   bool
	State     *State
	Index     *docindex.Index
	OpenSaved OpenIndex
}

// Guard watches one transform.
type Guard struct {
	Config
	batch
}

// batch is what has happened since the last commit.
type batch struct {
	start Point
	// suspects holds the collections that must be judged, in lower case.
	suspects map[string]*suspect
	// deletes means that documents have gone.
	deletes bool
	// swept holds, for the collections whose sweep has begun, the ordinal below which all will go.
	swept map[string]uint64
	// predecessors are the indexes whose documents are being withdrawn to make way for a load.
	predecessors []OpenIndex
}

type suspect struct {
	// moreUnreadable is the net change in the number of records without an id, and newUnreadable how many of the batch's own stand.
	moreUnreadable, newUnreadable int

	// Judge sets these.
	judged  bool
	streak  Streak
	outdone bool // successes have caught up
}

// New returns a guard for the batch that starts after a version.
func New(cfg Config, version uint64) *Guard {
	g := &Guard{Config: cfg}
	g.startBatch(version)
	return g
}

func (g *Guard) startBatch(version uint64) {
	g.batch = batch{start: Point{g.Index.Next(), version}, suspects: map[string]*suspect{}, swept: map[string]uint64{}}
}

func (g *Guard) suspect(collection string) *suspect {
	name := strings.ToLower(collection)
	if g.suspects[name] == nil {
		g.suspects[strings.Clone(name)] = &suspect{}
	}
	return g.suspects[name]
}

// covers treats the records whose collection is unknown as belonging to any.
func covers(suspect, collection string) bool {
	return suspect == "" || strings.EqualFold(suspect, collection)
}

// BeginLoad notes that the transform starts to read the existing documents.
func (g *Guard) BeginLoad(version uint64) { *g.State = State{Load: &Point{g.Index.Next(), version}} }

// Failed notes that a document has failed.
func (g *Guard) Failed(collection string) { g.suspect(collection) }

// Succeeded notes a good result, which may end a streak.
func (g *Guard) Succeeded(collection string) {
	for name := range g.State.Streaks {
		if g.State.Load == nil && g.suspects[name] == nil && covers(name, collection) {
			g.suspect(name)
		}
	}
}

// Unreadable notes a record without an id.
func (g *Guard) Unreadable(collection string) {
	s := g.suspect(collection)
	s.moreUnreadable++
	s.newUnreadable++
}

// UnreadableGone notes that the dead letter of such a record has been cleared or replaced.
func (g *Guard) UnreadableGone(collection string, version uint64) {
	s := g.suspect(collection)
	s.moreUnreadable--
	if version > g.start.Version {
		s.newUnreadable--
	}
}

// Deleted notes that a document has gone.
func (g *Guard) Deleted() { g.deletes = true }

// Swept notes that a sweep is deleting a collection's documents below an ordinal.
func (g *Guard) Swept(collection string, below uint64) {
	g.swept[strings.ToLower(collection)] = below
	for name := range g.State.Streaks {
		g.suspect(name)
	}
}

// Replaces notes that the documents of an index, this transform's or a removed one's, are being withdrawn.
// If the transform is loading, its own documents are presumably meant to take their place.
func (g *Guard) Replaces(predecessor OpenIndex) {
	if g.State.Load == nil {
		return
	}
	g.predecessors = append(g.predecessors, predecessor)
	for name := range g.State.Streaks {
		g.suspect(name)
	}
}

// HasWork reports whether the batch must be judged before it is committed.
func (g *Guard) HasWork() bool { return g.Limit >= 0 && len(g.suspects) > 0 }

// Level says how a batch stands.
type Level int

// The levels, from best to worst.
const (
	Sound Level = iota
	// Doubtful means that failures are taking rows away and outnumber successes, but are still few.
	Doubtful
	Refused
)

// Verdict is the judgement on a batch's worst collection.
type Verdict struct {
	Level             Level
	Collection        string
	Failed, Succeeded int
	// Since is the version above which dead letters are worth a look-ahead. A load may have too many for that.
	Since uint64
	// Emptied means that a table would lose the collection's last rows. Table is empty if its name is not known.
	Emptied bool
	Table   string
	// Excess is how many of the failing documents must be mended for the batch to pass.
	Excess int
}

// Judge judges the batch. The index and the dead letters must have been flushed.
func (g *Guard) Judge(ctx context.Context) (worst Verdict, err error) {
	if !g.HasWork() {
		return worst, nil
	}
	for _, name := range slices.Sorted(maps.Keys(g.suspects)) {
		verdict, err := g.judge(ctx, name, g.suspects[name])
		if err != nil {
			return Verdict{}, err
		}
		if verdict.Level > worst.Level {
			worst = verdict
		}
	}
	return worst, nil
}

func (g *Guard) judge(ctx context.Context, name string, s *suspect) (Verdict, error) {
	streak, open := g.State.Streaks[name]
	if !open {
		streak.Start = g.start
		if g.State.Load != nil {
			streak.Start = *g.State.Load
		}
	}
	failures, err := g.failures(ctx, name, streak.Start.Ordinal)
	if err != nil {
		return Verdict{}, err
	}
	// The index cannot tell an earlier commit's new failures from its repeated ones, so the saved count caps it.
	streak.Failed = min(streak.Failed, failures.earlier) + failures.fresh
	streak.Unreadable = max(streak.Unreadable+s.moreUnreadable, 0)
	v := Verdict{Collection: name, Failed: streak.Failed + streak.Unreadable, Since: streak.Start.Version}
	if g.State.Load != nil {
		v.Since = g.start.Version
	}
	if v.Succeeded, err = g.successes(ctx, name, streak.Start.Ordinal, v.Failed); err != nil {
		return v, err
	}
	s.judged, s.streak, s.outdone = true, streak, v.Succeeded >= v.Failed

	growing := failures.fresh > 0 || s.moreUnreadable > 0
	if growing && !s.outdone && v.Failed >= g.Limit {
		v.Level, v.Excess = Refused, v.Failed-max(v.Succeeded, g.Limit-1)
		return v, nil
	}
	if !g.Current {
		return v, nil
	}
	tables, err := g.tablesAtRisk(ctx, name, s, failures)
	if err != nil || len(tables) == 0 {
		return v, err
	}
	if !s.outdone {
		v.Level = Doubtful
	}
	if err := g.dropSurviving(ctx, tables); err != nil || len(tables) == 0 {
		return v, err
	}
	v.Level, v.Emptied, v.Table, v.Excess = Refused, true, tables.firstName(), 1
	return v, nil
}

// successes counts, up to about limit, the documents of a collection whose latest version succeeded at or after an ordinal.
func (g *Guard) successes(ctx context.Context, collection string, from uint64, limit int) (count int, err error) {
	err = g.Index.Runs(ctx, from, func(run docindex.Run) bool {
		if !run.Failed && covers(collection, run.Collection) {
			count += run.Live
		}
		return count < limit
	})
	return count, err
}

// failures describes the documents of one collection whose latest version fails.
type failures struct {
	// fresh counts those that were not failing at the last commit, and earlier those that failed in the streak before it.
	fresh, earlier int
	// tables are where the fresh ones had rows.
	tables tableSet
}

func (g *Guard) failures(ctx context.Context, collection string, streakStart uint64) (f failures, err error) {
	f.tables = tableSet{}
	total := 0
	var ordinals []uint64 // of the batch's failures
	err = g.Index.Runs(ctx, streakStart, func(run docindex.Run) bool {
		if run.Failed && covers(collection, run.Collection) {
			total += run.Live
			for ordinal := max(run.From, g.start.Ordinal); ordinal < run.Below; ordinal++ {
				ordinals = append(ordinals, ordinal)
			}
		}
		return true
	})
	if err != nil {
		return f, err
	}
	saved, err := g.OpenSaved(ctx)
	if err != nil {
		return f, err
	}
	f.earlier = total
	for some := range slices.Chunk(ordinals, 1<<16) {
		entries, err := g.Index.Entries(ctx, some)
		if err != nil {
			return f, err
		}
		f.fresh += len(entries)
		f.earlier -= len(entries)
		err = saved.OutcomesOf(ctx, entries, func(ordinal uint64, before *docindex.Outcome) {
			if before.Failed {
				f.fresh--
			}
			if before.Failed && ordinal >= streakStart {
				f.earlier++
			}
			// A document that has moved here may have left its old collection empty for good reason.
			f.tables.add(before, !covers(collection, before.Collection))
		})
		if err != nil {
			return f, err
		}
	}
	return f, nil
}

// Committed starts the next batch. loaded means that the transform has now read all existing documents.
func (g *Guard) Committed(version uint64, loaded bool) {
	if g.State.Streaks == nil {
		g.State.Streaks = map[string]Streak{}
	}
	for name, s := range g.suspects {
		if !s.judged { // The last flush has only cleared letters.
			s.streak = g.State.Streaks[name]
			s.streak.Unreadable = max(s.streak.Unreadable+s.moreUnreadable, 0)
		}
		g.State.Streaks[name] = s.streak
		if s.streak.Failed+s.streak.Unreadable == 0 || s.outdone && g.State.Load == nil {
			delete(g.State.Streaks, name)
		}
	}
	if g.State.Load != nil && loaded || g.Limit < 0 {
		*g.State = State{}
	}
	g.startBatch(version)
}
