//go:build integration

package postgres_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/js"
)

// mirrorConfig describes a task that mirrors every table to dir/lake.
func mirrorConfig(url, dir string) etl.Config {
	cfg := copyConfig(url, dir)
	cfg.Transforms[0].Transformer = transform.Copy{}
	return cfg
}

// describeTable prints a table as a reader sees it: its types in the library's words, and its
// rows with each value as text. Dates and times are counts from 1970, since Python holds few years.
const describeTable = `
import json, pyarrow as pa, pyarrow.parquet
reader, path = args
table = spark().read.parquet(path).toArrow() if reader == "Spark" else pa.parquet.read_table(path)

def name(t):
    if pa.types.is_list(t): return f"list<{name(t.value_type)}>"
    if pa.types.is_decimal(t): return f"decimal({t.precision}, {t.scale})"
    if pa.types.is_timestamp(t): return "timestamp" if t.tz else "local timestamp"
    return {"float": "float32", "double": "float64", "date32[day]": "date", "extension<arrow.json>": "json"}.get(str(t), str(t))

def text(v):
    if not v.is_valid: return None
    if pa.types.is_list(v.type): return [text(item) for item in v.values]
    if pa.types.is_temporal(v.type): return str(v.value)
    v = v.as_py()
    return "\\x" + v.hex() if isinstance(v, bytes) else str(v)

table = table.sort_by("id")
print(json.dumps({f.name: {"Type": name(f.type), "Values": [text(v) for v in table[f.name]]} for f in table.schema}))`

// readColumn is a column as describeTable prints it.
type readColumn struct {
	Type   string
	Values []any
}

func (f *fixture) readColumns(reader, folder string) (columns map[string]readColumn) {
	f.Helper()
	if reader == "DuckDB" { // It writes what it has read to a file, with its own types.
		copied := filepath.Join(f.TempDir(), "copy.parquet")
		testenv.DuckDB[struct{}](f, fmt.Sprintf("COPY (FROM '%s/*.parquet') TO '%s'", folder, copied))
		folder = copied
	}
	f.must(json.Unmarshal([]byte(parquettest.Python(f, describeTable, reader, folder)[0]), &columns))
	return columns
}

// sameInSQL returns the condition under which "read", a text from describeTable, equals the server's value v.
func (c typeCase) sameInSQL() string {
	kind, _, _ := strings.Cut(cmp.Or(c.stored, c.told), "(")
	switch kind {
	case "string":
		return "read = concat(v)"
	case "decimal":
		return "read::numeric = v::numeric"
	case "float32", "float64":
		return "read::float8::text = v::float8::text"
	case "json":
		return "read::jsonb = v::jsonb"
	case "date":
		return "read::int = v - date '1970-01-01'"
	case "timestamp", "local timestamp":
		return "read::numeric = (v::date - date '1970-01-01') * 86400e6 + extract(epoch FROM v::time) * 1e6"
	}
	return "read::" + c.sql + " = v"
}

// checkCase has the server compare a case's values with those that were read. The arrays must hold the same values again.
func (f *fixture) checkCase(where string, i int, c typeCase, columns map[string]readColumn, matrices bool) {
	scalar := columns[fmt.Sprint("c", i)]
	where = fmt.Sprintf("%s, c%d %s", where, i, c.sql)
	want := cmp.Or(c.stored, c.told)
	if want == "json" && strings.Contains(where, "Spark") {
		want = "string"
	}
	if scalar.Type != want && (want != "decimal" || !strings.HasPrefix(scalar.Type, want)) || len(scalar.Values) != typeRows {
		f.Errorf("%s is %s with %d rows, want %s", where, scalar.Type, len(scalar.Values), want)
		return
	}
	values, err := json.Marshal(scalar.Values)
	f.must(err)
	wrong := f.text(fmt.Sprintf(`SELECT string_agg(format('%%L for %%L', read, v), ', ') FROM (SELECT c%d, $1::json ->> id FROM apart.source) r (v, read)
		WHERE NOT CASE WHEN read IS NULL OR num_nulls(v) = 1 THEN num_nulls(v, read) = 2 ELSE %s END`, i, c.sameInSQL()), values)
	if wrong != "" {
		f.Errorf("%s has %.500s", where, wrong)
	}
	if !c.hasArrays() {
		return
	}
	lists, grids := make([]any, typeRows), make([]any, typeRows)
	for row := range typeRows {
		if from := c.itemRows(row); from != nil {
			list := []any{}
			for _, other := range from {
				list = append(list, scalar.Values[other])
			}
			lists[row], grids[row] = list, []any{list, list}[:min(2*len(list), 2)]
		}
	}
	arrays := map[string]readColumn{"a": {"list<" + scalar.Type + ">", lists}}
	if matrices {
		arrays["m"] = readColumn{"list<list<" + scalar.Type + ">>", grids}
	}
	for prefix, want := range arrays {
		if got := columns[fmt.Sprint(prefix, i)]; !reflect.DeepEqual(got, want) {
			f.Errorf("%s: its array is %.60q, want %.60q", where, got, want)
		}
	}
}

