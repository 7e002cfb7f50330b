//go:build integration

package mongo_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform"
)

// typedColumn is a field with its edge values, and what a reader should find, as JSON.
type typedColumn struct {
	name, duckDB string
	values       bson.A
	want         []string
}

func typedColumns(t *testing.T) []typedColumn {
	decimals := func(texts ...string) (values bson.A) {
		for _, text := range texts {
			d, err := bson.ParseDecimal128(text)
			check(t, err)
			values = append(values, d)
		}
		return values
	}
	const digits = "1234567890123456789012345678901234"
	oid, uuid := bson.ObjectID{0xab}, bson.Binary{Subtype: 4, Data: []byte("0123456789abcdef")}
	return []typedColumn{
		{"double", "DOUBLE", bson.A{2.0, 0.1, 5e-324, -math.MaxFloat64, math.NaN(), math.Inf(-1)}, []string{"2.0", "0.1", "5e-324", "-1.7976931348623157e+308", `"NaN"`, `"-Infinity"`}},
		{"string", "VARCHAR", bson.A{"2024-01-02T03:04:05+02:00", "", "é\"\x00😀"}, []string{`"2024-01-02T03:04:05+02:00"`, `""`, `"é\"\u0000😀"`}},
		{"binary", "BLOB", bson.A{[]byte{0, 255}, []byte{}, bson.Binary{Subtype: 0x80, Data: []byte{1}}}, []string{`"AP8="`, `""`, `"AQ=="`}},
		{"uuid", "VARCHAR", bson.A{uuid}, []string{`"30313233-3435-3637-3839-616263646566"`}},
		{"objectId", "VARCHAR", bson.A{oid}, []string{`"ab0000000000000000000000"`}},
		{"bool", "BOOLEAN", bson.A{true, nil, false, bson.Undefined{}}, []string{"true", "null", "false", "null"}},
		{
			"date", "TIMESTAMP WITH TIME ZONE", bson.A{bson.DateTime(-1), bson.DateTime(-62135596800000), bson.DateTime(253402300799999)},
			[]string{`"1969-12-31T23:59:59.999000Z"`, `"0001-01-01T00:00:00Z"`, `"9999-12-31T23:59:59.999000Z"`},
		},
		{"farDate", "VARCHAR", bson.A{bson.DateTime(7), bson.DateTime(math.MinInt64)}, []string{`"1970-01-01T00:00:00.007Z"`, `"-292275055-05-16T16:47:04.192Z"`}},
		{"regex", "VARCHAR", bson.A{bson.Regex{Pattern: "^a", Options: "i"}}, []string{`"/^a/i"`}},
		{"code", "VARCHAR", bson.A{bson.JavaScript("f()"), bson.Symbol("1")}, []string{`"f()"`, `"1"`}},
		{"int32", "INTEGER", bson.A{int32(math.MinInt32), int32(math.MaxInt32)}, []string{"-2147483648", "2147483647"}},
		{"int64", "BIGINT", bson.A{int64(1), int64(math.MinInt64), int64(math.MaxInt64)}, []string{"1", "-9223372036854775808", "9223372036854775807"}},
		{"numbers", "DOUBLE", bson.A{int32(1), int64(1 << 40), 0.5}, []string{"1.0", "1099511627776.0", "0.5"}},
		{"timestamp", "STRUCT(i BIGINT, t BIGINT)", bson.A{bson.Timestamp{T: math.MaxUint32, I: 1}}, []string{`{"i":1,"t":4294967295}`}},
		{"decimal", "DECIMAL(38,3)", decimals("19.90", "-0.005", digits, "1E+3"), []string{`"19.900"`, `"-0.005"`, `"` + digits + `.000"`, `"1000.000"`}},
		{"farDecimal", "VARCHAR", decimals("1.10", "NaN", "1E+6000"), []string{`"1.10"`, `"NaN"`, `"1E+6000"`}},
		{
			"rare", "JSON", bson.A{bson.MinKey{}, bson.MaxKey{}, bson.CodeWithScope{Code: "a", Scope: bson.M{"a": 1}}, bson.DBPointer{DB: "c", Pointer: oid}},
			[]string{`"{\"$minKey\":1}"`, `"{\"$maxKey\":1}"`, `"{\"$code\":\"a\",\"$scope\":{\"a\":1}}"`, `"{\"$ref\":\"c\",\"$id\":\"ab0000000000000000000000\"}"`},
		},
	}
}

