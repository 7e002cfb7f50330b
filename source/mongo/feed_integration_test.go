//go:build integration

package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
)

// TestOnOneServer holds the tests that can share a server, each with a database of its own.
func TestOnOneServer(t *testing.T) {
	server := testenv.StartMongo(t)
	for name, test := range map[string]func(*testing.T, *testenv.Mongo){
		"Conformance":               conformance,
		"MixedIDs":                  mixedIDs,
		"KindsOfCollection":         kindsOfCollection,
		"EveryType":                 everyType,
		"AnyDocumentGivesARow":      anyDocumentGivesARow,
		"LookupsHaveTypes":          lookupsHaveTypes,
		"Exclusions":                exclusions,
		"FarDates":                  farDates,
		"LargeDocuments":            largeDocuments,
		"EventsOverTheLimit":        eventsOverTheLimit,
		"ResumeAfterOddIDs":         resumeAfterOddIDs,
		"LookupOfMissingCollection": lookupOfMissingCollection,
		"LookupOfView":              lookupOfView,
		"LookupRevisionIsStable":    lookupRevisionIsStable,
		"DeleteWhileCaching":        deleteWhileCaching,
		"FirstFormatResumes":        firstFormatResumes,
		"SnapshotIsOneInstant":      snapshotIsOneInstant,
		"PostImages":                postImages,
		"Transactions":              transactions,
		"DropsAndRenames":           dropsAndRenames,
		"ResumeInsideRename":        resumeInsideRename,
		"CollectionsComeAndGo":      collectionsComeAndGo,
		"Lookups":                   lookups,
		"LookupsOfOddText":          lookupsOfOddText,
		"LookupsAreReadAhead":       lookupsAreReadAhead,
		"Northwind":                 northwind,
		"Shards":                    shards,
		"Lag":                       lag,
		"StateFromAnotherDatabase":  stateFromAnotherDatabase,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

func conformance(t *testing.T, server *testenv.Mongo) {
	etltest.TestSource(t, func(t *testing.T) etltest.SourceHarness {
		f := newFixture(t, server)
		f.mongo.BatchSize = 6
		// The type of _id varies, and so does the kind of write.
		id := func(key int) any {
			return []any{key, fmt.Sprint(key), bson.ObjectID{byte(key), byte(key >> 8)}, bson.M{"k": key}}[key%4]
		}
		f.command(`{"create":"view","viewOn":"items","pipeline":[]}`)
		return etltest.SourceHarness{
			Source: mongo.New(f.mongo), Collection: "items", BadID: "view/1",
			Put: func(key int, value string) string {
				items, filter := f.db.Collection("items"), bson.M{"_id": id(key)}
				_, err := items.UpdateOne(t.Context(), filter, bson.M{"$set": bson.M{"value": value}}, options.UpdateOne().SetUpsert(true))
				if key%2 == 0 && err == nil {
					_, err = items.ReplaceOne(t.Context(), filter, bson.M{"value": value})
				}
				check(t, err)
				return idOf(t, "items", id(key))
			},
			Delete: func(key int) { f.remove("items", id(key)) },
		}
	})
}

// A snapshot that resumes with $gt loses every _id of a later type.
func mixedIDs(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.mongo.BatchSize = 1
	var want []string
	for _, c := range idCases() {
		_, err := f.db.Collection("a/b").InsertOne(t.Context(), bson.M{"_id": c.id})
		check(t, err)
		want = append(want, "a%2Fb/"+c.key)
	}
	slices.Sort(want)

	var got []string
	var docs []etl.Document
	var b etl.Batch
	for !b.CaughtUp {
		feed, err := mongo.New(f.mongo).Open(t.Context(), etl.Request{Env: etl.Env{State: etltest.NewStore()}, From: b.Position})
		check(t, err)
		b, err = feed.Next(t.Context())
		check(t, errors.Join(err, feed.Close()))
		for _, c := range b.Changes {
			got, docs = append(got, c.ID), append(docs, c.Document)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("restarting after each document gave\n%q, want\n%q", got, want)
	}

	feed := f.open(etl.Request{From: b.Position})
	for _, doc := range docs {
		found, err := feed.(etl.Lookuper).Lookup(t.Context(), []string{doc.ID})
		if err != nil || found[0] == nil || found[0].ID != doc.ID || string(found[0].JSON) != string(doc.JSON) {
			t.Errorf("Lookup of %s gave %+v, %v", doc.ID, found, err)
		}
	}
	check(t, feed.(etl.Deleter).Delete(t.Context(), docs))
	deletes, _ := f.drain(f.open(etl.Request{From: b.Position}))
	got = nil
	for _, c := range deletes {
		got = append(got, c.ID)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the deletes are\n%q, want\n%q", got, want)
	}
}

func kindsOfCollection(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.mongo.BatchSize = 2
	f.command(`{"create":"capped","capped":true,"size":100000}`)
	f.command(`{"create":"clustered","clusteredIndex":{"key":{"_id":1},"unique":true}}`)
	f.command(`{"create":"collated","collation":{"locale":"en","strength":2}}`)
	f.command(`{"create":"view","viewOn":"capped","pipeline":[]}`)
	f.command(`{"create":"series","timeseries":{"timeField":"t"}}`)
	want := table{}
	for _, collection := range []string{"capped", "clustered", "collated"} {
		for _, id := range []any{"b", "C", "a", "D", 1, bson.ObjectID{1}, 2} {
			f.put(collection, id, 1)
			want[idOf(t, collection, id)] = "1"
		}
	}
	f.expect(want)
	if n := len(f.sink.Results()); n != len(want) {
		t.Errorf("%d results for %d documents", n, len(want))
	}
	for _, collection := range []string{"capped", "clustered", "collated"} {
		f.set(collection, "C", 2)
		want[collection+"/C"] = "2"
	}
	f.expect(want)
	for _, name := range []string{"view", "series"} {
		f.task.Transforms[0].Collections = []string{name}
		if err := f.runOnce(); !etl.IsPermanent(err) || !strings.Contains(err.Error(), "has no change stream") {
			t.Errorf("following %s: %v", name, err)
		}
	}
}

// A year above 9999 has halted other tools.
func farDates(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "items")
	f.put("items", 1, bson.DateTime(3e14))
	f.put("items", 2, "next")
	want := table{"items/1": "+011476-08-15T05:20:00.000Z", "items/2": "next"}
	f.expect(want)
	f.put("items", 3, bson.DateTime(-3e14))
	f.put("items", 4, "next")
	want["items/3"], want["items/4"] = "-007537-05-18T18:40:00.000Z", "next"
	f.expect(want)
}

func largeDocuments(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "items")
	pad := func(c string) bson.E { return bson.E{Key: "pad", Value: strings.Repeat(c, 9<<20)} }
	for id := range 3 {
		f.put("items", id, 1, pad("a"))
	}
	// No two fit into one reply.
	f.expect(table{"items/0": "1", "items/1": "1", "items/2": "1"})

	// An update whose description and document together pass 16 MiB, and small updates of large documents.
	f.command(`{"collMod":"items","changeStreamPreAndPostImages":{"enabled":true}}`)
	_, err := f.db.Collection("items").UpdateByID(t.Context(), 0, bson.M{"$set": bson.D{{Key: "v", Value: 2}, pad("b")}})
	check(t, err)
	f.command(`{"collMod":"items","changeStreamPreAndPostImages":{"enabled":false}}`)
	f.set("items", 1, 2)
	f.set("items", 2, 2)
	f.expect(table{"items/0": "2", "items/1": "2", "items/2": "2"})

	f.put("items", strings.Repeat("k", 20<<10), 1)
	if err := f.runOnce(); !errors.Is(err, etl.ErrDeadLetters) || !strings.Contains(f.sink.Results().Err().Error(), "_id is over 16 KiB") {
		t.Errorf("a huge _id gave %v", err)
	}
}

// An event holds the _id several times beside the document, and the server cannot send one of over 16 MiB.
func eventsOverTheLimit(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "items")
	f.task.MaxDocumentBytes = 32 << 20
	f.expect(table{})
	insert := func(id string, pad int) {
		_, err := f.db.Collection("items").InsertOne(t.Context(), bson.M{"_id": id, "v": 1, "pad": strings.Repeat("p", pad)})
		check(t, err)
	}
	long := strings.Repeat("k", 12<<10)
	insert(long, 16<<20-13<<10)
	insert(strings.Repeat("k", 6<<20), 0)
	insert("next", 0)
	f.expect(table{"items/" + long: "1", "items/next": "1"})
}

