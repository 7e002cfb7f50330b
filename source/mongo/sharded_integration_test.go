//go:build integration

package mongo_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
)

// TestOnTwoShards runs each test in a database of its own. The source reads through the first of two routers.
func TestOnTwoShards(t *testing.T) {
	t.Parallel()
	routers := testenv.StartShardedMongo(t, 2)
	for name, test := range map[string]func(*fixture){
		"ShardKeyMoves":              shardKeyMoves,
		"DeleteThenInsertIsNoMove":   deleteThenInsertIsNoMove,
		"TransactionOnBothShards":    transactionOnBothShards,
		"MoveLongAgo":                moveLongAgo,
		"Resharding":                 resharding,
		"ChunksMove":                 chunksMove,
		"SameIDOnBothShards":         sameIDOnBothShards,
		"WritesThroughAnotherRouter": func(f *fixture) { writesThroughAnotherRouter(f, routers[1]) },
	} {
		t.Run(name, func(t *testing.T) { test(newShardedFixture(t, routers[0])) })
	}
}

// The values of the shard key "zone" that put a document on one shard or the other.
const west, east = -1, 1

// newShardedFixture follows the collection "items", which is split by its field "zone".
func newShardedFixture(t *testing.T, router *testenv.Mongo) *fixture {
	f := newFixture(t, router, "items")
	f.admin(`{"enableSharding":%q,"primaryShard":"config"}`, f.db.Name())
	f.admin(`{"shardCollection":"%s.items","key":{"zone":1}}`, f.db.Name())
	f.admin(`{"split":"%s.items","middle":{"zone":0}}`, f.db.Name())
	f.moveZone(east, "second")
	return f
}

func (f *fixture) admin(format string, args ...any) {
	f.Helper()
	f.server.Command(f, "admin", fmt.Sprintf(format, args...))
}

func (f *fixture) moveZone(zone int, shard string) {
	f.Helper()
	f.admin(`{"moveChunk":"%s.items","find":{"zone":%d},"to":%q}`, f.db.Name(), zone, shard)
}

func (f *fixture) insertIn(ctx context.Context, zone int, id, v any) {
	f.Helper()
	_, err := f.db.Collection("items").InsertOne(ctx, bson.M{"_id": id, "zone": zone, "v": v})
	check(f, err)
}

func (f *fixture) moveFrom(ctx context.Context, zone int, id, v any) {
	f.Helper()
	_, err := f.db.Collection("items").UpdateOne(ctx, bson.M{"_id": id, "zone": zone}, bson.M{"$set": bson.M{"zone": -zone, "v": v}})
	check(f, err)
}

func (f *fixture) removeFrom(ctx context.Context, zone int, id any) {
	f.Helper()
	_, err := f.db.Collection("items").DeleteOne(ctx, bson.M{"_id": id, "zone": zone})
	check(f, err)
}

// A move is a delete on one shard and an insert on the other, which the stream gives in either order.
func shardKeyMoves(f *fixture) {
	want := table{}
	zoneOf := func(id int) int { return []int{west, east}[id%2] }
	for id := range 8 {
		f.insertIn(f.Context(), zoneOf(id), id, "first")
		want[fmt.Sprint("items/", id)] = "first"
	}
	f.expect(want)
	for id := range 8 {
		name := fmt.Sprint("items/", id)
		want[name] = "moved"
		switch id / 2 {
		case 0:
			f.moveFrom(f.Context(), zoneOf(id), id, "moved")
		case 1:
			// The earlier write on the same shard puts the delete after the insert.
			f.transaction(func(ctx context.Context) {
				f.insertIn(ctx, zoneOf(id), 100+id, "beside")
				f.moveFrom(ctx, zoneOf(id), id, "moved")
			})
			want[fmt.Sprint("items/", 100+id)] = "beside"
		case 2:
			// The version on the old shard may come after the one on the new shard.
			f.transaction(func(ctx context.Context) {
				f.removeFrom(ctx, zoneOf(id), id)
				f.insertIn(ctx, zoneOf(id), id, "passing")
				f.moveFrom(ctx, zoneOf(id), id, "moved")
			})
		case 3:
			f.moveFrom(f.Context(), zoneOf(id), id, "moved")
			f.transaction(func(ctx context.Context) { f.removeFrom(ctx, -zoneOf(id), id) })
			delete(want, name)
		}
	}
	f.expect(want)
	deletes := 0
	for _, r := range f.sink.Results() {
		if r.Deleted {
			deletes++
		}
	}
	if deletes != 2 {
		f.Errorf("the sink got %d deletes for 2 deleted documents", deletes)
	}
}

// setOnShards sets a server parameter on both shards, until the test ends.
func (f *fixture) setOnShards(name string, value int) {
	var list struct{ Shards []struct{ Host string } }
	check(f, bson.Unmarshal(f.server.Command(f, "admin", `{"listShards":1}`), &list))
	for _, shard := range list.Shards {
		_, address, _ := strings.Cut(shard.Host, "/")
		server := &testenv.Mongo{Address: address}
		set := func(value int) bson.Raw {
			return server.Command(f, "admin", fmt.Sprintf(`{"setParameter":1,%q:%d}`, name, value))
		}
		was := set(value).Lookup("was").AsInt64()
		f.Cleanup(func() { set(int(was)) })
	}
}