// typedDocument has the i-th value of each column: by itself, in a document, in an array, and in a document in an array.
// want is its row, by column.
func typedDocument(t *testing.T, id, i int) (doc bson.D, want map[string]string) {
	doc, want = bson.D{{Key: "_id", Value: bson.ObjectID{byte(id)}}}, map[string]string{"_id": fmt.Sprintf(`"%02x%022d"`, id, 0)}
	for _, c := range typedColumns(t) {
		v, text := c.values[i%len(c.values)], c.want[i%len(c.values)]
		inner := bson.D{{Key: "v", Value: v}}
		doc = append(doc, bson.D{
			{Key: c.name, Value: v}, {Key: c.name + "Nested", Value: inner}, {Key: c.name + "List", Value: bson.A{v, nil}}, {Key: c.name + "Deep", Value: bson.A{inner}},
		}...)
		want[c.name], want[c.name+"Nested"], want[c.name+"List"], want[c.name+"Deep"] = text, `{"v":`+text+`}`, "["+text+",null]", `[{"v":`+text+`}]`
	}
	return doc, want
}

func mirrorTo(t *testing.T, cfg *etl.Config) (lake string) {
	lake = t.TempDir()
	cfg.Transforms = []etl.Transform{{Transformer: transform.Copy{}}}
	cfg.Sink = parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(lake)}})
	return lake
}

// checkTyped reads a table with DuckDB, pyarrow and Spark. Its row number id should have the values at order[id].
func checkTyped(t *testing.T, table string, order []int) {
	t.Helper()
	// pyarrow prints what DuckDB has read, so that all three spell values alike.
	copied := t.TempDir()
	source := fmt.Sprintf("FROM read_parquet('%s/*.parquet')", table)
	testenv.DuckDB[struct{}](t, fmt.Sprintf("COPY (%s) TO '%s/all.parquet'; SELECT 1 AS done", source, copied))
	types := map[string]string{}
	for _, c := range testenv.DuckDB[struct{ Name, Type string }](t, "SELECT column_name AS name, column_type AS type FROM (DESCRIBE "+source+")") {
		types[c.Name] = c.Type
	}
	for _, c := range typedColumns(t) {
		got := []string{types[c.name], types[c.name+"Nested"], types[c.name+"List"], types[c.name+"Deep"]}
		if want := fmt.Sprintf("[%[1]s STRUCT(v %[1]s) %[1]s[] STRUCT(v %[1]s)[]]", c.duckDB); fmt.Sprint(got) != want {
			t.Errorf("%s has the types %v, want %s", c.name, got, want)
		}
	}
	for reader, result := range map[string]parquettest.Result{
		"DuckDB":  parquettest.PyArrow.Read(t, parquettest.Plain, copied),
		"pyarrow": parquettest.PyArrow.Read(t, parquettest.Plain, table),
		"Spark":   parquettest.Spark.Read(t, parquettest.Plain, table),
	} {
		rows := map[string]map[string]etl.Value{}
		for _, row := range result.Rows {
			rows[string(row["_id"].AppendJSON(nil))] = row
		}
		if len(result.Rows) != len(order) {
			t.Errorf("%s reads %d rows", reader, len(result.Rows))
		}
		for id, i := range order {
			_, want := typedDocument(t, id, i)
			for name, text := range want {
				// A float that stands by itself comes back as a number, without its spelling.
				if got := string(rows[want["_id"]][name].AppendJSON(nil)); got != text && got+".0" != text {
					t.Errorf("%s reads %s of document %d as %s, want %s", reader, name, id, got, text)
				}
			}
		}
	}
}

func everyType(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	lake := mirrorTo(t, &f.task)
	write := func(collection string, order []int) {
		for id, i := range order {
			doc, _ := typedDocument(t, id, i)
			_, err := f.db.Collection(collection).ReplaceOne(t.Context(), doc[:1], doc, options.Replace().SetUpsert(true))
			check(t, err)
		}
		check(t, f.runOnce())
	}
	forwards, backwards := []int{0, 1, 2, 3, 4, 5}, []int{5, 4, 3, 2, 1, 0}
	write("snapshot", forwards)
	checkTyped(t, filepath.Join(lake, "snapshot"), forwards)

	// In the stream, the columns start narrow. An update has no document in its event.
	write("stream", forwards[:1])
	write("stream", forwards)
	write("stream", backwards)
	_, err := f.db.Collection("stream").UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"seen": true}})
	check(t, errors.Join(err, f.runOnce()))
	checkTyped(t, filepath.Join(lake, "stream"), backwards)

	// The same documents, as mongoexport writes them.
	var export []byte
	for id, i := range forwards {
		doc, _ := typedDocument(t, id, i)
		line, err := bson.MarshalExtJSON(doc, true, false)
		check(t, err)
		export = append(append(export, line...), '\n')
	}
	path := filepath.Join(t.TempDir(), "export.json")
	check(t, os.WriteFile(path, export, 0o600))
	cfg := etl.Config{Source: file.New(path), StateDir: t.TempDir()}
	lake = mirrorTo(t, &cfg)
	task, err := etl.NewTask(cfg)
	check(t, err)
	_, err = task.RunOnce(t.Context())
	check(t, errors.Join(err, task.Close()))
	checkTyped(t, filepath.Join(lake, "export"), forwards)
}

