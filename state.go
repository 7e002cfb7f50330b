package etl

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etl/etl/internal/kv"
)

// The state's layout. Numbers in keys are big-endian; records are JSON unless their package says otherwise.
const (
	formatVersion = 1

	taskKey       = "task"     // taskState
	sourcePrefix  = "source/"  // the source's Env.State
	sinkPrefix    = "sink/"    // the sink's Env.State
	ledgerPrefix  = "ledger/"  // + transform number: internal/ledger
	jobPrefix     = "job/"     // + transform number + round: job
	parkedPrefix  = "parked/"  // + transform number + round: []storedChange
	deadPrefix    = "dead/"    // + version + letterID: DeadLetter
	bodyPrefix    = "body/"    // + version: the storedChange of a dead letter
	consumePrefix = "consume/" // + round: []storedChange to delete from the source
)

// OpenStateDir opens the embedded store that [Config.StateDir] stands for, for
// instance to copy it. It creates dir if need be, and locks it until Close.
func OpenStateDir(dir string) (interface {
	Store
	io.Closer
}, error) {
	store, err := kv.OpenBolt(dir)
	if err != nil {
		return nil, err
	}
	return store, nil
}

type taskState struct {
	Format   int
	ID       string
	Epoch    uint64
	Position Position
	FromNow  bool   // how to start while Position is nil
	Version  uint64 // the last one given to a result
	Round    uint64 // the last number given to a job, reset or transform
	Shard    Shard
	Sink     string // its fingerprint
	Current  bool
	Disabled bool
	// Marks holds, by lower-case collection, the Version at an OpMark that awaits its OpSweep.
	Marks map[string]uint64 `json:",omitempty"`
	// Loaded lists the collections that lookups have found documents in.
	Loaded      []string `json:",omitempty"`
	DeadLetters int
	LastCommit  time.Time
	Transforms  map[string]*transformState
}

type transformState struct {
	Number      uint64
	Collections []string
	Fingerprint string
	OlderRows   bool
	Disabled    bool
	// Configured is the Transform.Disabled last seen, so that a change to it can override SetEnabled.
	Configured bool
	// Removed means that the transform left the Config, and its rows are being deleted.
	Removed bool `json:",omitempty"`
	// Round is that of the changes from the feed.
	Round uint64
	// Marks holds the ledger's next ordinal at each open OpMark.
	Marks   map[string]uint64 `json:",omitempty"`
	Rebuild *rebuild          `json:",omitempty"`

	dropped []string // the collections that the Config has just taken away
}

// rebuild is a transform's pending reading of the existing documents. At its
// end, those that it did not meet are deleted.
type rebuild struct {
	// Keep lists collections that are up to date and take no part.
	Keep []string
	// Main means that the main feed starts over, so no rescan is needed.
	Main bool
	// Started means that Below is set, and for a rescan that the main feed must wait for it.
	Started  bool
	Below    uint64
	Position Position
}

// rescans reports whether a rescan, rather than the main feed, is to bring a collection up to date.
func (b *rebuild) rescans(collection string) bool {
	return b != nil && !b.Main && (collection == "" && len(b.Keep) == 0 || collection != "" && !containsFold(b.Keep, collection))
}

func loadState(ctx context.Context, store Store) (st *taskState, found bool, err error) {
	st = &taskState{}
	if found, err = kv.GetJSON(ctx, store, taskKey, st); err != nil {
		return nil, false, err
	}
	if !found {
		return &taskState{Format: formatVersion, ID: rand.Text(), Transforms: map[string]*transformState{}}, false, nil
	}
	if st.Format < 0 { // a copy keeps this mark in its target until it is whole
		return nil, false, Permanent(errors.New("the state is an unfinished copy; copy it again"))
	}
	if st.Format != formatVersion {
		return nil, false, Permanent(fmt.Errorf("the state has format version %d, and this release reads version %d", st.Format, formatVersion))
	}
	return st, true, nil
}

// loadConfigured returns the state as it must be for cfg. Nothing is saved.
func loadConfigured(ctx context.Context, store Store, cfg *Config) (*taskState, error) {
	st, found, err := loadState(ctx, store)
	if err != nil {
		return nil, err
	}
	if !found {
		st.Shard = cfg.Shard
	}
	if _, reset := st.Marks[resetMark]; st.Position == nil && st.Version == 0 && !reset {
		st.FromNow = cfg.FromNow
	}
	for name, ts := range st.Transforms {
		if !slices.ContainsFunc(cfg.Transforms, func(t Transform) bool { return t.Name == name }) {
			ts.Removed, ts.Disabled, ts.Configured = true, false, false
		}
	}
	for _, t := range cfg.Transforms {
		st.configure(t, cfg)
	}
	return st, nil
}

