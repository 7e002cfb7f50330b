package mongo_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/leakcheck"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
)

func TestMain(m *testing.M) { leakcheck.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func idOf(t testing.TB, collection string, id any) string {
	t.Helper()
	text, err := mongo.ID(collection, id)
	check(t, err)
	return text
}

type idCase struct {
	id  any
	key string
}

// idCases can all be in one collection.
func idCases() []idCase {
	const uuid = "00000000-0000-0000-0000-000000000000"
	return []idCase{
		{"a", "a"}, {"b", "b"}, {"A", "A"}, {"", ""}, {"x/y z", "x/y z"}, {"007", "007"}, {"-0", "-0"}, {"true", "true"},
		{bson.ObjectID{0xab}, "ab0000000000000000000000"}, {"ab0000000000000000000000", `"ab0000000000000000000000"`},
		{int32(1), "1"}, {"1", `"1"`}, {`"1"`, `""1""`}, {2.0, "2"}, {bson.NewDecimal128(0x3040<<48, 3), "3"},
		{int64(math.MinInt64), "-9223372036854775808"}, {int64(1<<53 + 1), "9007199254740993"}, {"9223372036854775808", "9223372036854775808"},
		{uuid, uuid}, {bson.Binary{Subtype: 4, Data: make([]byte, 16)}, `"` + uuid + `"`},
		{1.5, `{"_id":1.5}`}, {`{"_id":1.5}`, `"{"_id":1.5}"`}, {math.NaN(), `{"_id":{"$numberDouble":"NaN"}}`},
		{true, `{"_id":true}`}, {nil, `{"_id":null}`}, {bson.MinKey{}, `{"_id":{"$minKey":1}}`}, {bson.MaxKey{}, `{"_id":{"$maxKey":1}}`},
		{bson.DateTime(1500), `{"_id":{"$date":"1970-01-01T00:00:01.5Z"}}`},
		{bson.Timestamp{T: 1, I: 2}, `{"_id":{"$timestamp":{"t":1,"i":2}}}`},
		{[]byte{1}, `{"_id":{"$binary":{"base64":"AQ==","subType":"00"}}}`},
		{bson.D{{Key: "shop", Value: 1}, {Key: "no", Value: "x"}}, `{"_id":{"shop":1,"no":"x"}}`},
		{bson.D{{Key: "$ref", Value: "c"}, {Key: "$id", Value: 1}}, `{"_id":{"$ref":"c","$id":1}}`},
		{"\xff", `{"bson":"0202000000ff00"}`},
	}
}

func TestID(t *testing.T) {
	for _, c := range idCases() {
		if got := idOf(t, "a/b%", c.id); got != "a%2Fb%25/"+c.key {
			t.Errorf("the id for %#v is %s, want the key %s", c.id, got, c.key)
		}
	}
}

func TestValidate(t *testing.T) {
	for _, c := range []struct {
		cfg  mongo.Config
		want string
	}{
		{mongo.Config{}, "Config.URL"},
		{mongo.Config{URL: "mongodb://127.0.0.1"}, "Config.Database"},
		{mongo.Config{URL: "mongodb://127.0.0.1/admin"}, "Config.Database"},
		{mongo.Config{URL: "mongodb://127.0.0.1/shop", BatchSize: -1}, "Config.BatchSize"},
		{mongo.Config{URL: "mongodb://127.0.0.1/shop?tls=true&tlsCAFile=missing.pem"}, "CA file"},
		{mongo.Config{URL: "mongodb://127.0.0.1/shop?tls=hunter2"}, "invalid option"},
		{mongo.Config{URL: "postgres://user:hunter2@127.0.0.1/shop"}, "Config.URL"},
		{mongo.Config{URL: "mongodb://user:hunter2/shop"}, "Config.URL"},
		{mongo.Config{URL: "mongodb://user:%hunter2@127.0.0.1/shop"}, "percent-encoded"},
		{mongo.Config{URL: "mongodb://user:a@b/hunter2@127.0.0.1/shop"}, "percent-encoded"},
		{mongo.Config{URL: "mongodb://user:a/hunter2@127.0.0.1"}, "percent-encoded"},
	} {
		source := mongo.New(c.cfg)
		err := source.Validate()
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(fmt.Sprint(err, source), "hunter2") {
			t.Errorf("%+v: got %v from %v, want an error with %q and no password", c.cfg, err, source, c.want)
		}
	}
	check(t, mongo.New(mongo.Config{URL: "mongodb://user:p%40ss@127.0.0.1:1,127.0.0.1:2/shop?replicaSet=a"}).Validate())
}

// A program that hides the credentials in URLs would take an example that has some for a real one.
func TestURLHintHasNoCredentials(t *testing.T) {
	err := mongo.New(mongo.Config{URL: "mongodb://user:%hunter2@127.0.0.1/shop"}).Validate()
	if err == nil || !strings.Contains(err.Error(), "mongodb://HOST/DATABASE, ") {
		t.Errorf("got %v", err)
	}
}

func TestPingOfNoServer(t *testing.T) {
	url := fmt.Sprintf("mongodb://user:hunter2@127.0.0.1:%d/shop?serverSelectionTimeoutMS=50", testenv.FreePort(t))
	err := mongo.New(mongo.Config{URL: url}).Ping(t.Context())
	if !errors.Is(err, etl.ErrUnreachable) || etl.IsPermanent(err) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want ErrUnreachable", err)
	}
}
