package tracker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etl/etl/internal/deadletter"
	"github.com/etl/etl/internal/guard"
)

// Verdict is the guards' worst judgement on a batch.
type Verdict struct {
	guard.Verdict
	Transform *Transform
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

// Failing visits the batch's dead letters that a verdict is about, and returns the last of them.
func (tr *Tracker) Failing(ctx context.Context, v Verdict, visit func(*deadletter.Letter)) (last deadletter.Letter, err error) {
	for _, log := range []*deadletter.Log{tr.unclaimed, v.Transform.letters} {
		for letter, err := range log.After(ctx, tr.start) {
			if err != nil {
				return last, err
			}
			if strings.EqualFold(letter.Change.Collection, v.Collection) {
				visit(letter)
				last = *letter
			}
		}
	}
	return last, nil
}

// Reason says why a batch was refused. last is one of its letters.
func (v Verdict) Reason(last *deadletter.Letter) string {
	where := "in transform " + v.Transform.Name
	if last.Change.Collection != "" {
		where = "of " + last.Change.Collection + " " + where
	}
	if v.Emptied {
		return fmt.Sprintf("%d failed %s, which would leave %s without rows from there", v.Failed, where, cmp.Or(v.Table, "its table"))
	}
	return fmt.Sprintf("%d failed and %d succeeded %s", v.Failed, v.Succeeded, where)
}
