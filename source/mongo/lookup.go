package mongo

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
)

// find visits copies of the documents that have these keys, each with its key as text.
func (f *feed) find(ctx context.Context, collection string, keys []key, visit func(name string, doc []byte) bool) error {
	values := make([]bson.RawValue, len(keys))
	for i, k := range keys {
		values[i] = k.value()
	}
	cursor, err := f.db.Collection(collection).Find(ctx, bson.M{"_id": bson.M{"$in": values}}, options.Find().SetBatchSize(int32(len(keys)+1)))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		if !visit(string(appendKey(nil, field(cursor.Current, "_id"))), bytes.Clone(cursor.Current)) {
			break
		}
	}
	return cursor.Err()
}

// findLatest is find, no older than anything the feed has seen, even after a failover.
func (f *feed) findLatest(ctx context.Context, collection string, keys []key, visit func(name string, doc []byte) bool) error {
	return f.db.Client().UseSession(ctx, func(ctx context.Context) error {
		if err := mongo.SessionFromContext(ctx).AdvanceOperationTime(clusterTime(f.newest.Load()).timestamp()); err != nil {
			return err
		}
		return f.find(ctx, collection, keys, visit)
	})
}

// Lookup implements [etl.Lookuper].
func (f *feed) Lookup(ctx context.Context, ids []string) ([]*etl.Document, error) {
	asked := map[string][]int{} // by collection, as the ids spell it
	for i, id := range ids {
		if name, _, ok := splitID(id); ok {
			asked[name] = append(asked[name], i)
		}
	}
	docs := make([]*etl.Document, len(ids))
	for name, indexes := range asked {
		for part := range slices.Chunk(indexes, keysPerQuery/2) {
			if err := f.lookUp(ctx, name, ids, part, docs); err != nil {
				return nil, explain(fmt.Errorf("look up in %s: %w", name, err))
			}
		}
	}
	return docs, nil
}

// lookUp sets docs[i] for each i in part. Those ids are all in one collection.
func (f *feed) lookUp(ctx context.Context, name string, ids []string, part []int, docs []*etl.Document) error {
	if err := f.scope.add(ctx, name); err != nil {
		return err
	}
	shelf, err := f.lookups.shelf(ctx, f, name)
	if shelf == nil {
		return err
	}
	// A key stands for itself or, failing that, for its quoted form.
	spellings := func(i int) [2]string {
		_, rest, _ := strings.Cut(ids[i], "/")
		return [2]string{rest, `"` + rest + `"`}
	}
	found := map[string][]byte{}
	var keys []key
	for _, i := range part {
		names := spellings(i)
		if doc, name, known := f.lookups.get(shelf, names); known {
			found[name] = doc
			continue
		}
		for _, name := range names {
			if k := parseKey(name); k != nil {
				keys = append(keys, k)
			}
		}
	}
	if len(keys) > 0 {
		err := f.findLatest(ctx, shelf.name, keys, func(name string, doc []byte) bool {
			found[name] = doc
			return true
		})
		if err == nil {
			err = f.lookups.readAhead(ctx, f, shelf)
		}
		if err != nil {
			return err
		}
	}
	var e encoder
	for _, i := range part {
		for _, name := range spellings(i) {
			if doc := found[name]; doc != nil && docs[i] == nil {
				var c etl.Change
				e.identify(&c, shelf.name, field(doc, "_id"))
				e.fill(&c, doc, "", clusterTime(f.newest.Load()).wall())
				docs[i] = &c.Document
			}
		}
	}
	return nil
}
