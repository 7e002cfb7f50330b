package file

import (
	"context"
	"slices"

	"github.com/etl/etl/source/file/internal/catalog"
	"github.com/etl/etl/source/file/internal/diff"
)

// A pass that rewrites more documents than one commit should hold delivers a net plan
// (see package diff), and can be committed after any piece. Its checkpoints have the files
// as the pass will leave them, and a catalog.Rewrite that says how far it has got.

// maxAtOnce is the number of changes from which a rewrite is divided.
func (s *session) maxAtOnce() int { return int(s.Memory / 256) }

// planRewrite returns the plan of a pass that no state of the folder matches in part. If
// that is large it returns the net plan, and where that starts. mayOmit allows it to leave out
// the versions that new lines go through, which is so where delivered text has changed anyway.
func (p *planner) planRewrite(in diff.Input, mayOmit bool) (diff.Plan, *catalog.Rewrite, error) {
	full, net, err := diff.Rewrite(in)
	if net.Sends <= p.maxAtOnce() || p.view.Outdated() || !mayOmit && net.Sends != full.Sends {
		return full, nil, err
	}
	return net, &catalog.Rewrite{From: p.view.Serial, Settled: p.view.Settled}, err
}

// resumeRewrite returns the net plan for a view that the task holds in part, and where that starts.
func (p *planner) resumeRewrite(ctx context.Context, in diff.Input) (diff.Plan, *catalog.Rewrite, error) {
	rewrite, last := *p.view.Rewrite, diff.Stage{Blocks: in.Before, Progress: p.view.Rewrite.Progress}
	sameBlock := func(a, b diff.Block) bool { return a.Serial == b.Serial }
	unchanged := slices.EqualFunc(in.Before, in.After, sameBlock) && !diff.Reinterprets(in)

	in.Before = nil
	if rewrite.From != 0 {
		from, err := p.catalog.Load(ctx, rewrite.From)
		if err != nil {
			return diff.Plan{}, nil, err
		}
		in.Before = catalog.Listing(from.Files(), from.Rules)
	}
	var stages []diff.Stage
	for _, serial := range rewrite.Earlier {
		v, err := p.catalog.LoadRewrite(ctx, serial)
		if err != nil {
			return diff.Plan{}, nil, err
		}
		stages = append(stages, diff.Stage{Blocks: catalog.Listing(v.Files(), v.Rules), Progress: v.Rewrite.Progress})
	}
	plan, err := diff.Resume(in, append(stages, last))
	// If the files are as they were, this plan is the rest of the last one, and carries on its progress.
	if !unchanged {
		rewrite.Earlier, rewrite.Progress = append(slices.Clip(rewrite.Earlier), p.view.Serial), diff.Progress{}
	}
	return plan, &rewrite, err
}

// saveRewrite saves a checkpoint after a piece of a net plan.
func (f *feed) saveRewrite(ctx context.Context, after diff.Progress) (position []byte, err error) {
	next := *f.rewrite
	next.Progress = diff.Progress{Gone: max(next.Gone, after.Gone), Present: max(next.Present, after.Present)}
	s := f.pass.snapshot()
	if f.view.Rewrite == f.rewrite {
		s.Files = nil // An earlier checkpoint of this pass has them.
	}
	s.Partial, s.Rewrite, f.rewrite = true, &next, &next
	return f.save(ctx, s)
}