func TestEveryTypeArrivesAsItWas(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"InEachReader": func(f *fixture) {
		cases := f.supportedTypes()
		f.createEveryType(cases, "scanned", "streamed")
		f.exec("INSERT INTO scanned TABLE apart.source")
		dirs := map[string]string{"mirror": f.TempDir(), "script": f.TempDir()}
		script, err := js.Compile("copy.js", "loadTo(getMetadata(this)['@collection'], noPartition(), this)")
		f.must(err)
		run := func() {
			for way, transformer := range map[string]etl.Transformer{"mirror": transform.Copy{}, "script": script} {
				cfg := copyConfig(f.url, dirs[way], "scanned", "streamed")
				cfg.Transforms[0].Transformer = transformer
				f.equal(f.runOnce(cfg).DeadLetters, int64(0))
			}
		}
		run()
		f.exec("INSERT INTO streamed TABLE apart.source")
		run()
		f.exec("UPDATE streamed SET id = id WHERE id % 2 = 1") // Then the other rows have been through a rewrite.
		run()
		for _, reader := range []string{"DuckDB", "pyarrow", "Spark"} {
			for way, dir := range dirs {
				for _, table := range []string{"scanned", "streamed"} {
					columns := f.readColumns(reader, filepath.Join(dir, "lake", table))
					for i, c := range cases {
						f.checkCase(reader+", "+way+", "+table, i, c, columns, way == "mirror")
					}
				}
			}
		}
	}}, "TimeZone=UTC", "IntervalStyle=iso_8601")
}

func TestMirror(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"KeylessAndEmptyTables": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t VALUES (1, 'a'), (1, 'a'), (2, 'b')", "CREATE TABLE empty (id int PRIMARY KEY, due date)",
				"CREATE TABLE codes (code text NOT NULL UNIQUE); INSERT INTO codes VALUES ('x')")
			dir := f.TempDir()
			task := f.task(mirrorConfig(f.url, dir))
			run := func() []etl.LeftOut {
				_, err := task.RunOnce(f.ctx)
				f.must(err)
				status, err := task.Status(f.ctx)
				f.must(err)
				return status.LeftOut
			}
			leftOut := run()
			f.equal(f.duck(dir, "t", "list(v ORDER BY v)"), "[a, a, b]")
			f.equal(f.duck(dir, "empty", "count(due)"), "0")
			f.equal(len(leftOut), 1)
			_, advice, _ := strings.Cut(leftOut[0].Reason, "; run ")
			f.exec(advice, "DELETE FROM t")
			leftOut = run()
			f.equal([]any{f.duck(dir, "codes", "list(_id)"), f.duck(dir, "t", "count(*)"), len(leftOut)}, []any{"[codes/x]", "0", 0})
		},
		"KeylessHistory": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t VALUES (1, 'a'), (1, 'a')")
			dir := f.TempDir()
			cfg := mirrorConfig(f.url, dir)
			cfg.Sink = parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))}, History: true})
			f.runOnce(cfg)
			f.exec("UPDATE t SET v = 'b' WHERE " + fmt.Sprintf(oneOf, "true"))
			f.runOnce(cfg)
			f.equal(f.duck(dir, "t", "list(if(_deleted, 'gone', v) || right(_id, 2) ORDER BY _version)"), "[a-1, a-2, gone-2, b-1]")
		},
		"ArrayWithOtherDimensionsThanDeclared": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, a int[])", "INSERT INTO t VALUES (1, '{1,NULL}')")
			dir := f.TempDir()
			f.runOnce(mirrorConfig(f.url, dir))
			f.exec("INSERT INTO t VALUES (2, '{{1},{2}}')")
			f.runOnce(mirrorConfig(f.url, dir))
			f.equal(f.duck(dir, "t", "string_agg(to_json(a), ' ' ORDER BY id)"), "[1,null] [[1],[2]]")
		},
		"NullOfJSONComesAndGoes": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, v jsonb)", "INSERT INTO t VALUES (1, NULL), (2, 'null')")
			dir := f.TempDir()
			f.runOnce(mirrorConfig(f.url, dir))
			f.exec("UPDATE t SET v = CASE id WHEN 1 THEN 'null'::jsonb END")
			f.runOnce(mirrorConfig(f.url, dir))
			f.equal(f.duck(dir, "t", "list(v IS NULL ORDER BY id)"), "[false, true]")
		},
		"LastTimestampIsText": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, v timestamp)", "INSERT INTO t VALUES (1, '2024-01-02'), (2, '294276-12-31 23:59:59.999999')")
			dir := f.TempDir()
			f.runOnce(mirrorConfig(f.url, dir))
			f.equal(f.duck(dir, "t", "string_agg(v, ' ' ORDER BY id)"), "2024-01-02T00:00:00 +294276-12-31T23:59:59.999999")
		},
	})
}

