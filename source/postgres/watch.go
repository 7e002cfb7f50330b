package postgres

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// watched is the set of tables that a feed carries. It does not change once it
// is shared, and is stored as JSON under the state key "tables".
type watched struct {
	Tables []*table
	// Round counts the occasions on which tables were found stale.
	Round uint32
}

const (
	tablesKey = "tables"
	// maxAbsent bounds the tables that are awaited because a lookup named them: ids come from data.
	maxAbsent = 100
)

// find prefers a table with exactly that name.
func (w *watched) find(name string) (found *table) {
	for _, t := range w.Tables {
		if t.Name == name {
			return t
		}
		if found == nil && strings.EqualFold(t.Name, name) {
			found = t
		}
	}
	return found
}

// watcher keeps the watched tables, the publication and the catalog in step.
type watcher struct {
	db  *database
	req *etl.Request
	// publication is nil in a rescan, which changes neither the database nor the state.
	publication *publication
	// given is Config.Publication.
	given string

	// streamed takes in a new table before it is published, so that the stream drops
	// none of its changes; ready only when all further changes are sure to be streamed.
	streamed, ready atomic.Pointer[watched]

	spellings sync.Map

	turn *semaphore.Weighted
	// opened is set by the first sync. From then on, a change to the catalog may be half of a migration.
	opened bool
	warned map[string]bool
}

func newWatcher(db *database, req *etl.Request, given string) *watcher {
	w := &watcher{db: db, req: req, given: given, turn: semaphore.NewWeighted(1), warned: map[string]bool{}}
	w.streamed.Store(new(watched))
	w.ready.Store(new(watched))
	return w
}

// load reads the tables of an earlier run.
func (w *watcher) load(ctx context.Context) error {
	_, err := kv.GetJSON(ctx, w.req.State, tablesKey, w.ready.Load())
	return err
}

// request is what a sync does besides catching up with the catalog.
type request struct {
	// load names tables that lookups want.
	load []string
	// stale recognises a table that the stream has shown in a form which it no longer has.
	stale func(*table) bool
}

// sync brings the watched tables up to date. It publishes nothing unless all of them can be published.
func (w *watcher) sync(ctx context.Context, r request) error {
	if err := w.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.turn.Release(1)
	old := w.ready.Load()
	tables, err := w.survey(ctx, old, r.load)
	if err != nil {
		return err
	}
	next := &watched{Tables: tables, Round: old.Round}
	var fresh []*table // those whose changes may not have been streamed so far
	for _, t := range tables {
		was := old.find(t.Name)
		stale := r.stale != nil && r.stale(t)
		if was == nil {
			// The task asks for the rows of a collection that it names, but cannot know of this one.
			stale = w.req.Collections == nil && (w.opened || w.req.From != nil) && t.OID != 0
		} else if !stale {
			if stale, err = w.db.drifted(ctx, &was.definition, &t.definition); err != nil {
				return err
			}
		}
		if stale {
			next.Round, t.Stale = old.Round+1, old.Round+1
		}
		if t.OID != 0 && (was == nil || stale) {
			fresh = append(fresh, t)
		}
	}
	if w.opened && reflect.DeepEqual(old, next) {
		return nil
	}
	w.streamed.Store(next)
	if w.publication != nil {
		if err := w.publication.cover(ctx, next, fresh, !w.opened); err != nil {
			return err
		}
		if w.req.From == nil && !w.opened || !reflect.DeepEqual(old, next) {
			if err := kv.PutJSON(ctx, w.req.State, tablesKey, next); err != nil {
				return err
			}
		}
	}
	w.ready.Store(next)
	w.opened = true
	return nil
}