func (st *taskState) configure(t Transform, cfg *Config) {
	script := fingerprint(t.Transformer) + "\x00" + cfg.CustomPartitionValue
	ts := st.Transforms[t.Name]
	switch {
	case ts == nil:
		ts = &transformState{Number: st.nextRound(), Fingerprint: script}
		st.Transforms[t.Name] = ts
		if !cfg.FromNow && (st.Position != nil || t.Disabled) {
			ts.Rebuild = &rebuild{}
		}
	case ts.Removed:
		ts.Removed = false
		st.reset(ts)
	case !sameCollections(ts.Collections, t.Collections):
		keep := intersect(ts.Collections, t.Collections)
		if ts.dropped = without(ts.Collections, keep); len(ts.Collections) == 0 {
			ts.dropped = []string{"*"}
		}
		if cfg.FromNow && len(t.Collections) > 0 {
			keep = t.Collections
		}
		if ts.Rebuild != nil {
			keep = slices.DeleteFunc(slices.Clone(keep), func(c string) bool { return !containsFold(ts.Rebuild.Keep, c) })
		}
		if !cfg.FromNow || len(t.Collections) > 0 {
			ts.Rebuild = &rebuild{Keep: keep}
		}
	}
	ts.Collections = t.Collections
	if ts.Fingerprint != script {
		ts.Fingerprint, ts.OlderRows = script, st.Version > 0
	}
	if ts.Configured != t.Disabled {
		ts.Configured, ts.Disabled = t.Disabled, t.Disabled
	}
}

func (st *taskState) restarted() bool {
	_, reset := st.Marks[resetMark]
	return reset && st.Position == nil
}

func (st *taskState) nextRound() uint64 {
	st.Round++
	return st.Round
}

func (st *taskState) reset(ts *transformState) {
	ts.Rebuild, ts.Round, ts.OlderRows = &rebuild{}, st.nextRound(), false
}

// resetAll starts the feed over. A mirror always needs the existing documents for that.
func (st *taskState) resetAll(cfg *Config) {
	st.Position, st.Shard, st.FromNow = nil, cfg.Shard, cfg.FromNow && !st.Current
	if st.FromNow {
		return
	}
	st.Marks = map[string]uint64{resetMark: st.Version}
	for _, name := range slices.Sorted(maps.Keys(st.Transforms)) {
		ts := st.Transforms[name]
		st.reset(ts)
		ts.Rebuild.Main, ts.Marks = !ts.Disabled, nil
	}
}

// resetMark is the key in taskState.Marks of a reset. No lower-case name equals it.
const resetMark = "RESET"

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

// intersect treats an empty list as all collections; at most one may be.
func intersect(a, b []string) []string {
	if len(a) == 0 {
		return b
	}
	return slices.DeleteFunc(slices.Clone(a), func(c string) bool { return len(b) > 0 && !containsFold(b, c) })
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return containsFold(others, name) })
}

func sameCollections(a, b []string) bool {
	if len(a) == 0 || len(b) == 0 {
		return len(a) == len(b)
	}
	return len(intersect(a, b)) == len(a) && len(intersect(b, a)) == len(b)
}

// storedChange is a Change in the state.
type storedChange struct {
	Op                       Op        `json:",omitempty"`
	ID, Collection, Revision string    `json:",omitempty"`
	Modified                 time.Time `json:",omitzero"`
	JSON                     []byte    `json:",omitempty"`
	Place                    string    `json:",omitempty"`
	Line                     int       `json:",omitempty"`
	Err                      string    `json:",omitempty"`
}

func storeChange(c *Change) storedChange {
	s := storedChange{c.Op, c.ID, c.Collection, c.Revision, c.Modified, c.JSON, c.Place, c.Line, ""}
	if c.Err != nil {
		s.Err, s.JSON = c.Err.Error(), nil
	}
	if year := s.Modified.Year(); year < 0 || year > 9999 { // JSON has no form for it
		s.Modified = time.Time{}
	}
	return s
}

func (s storedChange) change() Change {
	c := Change{Op: s.Op, Place: s.Place, Line: s.Line}
	c.Document = Document{ID: s.ID, Collection: s.Collection, Revision: s.Revision, Modified: s.Modified, JSON: s.JSON}
	if s.Err != "" {
		c.Err = errors.New(s.Err)
	}
	return c
}

// firstKey returns the first key in [from, End(prefix)), or "".
func firstKey(ctx context.Context, store Store, prefix, from string) (found string, err error) {
	err = store.Scan(ctx, max(prefix, from), kv.End(prefix), func(key string, _ []byte) bool {
		found = key
		return false
	})
	return found, err
}

// firstRecord is firstKey, and decodes that key's record into v.
func firstRecord(ctx context.Context, store Store, prefix, from string, v any) (string, error) {
	found, err := firstKey(ctx, store, prefix, from)
	if err != nil || found == "" {
		return "", err
	}
	_, err = kv.GetJSON(ctx, store, found, v)
	return found, err
}
