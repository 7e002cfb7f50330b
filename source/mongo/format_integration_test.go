//go:build integration

package mongo_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
)

// oplogPoint is a time in the test server's oplog, with a resume token if it is of the stream.
type oplogPoint struct {
	time  uint64
	token string
}

// transplant moves a stored position to a point of the test server's history, and changes nothing else in it.
func transplant(t *testing.T, position, replicaSet string, to oplogPoint) etl.Position {
	var stored struct{ Time uint64 }
	check(t, json.Unmarshal([]byte(position[32:]), &stored))
	through, err := strconv.ParseUint(position[:16], 16, 64)
	check(t, err)
	if through != 0 {
		through = to.time - (stored.Time - through)
	}
	for name, value := range map[string]string{"Time": fmt.Sprint(to.time), "Token": `"` + to.token + `"`, "ReplicaSet": `"` + replicaSet + `"`} {
		position = regexp.MustCompile(`"`+name+`":[^,}]+`).ReplaceAllString(position, `"`+name+`":`+value)
	}
	return fmt.Appendf(nil, "%016x%s", through, position[16:])
}

// testdata/format-1.json has the state and positions that the first release gave during
// the same writes as here, with a BatchSize of 2 and a lookup of "Products/1".
func firstFormatResumes(t *testing.T, server *testenv.Mongo) {
	var stored struct{ Positions, State map[string]string }
	text, err := os.ReadFile("testdata/format-1.json")
	check(t, err)
	check(t, json.Unmarshal(text, &stored))

	f := newFixture(t, server)
	f.db, f.mongo.URL = f.db.Client().Database("shop"), server.URL("shop")
	for _, collection := range []string{"a", "b", "c", "products", "staging"} {
		for id := 1; id <= 3; id++ {
			f.put(collection, id, id)
		}
	}
	latest := f.latestWrite()
	snapshot := oplogPoint{time: uint64(latest.T)<<32 | uint64(latest.I)}
	replicaSet := server.Command(t, "admin", `{"replSetGetConfig":1}`).Lookup("config", "settings", "replicaSetId").ObjectID().Hex()

	stream, err := f.db.Watch(t.Context(), []bson.M{{"$match": bson.M{"ns.coll": bson.M{"$ne": "other"}}}})
	check(t, err)
	defer stream.Close(t.Context())
	pointOf := func(token bson.Raw) oplogPoint {
		data := token.Lookup("_data").StringValue()
		at, err := strconv.ParseUint(data[2:18], 16, 64)
		check(t, err)
		return oplogPoint{at, data}
	}
	nextEvent := func() oplogPoint {
		if !stream.Next(t.Context()) {
			t.Fatal(stream.Err())
		}
		return pointOf(stream.Current.Lookup("_id").Document())
	}
	f.put("a", 4, 4)
	insert := nextEvent()
	f.put("a", 5, 5)
	lastInsert := nextEvent()
	f.put("other", 1, 1)
	var quiet oplogPoint
	for quiet.time <= lastInsert.time {
		stream.TryNext(t.Context())
		check(t, stream.Err())
		quiet = pointOf(stream.ResumeToken())
	}
	f.rename("staging", "items")
	rename := nextEvent()
	// Only the stored state says that this collection is to be followed.
	f.put("products", 4, 4)

	const fromRename = "mark items/1 items/2 items/3 sweep products/4"
	cases := map[string]struct {
		at   oplogPoint
		want string
	}{
		"inSnapshot":    {snapshot, "b/3 c/1 c/2 c/3 a/4 a/5 " + fromRename},
		"afterSnapshot": {snapshot, "a/4 a/5 " + fromRename},
		"inRescan":      {snapshot, "products/3"},
		"atEvent":       {insert, "a/5 " + fromRename},
		"quiet":         {quiet, fromRename},
		"atRename":      {rename, "items/1 items/2 items/3 sweep products/4"},
		"inRename":      {rename, "items/3 sweep products/4"},
	}
	for name, c := range cases {
		req := etl.Request{From: transplant(t, stored.Positions[name], replicaSet, c.at), Collections: []string{"a", "b", "c", "items"}}
		if name == "inRescan" {
			req.Rescan, req.Collections = true, []string{"products"}
		}
		req.State = etltest.NewStore()
		check(t, req.State.Apply(t.Context(), map[string][]byte{"loaded": []byte(stored.State["loaded"])}))
		feed, err := mongo.New(f.mongo).Open(t.Context(), req)
		check(t, err)
		changes, last := f.drain(feed)
		check(t, feed.Close())
		if got := summary(changes); got != c.want {
			t.Errorf("from %s the feed gave\n%s, want\n%s", name, got, c.want)
		}
		if bytes.Compare(last, req.From) <= 0 {
			t.Errorf("the position %s does not sort after %s", last, req.From)
		}
	}
}

// summary returns the ids of puts, and the other changes by kind.
func summary(changes []etl.Change) string {
	var words []string
	for _, c := range changes {
		words = append(words, map[etl.Op]string{etl.OpPut: c.ID, etl.OpDelete: "delete", etl.OpMark: "mark", etl.OpSweep: "sweep"}[c.Op])
	}
	return strings.Join(words, " ")
}
