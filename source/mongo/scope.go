package mongo

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
)

// maxPattern bounds the stream's filter. Past it, the stream carries the whole database.
const maxPattern = 8 << 10

// scope is what the change stream and lookups must agree on: the collections that
// the stream carries, and how far it has been read. It is safe for concurrent use.
type scope struct {
	read   []string // by transforms; nil means all
	loaded *cdc.Loaded
	// excluded are never read, whatever the other lists say.
	excluded etl.Exclusions
	seen     atomic.Uint64 // the latest clusterTime that the feed has seen
}

// add puts a collection in the scope for good. A lookup does so before it reads anything.
func (s *scope) add(ctx context.Context, name string) error {
	loaded := s.loaded.Names()
	if containsFold(loaded, name) || len(anyOf(loaded)) > maxPattern {
		return nil
	}
	return s.loaded.Add(ctx, name)
}

// names returns the collections, or nil for all. The list only ever grows, or becomes nil.
func (s *scope) names() []string {
	names := slices.Concat(s.read, s.loaded.Names())
	if s.read == nil || len(anyOf(names)) > maxPattern {
		return nil
	}
	return names
}

// filter returns the condition on a collection's name for a stream that carries names, where nil means all. It is empty if any name will do.
func (s *scope) filter(names []string) bson.M {
	condition := bson.M{}
	if names != nil {
		condition["$in"] = bson.A{bson.Regex{Pattern: anyOf(names), Options: "i"}}
	}
	// The entries that name fields match no collection, which does no harm.
	if pattern := anyOf(s.excluded); len(s.excluded) > 0 && len(pattern) <= maxPattern {
		condition["$not"] = bson.Regex{Pattern: pattern, Options: "i"}
	}
	return condition
}

// advance notes that the feed has seen a time. Only the feed's own goroutine calls it.
func (s *scope) advance(t clusterTime) { s.seen.Store(max(s.seen.Load(), uint64(t))) }

// newest returns a moment that is no older than anything the feed has seen, even after a failover.
func (s *scope) newest() moment { return moment{at: clusterTime(s.seen.Load())} }

// anyOf returns a pattern that matches just these names.
func anyOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	return "^(?:" + strings.Join(quoted, "|") + ")$"
}
