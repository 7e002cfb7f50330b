package postgres

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
	"github.com/etl/etl/internal/kv"
)

// tableSet is the tables that a feed carries. It does not change once it is
// shared, and is stored as JSON under the state key "tables".
type tableSet struct {
	Tables []*table
	// Round counts the occasions on which tables were found stale.
	Round       uint32
	Publication publicationID
}

const (
	tablesKey = "tables"
	// maxAbsent bounds the tables that are awaited because a lookup named them, since ids come from data.
	maxAbsent = 100
	// maxNameBytes is the length of the longest "schema.table".
	maxNameBytes = 2*63 + 1
)

// find prefers a table with exactly that name.
func (s *tableSet) find(name string) (found *table) {
	for _, t := range s.Tables {
		if t.Name == name {
			return t
		}
		if found == nil && strings.EqualFold(t.Name, name) {
			found = t
		}
	}
	return found
}

// loadable returns a table whose rows can be looked up, or else says why they cannot.
func (s *tableSet) loadable(name string) (*table, error) {
	switch t := s.find(name); {
	case t != nil && t.OID != 0:
		return t, nil
	case t != nil && t.Refusal != "":
		return nil, fmt.Errorf("%w: %s", etl.ErrBadLookup, t.Refusal)
	}
	return nil, fmt.Errorf("%w: there is no table %.200q on the search path", etl.ErrBadLookup, name)
}

func (s *tableSet) countAbsent() (n int) {
	for _, t := range s.Tables {
		if t.OID == 0 {
			n++
		}
	}
	return n
}

// watcher keeps a feed's tables, its publication and the catalog in step.
//
// Each sync reads the catalog, and compares every table that transforms read or
// lookups have named with what it was. It publishes the tables that are new, marks
// as stale those whose rows may have changed outside the stream, and saves the result.
// A table that is missing or cannot be followed stays in the set with no
// definition, so that it becomes stale, and is scanned, when that changes.
type watcher struct {
	db     *database
	req    *etl.Request
	loaded *cdc.Loaded
	// publication is nil in a rescan, which changes neither the database nor the state.
	publication *publication
	// givenPublication is Config.Publication.
	givenPublication string

	// streamed takes in a new table before it is published, so that the stream drops
	// none of its changes. ready takes it in when all further changes are sure to be streamed.
	streamed, ready atomic.Pointer[tableSet]

	// turn lets one sync run at a time, and guards the rest.
	turn *semaphore.Weighted
	// opened is set by the first sync. From then on, a change to the catalog may be half of a migration.
	opened bool
	warned map[string]bool
}

func newWatcher(db *database, req *etl.Request, loaded *cdc.Loaded, givenPublication string) *watcher {
	w := &watcher{db: db, req: req, loaded: loaded, givenPublication: givenPublication, turn: semaphore.NewWeighted(1), warned: map[string]bool{}}
	w.streamed.Store(new(tableSet))
	w.ready.Store(new(tableSet))
	return w
}

