package bsonjson_test

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bsonjson"
	"github.com/etl/etl/internal/tape"
)

func newEncoder() *bsonjson.Encoder { return &bsonjson.Encoder{Schemas: new(bsonjson.Schemas)} }

func encode(t *testing.T, e *bsonjson.Encoder, doc any) (string, *etl.Schema) {
	t.Helper()
	raw, err := bson.Marshal(doc)
	if err != nil {
		t.Fatal(err)
	}
	text, schema, err := e.AppendDocument(nil, raw)
	if err != nil {
		t.Fatal(err)
	}
	return string(text), schema
}

func encodeExtended(t *testing.T, e *bsonjson.Encoder, text string) (plain string, wrapped bool) {
	t.Helper()
	root, err := new(tape.Parser).Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	written, wrapped := e.AppendExtended(nil, root)
	if wrapped && !bsonjson.MayBeExtended([]byte(text)) {
		t.Errorf("the wrapper in %s would be missed", text)
	}
	return string(written), wrapped
}

func TestBSONAndExtendedJSONGiveTheSameDocumentsAndTypes(t *testing.T) {
	price, _ := bson.ParseDecimal128("4.50")
	for _, c := range []struct {
		value any
		want  string
	}{
		{"2024-01-02", "string"}, {true, "bool"}, {nil, "null"}, {bson.Undefined{}, "null"},
		{int32(math.MinInt32), "int32"}, {int64(math.MaxInt64), "int64"}, {price, "decimal"},
		{2.0, "float64"}, {0.1, "float64"}, {1e300, "float64"}, {5e-324, "float64"}, {math.NaN(), "float64"}, {math.Inf(-1), "float64"},
		{bson.DateTime(1007), "timestamp"}, {bson.DateTime(-1), "timestamp"}, {bson.DateTime(math.MaxInt64), "timestamp"},
		{bson.ObjectID{1}, "string"}, {[]byte{1}, "binary"}, {bson.Binary{Subtype: 4, Data: make([]byte, 16)}, "string"},
		{bson.Timestamp{T: math.MaxUint32, I: 1}, "struct<t: int64, i: int64>"}, {bson.Regex{Pattern: "a", Options: "i"}, "string"},
		{bson.JavaScript("f()"), "string"}, {bson.Symbol("s"), "string"}, {bson.CodeWithScope{Code: "a", Scope: bson.M{"a": 1}}, "json"},
		{bson.DBPointer{DB: "c"}, "json"}, {bson.MinKey{}, "json"}, {bson.MaxKey{}, "json"},
		{bson.A{}, "list<null>"}, {bson.D{}, "struct<>"}, {bson.A{nil, price, 1}, "list<decimal>"}, {bson.A{1, 0.5, 2}, "list<float64>"},
		{bson.A{1, int64(1) << 40}, "list<int64>"}, {bson.A{bson.DateTime(0), "a"}, "list<string>"}, {bson.A{1, "a", 2}, "list<null>"},
		{bson.A{bson.A{}, bson.A{true}}, "list<list<bool>>"}, {bson.A{bson.M{"": 1}, bson.A{1}}, "list<null>"},
		{bson.A{bson.M{"a": nil}, bson.M{"b": price}, bson.M{"a": bson.DateTime(0)}}, "list<struct<a: timestamp, b: decimal>>"},
	} {
		e, doc := newEncoder(), bson.D{{Key: "_id", Value: bson.ObjectID{7}}, {Key: "v", Value: c.value}}
		want, schema := encode(t, e, doc)
		if got := schema.Fields()[1].Type(); got != c.want {
			t.Errorf("%#v has the type %s, want %s", c.value, got, c.want)
		}
		for _, canonical := range []bool{true, false} {
			text, err := bson.MarshalExtJSON(doc, canonical, false)
			if err != nil {
				t.Fatal(err)
			}
			if got, wrapped := encodeExtended(t, e, string(text)); got != want || !wrapped || e.Schema() != schema {
				t.Errorf("%s gave %s and %v, want %s and %v", text, got, e.Schema().Fields(), want, schema.Fields())
			}
		}
	}
}

func TestOtherSpellingsOfExtendedJSON(t *testing.T) {
	for text, want := range map[string]string{
		`{"$date":1007}`:                                   `"1970-01-01T00:00:01.007Z"`,
		`{"$date":"2024-03-01T11:00:00.5+0100"}`:           `"2024-03-01T10:00:00.500Z"`,
		`{"$binary":"AQI=","$type":"00"}`:                  `"AQI="`,
		`{"$uuid":"3b241101-e2bb-4255-8caf-4136c566a962"}`: `"3b241101-e2bb-4255-8caf-4136c566a962"`,
		// What MongoDB cannot have written stays as it is.
		`[{"$minKey":1},18446744073709551616,0.123456789012345678901]`: `[{"$minKey":1},18446744073709551616,0.123456789012345678901]`,
		`{"$date":"soon"}`:           "",
		`{"$numberInt":"2","of":3}`:  "",
		`{"$type":"Order","$id":12}`: "",
	} {
		got, wrapped := encodeExtended(t, newEncoder(), text)
		if wrapped != (want != "") || wrapped && got != want || !wrapped && got != text {
			t.Errorf("%s gave %s, and wrapped is %v", text, got, wrapped)
		}
	}
}

func TestDocumentsOfOneShapeShareASchema(t *testing.T) {
	e := newEncoder()
	_, first := encode(t, e, bson.M{"lines": bson.A{bson.M{"n": 1}}})
	_, other := encode(t, e, bson.M{"lines": bson.A{bson.M{"n": "1"}}})
	_, longer := encode(t, &bsonjson.Encoder{Schemas: e.Schemas}, bson.M{"lines": bson.A{bson.M{"n": 2}, bson.M{"n": 3}, bson.M{"n": 4}}})
	if first != longer || first == other {
		t.Errorf("the schemas are %p, %p and %p", first, other, longer)
	}
}

func TestEndlessShapesTakeBoundedMemory(t *testing.T) {
	e := newEncoder()
	for i := range 50_000 {
		encode(t, e, bson.M{fmt.Sprint("key", i): i})
	}
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if stats.HeapAlloc > 12<<20 {
		t.Errorf("%d bytes are in use", stats.HeapAlloc)
	}
	runtime.KeepAlive(e)
}
