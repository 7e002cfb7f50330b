package mongo

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/etl/etl"
)

// Delete implements [etl.Deleter].
func (f *feed) Delete(ctx context.Context, docs []etl.Document) error {
	byCollection := map[string][]etl.Document{}
	for _, doc := range docs {
		if name, _, ok := splitID(doc.ID); ok {
			byCollection[name] = append(byCollection[name], doc)
		}
	}
	session, err := f.db.Client().StartSession()
	if err != nil {
		return explain(err)
	}
	defer session.EndSession(ctx)
	// A write between the read and the delete makes the transaction start over.
	opts := options.Transaction().SetReadConcern(readconcern.Snapshot()).SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary())
	for name, docs := range byCollection {
		for part := range slices.Chunk(docs, keysPerQuery) {
			if _, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, f.deleteUnchanged(ctx, name, part) }, opts); err != nil {
				return explain(fmt.Errorf("delete from %s: %w", name, err))
			}
		}
	}
	return nil
}

func (f *feed) deleteUnchanged(ctx context.Context, collection string, docs []etl.Document) error {
	var keys []key
	revisions := map[string][]string{}
	for _, doc := range docs {
		_, name, _ := strings.Cut(doc.ID, "/")
		if k := parseKey(name); k != nil {
			keys, revisions[name] = append(keys, k), append(revisions[name], doc.Revision)
		}
	}
	var unchanged []bson.RawValue
	err := f.find(ctx, collection, keys, func(name string, doc []byte) bool {
		if slices.ContainsFunc(revisions[name], func(revision string) bool { return hasContent(revision, doc) }) {
			unchanged = append(unchanged, keyOf(field(doc, "_id")).value())
		}
		return true
	})
	if err == nil && len(unchanged) > 0 {
		_, err = f.db.Collection(collection).DeleteMany(ctx, bson.M{"_id": bson.M{"$in": unchanged}})
	}
	return err
}