func resumeAfterOddIDs(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.mongo.BatchSize = 1
	var deep any = 1
	for range 150 {
		deep = bson.M{"a": deep}
	}
	ids := []any{1, strings.Repeat("k", 9<<20), "z", deep, true}
	for _, id := range ids {
		_, err := f.db.Collection("items").InsertOne(t.Context(), bson.M{"_id": id})
		check(t, err)
	}
	count := 0
	for b := (etl.Batch{}); !b.CaughtUp; count += len(b.Changes) {
		var err error
		b, err = f.open(etl.Request{From: b.Position}).Next(t.Context())
		check(t, err)
	}
	if count != len(ids) {
		t.Errorf("restarting after each document gave %d of %d", count, len(ids))
	}
}

// history returns each put's field v, in order.
func history(changes []etl.Change) (values []string) {
	for _, c := range changes {
		if _, v, ok := strings.Cut(string(c.JSON), `"v":`); ok {
			values = append(values, strings.Trim(v, `"}`))
		}
	}
	return values
}

// Otherwise a history table would get a document that was written during the snapshot twice.
func snapshotIsOneInstant(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.put("items", 1, "old")
	feed := f.open(etl.Request{})
	f.put("items", 1, "replaced")
	f.put("items", 2, "added")
	snapshot, at := f.drain(feed)
	stream, _ := f.drain(f.open(etl.Request{From: at}))
	rescan, _ := f.drain(f.open(etl.Request{Rescan: true, Until: at}))
	if got := fmt.Sprint(history(snapshot), history(stream), history(rescan)); got != "[old] [replaced added] [old]" {
		t.Errorf("the snapshot, the stream and a rescan gave %s", got)
	}
}