func TestAlteredColumnsReachTheMirror(t *testing.T) {
	// alter runs a statement, with changes before and after it, and compares what DuckDB then reads with the server's own text.
	alter := func(statement, column, wantType string) func(*fixture) {
		return func(f *fixture) {
			f.exec("CREATE TYPE mood AS ENUM ('sad', 'ok')", "CREATE TABLE t (id int PRIMARY KEY, shelf int, code text, price numeric(6, 2), mood mood)",
				"INSERT INTO t SELECT i, i, i, i / 4.0, 'sad' FROM generate_series(1, 300) i", products)
			dir := f.TempDir()
			f.runOnce(mirrorConfig(f.url, dir))
			f.exec("UPDATE t SET shelf = -1 WHERE id = 1", statement, "DELETE FROM t WHERE id::text = '2'", "UPDATE products SET name = 'chai'")
			f.equal(f.runOnce(mirrorConfig(f.url, dir)).DeadLetters, int64(0))
			all := "string_agg(id || ':' || " + column + "::text, ' ' ORDER BY id::int)"
			f.equal(f.duck(dir, "t", all), f.text("SELECT "+all+" FROM t"))
			f.equal(f.duck(dir, "t", "any_value(typeof("+column+"))"), wantType)
			f.equal(f.duck(dir, "products", "max(name)"), "chai")
		}
	}
	scenarios(t, map[string]func(*fixture){
		"IntToText":   alter("ALTER TABLE t ALTER shelf TYPE text USING 'shelf ' || shelf", "shelf", "VARCHAR"),
		"IntToBigint": alter("ALTER TABLE t ALTER shelf TYPE bigint USING shelf * 1e12", "shelf", "BIGINT"),
		"TextToInt":   alter("ALTER TABLE t ALTER code TYPE int USING code::int + 1", "code", "VARCHAR"),
		"KeyToText":   alter("ALTER TABLE t ALTER id TYPE text", "id", "VARCHAR"),
		"MoreDigits":  alter("ALTER TABLE t ALTER price TYPE numeric(12, 4) USING price / 3", "price", "DECIMAL(12,4)"),
		"Rename":      alter("ALTER TABLE t RENAME price TO cost", "cost", "DECIMAL(6,2)"),
		"Add":         alter("ALTER TABLE t ADD due date DEFAULT '2024-01-02'", "due", "DATE"),
		"Drop":        alter("ALTER TABLE t DROP price", "code", "VARCHAR"),
		"RenameValue": alter("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "mood", "VARCHAR"),
	})
}
