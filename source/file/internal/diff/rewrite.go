package diff

import (
	"math"
	"slices"

	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// A plan that rewrites documents matches no state of the folder until all of it is
// delivered. Yet a large one cannot be committed at once. So it has a net form, with
// one mark for each document that differs: on its old version if it has gone, and else on
// its new one. Two numbers then tell exactly which documents have been delivered. After
// a crash, [Resume] works out from them what the task holds, even if the files have changed again.

// Progress is how much of a net plan has been delivered: the marks of the blocks below these ranks.
type Progress struct{ Gone, Present int }

// AllGone is the Gone of a progress that is past the deletes.
const AllGone = math.MaxInt32

// Stage is a state of the folder that was delivered in part.
type Stage struct {
	Blocks []Block
	Progress
}

// Rewrite returns the plan of [Documents], and its net form.
func Rewrite(in Input) (full, net Plan, err error) {
	fullMarker, netMarker, c := newMarker(&full, &in), newMarker(&net, &in), compare(&in)
	var held holdings
	err = c.eachGroup(func(before, after []identity.History) {
		fullMarker.documents(c, before, after)
		held.start(before)
		netMarker.net(held, before, after)
	})
	fullMarker.finish()
	netMarker.finish()
	net.Overridden, net.Example = full.Overridden, full.Example
	return full, net, err
}

// Resume returns the net plan for a task that held in.Before, and has since been given a part of each stage's plan.
// The ranks of its Gone marks count on through the blocks of the stages, as those of the stages' own plans did.
func Resume(in Input, stages []Stage) (net Plan, err error) {
	var starts []int32
	in.Before, in.After = slices.Clip(in.Before), withoutNewLines(in.After)
	for _, stage := range stages {
		starts = append(starts, int32(len(in.Before)))
		in.Before = append(in.Before, stage.Blocks...)
	}
	m := newMarker(&net, &in)
	replayers := make([]identity.Replayer, len(stages)+2)
	var held holdings
	err = compare(&in).gather(func(earlier, after []identity.Version) {
		// take returns the versions that stand before a stage, which may be the one after the last.
		take := func(stage int) []identity.Version {
			n := 0
			for n < len(earlier) && (stage == len(stages) || earlier[n].Block < starts[stage]) {
				n++
			}
			taken := earlier[:n]
			earlier = earlier[n:]
			return taken
		}
		before := replayers[0].Replay(take(0))
		held.start(before)
		for i, stage := range stages {
			held.advance(replayers[i+1].Replay(take(i+1)), stage.Gone, int(starts[i])+stage.Present)
		}
		m.net(held, before, replayers[len(stages)+1].Replay(after))
	})
	m.finish()
	return net, err
}

// holdings are the documents of a group that the task has, each as a history that ends with the version that it has.
type holdings []identity.History

func (h *holdings) start(before []identity.History) {
	*h = (*h)[:0]
	for i := range before {
		if !before[i].LookupOnly() && before[i].Live() != nil {
			*h = append(*h, before[i])
		}
	}
}

// advance applies what was delivered of a stage: its deletes and its versions in the blocks below two ranks.
func (h *holdings) advance(stage []identity.History, gone, present int) {
	*h = slices.DeleteFunc(*h, func(held identity.History) bool { return hasGone(&held, stage) && int(held.Last().Block) < gone })
	for i := range stage {
		now := &stage[i]
		is := now.Live()
		if now.LookupOnly() || is == nil || int(is.Block) >= present && !is.Has(record.Held) {
			continue
		}
		if held := counterpart(now, *h); held != nil {
			*held = *now
		} else {
			*h = append(*h, *now)
		}
	}
}

func hasGone(held *identity.History, now []identity.History) bool {
	other := counterpart(held, now)
	return other == nil || other.Live() == nil
}

// net marks what takes the task from its holdings to the documents of after. before is where it started from.
func (m *marker) net(held holdings, before, after []identity.History) {
	for i := range held {
		if hasGone(&held[i], after) {
			m.remove(held[i].Live())
		}
	}
	for i := range after {
		now := &after[i]
		is := now.Live()
		if now.LookupOnly() || is == nil || is.Has(record.Held) {
			continue
		}
		old := counterpart(now, held)
		if old != nil && !sameText(old.Live(), is) || old == nil && !wasLookupOnly(is, before) {
			m.mark(is, Send)
		}
	}
}
