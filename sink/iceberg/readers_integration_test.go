//go:build integration

package iceberg_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/partition"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/parquet"
)

func (r *rig) folder() string { return filepath.Join(r.dir, "T") }

// wantRead checks the named columns in each outside reader.
func (r *rig) wantRead(columns string, lines ...string) {
	r.t.Helper()
	for _, reader := range parquettest.Iceberg.Readers() {
		r.t.Log(reader)
		wantLines(r.t, reader.Read(r.t, parquettest.Iceberg, r.folder()).Lines(strings.Fields(columns)...), lines)
	}
}

// read returns what the outside readers should find in the columns _id, p and v.
func (m model) read() (lines []string) {
	for id, n := range m {
		lines = append(lines, fmt.Sprintf("%s|%s|%d", id, id[:1], n))
	}
	return lines
}

func typed(name string, value etl.Value, c etl.Column) etl.Field {
	return etl.F(name, value.WithSourceType(&c))
}

func decimal(precision, scale int) etl.Column {
	return etl.Column{Kind: etl.KindDecimal, Precision: precision, Scale: scale}
}

func TestReadersFindEveryType(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{})
	long := strings.Repeat("é", 40)
	r.commit(putIn("1", nil,
		etl.F("flag", etl.Bool(true)), typed("small", etl.Int(-7), etl.Column{Kind: etl.KindInt16}),
		typed("big", etl.Uint(math.MaxUint64), etl.Column{Kind: etl.KindUint64}),
		typed("real", etl.Float(-1.5), etl.Column{Kind: etl.KindFloat32}), etl.F("double", etl.Float(0.1)),
		typed("price", etl.Decimal("-1.29"), decimal(5, 2)), typed("sum", etl.Decimal("1.28"), decimal(15, 2)),
		etl.F("day", etl.String("1969-12-31")), etl.F("at", etl.String("2024-01-02T03:04:05.000006Z")),
		typed("local", etl.String("2024-01-02T03:04:05"), etl.Column{Kind: etl.KindLocalTimestamp}),
		etl.F("text", etl.String(long)), etl.F("bytes", etl.Bytes([]byte{0xff, 0})),
		typed("json", etl.JSON(`{"a":1}`), etl.Column{Kind: etl.KindJSON}), etl.F("never", etl.Value{}),
		etl.F("list", etl.JSON(`[1,null]`)), etl.F("lines", etl.JSON(`[{"n":1,"tags":["x"]}]`)),
	))
	r.wantRead("flag small big real double price sum day at local text bytes json never list lines",
		"true|-7|18446744073709551615|-1.5|0.1|-1.29|1.28|1969-12-31|2024-01-02T03:04:05.000006Z|2024-01-02T03:04:05|"+
			long+`|/wA=|{"a":1}|null|[1,null]|[{"n":1,"tags":["x"]}]`)

	// A bound that is wrong in one direction hides the row, and one that is missing skips no file.
	got := parquettest.Python(t, `
table = iceberg_table(args[0])
for column, low, value, high in [
    ("small", -8, -7, -6), ("real", -1.75, -1.5, -1.25), ("double", 0.05, 0.1, 0.2), ("price", -1.31, -1.29, -1.28), ("sum", 1.27, 1.28, 1.29),
    ("day", "1969-12-30", "1969-12-31", "1970-01-01"), ("local", "2024-01-02T03:04:04", "2024-01-02T03:04:05", "2024-01-02T03:04:06"),
    ("text", "é", "é" * 40, "ê"),
]:
    print(column, *(len(list(table.scan(f'"{column}" = {v!r}').plan_files())) for v in (low, value, high)))`, r.folder())
	for _, line := range got {
		if !strings.HasSuffix(line, " 0 1 0") {
			t.Errorf("files for a value below, at and above that of %s", line)
		}
	}
}

func TestReadersFollowWidenings(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{})
	shape := &etl.Shape{Table: "T", Keys: []string{"p"}, Columns: []etl.Column{{Name: "n", Kind: etl.KindInt32}}}
	must(t, errors.Join(r.decide(etl.Checkpoint{Tables: []*etl.Shape{shape}}), r.finish()))
	r.wantRead("_id")

	// These changes leave the first file as it is, that of the key's type included.
	r.commit(put("1", "5", typed("n", etl.Int(-1), etl.Column{Kind: etl.KindInt32}), typed("d", etl.Decimal("1.50"), decimal(5, 2)),
		etl.F("late", etl.Value{}), etl.F("o", etl.JSON(`{"b":1}`)), etl.F("x", etl.Int(1))))
	r.commit(put("2", "05", typed("n", etl.Int(2), etl.Column{Kind: etl.KindInt32}), typed("d", etl.Decimal("2.50"), decimal(5, 2)),
		etl.F("late", etl.Int(2)), etl.F("o", etl.JSON(`{"a":true}`)), etl.F("l", etl.JSON(`[]`)), etl.F("e", etl.JSON(`{}`))))
	r.wantRead("_id p n d late o x l", `1|5|-1|1.50|null|{"a":null,"b":1}|1|null`, `2|05|2|2.50|2|{"a":true,"b":null}|null|[]`)
	wantFiltered := func() {
		t.Helper()
		wantLines(t, parquettest.Python(t, `import polars
table = iceberg_table(args[0])
print(table.scan("n < 0 and p = '5' and late is null").to_arrow()["_id"].to_pylist())
print(polars.scan_iceberg(table).filter(polars.col("n") < 0, polars.col("p") == "5", polars.col("late").is_null()).collect()["_id"].to_list())`,
			r.folder()), []string{"['1']", "['1']"})
	}
	wantFiltered()

	r.commit(put("3", "c", etl.F("x", etl.String("text")), typed("n", etl.Int(1<<40), etl.Column{Kind: etl.KindInt64}), typed("d", etl.Decimal("3.50"), decimal(25, 2)),
		etl.F("o", etl.JSON(`{"b":2.5}`)), etl.F("l", etl.JSON(`[3]`)), etl.F("e", etl.JSON(`{"k":1}`))))
	r.wantRead("_id d x o l e", `1|1.50|1|{"a":null,"b":1.0}|null|null`, `2|2.50|null|{"a":true,"b":null}|[]|{"k":null}`, `3|3.50|text|{"a":null,"b":2.5}|[3]|{"k":1}`)
	wantFiltered()
}