func postImages(t *testing.T, server *testenv.Mongo) {
	for enabled, want := range map[bool]string{false: "[a a]", true: "[a b a]"} {
		f := newFixture(t, server)
		f.command(fmt.Sprintf(`{"create":"items","changeStreamPreAndPostImages":{"enabled":%t}}`, enabled))
		_, at := f.drain(f.open(etl.Request{}))
		for _, v := range []string{"a", "b", "a"} {
			f.set("items", 1, v)
		}
		changes, _ := f.drain(f.open(etl.Request{From: at}))
		if got := fmt.Sprint(history(changes)); got != want {
			t.Fatalf("with post-images %t, the versions are %s, want %s", enabled, got, want)
		}
		if changes[0].Revision == changes[len(changes)-1].Revision {
			t.Error("a return to an earlier content has its revision, so a queue would drop it as a repeat")
		}
	}
}

// A transaction's events share one time, and span several of the server's answers here.
func transactions(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "items")
	f.mongo.BatchSize = 3
	f.put("items", 0, 0)
	want := table{"items/0": "0"}
	f.expect(want)
	session, err := f.db.Client().StartSession()
	check(t, err)
	defer session.EndSession(t.Context())
	_, err = session.WithTransaction(t.Context(), func(ctx context.Context) (_ any, err error) {
		for id := 1; id <= 12 && err == nil; id++ {
			_, err = f.db.Collection("items").InsertOne(ctx, bson.M{"_id": id, "v": id})
			want[fmt.Sprint("items/", id)] = fmt.Sprint(id)
		}
		return nil, err
	})
	check(t, err)
	f.expect(want)
	if f.expect(want); len(f.sink.Results()) != len(want) {
		t.Errorf("%d results for %d documents", len(f.sink.Results()), len(want))
	}
}