// restore reads the tables of an earlier run.
func (w *watcher) restore(ctx context.Context) error {
	saved := w.ready.Load()
	if _, err := kv.GetJSON(ctx, w.req.State, tablesKey, saved); err != nil {
		return err
	}
	for _, t := range saved.Tables {
		if t.Loaded {
			if err := w.loaded.Add(ctx, t.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// started reports whether the task has followed its tables before, in this feed or an earlier one.
func (w *watcher) started() bool { return w.opened || w.req.From != nil }

// isNamed reports whether the task lists a table among its collections.
func (w *watcher) isNamed(name string) bool { return containsFold(w.req.Collections, name) }

// isLoaded reports whether lookups have asked for a table.
func (w *watcher) isLoaded(name string) bool { return containsFold(w.loaded.Names(), name) }

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// readTables returns the names of the tables that transforms read.
func (w *watcher) readTables() (names []string) {
	for _, t := range w.ready.Load().Tables {
		if w.req.Collections == nil || w.isNamed(t.Name) {
			names = append(names, t.Name)
		}
	}
	return names
}

// watch returns the table that a lookup names, after making sure that the feed will carry its changes.
func (w *watcher) watch(ctx context.Context, name string) (*table, error) {
	ready := w.ready.Load()
	known := ready.find(name)
	if known != nil && known.OID == 0 {
		return ready.loadable(name)
	}
	dir, err := w.db.directory(ctx, "")
	if err != nil {
		return nil, err
	}
	name, oid, err := dir.resolve(name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", etl.ErrBadLookup, err)
	case known != nil && known.Name != name && oid != 0 && oid != known.OID:
		return nil, fmt.Errorf("%w: %w", etl.ErrBadLookup, caseClash(known.Name, name))
	case known == nil && oid == 0 && (ready.countAbsent() >= maxAbsent || len(name) > maxNameBytes || !storable(name)):
		return ready.loadable(name)
	}
	if err := w.sync(ctx, syncRequest{load: name}); err != nil {
		return nil, err
	}
	return w.ready.Load().loadable(name)
}

func caseClash(a, b string) error {
	return fmt.Errorf("one task cannot read both %q and %q, since collections ignore case", a, b)
}

// syncRequest is what a sync does besides catching up with the catalog.
type syncRequest struct {
	// load names a table that a lookup wants.
	load string
	// stale recognises tables that are stale whatever the catalog says.
	stale func(*table) bool
}

// sync brings the tables up to date. It publishes nothing unless all of them can be published.
func (w *watcher) sync(ctx context.Context, r syncRequest) error {
	if err := w.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.turn.Release(1)
	old := w.ready.Load()
	next := &tableSet{Round: old.Round}
	var err error
	if w.publication != nil {
		if next.Publication, err = w.publication.inspect(ctx, old.Publication, w.started()); err != nil {
			return err
		}
	}
	if next.Tables, err = w.describeTables(ctx, old, r.load); err != nil {
		return err
	}
	fresh, err := w.markStale(ctx, old, next, r.stale)
	if err != nil {
		return err
	}
	if !w.opened || !reflect.DeepEqual(old, next) {
		if err := w.adopt(ctx, old, next, fresh); err != nil {
			return err
		}
	}
	if r.load != "" {
		return w.loaded.Add(ctx, r.load)
	}
	return nil
}

// markStale marks the tables of next that must be scanned again. It returns
// those whose changes may not have been streamed so far.
func (w *watcher) markStale(ctx context.Context, old, next *tableSet, alsoStale func(*table) bool) (fresh []*table, err error) {
	for _, t := range next.Tables {
		was := old.find(t.Name)
		var stale bool
		switch {
		case was == nil:
			// The task asks for the rows of a collection that it names, but cannot know of this one.
			stale = w.req.Collections == nil && w.started() && t.OID != 0
		case alsoStale != nil && alsoStale(t), next.Publication.alteredSince(old.Publication):
			stale = true
		default:
			if stale, err = w.db.drifted(ctx, &was.definition, &t.definition); err != nil {
				return nil, err
			}
		}
		if stale {
			next.Round = old.Round + 1
			t.Stale = next.Round
		}
		if t.OID != 0 && (was == nil || stale) {
			fresh = append(fresh, t)
		}
	}
	return fresh, nil
}

// adopt publishes and saves next, and makes it the feed's tables.
func (w *watcher) adopt(ctx context.Context, old, next *tableSet, fresh []*table) error {
	w.streamed.Store(next)
	if w.publication != nil {
		if err := w.publication.cover(ctx, next, fresh, !w.opened); err != nil {
			return err
		}
		if !w.started() || !reflect.DeepEqual(old, next) {
			if err := kv.PutJSON(ctx, w.req.State, tablesKey, next); err != nil {
				return err
			}
		}
	}
	w.ready.Store(next)
	w.opened = true
	return nil
}

// candidate is a table that the feed should carry, if it can.
type candidate struct {
	name string
	oid  uint32
	// read and loaded say whether transforms and lookups want it.
	read, loaded bool
	// ambiguity is set if the name could mean several tables.
	ambiguity error
}

// candidates resolves the names of the tables that are wanted now, and sorts them.
func (w *watcher) candidates(ctx context.Context, old *tableSet, load string) (list []candidate, err error) {
	readsAll := w.req.Collections == nil
	defaultsFrom := ""
	if readsAll {
		defaultsFrom = w.givenPublication
	}
	dir, err := w.db.directory(ctx, defaultsFrom)
	if err != nil {
		return nil, err
	}
	add := func(name string) *candidate {
		name, oid, err := dir.resolve(name)
		i := slices.IndexFunc(list, func(c candidate) bool { return c.name == name })
		if i < 0 {
			i = len(list)
			list = append(list, candidate{name: name, oid: oid, ambiguity: err})
		}
		return &list[i]
	}
	read := w.req.Collections
	if readsAll {
		read = dir.defaults()
		for _, t := range old.Tables { // if one is gone, its rows must go too
			if !w.isLoaded(t.Name) {
				read = append(read, t.Name)
			}
		}
	}
	for _, name := range read {
		add(name).read = true
	}
	for _, name := range append(w.loaded.Names(), load) {
		if name != "" {
			add(name).loaded = true
		}
	}
	slices.SortFunc(list, func(a, b candidate) int { return strings.Compare(a.name, b.name) })
	return list, nil
}

// describeTables returns the tables that the feed should carry now.
func (w *watcher) describeTables(ctx context.Context, old *tableSet, load string) ([]*table, error) {
	candidates, err := w.candidates(ctx, old, load)
	if err != nil {
		return nil, err
	}
	var oids []uint32
	for _, c := range candidates {
		oids = append(oids, c.oid)
	}
	publication := ""
	if w.publication != nil {
		publication = w.publication.name
	}
	found, err := w.db.describe(ctx, oids, publication)
	if err != nil {
		return nil, err
	}
	var kept tableSet
	for _, c := range candidates {
		t, err := w.admit(ctx, c, old.find(c.name), found[c.oid])
		if err != nil {
			return nil, err
		}
		if t == nil {
			continue
		}
		if twin := kept.find(t.Name); twin != nil && twin.OID != t.OID {
			return nil, etl.Permanent(caseClash(twin.Name, t.Name))
		}
		kept.Tables = append(kept.Tables, t)
	}
	return kept.Tables, nil
}

// admit makes a table of a candidate, or returns nil to leave it out, or fails
// if the task cannot go on without it. was is nil for a table that is new to the feed.
func (w *watcher) admit(ctx context.Context, c candidate, was *table, d described) (*table, error) {
	t := &table{Name: c.name, definition: d.definition}
	followed := was != nil && was.OID != 0
	if was != nil {
		t.FormerKey, t.Stale = was.FormerKey, was.Stale
	}
	if followed && !slices.Equal(was.Key, t.Key) {
		t.FormerKey = was.Key
	}
	// Somebody's scratch table, or an id in one document, must not stop a task that is running.
	optional := !followed && !w.isNamed(c.name) && (!c.read || w.started())

	refusal := c.ambiguity
	switch {
	case d.OID != 0:
		refusal = d.refusal()
	case w.isNamed(c.name):
		refusal = cmp.Or(refusal, fmt.Errorf("%w: there is no table %q on the search path", etl.ErrNotFound, c.name))
	}
	if refusal == nil && optional && d.OID != 0 && w.publication != nil {
		var err error
		if refusal, err = w.publication.refusal(ctx, t, d); err != nil {
			return nil, err
		}
	}

	switch {
	case refusal == nil:
		return t, nil
	case followed && d.Unidentified != "" && w.publication != nil:
		// The application's updates come first. Once the table has a key again, it is scanned anew.
		return nil, cmp.Or(w.publication.remove(ctx, &t.definition), refusal)
	case followed:
		return nil, refusal // which is not permanent, since a migration may be under way
	case !optional:
		return nil, etl.Permanent(refusal)
	}
	if c.read && !w.warned[c.name] {
		w.warned[c.name] = true
		w.req.Logger.Warn("postgres: a new table is left out until it can be followed", "table", c.name, "reason", refusal)
	}
	if !c.loaded {
		return nil, nil
	}
	return &table{Name: c.name, Stale: t.Stale, Refusal: refusal.Error()}, nil
}