func TestReadersApplyDeletesUnderOddNames(t *testing.T) {
	r := newRig(t, filepath.Join(t.TempDir(), "the lake é"), iceberg.Config{})
	var added, deleted []etl.Result
	var want []string
	for i, key := range []etl.Value{etl.String("a b"), etl.String("a/b%41#?+:é"), etl.String(""), {}} {
		for n := range 100 {
			keys := []etl.Field{etl.F("my key-1", key), etl.F("day", etl.String("2024-02-29"))}
			result := putIn(fmt.Sprint(i, "-", n), keys, etl.F("a.b c", etl.Int(int64(n))))
			added = append(added, result)
			if n == 7 {
				deleted = append(deleted, del(result.Doc.ID))
			} else {
				want = append(want, fmt.Sprintf("%s|2024-02-29|%d", key, n))
			}
		}
	}
	r.commit(added...)
	r.commit(deleted...)
	if _, deletes := r.table().Entries(); len(deletes) != len(deleted) {
		t.Fatalf("%d delete files", len(deletes))
	}
	for _, reader := range parquettest.Iceberg.Readers() {
		t.Log(reader)
		wantLines(t, reader.Read(t, parquettest.Iceberg, r.folder()).Lines("my key-1", "day", "a.b c"), want)
	}
}

func TestReadersSeeASharedColumnWiden(t *testing.T) {
	shards, m := newShards(t, t.TempDir(), iceberg.Config{}, 2), model{}
	shards[0].commit(m.fill("a")...)
	shards[0].commit(m.del("a1"))
	shards[1].commit(put("text", "a", etl.F("v", etl.String("text"))))
	shards[0].wantRead("_id p v", append(m.read(), "text|a|text")...)
}

// compact has Spark rewrite all of a table's files and manifests, and then delete all that it can.
func (r *rig) compact(procedures ...string) {
	r.t.Helper()
	catalog, _, _ := strings.Cut(parquettest.SparkTable(r.t, parquettest.Iceberg, r.folder()), ".")
	tomorrow := time.Now().Add(24 * time.Hour).UTC().Format(time.DateTime)
	for _, procedure := range procedures {
		result := parquettest.SparkSQL(r.t, "CALL "+catalog+".system."+procedure+"(table => 'T', options => map('rewrite-all', 'true'))")
		if result.Rows[0][result.Columns[0]].Int() == 0 {
			r.t.Fatalf("%s did nothing", procedure)
		}
	}
	parquettest.SparkSQL(r.t, "CALL "+catalog+".system.rewrite_manifests('T')")
	parquettest.SparkSQL(r.t, "CALL "+catalog+".system.expire_snapshots(table => 'T', older_than => TIMESTAMP '"+tomorrow+"')")
}

func (r *rig) wantModel(m model) {
	r.t.Helper()
	wantLines(r.t, parquettest.PyIceberg.Read(r.t, parquettest.Iceberg, r.folder()).Lines("_id", "p", "v"), m.read())
}

