//go:build integration

package delta_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

// lake writes documents to the Delta table T, with a new task and so a new Log for each run.
type lake struct {
	*memory.Source
	t     *testing.T
	table string
	cfg   etl.Config
}

func newLake[T any](t *testing.T) *lake {
	dir, source, table := t.TempDir(), memory.New(), transform.NewTable[T]("T")
	return &lake{source, t, filepath.Join(dir, "T"), etl.Config{
		Source: source, State: etltest.NewStore(),
		Sink: parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(dir)}, Delta: true}),
		Transforms: []etl.Transform{{Transformer: transform.Typed(func(_ context.Context, row *T, out *etl.Output) error {
			table.Write(out, row)
			return nil
		})}},
	}}
}

func (l *lake) run() {
	l.t.Helper()
	task, err := etl.NewTask(l.cfg)
	if err != nil {
		l.t.Fatal(err)
	}
	defer task.Close()
	if _, err := task.RunOnce(l.t.Context()); err != nil {
		l.t.Fatal(err)
	}
}

// expect runs Python with the table open as t. sql reads through DataFusion, and rows through pyarrow.
func (l *lake) expect(program string, want ...string) {
	l.t.Helper()
	out := testenv.Python(l.t, `import os, sys, datetime, decimal, deltalake, pyarrow as pa, pyarrow.dataset as ds
t = deltalake.DeltaTable(sys.argv[1])
def sql(query):
    return [tuple(r.values()) for r in pa.table(deltalake.QueryBuilder().register("t", t).execute(query).read_all()).to_pylist()]
def rows(*columns):
    return [tuple(r.values()) for r in t.to_pyarrow_table().sort_by("_id").select(columns).to_pylist()]
`+program+"\nsys.stdout.flush()\nos._exit(0)", l.table)
	if got := strings.TrimSpace(string(out)); got != strings.Join(want, "\n") {
		l.t.Fatalf("got\n%s\nwant\n%s", got, strings.Join(want, "\n"))
	}
}

func TestTypesAndStatistics(t *testing.T) {
	l := newLake[struct {
		Part  int `etl:"part,partition"`
		B     bool
		I8    int8
		I32   int32
		I64   int64
		U8    uint8
		U16   uint16
		U32   uint32
		U64   uint64
		F32   float32
		F64   float64
		At    time.Time
		Day   time.Time `etl:",date"`
		Money string    `etl:",decimal(30,2)"`
		Text  string
		Bytes []byte
		List  []int
		Never *int
	}](t)
	long := strings.Repeat("z", 100)
	l.Put("D", "1", `{"Part":1,"I8":-128,"I32":-5,"I64":-9007199254740993,"F32":0.1,"F64":-1e300,"At":"1969-12-31T23:59:59.999001",
		"Day":"1900-01-01","Money":"-1234567890123456789012.25","Text":"a\"é","Bytes":"AP8=","List":[1]}`)
	l.Put("D", "2", `{"Part":2,"B":true,"I8":127,"I32":5,"I64":9007199254740993,"U8":255,"U16":65535,"U32":4294967295,"U64":18446744073709551615,
		"F32":0.7,"F64":0.30000000000000004,"At":"2024-03-01T10:00:00.123456","Day":"2024-03-01","Money":"1234567890123456789012.35","Text":"`+long+`"}`)
	l.run()
	l.expect(`
print(" ".join(f.type.type for f in t.schema().fields[2:]))
all = t.to_pyarrow_table().sort_by("_id")
print(*[str(v) for v in all.to_pylist()[1].values()][2:])
data = t.to_pyarrow_dataset()
skipping = []
for column in all.column_names[2:]:
    for value, id in zip(all[column], "12"):
        test = ds.field(column) == value if value.is_valid else ds.field(column).is_null()
        assert id in data.to_table(filter=test)["_id"].to_pylist(), (column, value)
    if len(list(data.get_fragments(filter=test))) == 1:
        skipping.append(column)
print(*skipping)
for where in ['"At" > \'2024-03-01T10:00:00.1234Z\'', '"At" < \'1969-12-31T23:59:59.9995Z\'', '"Text" > \'%s\'' % ("z" * 99), '"I64" > 9007199254740992',
        '"U32" > 4000000000', '"F64" > 0.3', '"Money" > cast(\'1234567890123456789012.34\' as decimal(30,2))', '"Never" is null']:
    print(len(sql("select _id from t where " + where)), end=" ")`,
		"boolean byte integer long short integer long decimal(20,0) float double timestamp date decimal(30,2) string binary string long long",
		"True 127 5 9007199254740993 255 65535 4294967295 18446744073709551615 0.699999988079071 0.30000000000000004 "+
			"2024-03-01 10:00:00.123456+00:00 2024-03-01 1234567890123456789012.35 "+long+" None None None 2",
		"I8 I32 I64 U8 U16 U32 U64 F32 F64 At Day Text Bytes List part", // this reader uses no bounds of bools and decimals
		"1 1 1 1 1 1 1 2")
}

