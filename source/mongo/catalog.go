package mongo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bsonjson"
)

// followable reports whether a change stream could report a collection of this name.
func followable(name string) bool {
	return name != "" && len(name) <= 255 && utf8.ValidString(name) && !strings.ContainsAny(name, "$\x00") && !strings.HasPrefix(name, "system.")
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// includes is containsFold for a list in which nil means all.
func includes(names []string, name string) bool { return names == nil || containsFold(names, name) }

type collection struct {
	name, kind string
}

// check refuses views and time series, whose changes no stream reports.
func (c collection) check() error {
	if c.kind == "collection" {
		return nil
	}
	return fmt.Errorf("%q is of the type %s, which has no change stream: use an ordinary collection", c.name, c.kind)
}

// catalog is the database's collections, in order of name.
type catalog []collection

func readCatalog(ctx context.Context, db *database) (all catalog, err error) {
	err = db.each(ctx, bson.D{{Key: "listCollections", Value: 1}, {Key: "nameOnly", Value: true}}, func(doc []byte) bool {
		if name := bsonjson.Text(bsonjson.Field(doc, "name")); followable(name) {
			all = append(all, collection{strings.Clone(name), strings.Clone(bsonjson.Text(bsonjson.Field(doc, "type")))})
		}
		return true
	})
	slices.SortFunc(all, func(a, b collection) int { return strings.Compare(a.name, b.name) })
	return all, err
}

// find returns the collection with this name, or else one that differs from it in case.
func (all catalog) find(name string) (collection, bool) {
	i := slices.IndexFunc(all, func(c collection) bool { return c.name == name })
	if i < 0 {
		i = slices.IndexFunc(all, func(c collection) bool { return strings.EqualFold(c.name, name) })
	}
	if i < 0 {
		return collection{}, false
	}
	return all[i], true
}

// scannable returns the ordinary collections that have one of the names, where nil means all, and are not excluded.
func (all catalog) scannable(names []string, excluded etl.Exclusions) catalog {
	return slices.DeleteFunc(slices.Clone(all), func(c collection) bool {
		return c.check() != nil || !includes(names, c.name) || excluded.Collection(c.name)
	})
}

// names returns the names for a scan, which takes those that differ only in case as one.
func (all catalog) names() (names []string) {
	for _, c := range all {
		if !containsFold(names, c.name) {
			names = append(names, c.name)
		}
	}
	return names
}
