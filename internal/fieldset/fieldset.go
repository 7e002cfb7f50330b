// Package fieldset keeps track of which fields of a loaded document were read.
//
// A dependant needs a refresh only if a field that it read has changed. So a load
// is recorded under a hash of just those fields. To tell later whether that hash
// still holds, the task hashes each changed document in the same way, once for every
// set of fields that is in use for its collection. The [Registry] lists those sets.
//
// Hashes made with different sets differ. A set that the registry has lost, or has
// not got yet, can therefore cause a needless refresh, but never a missed one.
package fieldset

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/tape"
)

// Set is some names of top-level fields. A nil Set stands for all fields. The sets
// that grow from one [Empty] are for one goroutine. They remember what they grew
// into, so that reading the same fields of another document allocates nothing.
type Set struct {
	names []string // sorted
	next  map[string]*Set
	spare *int // how many more sets may grow from the empty one
	// registered is the last collection that the registry has taken the set for.
	registered *string
}

// These limits are met only where the names come from the data.
const maxSets, maxNames = 4096, 64

// Empty returns a set without names.
func Empty() *Set { return &Set{spare: new(maxSets)} }

// With returns the set that also has name.
func (s *Set) With(name string) *Set {
	if s == nil {
		return nil
	}
	if next := s.next[name]; next != nil {
		return next
	}
	at, found := slices.BinarySearch(s.names, name)
	if found {
		return s
	}
	if *s.spare == 0 || len(s.names) == maxNames {
		return nil
	}
	*s.spare--
	name = strings.Clone(name)
	if s.next == nil {
		s.next = map[string]*Set{}
	}
	s.next[name] = &Set{names: slices.Insert(slices.Clone(s.names), at, name), spare: s.spare}
	return s.next[name]
}

// Hash hashes a document's collection and id, and the values and types of these of its fields, in any case.
func (s *Set) Hash(collection, id string, root tape.Node) uint64 {
	return hash(s.names, collection, id, root)
}

func hash(names []string, collection, id string, root tape.Node) uint64 {
	sum := xxh3.HashStringSeed(id, xxh3.HashString(collection))
	for _, name := range names {
		sum = xxh3.HashStringSeed(name, sum)
	}
	member := root.Children()
	for member.Next() {
		key := member.Key()
		// A Go struct takes its fields in any case.
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, key) }) {
			sum = xxh3.HashStringSeed(member.Raw(), xxh3.HashStringSeed(key, sum^member.TypeSum()))
		}
	}
	return sum
}

// Stored is the sets in use, by collection, the newest last.
type Stored map[string][][]string

// A session may add maxAdded sets to a collection. The rest of maxKept is for those of earlier sessions.
const maxAdded, maxKept = 32, 64

// Registry lists the sets in use. It is safe for concurrent use.
type Registry struct {
	mu    sync.RWMutex
	sets  Stored // replaced, never changed
	added map[string]int
}

// NewRegistry returns a registry that starts with the sets of earlier sessions.
func NewRegistry(stored Stored) *Registry { return &Registry{sets: stored, added: map[string]int{}} }

// Stored returns the sets, which the caller must not change.
func (r *Registry) Stored() Stored {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.sets
}

// Add notes that a set is in use for a collection. It reports false for the set
// of all fields, and if there are too many. The whole document must be hashed then.
func (r *Registry) Add(collection string, s *Set) bool {
	if s == nil {
		return false
	}
	if s.registered != nil && *s.registered == collection {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.sets[collection]
	if !slices.ContainsFunc(known, func(names []string) bool { return slices.Equal(names, s.names) }) {
		if r.added[collection] == maxAdded {
			return false
		}
		r.added[collection]++
		sets := Stored{}
		maps.Copy(sets, r.sets)
		sets[collection] = append(slices.Clone(known[max(len(known)+1-maxKept, 0):]), s.names)
		r.sets = sets
	}
	s.registered = &collection
	return true
}

// Hashes returns a document's hash for each set in use for its collection, or for any
// if that is empty. It calls root only if there are sets, and returns none if that fails.
func (r *Registry) Hashes(collection, id string, root func() (tape.Node, error)) (hashes []uint64) {
	stored := r.Stored()
	if len(stored) == 0 || collection != "" && stored[collection] == nil {
		return nil
	}
	body, err := root()
	if err != nil {
		return nil
	}
	if collection != "" {
		stored = Stored{collection: stored[collection]}
	}
	for collection, sets := range stored {
		for _, names := range sets {
			hashes = append(hashes, hash(names, collection, id, body))
		}
	}
	return hashes
}
