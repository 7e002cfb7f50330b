package tracker

import "github.com/etl/etl/internal/state"

type selectorKind int

const (
	mainFeed selectorKind = iota
	rescan
	deferred
	job
)

// Selector says which transforms the changes of one stream are for.
type Selector struct {
	// Only is the one transform concerned, or nil on the main feed.
	Only *Transform
	// Respelling is set while a job only reads a table's documents again, so that their rows are not counted twice.
	Respelling bool

	kind    selectorKind
	resumed bool // a rescan that an earlier session began
	// rebuilds are the transforms' own when the stream began. Workers read them while the session ends a rebuild.
	rebuilds map[*Transform]*state.Rebuild
}

func (tr *Tracker) selector(kind selectorKind, only *Transform) *Selector {
	s := &Selector{Only: only, kind: kind, rebuilds: map[*Transform]*state.Rebuild{}}
	for _, t := range tr.Transforms {
		s.rebuilds[t] = t.Rebuild
	}
	return s
}

// MainFeed returns the selector of the main feed.
func (tr *Tracker) MainFeed() *Selector { return tr.selector(mainFeed, nil) }

// Reads reports whether a transform takes the changes of a collection. It is safe for concurrent use.
func (s *Selector) Reads(t *Transform, collection string) bool {
	switch {
	case !s.covers(t):
		return false
	case s.kind == job:
		return true
	case s.kind == rescan:
		return t.Wants(collection) && !s.rebuilds[t].Keep.Has(collection)
	}
	return t.Wants(collection) && !s.rebuilds[t].Rescans(collection)
}

// covers reports whether the stream's changes are, for a transform, the next ones in order.
func (s *Selector) covers(t *Transform) bool { return s.Only == t || s.Only == nil && !t.Disabled }

// displaces reports whether a change in a collection ends a transform's rows for that id, since it does not get the change.
func (s *Selector) displaces(t *Transform, collection string) bool {
	if !s.covers(t) {
		return false
	}
	// In a rescan the collections that it leaves out are up to date, and a
	// rebuild of everything will put or sweep the document itself.
	if s.kind == rescan || t.Rebuild != nil && len(t.Rebuild.Keep) == 0 {
		return !t.Wants(collection)
	}
	return !s.Reads(t, collection)
}
