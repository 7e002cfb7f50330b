package mongo

import (
	"bytes"
	"cmp"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl/internal/bsonjson"
)

// moment says which version of the data a query reads. It sees only what a
// majority has, so a rollback never reaches the output. The zero value is for a
// query in a transaction, which has a moment of its own.
type moment struct {
	at clusterTime
	// exact asks for the data as it was at that time, if the server still has that. Otherwise it is at least that new.
	exact bool
}

// run gives a find command its read concern and runs it. It clears m.exact when the server cannot serve that.
func (m *moment) run(find bson.D, send func(bson.D) error) error {
	if m.at == 0 {
		return send(find)
	}
	if m.exact {
		err := send(append(find, bson.E{Key: "readConcern", Value: bson.M{"level": "snapshot", "atClusterTime": m.at.timestamp()}}))
		if !hasCode(err, codeSnapshotTooOld, codeSnapshotUnavailable, codeStaleChunkHistory, codeInvalidOptions /* a capped collection */) {
			return err
		}
		m.exact = false
	}
	return send(append(find, bson.E{Key: "readConcern", Value: bson.M{"level": "majority", "afterClusterTime": m.at.timestamp()}}))
}

// findKeys visits copies of the documents that have these keys, of which there may be keysPerQuery.
func findKeys(ctx context.Context, db *database, collection string, keys []key, m moment, visit func(k key, doc []byte) bool) error {
	find := bson.D{{Key: "find", Value: collection}, {Key: "filter", Value: filterByKeys(keys)}, {Key: "batchSize", Value: len(keys) + 1}}
	return m.run(find, func(find bson.D) error {
		return db.each(ctx, find, func(doc []byte) bool { return visit(keyOf(bsonjson.Field(doc, "_id")), bytes.Clone(doc)) })
	})
}

func filterByKeys(keys []key) bson.M {
	values := make([]bson.RawValue, len(keys))
	for i, k := range keys {
		values[i] = k.value()
	}
	return bson.M{"_id": bson.M{"$in": values}}
}

// pageSize limits the pages of a [pager].
type pageSize struct {
	bytes     int // what to aim for
	documents int // the most, unless it is 0
}

// pager reads a collection in order of _id. Each page is a query of its own, so
// there is no cursor to time out, however slow the sink is.
type pager struct {
	db         *database
	collection string
	time       moment
	size       pageSize
	after      key // the last _id read
	limit      int // the number of documents like the last ones that fill a page
}

// next returns the next page, which is empty at the end.
func (p *pager) next(ctx context.Context) ([][]byte, error) {
	for _, selection := range p.selections() {
		docs, err := p.find(ctx, selection)
		if err != nil {
			return nil, err
		}
		if len(docs) == 0 {
			continue
		}
		total := 0
		for _, doc := range docs {
			total += len(doc)
		}
		p.after = keyOf(bsonjson.Field(docs[len(docs)-1], "_id"))
		p.limit = max(1, p.size.bytes/max(total/len(docs), 128))
		return docs, nil
	}
	return nil, nil
}

// selections returns the queries for the next page. Each is tried if those before it find nothing.
func (p *pager) selections() []bson.D {
	if p.after == nil {
		return []bson.D{nil}
	}
	after := p.after.value()
	if after.Type == bson.TypeMaxKey {
		return nil
	}
	filter := func(condition bson.M) bson.E { return bson.E{Key: "filter", Value: condition} }
	if len(p.after) > maxKeyBytes {
		// A command may have no room for this _id twice. An expression is slower, but needs it once.
		return []bson.D{{filter(bson.M{"$expr": bson.M{"$gt": bson.A{"$_id", bson.M{"$literal": after}}}})}}
	}
	// A bound on the index takes in every later type of _id, where $gt would keep to one.
	bound := bson.E{Key: "min", Value: bson.M{"_id": after}}
	return []bson.D{
		{bound},
		// The bound is inclusive, and the next document may not have fitted into the reply beside the repeated one.
		{bound, filter(bson.M{"_id": bson.M{"$ne": after}})},
		// A bounded scan also stops short of the highest _id that there can be.
		{filter(bson.M{"_id": bson.MaxKey{}})},
	}
}

// find runs one query, and leaves out the _id that was read last.
func (p *pager) find(ctx context.Context, selection bson.D) ([][]byte, error) {
	const firstLimit = 256
	limit := cmp.Or(p.limit, firstLimit)
	if p.size.documents > 0 {
		limit = min(limit, p.size.documents)
	}
	if p.after != nil {
		limit++
	}
	find := bson.D{
		{Key: "find", Value: p.collection}, {Key: "hint", Value: bson.M{"_id": 1}}, {Key: "sort", Value: bson.M{"_id": 1}},
		{Key: "limit", Value: limit}, {Key: "batchSize", Value: limit}, {Key: "singleBatch", Value: true},
	}
	var reply bson.Raw
	err := p.time.run(append(find, selection...), func(find bson.D) (err error) {
		reply, err = p.db.command(ctx, p.db.Database, find)
		return err
	})
	if err != nil {
		return nil, err
	}
	docs := make([][]byte, 0, limit)
	e := bsonjson.Walk(bsonjson.Field(bsonjson.Field(reply, "cursor").Value, "firstBatch").Value)
	for e.Next() {
		docs = append(docs, e.Value().Value)
	}
	if e.Malformed {
		return nil, bsonjson.ErrMalformed
	}
	// In a sharded collection, each shard may have a document with that _id.
	for p.after != nil && len(docs) > 0 && keyOf(bsonjson.Field(docs[0], "_id")).text() == p.after.text() {
		docs = docs[1:]
	}
	return docs, nil
}
