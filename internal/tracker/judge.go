package tracker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etl/etl/internal/deadletter"
	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/state"
)

// Verdict is the guards' worst judgement on a batch.
type Verdict struct {
	guard.Verdict
	transform *Transform
}

// MustJudge reports whether the batch has failures, or bears on earlier ones.
func (tr *Tracker) MustJudge() bool {
	return slices.ContainsFunc(tr.Transforms, func(t *Transform) bool { return t.guard.HasWork() })
}

// Judge judges the batch, which it flushes first if it MustJudge.
func (tr *Tracker) Judge(ctx context.Context) (worst Verdict, err error) {
	if !tr.MustJudge() {
		return worst, nil
	}
	if err := tr.Flush(ctx); err != nil {
		return worst, err
	}
	for _, t := range tr.Transforms {
		verdict, err := t.guard.Judge(ctx)
		if err != nil {
			return worst, err
		}
		if verdict.Level > worst.Level {
			worst = Verdict{verdict, t}
		}
	}
	return worst, nil
}

// Refusal is the error of a batch that a guard will not let through.
type Refusal struct {
	Verdict
	// AtEnd means that the batch holds all that the main feed has.
	AtEnd bool
	// Last is one of the batch's dead letters. Reconsider sets it.
	Last deadletter.Letter
}

func (r *Refusal) Error() string {
	where := "in transform " + r.transform.Name
	if collection := r.Last.Change.Collection; collection != "" {
		where = "of " + collection + " " + where
	}
	if r.Emptied {
		return fmt.Sprintf("%d failed %s, and %s would be left without that collection's rows", r.Failed, where, cmp.Or(r.Table, "a table"))
	}
	return fmt.Sprintf("%d failed and %d succeeded %s", r.Failed, r.Succeeded, where)
}

// Reconsider learns whether a refused batch's documents are mended further on. If so,
// it returns the versions that the next session should pass over, with the known ones.
// scan visits the main feed from the last commit to its end. limit bounds the result.
func (tr *Tracker) Reconsider(
	ctx context.Context, r *Refusal, known guard.Superseded, limit int, scan func(visit func(*state.Change)) error,
) (guard.Superseded, error) {
	ahead := guard.NewLookAhead(r.Collection, known, limit)
	for _, log := range []*deadletter.Log{tr.unclaimed, r.transform.letters} {
		for letter, err := range log.After(ctx, tr.start) {
			if err != nil {
				return nil, err
			}
			if strings.EqualFold(letter.Change.Collection, r.Collection) {
				ahead.Failing(letter.Change.ID, letter.Hash)
				r.Last = *letter
			}
		}
	}
	if r.AtEnd {
		return nil, nil
	}
	tr.cfg.Logger.Warn("too many documents fail; looking ahead in the feed for mended ones", "error", r)
	visit := func(c *state.Change) {
		switch {
		case c.Op == state.Mark:
			ahead.Mark(c.Collection)
		case c.ID == "" || !ahead.Watches(c.ID):
		case c.Op == state.Put:
			ahead.Put(c.ID, c.Collection, guard.VersionOf(c.ID, c.Revision, c.JSON))
		default:
			ahead.Delete(c.ID)
		}
	}
	if err := tr.visitDeferred(ctx, r.transform, visit); err != nil {
		return nil, err
	}
	if err := scan(visit); err != nil {
		return nil, err
	}
	if superseded, mended := ahead.Result(); mended >= r.Excess {
		return superseded, nil
	}
	return nil, nil
}
