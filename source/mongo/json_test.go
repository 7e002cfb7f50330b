package mongo

import (
	"bytes"
	"encoding/json"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bsonjson"
)

func marshal(t testing.TB, v any) []byte {
	t.Helper()
	doc, err := bson.Marshal(bson.M{"v": v})
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func newEncoder() *bsonjson.Encoder { return &bsonjson.Encoder{Schemas: new(bsonjson.Schemas)} }

func toJSON(t testing.TB, v any) string {
	t.Helper()
	text, _, err := newEncoder().AppendDocument(nil, marshal(t, v))
	if err != nil || !json.Valid(text) {
		t.Fatalf("%#v gave %s, %v", v, text, err)
	}
	return string(text[len(`{"v":`) : len(text)-1])
}

type mapping struct {
	value any
	want  string
}

func mappings() []mapping {
	decimal := func(s string) bson.Decimal128 {
		d, _ := bson.ParseDecimal128(s)
		return d
	}
	return []mapping{
		{"a\"\\\n\x00é\xff", `"a\"\\\n\u0000é` + "\uFFFD" + `"`}, {true, "true"}, {nil, "null"}, {bson.Undefined{}, "null"},
		{int32(-5), "-5"}, {int64(9007199254740993), "9007199254740993"},
		{2.0, "2"}, {0.1, "0.1"}, {1e300, "1e+300"}, {math.NaN(), `"NaN"`}, {math.Inf(-1), `"-Infinity"`},
		{decimal("19.90"), "19.90"}, {decimal("-0.005"), "-0.005"}, {decimal("0"), "0"}, {decimal("1E+3"), "1E+3"},
		{decimal("1234567890123456789012345678.901234"), "1234567890123456789012345678.901234"}, {decimal("NaN"), `"NaN"`}, {decimal("Infinity"), `"Infinity"`},
		{bson.DateTime(1007), `"1970-01-01T00:00:01.007Z"`}, {bson.DateTime(-1), `"1969-12-31T23:59:59.999Z"`},
		{bson.DateTime(3e14), `"+011476-08-15T05:20:00.000Z"`}, {bson.DateTime(math.MinInt64), `"-292275055-05-16T16:47:04.192Z"`},
		{bson.ObjectID{0xab}, `"ab0000000000000000000000"`},
		{[]byte{1, 2}, `"AQI="`}, {bson.Binary{Subtype: 2, Data: []byte{1, 2}}, `"AQI="`},
		{bson.Binary{Subtype: 4, Data: []byte("0123456789abcdef")}, `"30313233-3435-3637-3839-616263646566"`},
		{bson.Timestamp{T: 1, I: 2}, `{"t":1,"i":2}`}, {bson.Regex{Pattern: `a\d`, Options: "i"}, `"/a\\d/i"`},
		{bson.JavaScript("f()"), `"f()"`}, {bson.Symbol("s"), `"s"`},
		{bson.CodeWithScope{Code: "f()", Scope: bson.M{"a": 1}}, `{"$code":"f()","$scope":{"a":1}}`},
		{bson.DBPointer{DB: "c", Pointer: bson.ObjectID{1}}, `{"$ref":"c","$id":"010000000000000000000000"}`},
		{bson.MinKey{}, `{"$minKey":1}`}, {bson.MaxKey{}, `{"$maxKey":1}`},
		{bson.A{}, "[]"}, {bson.D{}, "{}"}, {bson.A{1, bson.D{{Key: "b", Value: bson.A{}}, {Key: `"`, Value: nil}}}, `[1,{"b":[],"\"":null}]`},
	}
}

func TestMappings(t *testing.T) {
	for _, m := range mappings() {
		if got := toJSON(t, m.value); got != m.want {
			t.Errorf("%#v gave %s, want %s", m.value, got, m.want)
		}
	}
}

func TestRandomValuesStayExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		high := random.Uint64N(2)<<63 | (6176+3-random.Uint64N(28))<<49 | random.Uint64N(2)*random.Uint64N(1<<40)
		d := bson.NewDecimal128(high, random.Uint64()>>random.IntN(65))
		got, _ := new(big.Rat).SetString(toJSON(t, d))
		if want, _ := new(big.Rat).SetString(d.String()); got.Cmp(want) != 0 {
			t.Fatalf("the decimal %s gave %s", d, toJSON(t, d))
		}
		for _, f := range []float64{math.Float64frombits(random.Uint64N(0x7ff << 52)), float64(random.Int64N(1e9)-5e8) / 100, random.NormFloat64()} {
			if got, _ := strconv.ParseFloat(toJSON(t, f), 64); got != f || toJSON(t, f) != etl.Float(f).String() {
				t.Fatalf("the double %v gave %s", f, toJSON(t, f))
			}
		}
		at := time.UnixMilli(random.Int64N(3e14) - 6e13).UTC()
		if got := toJSON(t, at); got != at.Format(`"2006-01-02T15:04:05.000Z"`) {
			t.Fatalf("%v gave %s", at, got)
		}
	}
}

