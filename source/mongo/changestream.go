package mongo

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl/internal/bsonjson"
)

// changeStream reads the database's change events, one answer of the server at a time.
type changeStream struct {
	db        *database
	cursor    *mongo.ChangeStream
	comment   string // marks this stream's requests on the server
	batchSize int
	opening   bool // the next answer is the one to the request that opened the stream

	// These are reused for each answer.
	buffer []byte
	events []event
}

// answer is what one request got. It is valid until the next.
type answer struct {
	events []event
	// end has no operation. Its token resumes the stream after this answer, and
	// moves on even while the watched collections are quiet.
	end event
	// full means that the answer was cut short, so more is waiting.
	full bool
	// waited means that the server had nothing, and waited in vain for more.
	waited bool
	// closed means that the server has ended the stream, as it does when the database is dropped.
	closed bool
	// reconnected means that the client lost the stream and opened another, perhaps on another server.
	reconnected bool
}

// event is a change event.
type event struct {
	operation, token string
	time             clusterTime
	// through is the time up to which the stream has given every event, once it has given this one.
	through       clusterTime
	modified      time.Time
	from, to      namespace
	id            bson.RawValue
	doc           []byte
	inTransaction bool
}

type namespace struct{ database, collection string }

// maxTokenBytes leaves out the events of a document whose _id is over about 1 MiB,
// which a token holds in hex. Such an event could pass 16 MiB, and so end the stream
// for good. The document has no rows anyway; see maxKeyBytes.
const maxTokenBytes = 2 << 20

// tokenBytes is the expression for the size of an event's token.
func tokenBytes() bson.M { return bson.M{"$strLenBytes": "$_id._data"} }

func openChangeStream(ctx context.Context, db *database, opts *options.ChangeStreamOptionsBuilder, batchSize int, stages ...bson.M) (*changeStream, error) {
	s := &changeStream{db: db, comment: "etl " + rand.Text(), batchSize: batchSize, opening: true}
	opts.SetComment(s.comment).SetBatchSize(int32(batchSize))
	deliverable := bson.M{"$redact": bson.M{"$cond": bson.A{bson.M{"$lt": bson.A{tokenBytes(), maxTokenBytes}}, "$$KEEP", "$$PRUNE"}}}
	err := db.longCall(ctx, s.comment, func(ctx context.Context) (err error) {
		s.cursor, err = db.Watch(ctx, append(stages, deliverable), opts)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *changeStream) close() { closeQuickly(s.cursor.Close) }

// read returns the server's next answer. After an error the stream must be closed.
func (s *changeStream) read(ctx context.Context) (answer, error) {
	s.buffer, s.events = s.buffer[:0], s.events[:0]
	cursorID := s.cursor.ID()
	err := s.db.longCall(ctx, s.comment, func(ctx context.Context) error {
		for more := true; more && s.cursor.TryNext(ctx); more = s.cursor.RemainingBatchLength() > 0 {
			start := len(s.buffer)
			s.buffer = append(s.buffer, s.cursor.Current...)
			s.events = append(s.events, parseEvent(s.buffer[start:]))
		}
		return s.cursor.Err()
	})
	if err != nil {
		return answer{}, err
	}
	a := answer{events: s.events, closed: s.cursor.ID() == 0}
	a.reconnected = !a.closed && s.cursor.ID() != cursorID
	a.full = len(s.events) >= s.batchSize || len(s.buffer) > 8<<20
	a.waited = len(s.events) == 0 && !s.opening && !a.reconnected
	s.opening = false

	a.end.token = strings.Clone(bsonjson.Text(bsonjson.Field(s.cursor.ResumeToken(), "_data")))
	if a.end.time, err = tokenTime(a.end.token); err != nil {
		return answer{}, err
	}
	// Events at the token's time may still follow, unless the server has just waited for
	// them. A router may hold back one shard's events until the others have passed their time.
	a.end.through = a.end.time - 1
	if a.waited && !s.db.sharded {
		a.end.through = a.end.time
	}
	return a, nil
}

func parseEvent(raw []byte) (ev event) {
	for e := bsonjson.Walk(raw); e.Next(); {
		switch v := e.Value(); string(e.Name()) {
		case "_id":
			ev.token = bsonjson.Text(bsonjson.Field(v.Value, "_data"))
		case "operationType":
			ev.operation = bsonjson.Text(v)
		case "clusterTime":
			ev.time = timeOf(v)
		case "wallTime":
			millis, _ := v.DateTimeOK()
			ev.modified = time.UnixMilli(millis).UTC()
		case "ns":
			ev.from = namespaceOf(v)
		case "to":
			ev.to = namespaceOf(v)
		case "documentKey":
			ev.id = bsonjson.Field(v.Value, "_id")
		case "fullDocument":
			ev.doc, _ = v.DocumentOK()
		case "txnNumber":
			ev.inTransaction = true
		}
	}
	// The other events of a transaction have the same time.
	ev.through = ev.time - 1
	return ev
}

func namespaceOf(v bson.RawValue) namespace {
	return namespace{bsonjson.Text(bsonjson.Field(v.Value, "db")), bsonjson.Text(bsonjson.Field(v.Value, "coll"))}
}

func (e *event) replacesCollection() bool { return e.operation == "drop" || e.operation == "rename" }
