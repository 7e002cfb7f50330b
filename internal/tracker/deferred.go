package tracker

import (
	"context"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/state"
)

// While a transform is disabled the main feed goes on, and the changes that it
// misses are deferred: they collect in the state, a chunk to a record. When it is
// enabled, the session gives it those before anything newer.

func deferredQueue(store kv.Store, t *Transform) state.Queue[[]state.Change] {
	return state.Queue[[]state.Change]{Store: store, Prefix: kv.Key(state.DeferredPrefix, t.Number)}
}

// deferChunk keeps a chunk of the main feed for the disabled transforms. It calls chunk only if there are any.
func (tr *Tracker) deferChunk(ctx context.Context, chunk func() []state.Change) error {
	for _, t := range tr.Transforms {
		willReadAll := t.Rebuild != nil && len(t.Rebuild.Keep) == 0 && !t.Rebuild.Started
		if !t.Disabled || willReadAll {
			continue
		}
		var missed []state.Change
		for _, change := range chunk() {
			switch {
			case change.Op == state.Mark || change.Op == state.Sweep:
				missed = append(missed, change)
			case change.ID == "":
			case t.Wants(change.Collection):
				change.DropUnreadable()
				missed = append(missed, change)
			case change.Err == "":
				missed = append(missed, state.Change{Op: state.Displace, ID: change.ID})
			}
		}
		if len(missed) == 0 {
			continue
		}
		if err := deferredQueue(tr.cfg.Pending, t).Put(ctx, tr.cfg.State.NextNumber(), missed); err != nil {
			return err
		}
	}
	return nil
}

// Deferred returns the selector for a transform's deferred changes, and their saved records. Those may be read concurrently.
func (tr *Tracker) Deferred(t *Transform) (*Selector, state.Queue[[]state.Change]) {
	return tr.selector(deferred, t), deferredQueue(tr.cfg.Saved, t)
}

func (tr *Tracker) visitDeferred(ctx context.Context, t *Transform, visit func(*state.Change)) error {
	for last := uint64(0); ; {
		number, changes, err := deferredQueue(tr.cfg.Saved, t).After(ctx, last)
		if err != nil || number == 0 {
			return err
		}
		for i := range changes {
			visit(&changes[i])
		}
		last = number
	}
}

// Delivered removes a record of deferred changes with the next commit.
func (tr *Tracker) Delivered(ctx context.Context, t *Transform, number uint64) error {
	return deferredQueue(tr.cfg.Pending, t).Remove(ctx, number)
}
