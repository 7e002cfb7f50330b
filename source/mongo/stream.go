package mongo

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
)

const (
	streamBatch = 2000
	// awaitTime is how long the server holds a request when there are no changes.
	// Only its empty answer proves that the feed has reached the latest write.
	awaitTime = 200 * time.Millisecond
)

// stream is the database's change stream, and the events read from it but not yet given.
type stream struct {
	cursor *mongo.ChangeStream
	names  []string // the scope that cursor was opened with
	fresh  bool     // cursor still holds the answer to its opening, which need not have waited
	full   bool     // the latest answer was cut short, so more is waiting
	window int      // how many updates to complete at once; it shrinks for large documents

	buffer      []byte // what events point into
	events, all []event
}

// event is a change event or, with no operation, the end of a server's answer.
type event struct {
	operation, token string
	time, through    clusterTime
	modified         time.Time
	from, to         namespace
	id               bson.RawValue
	doc              []byte
}

type namespace struct{ database, collection string }

func namespaceOf(v bson.RawValue) namespace {
	return namespace{text(field(v.Value, "db")), text(field(v.Value, "coll"))}
}

func parseEvent(raw []byte) (ev event) {
	for e := walk(raw); e.next(); {
		switch v := e.value(); string(e.name()) {
		case "_id":
			ev.token = text(field(v.Value, "_data"))
		case "operationType":
			ev.operation = text(v)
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
			ev.id = field(v.Value, "_id")
		case "fullDocument":
			ev.doc, _ = v.DocumentOK()
		}
	}
	// The other events of a transaction have the same time.
	ev.through = ev.time - 1
	return ev
}

func (s *stream) drained() bool { return len(s.events) == 0 && !s.full }

func (s *stream) close() {
	if s.cursor != nil {
		farewell(s.cursor.Close)
		s.cursor = nil
	}
}

func (f *feed) streamBatch() int { return min(cmp.Or(f.batchSize, streamBatch), streamBatch) }

// watch opens the stream at the feed's position.
func (f *feed) watch(ctx context.Context) (err error) {
	s := &f.stream
	s.close()
	opts := options.ChangeStream().SetFullDocument(options.WhenAvailable).SetBatchSize(int32(f.streamBatch())).SetMaxAwaitTime(awaitTime)
	if f.pos.Token == "" {
		opts.SetStartAtOperationTime(f.pos.Time.timestamp())
	} else {
		opts.SetStartAfter(bson.M{"_data": f.pos.Token})
	}
	var pipeline bson.A
	if s.names = f.scope.names(); s.names != nil {
		pattern := bson.Regex{Pattern: anyOf(s.names), Options: "i"}
		pipeline = append(pipeline, bson.M{"$match": bson.M{"$or": []bson.M{
			{"ns.coll": pattern},
			{"operationType": bson.M{"$in": bson.A{"rename", "invalidate"}}},
			// The server refuses a token whose event the filter hides, as after a collection left the task.
			{"clusterTime": f.pos.Time.timestamp()},
		}}})
	}
	// Beside the document, the description of an update could take an event past 16 MiB.
	pipeline = append(pipeline, bson.M{"$unset": "updateDescription"})
	s.cursor, err = f.db.Watch(ctx, pipeline, opts)
	s.fresh = true
	return err
}

// read gets the server's next answer into events, or leaves them empty to be called again.
func (f *feed) read(ctx context.Context) error {
	s := &f.stream
	if s.cursor == nil {
		if err := f.watch(ctx); err != nil {
			return err
		}
	}
	s.buffer, s.all = s.buffer[:0], s.all[:0]
	for more := true; more && s.cursor.TryNext(ctx); more = s.cursor.RemainingBatchLength() > 0 {
		start := len(s.buffer)
		s.buffer = append(s.buffer, s.cursor.Current...)
		s.all = append(s.all, parseEvent(s.buffer[start:]))
	}
	if err := s.cursor.Err(); err != nil {
		return err
	}
	// The token of the answer moves on while the watched collections are quiet.
	end := event{token: strings.Clone(text(field(s.cursor.ResumeToken(), "_data")))}
	var err error
	if end.time, err = tokenTime(end.token); err != nil {
		return err
	}
	if end.through = end.time - 1; len(s.all) == 0 && !s.fresh {
		end.through = end.time
	}
	s.fresh, s.full = false, len(s.all) >= f.streamBatch() || len(s.buffer) > 8<<20

	// A lookup widens the scope and then reads as of newest. So either it sees all
	// that this answer passed over, or the answer is asked for again with its collection.
	f.newest.Store(max(f.newest.Load(), uint64(end.time)))
	if len(f.scope.names()) != len(s.names) {
		s.close()
		return nil
	}
	if s.cursor.ID() == 0 {
		s.close() // dropping the database ends the stream, and it goes on after that token
	}
	s.all = append(s.all, end)
	s.events = s.all
	return nil
}