func dropsAndRenames(t *testing.T, server *testenv.Mongo) {
	for _, live := range []bool{false, true} {
		f := newFixture(t, server, "items", "more")
		expect := f.expect
		if live {
			defer f.follow()()
			expect = f.await
		}
		f.put("items", 1, "a")
		f.put("Items", 1, "namesake")
		f.put("more", 1, "b")
		expect(table{"items/1": "a", "Items/1": "namesake", "more/1": "b"})

		f.command(`{"drop":"items"}`)
		f.put("items", 2, "c")
		expect(table{"items/2": "c", "Items/1": "namesake", "more/1": "b"})

		f.put("staging", 3, "d")
		f.rename("staging", "items")
		f.set("items", 3, "e")
		f.rename("Items", "away")
		expect(table{"items/3": "e", "more/1": "b"})

		f.set("items", 3, "f")
		f.rename("items", "more")
		expect(table{"more/3": "f"})

		f.command(`{"aggregate":"away","pipeline":[{"$out":"more"}],"cursor":{}}`)
		expect(table{"more/1": "namesake"})

		f.command(`{"dropDatabase":1}`)
		expect(table{})
		f.put("items", 4, "g")
		expect(table{"items/4": "g"})
	}
}

func resumeInsideRename(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.mongo.BatchSize = 2
	for id := range 5 {
		f.put("staging", id, id)
	}
	req := etl.Request{Collections: []string{"items"}}
	_, req.From = f.drain(f.open(req))
	f.rename("staging", "items")
	f.put("items", 9, 9)
	var changes []etl.Change
	for b := (etl.Batch{}); !b.CaughtUp; req.From = b.Position {
		var err error
		b, err = f.open(req).Next(t.Context())
		check(t, err)
		changes = append(changes, b.Changes...)
	}
	if got := summary(changes); got != "mark items/0 items/1 items/2 items/3 items/4 sweep items/9" {
		t.Errorf("restarting after each batch gave %s", got)
	}
}

func collectionsComeAndGo(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "A")
	f.put("a", 1, 1)
	f.put("b", 1, 1)
	f.expect(table{"a/1": "1"})
	// The position is now the time of a write to the collection that joins.
	f.put("b", 2, 2)
	f.expect(table{"a/1": "1"})
	f.task.Transforms[0].Collections = []string{"A", "B"}
	if f.expect(table{"a/1": "1", "b/1": "1", "b/2": "2"}); len(f.sink.Results()) != 3 {
		t.Errorf("a document came twice: %v", f.sink.Results().Rows("T"))
	}
	// The position is now an event of the collection that leaves.
	f.put("b", 3, 3)
	f.expect(table{"a/1": "1", "b/1": "1", "b/2": "2", "b/3": "3"})
	f.put("a", 2, 2)
	f.task.Transforms[0].Collections = []string{"A"}
	f.expect(table{"a/1": "1", "a/2": "2"})
}

func shards(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "orders")
	for i := range 20 {
		f.put("orders", i, i)
	}
	total := 0
	for index := range 2 {
		shard := etl.Shard{Index: index, Count: 2}
		changes, _ := f.drain(f.open(etl.Request{Env: etl.Env{Shard: shard}}))
		if total += len(changes); slices.ContainsFunc(changes, func(c etl.Change) bool { return !shard.Owns(c.ID) }) {
			t.Errorf("shard %d got another's document", index)
		}
	}
	if total != 20 {
		t.Errorf("the shards got %d documents", total)
	}
}

func lag(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.mongo.BatchSize = 1
	_, at := f.drain(f.open(etl.Request{}))
	for i := range 3 {
		f.put("items", i, i)
	}
	feed := f.open(etl.Request{From: at})
	_, err := feed.Next(t.Context())
	check(t, err)
	testenv.Eventually(t, "the lag to grow", func() bool { return feed.(etl.Lagger).Lag().Time > 100*time.Millisecond })
	if f.drain(feed); feed.(etl.Lagger).Lag() != (etl.Lag{}) {
		t.Errorf("caught up, the lag is %v", feed.(etl.Lagger).Lag())
	}
}

func stateFromAnotherDatabase(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.expect(table{})
	f.mongo.Database = "other"
	if err := f.runOnce(); !errors.Is(err, etl.ErrHistoryLost) {
		t.Errorf("got %v, want ErrHistoryLost", err)
	}
}
