package decode

import (
	"slices"
	"strings"
	"sync"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/exclude"
	"github.com/etl/etl/internal/tape"
)

// Unmatched keeps the exclusions that nothing has matched yet. Files have no list of their fields,
// so a misspelt one shows only once all records are read. It is safe for concurrent use.
type Unmatched struct {
	mu   sync.Mutex
	left etl.Exclusions
}

// NewUnmatched returns nil, which ignores all calls, if there are no exclusions.
func NewUnmatched(exclusions etl.Exclusions) *Unmatched {
	if len(exclusions) == 0 {
		return nil
	}
	return &Unmatched{left: slices.Clone(exclusions)}
}

// Note drops the exclusions of a collection as a whole, and those of its fields that has accepts.
func (u *Unmatched) Note(collection string, has func(exclude.Paths) bool) {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.left = slices.DeleteFunc(u.left, func(name string) bool {
		fields := etl.Exclusions{name}.Fields(collection)
		return strings.EqualFold(name, collection) || len(fields) > 0 && has(fields)
	})
}

func (u *Unmatched) noteDocument(collection string, root tape.Node) {
	u.Note(collection, func(paths exclude.Paths) bool {
		_, removed := paths.Append(nil, root)
		return removed
	})
}

// Take returns what is left, once.
func (u *Unmatched) Take() (left []string) {
	if u == nil {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	left, u.left = u.left, nil
	return left
}
