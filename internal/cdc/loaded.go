package cdc

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// loadedKey is the state key that holds the names, as a JSON array.
const loadedKey = "loaded"

// Loaded is the set of collections that lookups have asked for. The log must go
// on carrying their changes, even after a restart in which nothing loads them,
// because rows made from their documents are waiting to be refreshed.
//
// A driver adds to the set in [Finder.Watch]. Names come from data, so the driver
// must bound those that no collection has. It is safe for concurrent use.
type Loaded struct {
	state etl.Store // nil in a rescan, which saves nothing

	mu    sync.Mutex
	names []string
}

// OpenLoaded returns the set of a feed. A feed without a position starts with an
// empty one, since the task transforms its documents anew.
func OpenLoaded(ctx context.Context, req *etl.Request) (*Loaded, error) {
	if req.Rescan {
		return new(Loaded), nil
	}
	l := &Loaded{state: req.State}
	found, err := kv.GetJSON(ctx, l.state, loadedKey, &l.names)
	if err != nil {
		return nil, err
	}
	if found && req.From == nil {
		l.names = nil
		return l, kv.Put(ctx, l.state, loadedKey, nil)
	}
	return l, nil
}

// Names returns the names in the order in which they were added. The caller must not change them.
func (l *Loaded) Names() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.names)
}

// Add saves a name, unless the set has exactly that one.
func (l *Loaded) Add(ctx context.Context, name string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.names, name) {
		return nil
	}
	names := append(slices.Clip(l.names), strings.Clone(name))
	if l.state != nil {
		if err := kv.PutJSON(ctx, l.state, loadedKey, names); err != nil {
			return err
		}
	}
	l.names = names
	return nil
}