// After an outage, the shards no longer have the documents as they were at the move.
func moveLongAgo(f *fixture) {
	f.setOnShards("minSnapshotHistoryWindowInSeconds", 0)
	f.insertIn(f.Context(), west, 1, "first")
	f.insertIn(f.Context(), west, 2, "first")
	f.expect(table{"items/1": "first", "items/2": "first"})
	f.transaction(func(ctx context.Context) {
		f.removeFrom(ctx, west, 2)
		f.moveFrom(ctx, west, 1, "moved")
	})
	seconds, counter := f.server.Command(f, f.db.Name(), `{"find":"items"}`).Lookup("operationTime").Timestamp()
	testenv.Eventually(f, "the snapshot to expire", func() bool {
		concern := bson.M{"level": "snapshot", "atClusterTime": bson.Timestamp{T: seconds, I: counter}}
		return f.db.RunCommand(f.Context(), bson.D{{Key: "find", Value: "items"}, {Key: "readConcern", Value: concern}}).Err() != nil
	})
	f.expect(table{"items/1": "moved"})
}

// A new shard key gives the collection a new UUID, which must not be taken for a restore.
func resharding(f *fixture) {
	f.setOnShards("reshardingMinimumOperationDurationMillis", 0)
	f.insertIn(f.Context(), west, 1, "first")
	f.insertIn(f.Context(), east, 2, "first")
	f.expect(table{"items/1": "first", "items/2": "first"})
	f.admin(`{"reshardCollection":"%s.items","key":{"_id":"hashed"},"numInitialChunks":2}`, f.db.Name())
	f.set("items", 1, "second")
	f.expect(table{"items/1": "second", "items/2": "first"})
}

// A history table or queue must get a delete, even if the document is back by the time that it is read.
func deleteThenInsertIsNoMove(f *fixture) {
	f.insertIn(f.Context(), west, 1, "first")
	_, at := f.drain(f.open(etl.Request{}))
	f.transaction(func(ctx context.Context) { f.removeFrom(ctx, west, 1) })
	f.insertIn(f.Context(), east, 1, "second")
	changes, _ := f.drain(f.open(etl.Request{From: at}))
	if len(changes) != 2 || changes[0].Op != etl.OpDelete || changes[1].Op != etl.OpPut {
		f.Errorf("got %+v, want a delete and a put", changes)
	}
}

// The shards often give a transaction the same time, and a run must wait for both.
func transactionOnBothShards(f *fixture) {
	want := table{}
	f.expect(want)
	for id := 0; id < 6; id += 2 {
		f.transaction(func(ctx context.Context) {
			f.insertIn(ctx, west, id, "west")
			f.insertIn(ctx, east, id+1, "east")
		})
		want[fmt.Sprint("items/", id)], want[fmt.Sprint("items/", id+1)] = "west", "east"
		f.expect(want)
	}
}

// The balancer copies documents and deletes the originals, which is no change.
func chunksMove(f *fixture) {
	f.mongo.BatchSize = 2
	want := table{}
	for id := range 6 {
		f.insertIn(f.Context(), []int{west, east}[id%2], id, id)
		want[fmt.Sprint("items/", id)] = fmt.Sprint(id)
	}
	f.expect(want)
	f.moveZone(west, "second")
	f.expect(want)
	if n := len(f.sink.Results()); n != len(want) {
		f.Errorf("%d results for %d documents", n, len(want))
	}
	// The old shard still holds its copies, which a snapshot must pass over.
	if changes, _ := f.drain(f.open(etl.Request{})); len(changes) != len(want) {
		f.Errorf("a snapshot gave %d changes for %d documents", len(changes), len(want))
	}
	f.command(`{"drop":"items"}`)
	f.expect(table{})
}

// MongoDB keeps an _id unique on each shard only.
func sameIDOnBothShards(f *fixture) {
	f.mongo.BatchSize = 1
	for _, id := range []int{1, 3} {
		f.insertIn(f.Context(), west, id, id)
		f.insertIn(f.Context(), east, float64(id), id)
	}
	f.insertIn(f.Context(), west, 2, 2)
	f.expect(table{"items/1": "1", "items/2": "2", "items/3": "3"})
}

// A router that has seen no request for a while does not know the time of the latest write.
func writesThroughAnotherRouter(f *fixture, other *testenv.Mongo) {
	f.db = connect(f, other.URL(f.db.Name())).Database(f.db.Name())
	for id := range 4 {
		f.insertIn(f.Context(), east, id, strings.Repeat("x", id))
		feed, err := mongo.New(f.mongo).Open(f.Context(), etl.Request{Env: etl.Env{State: etltest.NewStore()}})
		check(f, err)
		changes, _ := f.drain(feed)
		check(f, feed.Close())
		if len(changes) != id+1 {
			f.Fatalf("a snapshot has %d of %d documents", len(changes), id+1)
		}
	}
}