func TestDocumentsCostNoAllocation(t *testing.T) {
	price, _ := bson.ParseDecimal128("19.90")
	doc := marshal(t, bson.M{"at": time.Now(), "lines": bson.A{bson.M{"price": price, "share": 0.25, "n": 3, "of": bson.ObjectID{}, "text": "é"}}})
	block, id := make([]byte, 0, 1<<10), stringKey("1-A").value()
	encoder := newEncoder()
	if n := testing.AllocsPerRun(1000, func() {
		var c etl.Change
		setBody(setID(block, &c, "orders/", id), &c, encoder, doc, "token")
	}); n != 0 {
		t.Errorf("%v allocations for each document", n)
	}
}

func checkJSON(t *testing.T, doc []byte) {
	text, _, err := newEncoder().AppendDocument(nil, doc)
	if err == nil && (!json.Valid(text) || !utf8.Valid(text)) {
		t.Fatalf("%q is not JSON", text)
	}
}

// checkKey takes s as an id's key, as a string _id, and as an _id of any type.
func checkKey(t *testing.T, s string) {
	parseKey(s)
	for _, k := range []key{key(s), stringKey(s)} {
		if !k.queryable() {
			continue
		}
		name := string(appendKey(nil, k.value()))
		back := parseKey(name)
		if back == nil || !utf8.ValidString(name) {
			t.Fatalf("the _id %q has the key %q, which does not parse", k, name)
		}
		_, number := wholeNumber(k.value())
		got, _ := bsonjson.AppendValue(nil, back.value(), 0)
		if want, _ := bsonjson.AppendValue(nil, k.value(), 0); !number && (back[0] != k[0] || string(got) != string(want)) {
			t.Fatalf("the _id %q has the key %q, which parses to %q", k, name, back)
		}
	}
}

// seeds returns each mapping as a document, an _id and an id's key.
func seeds(t testing.TB) (all [][]byte) {
	for _, m := range mappings() {
		doc := marshal(t, m.value)
		all = append(all, doc, keyOf(bsonjson.Field(doc, "v")), appendKey(nil, bsonjson.Field(doc, "v")))
	}
	return all
}

func TestDamagedInput(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, seed := range seeds(t) {
		for range 300 {
			b := bytes.Clone(seed)
			for range 1 + random.IntN(2) {
				b[random.IntN(len(b))] = byte(random.IntN(1 << (1 + random.IntN(8))))
			}
			checkJSON(t, b)
			checkKey(t, string(b))
		}
	}
}

func FuzzJSON(f *testing.F) {
	for _, seed := range seeds(f) {
		f.Add(seed)
	}
	f.Fuzz(checkJSON)
}

func FuzzKey(f *testing.F) {
	for _, seed := range seeds(f) {
		f.Add(string(seed))
	}
	f.Fuzz(checkKey)
}

func BenchmarkEncode(b *testing.B) {
	doc, err := bson.Marshal(bson.D{
		{Key: "_id", Value: bson.NewObjectID()}, {Key: "customer", Value: int64(41234)}, {Key: "status", Value: "shipped"},
		{Key: "note", Value: "leave at door 123456"}, {Key: "amount", Value: 123.45}, {Key: "quantity", Value: 12},
		{Key: "paid", Value: true}, {Key: "orderedAt", Value: time.UnixMilli(1712345678901)},
	})
	if err != nil {
		b.Fatal(err)
	}
	block := make([]byte, 0, 1<<10)
	encoder := newEncoder()
	b.SetBytes(int64(len(doc)))
	for b.Loop() {
		var c etl.Change
		setBody(setID(block, &c, "orders/", bsonjson.Field(doc, "_id")), &c, encoder, doc, "")
	}
}