func anyDocumentGivesARow(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	lake := mirrorTo(t, &f.task)
	for i, body := range []string{
		`"v":{}`, `"v":[]`, `"v":[1,"a",{"b":[]},[2]]`, `"v":{"a":1,"A":"x"},"V":2`, `"":1,"a.b":2,"a":{"":{"$x":1}}`, `"_documentId":1,"_lastModifiedTime":"x"`,
	} {
		var doc bson.D
		check(t, bson.UnmarshalExtJSON(fmt.Appendf(nil, `{"_id":%d,%s}`, i, body), false, &doc))
		_, err := f.db.Collection("odd").InsertOne(t.Context(), doc)
		check(t, err)
	}
	for _, id := range []any{"a", bson.ObjectID{1}, bson.M{"shop": 1}, 1.5, nil} {
		f.put("ids", id, 1)
	}
	f.put("customers", bson.ObjectID{7}, "Ann")
	f.put("orders", 1, bson.ObjectID{7})
	check(t, f.runOnce())
	got := testenv.DuckDB[struct {
		Odd, IDs int
		Name     string
	}](t, strings.ReplaceAll(`SELECT (SELECT count(DISTINCT _id) FROM 'LAKE/odd/*.parquet') AS odd, (SELECT count(*) FROM 'LAKE/ids/*.parquet') AS ids, c.v AS name
		FROM 'LAKE/orders/*.parquet' o JOIN 'LAKE/customers/*.parquet' c ON o.v = c._id`, "LAKE", lake))
	if fmt.Sprint(got) != "[{6 5 Ann}]" {
		t.Errorf("got %+v", got)
	}
}

func lookupsHaveTypes(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.put("products", 1, bson.DateTime(0))
	// With little memory the collection is not cached.
	for _, memory := range []int64{2, 32 << 20} {
		docs, err := f.open(etl.Request{Env: etl.Env{Memory: memory}}).(etl.Lookuper).Lookup(t.Context(), []string{"products/1"})
		check(t, err)
		if docs[0].Schema == nil || docs[0].Schema.Fields()[1].Kind != etl.KindTimestamp {
			t.Errorf("with %d bytes the lookup gave %+v", memory, docs[0])
		}
	}
}

func exclusions(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	var log bytes.Buffer
	f.task.Logger = slog.New(slog.NewTextHandler(&log, nil))
	f.task.Exclude = etl.Exclusions{"Audit", "users.pin", "hidden", "usres.pin"}
	f.put("audit", 1, "secret")
	f.put("users", 1, "Ann", bson.E{Key: "pin", Value: "secret"})
	f.command(`{"create":"hidden","viewOn":"users","pipeline":[]}`)
	f.command(`{"create":"view","viewOn":"users","pipeline":[]}`)

	req := etl.Request{Exclude: f.task.Exclude, Env: etl.Env{Logger: f.task.Logger}}
	read, position := f.drain(f.open(req))
	f.put("audit", 2, "secret")
	f.refer(1, "audit/1")
	req.From = position
	more, _ := f.drain(f.open(req))
	if len(read) != 1 || read[0].ID != "users/1" || len(more) != 1 || more[0].ID != "orders/1" {
		t.Errorf("the feed carried %+v and %+v", read, more)
	}

	// A dead letter keeps its document.
	f.task.MaxFailures = -1
	f.task.Transforms = append(f.task.Transforms, etl.Transform{Name: "fails", Collections: []string{"users"}, Transformer: transform.Func(
		func(_ context.Context, doc *etl.Document, _ *etl.Output) error { return errors.New(string(doc.JSON)) },
	)})
	task := f.newTask()
	if _, err := task.RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
		t.Errorf("the run gave %v", err)
	}
	status, err := task.Status(t.Context())
	check(t, errors.Join(err, task.Close()))
	if got := f.table(); len(status.LeftOut) != 1 || status.LeftOut[0].Collection != "view" || !maps.Equal(got, table{"users/1": "Ann", "orders/1": "null"}) {
		t.Errorf("the table is %v, and %+v is left out", got, status.LeftOut)
	}
	all := log.String()
	check(t, f.task.State.Scan(t.Context(), "", "", func(key string, value []byte) bool {
		all += key + string(value)
		return true
	}))
	if strings.Contains(all, "secret") || !strings.Contains(all, "Ann") || !strings.Contains(log.String(), "exclude=usres.pin") {
		t.Errorf("the log and the state have %q", all)
	}

	f.task.Exclude = etl.Exclusions{"users._id"}
	if err := f.runOnce(); err == nil || !strings.Contains(err.Error(), "cannot be excluded") {
		t.Errorf("excluding _id gave %v", err)
	}
}
