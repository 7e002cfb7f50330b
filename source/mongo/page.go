package mongo

import (
	"bytes"
	"cmp"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// pager reads a collection in order of _id. Each page is a query of its own, so
// there is no cursor to time out, however slow the sink is.
type pager struct {
	db         *mongo.Database
	collection string
	after      key // the last _id read
	// at is the time that pages are read at, while exact is set and the server
	// still has that snapshot. Otherwise they are at least that new.
	at    clusterTime
	exact bool

	pageBytes int // what to aim for
	most      int // documents in a page, if not 0
	limit     int
}

// next returns the next page, which is empty at the end.
func (p *pager) next(ctx context.Context) ([][]byte, error) {
	var bound bson.D
	if p.after != nil {
		if p.after.value().Type == bson.TypeMaxKey {
			return nil, nil
		}
		// A bound on the index takes in every later type of _id, where $gt would keep to one.
		bound = bson.D{{Key: "min", Value: bson.M{"_id": p.after.value()}}}
	}
	docs, err := p.find(ctx, bound)
	if err == nil && len(docs) == 0 && p.after != nil {
		// The bound is inclusive, and the next document may not have fitted into the reply beside the repeated one.
		docs, err = p.find(ctx, append(bound, bson.E{Key: "filter", Value: bson.M{"_id": bson.M{"$ne": p.after.value()}}}))
		if err == nil && len(docs) == 0 {
			// A bounded scan also stops short of the highest _id that there can be.
			docs, err = p.find(ctx, bson.D{{Key: "filter", Value: bson.M{"_id": bson.MaxKey{}}}})
		}
	}
	if err != nil || len(docs) == 0 {
		return nil, err
	}
	total := 0
	for _, doc := range docs {
		total += len(doc)
	}
	p.after, p.limit = keyOf(field(docs[len(docs)-1], "_id")), max(1, p.pageBytes/max(total/len(docs), 128))
	return docs, nil
}

// find runs one query, and leaves out the document that was read last.
func (p *pager) find(ctx context.Context, selection bson.D) ([][]byte, error) {
	const firstLimit = 256
	limit := cmp.Or(p.limit, firstLimit)
	if p.most > 0 {
		limit = min(limit, p.most)
	}
	if p.after != nil {
		limit++
	}
	concern := bson.M{"level": "majority", "afterClusterTime": p.at.timestamp()}
	if p.exact {
		concern = bson.M{"level": "snapshot", "atClusterTime": p.at.timestamp()}
	}
	command := bson.D{
		{Key: "find", Value: p.collection}, {Key: "hint", Value: bson.M{"_id": 1}}, {Key: "sort", Value: bson.M{"_id": 1}},
		{Key: "limit", Value: limit}, {Key: "batchSize", Value: limit}, {Key: "singleBatch", Value: true}, {Key: "readConcern", Value: concern},
	}
	reply, err := p.db.RunCommand(ctx, append(command, selection...)).Raw()
	if p.exact && hasCode(err, codeSnapshotTooOld, codeSnapshotUnavailable, codeInvalidOptions /* a capped collection */) {
		p.exact = false
		return p.find(ctx, selection)
	}
	if err != nil {
		return nil, err
	}
	docs := make([][]byte, 0, limit)
	e := walk(field(field(reply, "cursor").Value, "firstBatch").Value)
	for e.next() {
		docs = append(docs, e.value().Value)
	}
	if e.malformed {
		return nil, errMalformed
	}
	if len(docs) > 0 && bytes.Equal(keyOf(field(docs[0], "_id")), p.after) {
		return docs[1:], nil
	}
	return docs, nil
}
