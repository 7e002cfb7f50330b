//go:build integration

package pqfile_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/testenv"
)

// printRows has pyarrow print a file in the form of value.format.
const printRows = `
import datetime, decimal, struct, pyarrow.parquet

def show(v):
    match v:
        case None: return "null"
        case dict(): return show(list(v.values()))
        case list(): return "[" + " ".join(map(show, v)) + "]"
        case int(): return str(int(v))
        case float(): return str(struct.unpack("q", struct.pack("d", v))[0])
        case decimal.Decimal(): return str(int(format(v, "f").replace(".", "")))
        case datetime.datetime(): return str((v.replace(tzinfo=None) - datetime.datetime(1970, 1, 1)) // datetime.timedelta(microseconds=1))
        case datetime.date(): return str((v - datetime.date(1970, 1, 1)).days)
        case str(): return "x" + v.encode().hex()
        case bytes(): return "x" + v.hex()

print("rows")
for row in pyarrow.parquet.ParquetFile(args[0], coerce_int96_timestamp_unit="us").read().to_pylist():
    print(show(row))
`

// rewriters copy the file args[0] to args[1], each in its own way.
var rewriters = map[string]string{
	"pyarrow": `
import pyarrow.parquet as pq
pq.write_table(pq.read_table(args[0]), args[1], use_deprecated_int96_timestamps=True, store_decimal_as_integer=True,
    use_compliant_nested_type=False, data_page_version="2.0", data_page_size=300, write_batch_size=7, compression="gzip")`,
	"deltalake": `
import deltalake, pyarrow.parquet as pq, shutil
deltalake.write_deltalake(args[1] + ".table", pq.read_table(args[0]).combine_chunks(), configuration={"delta.dataSkippingNumIndexedCols": "0"})
shutil.copy(deltalake.DeltaTable(args[1] + ".table").file_uris()[0], args[1])`,
	"pyiceberg": `
import pyarrow.parquet as pq, shutil, uuid
from pyiceberg.io.pyarrow import PyArrowFileIO, pyarrow_to_schema, write_file
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import WriteTask
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
rows = pq.read_table(args[0])
schema = pyarrow_to_schema(rows.schema)
table = new_table_metadata(schema, PartitionSpec(), UNSORTED_SORT_ORDER, args[1] + ".table").model_copy(update={"schemas": [schema]})
[written] = write_file(PyArrowFileIO(), table, iter([WriteTask(uuid.uuid4(), 0, schema, rows.to_batches())]))
shutil.copy(written.file_path, args[1])`,
	"Spark":                  sparkRewriter("false"),
	"Spark with older lists": sparkRewriter("true"),
}

func sparkRewriter(legacy string) string {
	return `
import glob, shutil
spark().conf.set("spark.sql.parquet.writeLegacyFormat", "` + legacy + `")
spark().read.parquet(args[0]).coalesce(1).write.parquet(args[1] + ".table")
shutil.copy(glob.glob(args[1] + ".table/*.parquet")[0], args[1])`
}

func save(t *testing.T, m model, w pqfile.Writer, layout *pqfile.Layout) (path string) {
	data, _ := m.write(t, w, layout)
	path = filepath.Join(t.TempDir(), "file.parquet")
	must(t, os.WriteFile(path, data, 0o666))
	return path
}

// wantFile has both pyarrow and our reader read a file.
func wantFile(t *testing.T, writer, path string, layout *pqfile.Layout, m model) {
	t.Helper()
	t.Log("checking the file of", writer)
	wantLines(t, "pyarrow reads the file of "+writer, parquettest.Python(t, printRows, path)[1:], m.lines())
	data, err := os.ReadFile(path)
	must(t, err)
	wantLines(t, "we read the file of "+writer, readLines(t, data, layout), m.lines())
}

func checkWithOthers(t *testing.T, m model, w pqfile.Writer, options pqfile.Options, programs ...string) {
	layout := layoutOf(t, options, m.columns...)
	path := save(t, m, w, layout)
	wantFile(t, "ours", path, layout, m)
	copied := filepath.Join(t.TempDir(), "copy.parquet")
	// The dictionaries that DuckDB writes take -0 and 0 for one value.
	testenv.DuckDB[struct{}](t, fmt.Sprintf("COPY (FROM '%s') TO '%s' (DICTIONARY_SIZE_LIMIT 0); SELECT 1", path, copied))
	wantFile(t, "DuckDB", copied, layout, m)
	for _, program := range programs {
		copied := filepath.Join(t.TempDir(), "copy.parquet")
		parquettest.Python(t, rewriters[program], path, copied)
		wantFile(t, program, copied, layout, m)
	}
}