// follow gives the next events, and reports whether the position has moved.
func (f *feed) follow(ctx context.Context, changes []etl.Change) (_ []etl.Change, moved bool, err error) {
	s := &f.stream
	for len(s.events) == 0 {
		if err := f.read(ctx); err != nil {
			return nil, false, err
		}
	}
	// Without a token, the stream starts at a time whose writes the snapshot had.
	for f.pos.Token == "" && len(s.events) > 0 && s.events[0].time <= f.pos.Time {
		s.events = s.events[1:]
	}
	events, err := f.take(ctx)
	if err != nil || len(events) == 0 {
		return changes, false, err
	}
	s.events = s.events[len(events):]
	pos, from := &f.pos, f.pos
	for i := range events {
		e := &events[i]
		changes = f.appendChange(changes, e)
		f.through, pos.Through = max(f.through, e.through), max(pos.Through, e.through)
		if e.token != pos.Token {
			pos.Token, pos.Time, pos.Before = e.token, e.time, e.operation == ""
		}
	}
	pos.Token = strings.Clone(pos.Token) // the events' buffer is reused
	return changes, *pos != from, nil
}

func (e *event) replacesCollection() bool { return e.operation == "drop" || e.operation == "rename" }

// take returns the first events, up to a drop or rename, with the documents of their updates.
func (f *feed) take(ctx context.Context) ([]event, error) {
	s := &f.stream
	s.window = min(2*s.window+1, keysPerQuery)
	events := s.events
	updates := 0
	for i := range events {
		if events[i].needsDocument() {
			updates++
		}
		if updates > s.window {
			events = events[:i]
			break
		}
		if events[i].replacesCollection() {
			events = events[:i+1]
			break
		}
	}
	for updates > 0 {
		fits, err := f.completeUpdates(ctx, events)
		if fits || err != nil {
			return events, err
		}
		events, s.window = events[:len(events)/2], s.window/4
	}
	return events, nil
}

// needsDocument reports whether e is an update in a collection that keeps no post-images.
func (e *event) needsDocument() bool {
	return e.operation == "update" && e.doc == nil && len(e.id.Value) < maxKeyBytes
}

// completeUpdates reads the present version of updated documents, with one query
// for each collection. It gives up if they would take too much memory together.
//
// Only a document's last update gets it. One that has gone gets none, since its
// delete, or the drop or rename of its collection, is further on in the stream.
func (f *feed) completeUpdates(ctx context.Context, events []event) (fits bool, err error) {
	keys, last := map[string][]key{}, map[[2]string]*event{}
	for i := range events {
		if e := &events[i]; e.needsDocument() {
			keys[e.from.collection] = append(keys[e.from.collection], keyOf(e.id))
			last[[2]string{e.from.collection, string(appendKey(nil, e.id))}] = e
		}
	}
	docs, room := map[*event][]byte{}, 4*f.pageBytes
	for collection, keys := range keys {
		err := f.findLatest(ctx, collection, keys, func(name string, doc []byte) bool {
			docs[last[[2]string{collection, name}]] = doc
			room -= len(doc)
			return room >= 0
		})
		if err != nil {
			return false, fmt.Errorf("read updated documents: %w", err)
		}
		if room < 0 && len(events) > 1 {
			return false, nil
		}
	}
	for _, e := range last {
		e.doc = docs[e]
	}
	return true, nil
}

func (f *feed) appendChange(changes []etl.Change, e *event) []etl.Change {
	if e.replacesCollection() {
		return f.replace(changes, e)
	}
	if e.id.IsZero() || !f.carries(e.from) {
		return changes
	}
	var c etl.Change
	f.encoder.identify(&c, e.from.collection, e.id)
	f.lookups.forget(c.Collection, c.ID)
	if e.operation == "delete" {
		c.Op, c.Err = etl.OpDelete, nil
	} else if e.doc == nil && c.Err == nil {
		return changes
	}
	f.encoder.fill(&c, e.doc, e.token, e.modified)
	return append(changes, c)
}

func (f *feed) carries(n namespace) bool {
	return n.database == f.db.Name() && followable(n.collection) && (f.stream.names == nil || containsFold(f.stream.names, n.collection))
}

// replace starts a listing of the collections that a drop or rename touched. A
// dropped one is listed too: the task ignores case, so its sweep would take in a namesake.
func (f *feed) replace(changes []etl.Change, e *event) []etl.Change {
	var names []string
	for _, n := range []namespace{e.from, e.to} {
		if f.carries(n) && !containsFold(names, n.collection) {
			names = append(names, strings.Clone(n.collection))
		}
	}
	if names != nil {
		f.lookups.forgetAll()
		f.pos.Listing = &listing{Replaced: names}
	}
	return appendMarkers(changes, etl.OpMark, names)
}
