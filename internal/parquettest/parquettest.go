// Package parquettest reads a folder of tables back for tests. It goes through
// Arrow's own reader or an outside program, and shares no code with the sink.
package parquettest

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	parquetfile "github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/etl/etl"
)

// Row is one stored row.
type Row struct {
	// Table and Partition are the folders, as they are on disk. File is the whole path.
	Table, Partition, File string
	// Values has every column of the file. Integers are int64 (or uint64) and floats float64. Lists and structs are JSON.
	Values map[string]etl.Value
	// Types has the Arrow type of each column, such as "int64" or "utf8".
	Types map[string]string
}

// Files returns the slash-separated paths of the table files below a folder, which need not exist.
func Files(t testing.TB, dir string) []string {
	t.Helper()
	var files []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(p string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(p, ".parquet") && !strings.Contains(p, "/_delta_log/") {
			files = append(files, p)
		}
		if os.IsNotExist(err) {
			return nil
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// Read returns the rows of all tables in a folder.
func Read(t testing.TB, dir string) []Row {
	t.Helper()
	var rows []Row
	for _, p := range Files(t, dir) {
		data, err := fs.ReadFile(os.DirFS(dir), p)
		if err != nil {
			t.Fatal(err)
		}
		rows = append(rows, Decode(t, p, data)...)
	}
	return rows
}

// Decode returns the rows of one file, whose path starts with its table.
func Decode(t testing.TB, file string, data []byte) []Row {
	t.Helper()
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil {
		t.Fatalf("%s: %v", file, err)
	}
	defer table.Release()
	// Arrow's reader takes JSON for binary.
	footer, err := parquetfile.NewParquetReader(bytes.NewReader(data))
	if err != nil {
		t.Fatalf("%s: %v", file, err)
	}
	name, partition, _ := strings.Cut(path.Dir(file), "/")
	rows, types := make([]Row, table.NumRows()), map[string]string{}
	for i := range rows {
		rows[i] = Row{Table: name, Partition: partition, File: file, Values: map[string]etl.Value{}, Types: types}
	}
	for c, field := range table.Schema().Fields() {
		types[field.Name] = field.Type.String()
		isJSON := footer.MetaData().Schema.Root().Field(c).LogicalType().Equals(schema.JSONLogicalType{})
		if isJSON {
			types[field.Name] = "json"
		}
		rest := rows
		for _, chunk := range table.Column(c).Data().Chunks() {
			for i := range chunk.Len() {
				v := value(t, chunk, i)
				if isJSON && !v.IsNull() {
					v = etl.JSON(v.Text())
				}
				rest[i].Values[field.Name] = v
			}
			rest = rest[chunk.Len():]
		}
	}
	return rows
}

func value(t testing.TB, a arrow.Array, i int) etl.Value {
	if a.IsNull(i) || a.DataType().ID() == arrow.NULL {
		return etl.Value{}
	}
	v, kind := etl.Decimal(a.ValueStr(i)), etl.KindInt64
	switch a := a.(type) {
	case *array.Boolean:
		return etl.Bool(a.Value(i))
	case *array.Uint64:
		return etl.Uint(a.Value(i))
	case *array.Float32:
		return etl.Float(float64(a.Value(i)))
	case *array.Float64:
		return etl.Float(a.Value(i))
	case *array.String:
		return etl.String(strings.Clone(a.Value(i)))
	case *array.Binary:
		return etl.Bytes(a.Value(i))
	case *array.Timestamp:
		return etl.Time(a.Value(i).ToTime(arrow.Microsecond))
	case *array.Int64:
		return etl.Int(a.Value(i))
	case *array.Decimal128:
		return etl.Decimal(a.Value(i).ToString(a.DataType().(*arrow.Decimal128Type).Scale))
	case *array.List, *array.Struct:
		text, err := json.Marshal(a.GetOneForMarshal(i))
		if err != nil {
			t.Fatal(err)
		}
		return etl.JSON(string(text))
	case *array.Date32:
		v, kind = etl.Time(a.Value(i).ToTime()), etl.KindDate
	}
	v, err := v.As(kind)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// Lines returns rows as sorted lines, for comparing: the folder, then name=value
// for each column that is neither null nor in omit, in order of name.
func Lines(rows []Row, omit ...string) []string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		var cells []string
		for name, v := range row.Values {
			if !v.IsNull() && !slices.Contains(omit, name) {
				cells = append(cells, name+"="+v.String())
			}
		}
		slices.Sort(cells)
		lines[i] = path.Join(row.Table, row.Partition) + " " + strings.Join(cells, " ")
	}
	slices.Sort(lines)
	return lines
}
