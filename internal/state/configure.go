package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/kv"
)

// Config is the part of etl.Config that the state must agree with.
type Config struct {
	FromNow    bool
	Shard      Shard
	Transforms []TransformConfig
}

// TransformConfig is the same for one transform.
type TransformConfig struct {
	Name        string
	Collections Names
	Fingerprint string
	Disabled    bool
}

// Register brings the record in line with cfg, except for the collections of
// transforms that it knows already. A change of those ends rows, so a session
// checks it first, and then calls SetCollections.
func (st *Task) Register(cfg Config) {
	if st.Epoch == 0 {
		st.Shard = cfg.Shard
	}
	if st.Position == nil && st.Version == 0 && !st.Restarted() {
		st.FromNow = cfg.FromNow
	}
	for name, t := range st.Transforms {
		if !slices.ContainsFunc(cfg.Transforms, func(c TransformConfig) bool { return c.Name == name }) {
			t.Removed, t.Disabled, t.DisabledInConfig = true, false, false
		}
	}
	for _, c := range cfg.Transforms {
		t := st.Transforms[c.Name]
		switch {
		case t == nil:
			t = &Transform{Number: st.NextNumber(), Collections: c.Collections, Fingerprint: c.Fingerprint}
			t.Guard.Load = &guard.Point{Version: st.Version}
			if !cfg.FromNow && (st.Position != nil || c.Disabled) {
				t.Rebuild = &Rebuild{}
			}
			st.Transforms[c.Name] = t
		case t.Removed:
			t.Removed, t.Collections = false, c.Collections
			st.reset(t)
		}
		if t.Fingerprint != c.Fingerprint {
			t.Fingerprint, t.OlderRows = c.Fingerprint, st.Version > 0
		}
		if t.DisabledInConfig != c.Disabled {
			t.DisabledInConfig, t.Disabled = c.Disabled, c.Disabled
		}
	}
}

// Dropped returns the collections that the transform reads and wanted leaves out, or "*" if it reads all.
func (t *Transform) Dropped(wanted Names) Names {
	switch {
	case len(wanted) == 0:
		return nil
	case len(t.Collections) == 0:
		return Names{"*"}
	}
	return t.Collections.Without(wanted)
}

// SetCollections makes the transform read wanted. Unless fromNow is set, it gets
// the existing documents of those that are new to it. It loses the rows of the others.
func (t *Transform) SetCollections(wanted Names, fromNow bool) {
	before := t.Collections
	t.Collections = wanted
	var keep Names
	switch {
	case len(before) == 0 && len(wanted) == 0:
		return
	case len(wanted) == 0 && fromNow:
		return
	case len(wanted) == 0:
		keep = before
	case len(before.Without(wanted)) == 0 && len(wanted.Without(before)) == 0:
		return
	case len(before) == 0 || fromNow:
		keep = wanted
	default:
		keep = before.Within(wanted)
	}
	if t.Rebuild != nil {
		keep = keep.Within(t.Rebuild.Keep)
	}
	t.Rebuild = &Rebuild{Keep: keep}
}

func (st *Task) reset(t *Transform) {
	t.Rebuild, t.Generation, t.OlderRows = &Rebuild{}, st.NextNumber(), false
}

// Reset has one transform read every existing document again.
func (st *Task) Reset(ctx context.Context, pending kv.Store, t *Transform) error {
	st.reset(t)
	return kv.Clear(ctx, pending, kv.Key(DeferredPrefix, t.Number))
}

// ApplyReset carries out ResetWanted, which starts the feed over. A current sink
// always needs the existing documents for that, even if the task started from now.
func (st *Task) ApplyReset(ctx context.Context, pending kv.Store, cfg Config) error {
	if !st.ResetWanted {
		return nil
	}
	st.ResetWanted, st.Position, st.Shard = false, nil, cfg.Shard
	st.FromNow = cfg.FromNow && (st.Sink == nil || !st.Sink.Current)
	if st.FromNow {
		return nil
	}
	st.Marks = map[string]uint64{ResetMark: st.Version}
	for _, name := range slices.Sorted(maps.Keys(st.Transforms)) {
		t := st.Transforms[name]
		st.reset(t)
		t.Rebuild.Main, t.Marks = !t.Disabled, nil
	}
	return kv.Clear(ctx, pending, DeferredPrefix)
}

// AcceptExclude records what is excluded. It reports whether that has changed for a current
// sink, which must then lose what is newly excluded, and gain what no longer is.
func (st *Task) AcceptExclude(names []string) (changed bool) {
	var exclude []string
	for _, name := range names {
		exclude = append(exclude, strings.ToLower(name))
	}
	slices.Sort(exclude)
	changed = !slices.Equal(exclude, st.Exclude) && st.Version > 0 && st.Sink.Current && !st.ResetWanted
	st.Exclude = exclude
	return changed
}

// CheckShard refuses a state that holds another shard's documents.
func (st *Task) CheckShard(is Shard) error {
	was := st.Shard
	was.Count, is.Count = max(was.Count, 1), max(is.Count, 1)
	if was == is || st.ResetWanted {
		return nil
	}
	return fmt.Errorf("%w: it belongs to shard %d of %d, and Config.Shard is %d of %d; changing that needs a reset",
		ErrUnusable, was.Index, was.Count, is.Index, is.Count)
}

// AcceptSink records the sink that a session has opened. It refuses one that has
// not had the task's earlier results, unless a reset is about to give them again.
// saved is the state without what the sink has just written.
func (st *Task) AcceptSink(ctx context.Context, saved kv.Store, sink Sink, fingerprint string) error {
	changed := st.Sink != nil && st.Sink.Kind != sink.Kind
	switch {
	case st.Version == 0: // No sink has had anything.
	case slices.Contains(st.FormerSinks, sink.Kind):
		return fmt.Errorf("%w: it left %s for another sink, and that output has missed deletes since. Use a new state and a new output",
			ErrUnusable, sinkName(sink.Kind))
	case changed && !st.ResetWanted:
		return fmt.Errorf("%w: it belongs to %s, and the task now has %s, which would get only later changes. Give each sink its own state, or reset the task",
			ErrUnusable, sinkName(st.Sink.Kind), sinkName(sink.Kind))
	case changed && st.Sink.Current && st.Sink.Kind != "":
		st.FormerSinks = append(st.FormerSinks, st.Sink.Kind)
	case st.Sink == nil && sink.Current && sink.Kind != "":
		// Format 1 did not record the kind. A current sink that finds no keys of its own has not had the results.
		known, err := HasKeys(ctx, saved, SinkPrefix)
		if err != nil {
			return err
		}
		st.ResetWanted = st.ResetWanted || !known
	}
	if st.SinkFingerprint != fingerprint && (st.Sink != nil || st.Version > 0 || st.Position != nil) {
		st.ResetWanted = true
	}
	st.Sink, st.SinkFingerprint = &sink, fingerprint
	return nil
}

func sinkName(kind string) string {
	if kind == "" {
		return "a sink that names no kind"
	}
	return fmt.Sprintf("a sink of the kind %q", kind)
}