// Other programs read random tables and write them again, and all agree on the values.
func TestOtherProgramsReadAndRewrite(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, options, _ := setting(seed)
			programs := []string{"pyarrow"}
			if options.Signed {
				programs = append(programs, "deltalake", "pyiceberg")
			}
			if seed < 2 {
				programs = append(programs, "Spark", "Spark with older lists")
			}
			checkWithOthers(t, newGenerator(seed).table(6, 300), w, options, programs...)
		})
	}
	t.Run("long lists", func(t *testing.T) { checkWithOthers(t, longLists(), fastWriter(), pqfile.Options{}, "pyarrow") })
}

func TestFileWithNoRows(t *testing.T) {
	m := newGenerator(0).table(4, 0)
	for _, w := range bothWriters() {
		path := save(t, m, w, layoutOf(t, pqfile.Options{}, m.columns...))
		counts := testenv.DuckDB[struct{ Count int }](t, fmt.Sprintf("SELECT count(*) + count(nested3) AS Count FROM '%s'", path))
		if len(counts) != 1 || counts[0].Count != 0 {
			t.Errorf("DuckDB counts %v", counts)
		}
		for _, reader := range parquettest.Plain.Readers() {
			if got := reader.Read(t, parquettest.Plain, filepath.Dir(path)); len(got.Rows) > 0 || len(got.Columns) != len(m.columns) {
				t.Errorf("%s reads %d rows with the columns %v", reader, len(got.Rows), got.Columns)
			}
		}
	}
}

func TestAnnotations(t *testing.T) {
	m := model{
		columns: []etl.Column{{Name: "json", Kind: etl.KindJSON}, {Name: "wall", Kind: etl.KindLocalTimestamp}, {Name: "instant", Kind: etl.KindTimestamp}},
		rows:    [][]value{{text(`{"city":"Oslo"}`), word(0), word(0)}},
	}
	path := save(t, m, fastWriter(), layoutOf(t, pqfile.Options{}, m.columns...))
	got := testenv.DuckDB[struct{ Text string }](t, fmt.Sprintf("SELECT concat_ws('|', json.city, typeof(wall), typeof(instant)) AS Text FROM '%s'", path))
	if want := `"Oslo"|TIMESTAMP|TIMESTAMP WITH TIME ZONE`; got[0].Text != want {
		t.Errorf("DuckDB gives %s, want %s", got[0].Text, want)
	}
	types := parquettest.Spark.Read(t, parquettest.Plain, filepath.Dir(path)).Types
	if got := fmt.Sprint(types); got != "map[instant:timestamp json:string wall:timestamp_ntz]" {
		t.Errorf("Spark has the types %s", got)
	}
}

// Readers skip row groups by their bounds. Each of the three here has a value that its bounds could hide.
func TestFiltersFindNaNAndZeros(t *testing.T) {
	m := model{columns: []etl.Column{{Name: "f", Kind: etl.KindFloat64}}}
	for _, pair := range [][2]float64{{1, quietNaN}, {-1, math.Copysign(0, -1)}} {
		for i := range 101 {
			m.rows = append(m.rows, []value{word(math.Float64bits(pair[i/100]))})
		}
	}
	m.rows = append(m.rows, slices.Repeat([][]value{{word(0)}}, 50)...)
	filters := map[string]int{"f = 'NaN'::DOUBLE": 1, "f > 5": 1, "f = 0": 51, "f <> 1": 152}
	for _, w := range bothWriters() {
		path := save(t, m, w, layoutOf(t, pqfile.Options{}, m.columns...))
		var queries, want []string
		for filter, count := range filters {
			queries, want = append(queries, "(SELECT count(*) FROM source WHERE "+filter+")"), append(want, fmt.Sprint(count))
		}
		query := "SELECT concat_ws(' ', " + strings.Join(queries, ", ") + ") AS Counts"
		duck := testenv.DuckDB[struct{ Counts string }](t, strings.ReplaceAll(query, "source", "'"+path+"'"))[0].Counts
		spark := parquettest.SparkSQL(t, strings.ReplaceAll(query, "source", "parquet.`"+path+"`")).Lines()[0]
		if want := strings.Join(want, " "); duck != want || spark != want {
			t.Errorf("%s gives %s in DuckDB and %s in Spark, want %s", query, duck, spark, want)
		}
	}
}