func TestSparkCompactionIsSurvived(t *testing.T) {
	r, m := newRig(t, t.TempDir(), iceberg.Config{}), model{}
	r.commit(slices.Concat(m.fill("a"), m.fill("b"), m.fill("c"))...)
	r.commit(m.put("a1", -1), m.del("b1"), m.del("c1"))
	m["e1"] = 1
	r.commit(put("e1", "e", v(1), etl.F("late", etl.Value{})))

	t.Log("delete files")
	r.compact("rewrite_position_delete_files")
	r.commit(m.del("a2"), m.put("b2", -2))
	r.wantModel(m)

	t.Log("during a commit, which a kill interrupts")
	must(t, r.decide(etl.Checkpoint{}, m.put("a3", -3)))
	r.stop()
	r.compact("rewrite_data_files")
	must(t, r.restart())
	r.wantModel(m)

	t.Log("between commits, once the task's own files are gone")
	r.commit(m.put("d1", 1))
	r.compact()
	for i := range 3 {
		// Sweeps must spare the files that are in use, however old.
		r.clock.Advance(8 * 24 * time.Hour)
		r.commit(m.put("d1", -i))
	}
	// Spark's files have this column as a string of nulls.
	m["f1"] = 1
	r.commit(put("f1", "f", v(1), etl.F("late", etl.Int(1))))
	r.commit(m.put("b4", -4), m.del("b5"))
	r.wantModel(m)

	t.Log("again, while the files of the first are being adopted")
	must(t, r.decide(etl.Checkpoint{}, m.put("c6", -6), m.del("b6")))
	r.compact("rewrite_data_files")
	must(t, r.finish())
	r.commit(m.del("a7"), m.del("b7"))
	r.wantModel(m)

	t.Log("and a widening of Spark's files")
	r.commit(m.del("c7"), put("text", "a", etl.F("v", etl.String("text"))))
	r.wantRead("_id p v", append(m.read(), "text|a|text")...)
}

// Spark refuses some names in a table, and changes others in the files that it writes.
func TestOddNamesOutliveSparkCompaction(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{History: true})
	write := func(id string, via etl.Value) {
		r.commit(putIn(id, partition.By(etl.String("a")), etl.F("Ship Via", via), etl.F("_pos", etl.JSON(`{"a b":1}`)), etl.F("_pos_", etl.Int(2))))
	}
	write("1", etl.Int(1))
	r.compact("rewrite_data_files")
	write("2", etl.String("air"))
	for _, reader := range parquettest.Iceberg.Readers() {
		t.Log(reader)
		got := reader.Read(t, parquettest.Iceberg, r.folder()).Lines("_id", "_deleted_", "_partition_", "Ship Via", "_pos_", "_pos__")
		wantLines(t, got, []string{`1|false|a|1|{"a b":1}|2`, `2|false|a|air|{"a b":1}|2`})
	}
}

func TestSparkCompactionOfASharedTable(t *testing.T) {
	shards, m := newShards(t, t.TempDir(), iceberg.Config{}, 2), model{}
	one, other := shards[0], shards[1]
	one.commit(m.fill("a")...)
	other.commit(m.fill("aa")...)
	other.commit(m.del("aa1"))
	one.compact("rewrite_data_files")
	one.commit(m.put("b1", 1))
	one.compact()
	other.commit(m.put("aa2", -2))
	one.commit(m.del("a2"))
	one.wantModel(m)

	// Spark's files go once this task has expired the snapshots that had them.
	one.compact("rewrite_data_files")
	for i := range 5 {
		one.clock.Advance(8 * 24 * time.Hour)
		one.commit(m.put("b1", -i))
	}
	if left, _ := filepath.Glob(filepath.Join(one.folder(), "data", "*", "*.parquet")); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	one.wantModel(m)
}

func TestRollbackIsRefusedUntilUndone(t *testing.T) {
	r, m := newRig(t, t.TempDir(), iceberg.Config{}), model{}
	r.commit(m.put("a1", 1))
	first := r.table().CurrentSnapshot().SnapshotID
	r.commit(m.put("b1", 1))
	catalog, _, _ := strings.Cut(parquettest.SparkTable(t, parquettest.Iceberg, r.folder()), ".")
	parquettest.SparkSQL(t, fmt.Sprintf("CALL %s.system.rollback_to_snapshot('T', %d)", catalog, first))
	wantError(t, r.try(m.put("c1", 1)), "rolled back", "tag 'etl'")
	parquettest.SparkSQL(t, "CALL "+catalog+".system.set_current_snapshot(table => 'T', ref => 'etl')")
	must(t, r.restart())
	r.commit(m.put("c1", 1))
	r.wantModel(m)
}

func TestLatestView(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{History: true})
	r.commit(put("kept", "a", v(1)), put("moved", "a", v(1)), put("deleted", "a", v(1)))
	r.commit(put("moved", "b", v(2)), del("deleted"))
	statements, err := iceberg.New(r.cfg).Views(t.Context(), parquet.ViewConfig{Table: "T"})
	must(t, err)
	// DuckDB's iceberg extension is a download, so a macro over the files that pyiceberg finds stands in for it.
	files := parquettest.Python(t, `print([task.file.file_path for task in iceberg_table(args[0]).scan().plan_files()])`, r.folder())
	rows := testenv.DuckDB[struct{ Line string }](t, fmt.Sprintf(`SET autoinstall_known_extensions = false;
		CREATE VIEW live AS SELECT * RENAME (_deleted AS _deleted_) FROM read_parquet(%s, filename = '_etl_file', hive_partitioning = false);
		CREATE MACRO iceberg_scan(folder, filename := '') AS TABLE FROM live WHERE folder = '%s';
		%s;
		SELECT string_agg(concat_ws(' ', _id, p, v), ', ' ORDER BY _id) AS line FROM T_latest`, files[0], r.folder(), strings.Join(statements, ";\n")))
	wantLines(t, []string{rows[0].Line}, []string{"kept a 1, moved b 2"})
}
