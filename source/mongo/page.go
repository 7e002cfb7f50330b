package mongo

import (
	"bytes"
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
	docs, repeated, err := p.find(ctx, false)
	if err == nil && len(docs) == 0 && repeated {
		// The end, unless the next document did not fit into the reply beside the repeated one.
		docs, _, err = p.find(ctx, true)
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

func (p *pager) find(ctx context.Context, strict bool) (docs [][]byte, repeated bool, err error) {
	const firstLimit = 256
	limit := p.limit
	if limit == 0 {
		limit = firstLimit
	}
	if p.most > 0 {
		limit = min(limit, p.most)
	}
	concern := bson.M{"level": "majority", "afterClusterTime": p.at.timestamp()}
	if p.exact {
		concern = bson.M{"level": "snapshot", "atClusterTime": p.at.timestamp()}
	}
	command := bson.D{
		{Key: "find", Value: p.collection}, {Key: "hint", Value: bson.M{"_id": 1}}, {Key: "sort", Value: bson.M{"_id": 1}},
		{Key: "singleBatch", Value: true}, {Key: "readConcern", Value: concern},
	}
	if p.after != nil {
		// A bound on the index takes in every later type of _id, where $gt would keep to one. It is inclusive.
		command = append(command, bson.E{Key: "min", Value: bson.M{"_id": p.after.value()}})
		if strict {
			command = append(command, bson.E{Key: "filter", Value: bson.M{"_id": bson.M{"$ne": p.after.value()}}})
		} else {
			limit++
		}
	}
	reply, err := p.db.RunCommand(ctx, append(command, bson.E{Key: "limit", Value: limit}, bson.E{Key: "batchSize", Value: limit})).Raw()
	if p.exact && hasCode(err, codeSnapshotTooOld, codeSnapshotUnavailable, codeInvalidOptions /* a capped collection */) {
		p.exact = false
		return p.find(ctx, strict)
	}
	if err != nil {
		return nil, false, err
	}
	docs = make([][]byte, 0, limit)
	e := walk(field(field(reply, "cursor").Value, "firstBatch").Value)
	for e.next() {
		docs = append(docs, e.value.Value)
	}
	if e.malformed {
		return nil, false, errMalformed
	}
	if len(docs) > 0 && bytes.Equal(keyOf(field(docs[0], "_id")), p.after) {
		return docs[1:], true, nil
	}
	return docs, false, nil
}
