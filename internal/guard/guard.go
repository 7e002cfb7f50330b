// Package guard keeps a mass failure, such as a broken script or a changed column,
// from being committed. Its rule is that failures never empty a table, and that
// mended data always lets the task go on.
//
// A [Guard] judges each collection of one transform by itself, just before a
// commit, and by each document's latest version. A batch is refused if
//
//   - its failures would take the collection's last rows out of a current table; or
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
	// FirstLoad keeps streaks open until the transform has read the existing
	// documents, so that bad ones which lie together count against all the good.
	FirstLoad bool `json:",omitempty"`
	// Streaks is by lower-case collection.
	Streaks map[string]*Streak `json:",omitempty"`
}

// Point is a moment in a transform's work: its index's next ordinal, and the task's last version.
type Point struct{ Ordinal, Version uint64 }

// Streak is a stretch in which failures may have outnumbered successes.
type Streak struct {
	Start Point
	// Failed counts the documents that began to fail since Start, and still do.
	Failed int

	// These are about the batch since the last commit.
	newlyFailed int
	unreadable  bool // a record without an id failed, which may have been any document
	touched     bool
	ended       bool
}

// Config describes a guard.
type Config struct {
	// Limit is Config.MaxFailures. If it is negative, the guard lets everything pass.
	Limit int
	// Current means that a failure takes the document's rows out of the sink.
	Current bool
	State   *State
	Index   *docindex.Index
	// OpenSaved returns the index as it was at the last commit.
	OpenSaved func(context.Context) (*docindex.Index, error)
}

// Guard watches one transform.
type Guard struct {
	Config
	batchStart Point
	swept      bool // the batch has deleted documents that a listing did not meet
}

// New returns a guard for the batch that starts after a version.
func New(cfg Config, version uint64) *Guard {
	return &Guard{Config: cfg, batchStart: Point{cfg.Index.Next(), version}}
}

// Failed notes a new dead letter.
func (g *Guard) Failed(collection string, hasID bool) {
	if g.Limit < 0 {
		return
	}
	name := strings.ToLower(collection)
	streak := g.State.Streaks[name]
	if streak == nil {
		streak = &Streak{Start: g.batchStart}
		if g.State.FirstLoad {
			streak.Start = Point{}
		}
		if g.State.Streaks == nil {
			g.State.Streaks = map[string]*Streak{}
		}
		g.State.Streaks[strings.Clone(name)] = streak
	}
	streak.Failed++
	streak.newlyFailed++
	streak.unreadable = streak.unreadable || !hasID
	streak.touched = true
}

// Succeeded notes a good result.
func (g *Guard) Succeeded(collection string) {
	for name, streak := range g.State.Streaks {
		if !streak.touched && !g.State.FirstLoad && covers(name, collection) {
			streak.touched = true
		}
	}
}

// covers treats the streak of records whose collection is unknown as that of all.
func covers(streak, collection string) bool {
	return streak == "" || strings.EqualFold(streak, collection)
}

// LetterEnded notes that a dead letter was cleared, or replaced by one that Failed has counted.
func (g *Guard) LetterEnded(collection string, version uint64, replaced bool) {
	streak := g.State.Streaks[strings.ToLower(collection)]
	if streak == nil {
		return
	}
	if replaced || version > streak.Start.Version {
		streak.Failed = max(streak.Failed-1, 0)
	}
	if replaced || version > g.batchStart.Version {
		streak.newlyFailed = max(streak.newlyFailed-1, 0)
	}
}

// Swept notes that the batch deletes documents which a listing did not meet.
func (g *Guard) Swept() { g.swept = true }

// HasWork reports whether the batch must be judged before it is committed.
func (g *Guard) HasWork() bool {
	for _, streak := range g.State.Streaks {
		if streak.touched {
			return true
		}
	}
	return false
}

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
	// Emptied means that a table would lose the collection's last rows. Table is empty if its name is not known.
	Emptied bool
	Table   string
	// Excess is how many of the failing documents must be mended for the batch to pass.
	Excess int
}

// Judge judges the batch. The index and the dead letters must have been flushed.
func (g *Guard) Judge(ctx context.Context) (worst Verdict, err error) {
	for _, name := range slices.Sorted(maps.Keys(g.State.Streaks)) {
		streak := g.State.Streaks[name]
		if !streak.touched || g.Limit < 0 {
			continue
		}
		verdict, err := g.judge(ctx, name, streak)
		if err != nil {
			return Verdict{}, err
		}
		if verdict.Level > worst.Level {
			worst = verdict
		}
	}
	return worst, nil
}

func (g *Guard) judge(ctx context.Context, name string, streak *Streak) (Verdict, error) {
	v := Verdict{Collection: name, Failed: streak.Failed}
	err := g.Index.Runs(ctx, streak.Start.Ordinal, func(run docindex.Run) bool {
		if !run.Failed && covers(name, run.Collection) {
			v.Succeeded += run.Live
		}
		return v.Succeeded < v.Failed
	})
	streak.ended = v.Succeeded >= v.Failed
	if err != nil {
		return v, err
	}
	if streak.newlyFailed > 0 && v.Failed >= g.Limit && !streak.ended {
		v.Level, v.Excess = Refused, v.Failed-max(v.Succeeded, g.Limit-1)
		return v, nil
	}
	if !g.Current || streak.newlyFailed == 0 {
		return v, nil
	}
	// Without an id, or if a listing brought nothing but failures, any document that has gone may be one of them.
	anyDocument := streak.unreadable || g.swept && v.Succeeded == 0
	tables, err := g.tablesAtRisk(ctx, name, anyDocument)
	if err != nil || len(tables) == 0 {
		return v, err
	}
	if !streak.ended {
		v.Level = Doubtful
	}
	if err := g.dropSurviving(ctx, tables); err != nil || len(tables) == 0 {
		return v, err
	}
	v.Level, v.Emptied, v.Excess = Refused, true, 1
	v.Table = strings.TrimPrefix(slices.MinFunc(slices.Collect(maps.Keys(tables)), compareTables).name, docindex.UnknownTable)
	return v, nil
}

// Committed starts the next batch. loaded means that the transform has now read all existing documents.
func (g *Guard) Committed(version uint64, loaded bool) {
	g.batchStart, g.swept = Point{g.Index.Next(), version}, false
	if g.State.FirstLoad && loaded || g.Limit < 0 {
		*g.State = State{}
	}
	for name, streak := range g.State.Streaks {
		if streak.Failed == 0 || streak.ended && !g.State.FirstLoad {
			delete(g.State.Streaks, name)
		}
		*streak = Streak{Start: streak.Start, Failed: streak.Failed}
	}
}