func TestMissingBoundsHideNoRows(t *testing.T) {
	odd := map[string]etl.Field{
		"infinite": etl.F("ratio", etl.Float(math.Inf(1))),
		"nan":      etl.F("ratio", etl.Float(math.NaN())),
		"long":     etl.F("text", etl.String(strings.Repeat("x", 10_000))),
		"far":      etl.F("at", etl.Time(time.Date(11_000, 1, 1, 0, 0, 0, 0, time.UTC))),
		"late":     etl.F("c39", etl.Int(1)),
	}
	l := newLake[struct{}](t)
	l.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		columns := []etl.Field{etl.F("ratio", etl.Float(1)), etl.F("text", etl.String("a")), etl.F("at", etl.Time(time.Unix(0, 0)))}
		for i := range 40 {
			columns = append(columns, etl.F(fmt.Sprint("c", i), etl.Int(0)))
		}
		if f, ok := odd[doc.ID]; ok {
			columns[slices.IndexFunc(columns, func(c etl.Field) bool { return c.Name == f.Name })] = f
		} else {
			columns = slices.Insert(columns, 0, etl.F("added", etl.Int(1)))
		}
		out.Write("T", []etl.Field{etl.F("part", etl.String(doc.ID))}, columns...)
		return nil
	})
	for id := range odd {
		l.Put("D", id, `{}`)
	}
	l.run()
	l.Put("D", "new", `{}`)
	l.run()
	l.expect(`
data = t.to_pyarrow_dataset()
later = pa.scalar(datetime.datetime(2001, 1, 1), pa.timestamp("us", "UTC"))
for test in [ds.field("ratio") != 1, ds.field("text") > "b", ds.field("at") > later, ds.field("c39") == 1, ds.field("added").is_null()]:
    print(*sorted(data.to_table(columns=["_id"], filter=test)["_id"].to_pylist()), end=", ")
print(".")
for where in ["ratio != 1", "text > 'b'", "\"at\" > '2001-01-01T00:00:00Z'", "c39 = 1", "added is null"]:
    print(*sorted(id for id, in sql("select _id from t where " + where)), end=", ")
print(".")`, slices.Repeat([]string{"infinite nan, long, far, late, far infinite late long nan, ."}, 2)...)
}

func TestPartitionValues(t *testing.T) {
	l := newLake[struct {
		Text *string   `etl:"my key,partition"`
		Day  time.Time `etl:"day,partition,date,nullzero"`
		N    int
	}](t)
	for i, text := range []string{`"a/b"`, `"5% + x=y?#:"`, `"Côte"`, `"NULL"`, `null`, `"%2F"`} {
		l.Put("D", fmt.Sprint(i), `{"Text":`+text+`}`)
	}
	l.Put("D", "6", `{"Text":"x","Day":"2024-03-01"}`)
	l.run()
	const want = `[('a/b',), ('5% + x=y?#:',), ('Côte',), ('NULL',), (None,), ('%2F',), ('x',)]`
	l.expect(`print(rows("my key")); print(sql('select "my key" from t order by _id')); print(sql("select _id, day from t where day is not null"))`,
		want, want, "[('6', datetime.date(2024, 3, 1))]")
}

type number struct {
	Part int `etl:"part,partition"`
	N    etl.Value
}

func TestWidening(t *testing.T) {
	l := newLake[number](t)
	l.Put("D", "0", `{"Part":0}`)
	l.run()
	l.Put("D", "1", `{"Part":1,"N":1}`)
	l.run()
	l.Put("D", "2", `{"Part":2,"N":1.5}`)
	l.run()
	l.expect(`print(rows("N"), sql('select sum("N") from t')); t.load_as_version(1); print(rows("N"))`,
		"[(None,), (1.0,), (1.5,)] [(2.5,)]", "[(None,), (1,)]")
}

func TestCheckpointsAlone(t *testing.T) {
	l := newLake[number](t)
	n := 0
	commits := func(count int) {
		for range count {
			n++
			l.Put("D", fmt.Sprint(n%3), fmt.Sprintf(`{"Part":%d,"N":%d}`, n%2, n))
			l.run()
		}
	}
	removeBefore := func(version int) {
		files, _ := filepath.Glob(filepath.Join(l.table, "_delta_log", "0*"))
		for _, file := range files {
			if filepath.Base(file) < fmt.Sprintf("%020d", version) {
				if err := os.Remove(file); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	commits(21)
	removeBefore(20)
	if err := os.WriteFile(filepath.Join(l.table, "_delta_log", fmt.Sprintf("%020d.json", 20)), []byte(`{"commitInfo":{}}`), 0o644); err != nil {
		t.Fatal(err)
	}
	l.expect(`print(t.version(), rows("N", "part"), sql('select _id from t where "N" = 20'))
print(len(list(t.to_pyarrow_dataset().get_fragments(filter=ds.field("N") > 20))), len(t.vacuum(0, enforce_retention_duration=False)) > 10)`,
		"20 [(21, 1), (19, 1), (20, 0)] [('2',)]", "1 True")

	// The log also goes on from another writer's checkpoint.
	commits(3)
	l.expect(`t.alter.set_table_description("mine"); t.create_checkpoint(); print(t.version())`, "24")
	removeBefore(24)
	commits(10)
	removeBefore(34)
	l.expect(`print(t.version(), rows("N", "part"), t.metadata().description)`, "34 [(33, 1), (34, 0), (32, 0)] mine")
}
