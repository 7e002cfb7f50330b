// Package icebergtest reads Iceberg tables for tests, by the specification and without the sink's code.
package icebergtest

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
)

// Files returns the content of a destination's file, or nil if there is none.
type Files func(path string) []byte

// Table is one version of a table.
type Table struct {
	table.Metadata
	t     testing.TB
	files Files
	name  string
}

// Open returns the version that a table's hint names, or nil if there is no hint.
func Open(t testing.TB, files Files, name string) *Table {
	t.Helper()
	hint := files(name + "/metadata/version-hint.text")
	if hint == nil {
		return nil
	}
	return OpenVersion(t, files, name, "v"+string(hint)+".metadata.json")
}

// OpenVersion returns the version in a metadata file, of whose location only the base name counts.
func OpenVersion(t testing.TB, files Files, name, location string) *Table {
	t.Helper()
	metadata, err := table.ParseMetadataBytes(files(name + "/metadata/" + path.Base(location)))
	if err != nil {
		t.Fatalf("%s: %v", location, err)
	}
	return &Table{metadata, t, files, name}
}

// Rows returns the rows of the version that a table's hint names. A table that does not exist has none.
func Rows(t testing.TB, files Files, name string) []parquettest.Row {
	t.Helper()
	if opened := Open(t, files, name); opened != nil {
		return opened.Rows()
	}
	return nil
}

// read also returns the file's path in the destination.
func (v *Table) read(location string) (string, []byte) {
	v.t.Helper()
	_, folder, _ := strings.Cut(v.Location(), ":/")
	_, rest, _ := strings.Cut(location, strings.TrimLeft(folder, "/")+"/")
	data := v.files(v.name + "/" + rest)
	if data == nil {
		v.t.Fatalf("%s is missing", location)
	}
	return v.name + "/" + rest, data
}

// Manifests returns those of the current snapshot.
func (v *Table) Manifests() []iceberg.ManifestFile {
	v.t.Helper()
	if v.CurrentSnapshot() == nil {
		return nil
	}
	_, data := v.read(v.CurrentSnapshot().ManifestList)
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if err != nil {
		v.t.Fatal(err)
	}
	return manifests
}

// Entries returns the current snapshot's data files and delete files.
func (v *Table) Entries() (data, deletes []iceberg.ManifestEntry) {
	v.t.Helper()
	for _, m := range v.Manifests() {
		_, content := v.read(m.FilePath())
		entries, err := iceberg.ReadManifest(m, bytes.NewReader(content), true)
		if err != nil {
			v.t.Fatal(err)
		}
		if m.ManifestContent() == iceberg.ManifestContentData {
			data = append(data, entries...)
		} else {
			deletes = append(deletes, entries...)
		}
	}
	return data, deletes
}

// Rows returns the rows that no delete file marks. As in a plain table, the keys
// are in Partition and not among the Values, and a history's column _deleted_ is named _deleted.
func (v *Table) Rows() (rows []parquettest.Row) {
	v.t.Helper()
	data, deletes := v.Entries()
	for _, e := range data {
		dead := map[int64]bool{}
		for _, d := range deletes {
			const pathID = 2147483546
			marks := string(d.DataFile().LowerBoundValues()[pathID])
			if marks == "" || marks != string(d.DataFile().UpperBoundValues()[pathID]) || d.DataFile().ContentType() != iceberg.EntryContentPosDeletes {
				v.t.Fatalf("%s does not name one data file", d.DataFile().FilePath())
			}
			if marks != e.DataFile().FilePath() || d.SequenceNum() < e.SequenceNum() {
				continue
			}
			for _, row := range v.decode(d.DataFile()) {
				dead[row.Values["pos"].Int()] = row.Values["file_path"].Text() == marks
			}
		}
		for position, row := range v.dataRows(e.DataFile()) {
			if !dead[int64(position)] {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

func (v *Table) decode(f iceberg.DataFile) []parquettest.Row {
	v.t.Helper()
	name, content := v.read(f.FilePath())
	rows := parquettest.Decode(v.t, name, content)
	if int64(len(rows)) != f.Count() || int64(len(content)) != f.FileSizeBytes() {
		v.t.Fatalf("%s has %d rows in %d bytes, but its manifest says %d in %d", name, len(rows), len(content), f.Count(), f.FileSizeBytes())
	}
	return rows
}

// dataRows finds the table's columns in a data file by their field ids.
func (v *Table) dataRows(f iceberg.DataFile) []parquettest.Row {
	v.t.Helper()
	_, content := v.read(f.FilePath())
	reader, err := file.NewParquetReader(bytes.NewReader(content))
	if err != nil {
		v.t.Fatal(err)
	}
	stored, root := map[int]string{}, reader.MetaData().Schema.Root()
	for i := range root.NumFields() {
		stored[int(root.Field(i).FieldID())] = root.Field(i).Name()
	}
	spec := v.PartitionSpec()
	columns := slices.DeleteFunc(v.CurrentSchema().Fields(), func(c iceberg.NestedField) bool { return len(spec.FieldsBySourceID(c.ID)) > 0 })
	rows := v.decode(f)
	for i, row := range rows {
		values := map[string]etl.Value{}
		for _, c := range columns {
			values[strings.Replace(c.Name, "_deleted_", "_deleted", 1)] = row.Values[stored[c.ID]]
		}
		folders := strings.Split(row.Partition, "/")
		rows[i].Values, rows[i].Partition = values, path.Join(folders[len(folders)-spec.NumFields():]...)
	}
	return rows
}
