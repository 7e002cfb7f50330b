package mongo

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// followable reports whether a change stream could report a collection of this name.
func followable(name string) bool {
	return name != "" && len(name) <= 255 && utf8.ValidString(name) && !strings.ContainsAny(name, "$\x00") && !strings.HasPrefix(name, "system.")
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

type collection struct {
	Name, Type string
}

// check refuses views and time series, whose changes no stream reports.
func (c collection) check() error {
	if c.Type == "collection" {
		return nil
	}
	return etl.Permanent(fmt.Errorf("%q is of the type %s, which has no change stream: use an ordinary collection", c.Name, c.Type))
}

// readCatalog returns the database's collections in order of name.
func readCatalog(ctx context.Context, db *mongo.Database) (all []collection, err error) {
	cursor, err := db.ListCollections(ctx, bson.D{}, options.ListCollections().SetNameOnly(true))
	if err != nil {
		return nil, err
	}
	if err := cursor.All(ctx, &all); err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b collection) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(all, func(c collection) bool { return !followable(c.Name) }), nil
}

// loadedKey holds, as a JSON array, the collections that lookups have asked about.
const loadedKey = "loaded"

// maxPattern bounds the stream's filter. Past it, the stream carries the whole database.
const maxPattern = 8 << 10

// scope is the collections that the stream must carry: those that transforms
// read, and those that lookups have ever asked about.
type scope struct {
	read  []string  // nil means all
	state etl.Store // nil for a rescan, which has no stream

	mu     sync.Mutex
	loaded []string
}

// add puts a collection in the scope for good, before anything is read from it.
func (s *scope) add(ctx context.Context, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == nil || containsFold(s.loaded, name) || len(anyOf(s.loaded)) > maxPattern {
		return nil
	}
	loaded := append(slices.Clip(s.loaded), strings.Clone(name))
	if err := kv.PutJSON(ctx, s.state, loadedKey, loaded); err != nil {
		return err
	}
	s.loaded = loaded
	return nil
}

// names returns the collections, or nil for all. The list only ever grows, or becomes nil.
func (s *scope) names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := slices.Clone(s.read)
	for _, name := range s.loaded {
		if !containsFold(names, name) {
			names = append(names, name)
		}
	}
	if s.read == nil || len(anyOf(names)) > maxPattern || len(anyOf(s.loaded)) > maxPattern {
		return nil
	}
	return names
}

// anyOf returns a pattern that matches just these names.
func anyOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	return "^(?:" + strings.Join(quoted, "|") + ")$"
}
