package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etl/etl"
)

// candidate is a table that the feed should carry, if it can.
type candidate struct {
	name     string
	relation relationName
	// read and loaded say whether transforms and lookups want it.
	read, loaded bool
	// ambiguity is set if the name could mean several tables.
	ambiguity error
	// excluded names its columns that the task must not see.
	excluded []string
}

// candidates resolves the names of the tables that are wanted now, and sorts them.
func (w *watcher) candidates(ctx context.Context, old *tableSet, load string) (kept []candidate, err error) {
	readsAll := w.req.Collections == nil
	var defaults scope
	if readsAll {
		defaults = scope{publication: w.givenPublication, allSchemas: old.AllSchemas}
	}
	dir, err := w.db.directory(ctx, defaults)
	if err != nil {
		return nil, err
	}
	hidden, err := w.findHidden(ctx, dir)
	if err != nil {
		return nil, err
	}
	var list []candidate
	add := func(name string) *candidate {
		name, relation, err := dir.resolve(name)
		i := slices.IndexFunc(list, func(c candidate) bool { return c.name == name })
		if i < 0 {
			i = len(list)
			list = append(list, candidate{name: name, relation: relation, ambiguity: err})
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
	for _, c := range list {
		if c.applyHidden(w.req.Exclude, hidden) {
			kept = append(kept, c)
		}
	}
	slices.SortFunc(kept, func(a, b candidate) int { return strings.Compare(a.name, b.name) })
	return kept, nil
}

// admission decides, in one sync, which of the candidates the feed carries.
//
// A task cannot go on without a table that it names, or that its lookups already
// depend on. Any other table that cannot be followed is left out, so that somebody's
// scratch table, or an id in one document, does not hold up the rest.
type admission struct {
	w   *watcher
	old *tableSet
	// published is what a publication that the user gave holds.
	published []publishedTable

	tableSet
	// leftOut has the reason for each table that transforms should read and cannot.
	leftOut map[string]string
}

// admitTables returns the tables that the feed should carry now.
func (w *watcher) admitTables(ctx context.Context, old *tableSet, load string) (*admission, error) {
	candidates, err := w.candidates(ctx, old, load)
	if err != nil {
		return nil, err
	}
	var oids []uint32
	for _, c := range candidates {
		oids = append(oids, c.relation.OID)
	}
	publication := ""
	if w.publication != nil {
		publication = w.publication.name
	}
	found, err := w.db.describe(ctx, oids, publication)
	if err != nil {
		return nil, err
	}
	a := &admission{w: w, old: old, leftOut: map[string]string{}}
	// Listing a publication waits for migrations of its tables, so it is done only if a table may be left out.
	undecided := func(c candidate) bool { return a.isOptional(c) && c.relation.OID != 0 }
	if w.publication != nil && !w.publication.isOwn() && slices.ContainsFunc(candidates, undecided) {
		if a.published, err = w.publication.tables(ctx); err != nil {
			return nil, err
		}
	}
	for _, c := range candidates {
		if clash := a.caseClash(c, candidates); clash != nil {
			if w.req.Collections != nil {
				return nil, etl.Permanent(clash)
			}
			a.leftOut[c.name] = clash.Error()
			continue
		}
		if err := a.admit(ctx, c, new(found[c.relation.OID])); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// isOptional reports whether the task can go on without a table.
func (a *admission) isOptional(c candidate) bool {
	was := a.old.find(c.name)
	return !a.w.isNamed(c.name) && (c.read || was == nil || was.OID == 0)
}

// caseClash fails if another table has c's name, apart from case. The one that the feed had before stays, or else the first.
func (a *admission) caseClash(c candidate, all []candidate) error {
	had := a.old.find(c.name)
	if had != nil && had.Name != c.name && slices.ContainsFunc(all, func(other candidate) bool { return other.name == had.Name }) {
		return caseClash(had.Name, c.name)
	}
	if twin := a.find(c.name); twin != nil && twin.OID != c.relation.OID {
		return caseClash(twin.Name, c.name)
	}
	return nil
}

// admit makes a table of a candidate, or leaves it out, or fails if the task cannot go on without it.
func (a *admission) admit(ctx context.Context, c candidate, d *described) error {
	w := a.w
	was := cmp.Or(a.old.find(c.name), new(table))
	followed := was.OID != 0
	t := &table{Name: c.name, definition: d.definition, FormerKey: was.FormerKey, Stale: was.Stale}
	t.exclude(c.excluded)
	optional := a.isOptional(c)

	refusal := c.ambiguity
	if d.OID != 0 {
		unidentified := d.identify(t)
		if unidentified != nil && w.publication != nil {
			// The application's updates come first. Once the table is mended, it is scanned anew.
			if err := w.publication.remove(ctx, d); err != nil {
				return err
			}
		}
		exposed := t.checkExcludedKey()
		if exposed != nil && (!w.started() || slices.Equal(was.Key, t.Key)) && c.read {
			return etl.Permanent(exposed) // The fault is in the task's settings, and not in a migration.
		}
		// A new partition logs nothing until it is told to, and must not be published before that.
		t.ByPartition = t.Keyless && t.Partitioned && w.givenPublication == ""
		refusal = cmp.Or(d.refusal(), unidentified, exposed, a.otherRefusal(c, t, d, optional))
	} else if w.isNamed(c.name) {
		refusal = cmp.Or(refusal, fmt.Errorf("%w: there is no table %q on the search path", etl.ErrNotFound, c.name))
	}
	if followed && (refusal != nil || !slices.Equal(was.Key, t.Key)) {
		t.FormerKey = was.Key
	}

	switch {
	case refusal == nil:
		a.Tables = append(a.Tables, t)
		return nil
	case !optional && followed:
		return refusal // which is not permanent, since a migration may be under way
	case !optional:
		return etl.Permanent(refusal)
	}
	if c.read {
		a.leftOut[c.name] = refusal.Error()
	}
	if paused := followed || was.Paused; paused || c.loaded {
		a.Tables = append(a.Tables, &table{Name: c.name, FormerKey: t.FormerKey, Stale: t.Stale, Refusal: refusal.Error(), Paused: paused})
	}
	return nil
}

// otherRefusal says why this task cannot use a table that the server could replicate.
func (a *admission) otherRefusal(c candidate, t *table, d *described, optional bool) error {
	if t.Keyless && !c.read {
		return fmt.Errorf("table %s has no key to load its rows by; give it a primary key", t.Name)
	}
	if optional && a.w.publication != nil {
		return a.w.publication.refusal(a.published, t, d)
	}
	return nil
}