// survey describes the tables that should be watched now.
func (w *watcher) survey(ctx context.Context, old *watched, load []string) ([]*table, error) {
	defaultsFrom := ""
	if w.req.Collections == nil {
		defaultsFrom = w.given
	}
	dir, err := w.db.directory(ctx, defaultsFrom)
	if err != nil {
		return nil, err
	}
	names := slices.Clone(w.req.Collections)
	if names == nil {
		names = dir.defaults()
	}
	for _, t := range old.Tables {
		if t.Loaded {
			load = append(slices.Clip(load), t.Name)
		} else if w.req.Collections == nil { // if it is gone, its rows must go too
			names = append(names, t.Name)
		}
	}
	var tables []*table
	var oids []uint32
	for i, name := range append(names, load...) {
		name, oid, err := dir.resolve(name)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(tables, func(t *table) bool { return t.Name == name })
		if at < 0 {
			at, tables, oids = len(tables), append(tables, &table{Name: name, definition: definition{OID: oid}}), append(oids, oid)
		}
		tables[at].Loaded = tables[at].Loaded || i >= len(names)
	}
	slices.SortFunc(tables, func(a, b *table) int { return strings.Compare(a.Name, b.Name) })
	publication := ""
	if w.publication != nil {
		publication = w.publication.name
	}
	found, err := w.db.describe(ctx, oids, publication)
	if err != nil {
		return nil, err
	}
	kept := tables[:0]
	for _, t := range tables {
		if keep, err := w.admit(ctx, t, old.find(t.Name), found[t.OID]); err != nil {
			return nil, err
		} else if !keep {
			continue
		}
		if twin := (&watched{Tables: kept}).find(t.Name); twin != nil && twin.OID != t.OID {
			return nil, etl.Permanent(fmt.Errorf("one task cannot read both %q and %q, since collections ignore case", twin.Name, t.Name))
		}
		kept = append(kept, t)
	}
	return kept, nil
}

// admit fills in t, or says why it cannot be watched. was is nil for a table that is not watched yet.
func (w *watcher) admit(ctx context.Context, t, was *table, d described) (bool, error) {
	t.definition = d.definition
	known := was != nil && was.OID != 0
	var refusal error
	switch {
	case d.OID != 0:
		refusal = d.refusal()
	case w.named(t.Name):
		refusal = fmt.Errorf("%w: there is no table %q on the search path", etl.ErrNotFound, t.Name)
	}
	switch {
	case refusal == nil:
	case known && d.Unidentified != "" && w.publication != nil:
		// The application's updates come first. Once the table has a key again, it is listed anew.
		if err := w.publication.remove(ctx, &t.definition); err != nil {
			return false, err
		}
		return false, refusal
	case known:
		return false, refusal // not permanent: a migration may be under way
	case w.req.Collections == nil && !t.Loaded && (w.opened || w.req.From != nil):
		// Somebody's scratch table must not stop a task that is running.
		if !w.warned[t.Name] {
			w.warned[t.Name] = true
			w.req.Logger.Warn("postgres: a new table is left out until it can be followed", "table", t.Name, "reason", refusal)
		}
		return false, nil
	default:
		return false, etl.Permanent(refusal)
	}
	if was != nil {
		if t.FormerKey, t.Stale = was.FormerKey, was.Stale; known && !slices.Equal(was.Key, t.Key) {
			t.FormerKey = was.Key
		}
	}
	return true, nil
}

// named reports whether the task lists a table among its collections.
func (w *watcher) named(name string) bool {
	return slices.ContainsFunc(w.req.Collections, func(c string) bool { return strings.EqualFold(c, name) })
}

// loadable returns the table that a lookup names, after making sure that the
// feed will carry its changes. It returns nil if there is no such table.
func (w *watcher) loadable(ctx context.Context, name string) (*table, error) {
	ready := w.ready.Load()
	t := ready.find(name)
	if t == nil {
		absent := 0
		for _, t := range ready.Tables {
			if t.OID == 0 {
				absent++
			}
		}
		if absent >= maxAbsent || len(name) > 2*63+1 || !storable(name) {
			dir, err := w.db.directory(ctx, "")
			if err != nil {
				return nil, err
			}
			if _, oid, err := dir.resolve(name); oid == 0 {
				return nil, err
			}
		}
	}
	// A name in another case is checked once, since it could be exactly that of another table.
	if _, checked := w.spellings.Load(name); t == nil || !t.Loaded || t.Name != name && t.OID != 0 && !checked {
		if err := w.sync(ctx, request{load: []string{name}}); err != nil {
			return nil, err
		}
		t = w.ready.Load().find(name)
		w.spellings.Store(name, true)
	}
	if t == nil || t.OID == 0 {
		return nil, nil
	}
	return t, nil
}
