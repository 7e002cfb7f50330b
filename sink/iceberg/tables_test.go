package iceberg_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	icebergo "github.com/apache/iceberg-go"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest/icebergtest"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/iceberg/glue"
	"github.com/etl/etl/sink/iceberg/rest"
	"github.com/etl/etl/sink/parquet"
)

func TestUpdateMarksRowsInEveryDestination(t *testing.T) {
	dirs := []string{t.TempDir(), filepath.Join(t.TempDir(), "a longer name")}
	r, m := newRig(t, dirs[0], iceberg.Config{To: []parquet.Destination{parquet.Dir(dirs[0]), parquet.Dir(dirs[1])}}), model{}
	r.commit(slices.Concat(m.fill("a"), m.fill("b"))...)
	first, _ := r.table().Entries()
	r.commit(m.put("a1", -1), m.del("b2"))
	for _, dir := range dirs {
		table := icebergtest.Open(t, filesIn(dir), "T")
		wantLines(t, linesOf(table), m.lines())
		data, deletes := table.Entries()
		for _, was := range first {
			name := filepath.Base(was.DataFile().FilePath())
			if !slices.ContainsFunc(data, func(e icebergo.ManifestEntry) bool { return filepath.Base(e.DataFile().FilePath()) == name }) {
				t.Errorf("%s was rewritten", name)
			}
		}
		if total := table.CurrentSnapshot().Summary.Properties["total-position-deletes"]; len(deletes) != 2 || total != "2" {
			t.Errorf("%d delete files mark %s rows", len(deletes), total)
		}
	}
}

// columnsOf returns a table's columns as "name type", without the automatic ones.
func columnsOf(table *icebergtest.Table) string {
	var columns []string
	for _, field := range table.CurrentSchema().Fields()[2:] {
		columns = append(columns, field.Name+" "+field.Type.String())
	}
	return strings.Join(columns, ", ")
}

func wantColumns(t *testing.T, r *rig, want string) {
	t.Helper()
	if got := columnsOf(r.table()); got != want {
		t.Fatalf("the columns are %q, want %q", got, want)
	}
}

func TestWideningKeepsEveryValue(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{})
	r.commit(put("1", "a", etl.F("x", etl.Value{})))
	wantColumns(t, r, "x string, p string")
	r.commit(put("2", "b", etl.F("x", etl.Int(2))))
	wantColumns(t, r, "x long, p string")
	r.commit(put("3", "c", etl.F("x", etl.Float(2.5))))
	wantColumns(t, r, "x double, p string")
	r.want("T/p=a _id=1", "T/p=b _id=2 x=2", "T/p=c _id=3 x=2.5")
	r.commit(put("4", "c", etl.F("x", etl.String("four")), etl.F("y", etl.Bool(true))))
	wantColumns(t, r, "x string, y boolean, p string")
	r.want("T/p=a _id=1", "T/p=b _id=2 x=2", "T/p=c _id=3 x=2.5", "T/p=c _id=4 x=four y=true")
}

func TestNewColumnsRewriteNothing(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{})
	r.commit(put("1", "a", etl.F("x", etl.Value{}), etl.F("o", etl.JSON(`{"b":1}`))))
	r.commit(put("2", "b", etl.F("x", etl.Int(2)), etl.F("o", etl.JSON(`{"a":true}`)), etl.F("y", etl.Int(3))))
	if got := r.table().CurrentSchema(); len(got.FieldIDs()) != 8 {
		t.Errorf("the schema is %s", got)
	}
	if operation := r.table().CurrentSnapshot().Summary.Operation; operation != "append" {
		t.Errorf("the commit was an %s", operation)
	}
}

func TestKeyWidensWithItsDeletes(t *testing.T) {
	r, m := newRig(t, t.TempDir(), iceberg.Config{}), model{}
	r.commit(m.fill("1")...)
	r.commit(m.del("15"))
	wantColumns(t, r, "v long, p long")
	r.commit(m.put("a", 1), m.del("16"))
	wantColumns(t, r, "v long, p string")
	r.want(m.lines()...)
	r.stop()
	r.commit(m.put("17", -1))
	r.want(m.lines()...)
}

func TestEmptyTableHasItsColumns(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{})
	shape := &etl.Shape{Table: "T", Keys: []string{"p"}, Columns: []etl.Column{{Name: "v", Kind: etl.KindInt64}}}
	must(t, errors.Join(r.decide(etl.Checkpoint{Tables: []*etl.Shape{shape}}), r.finish()))
	wantColumns(t, r, "v long, p string")
	r.want()
	r.stop()
	r.commit(put("1", "2024-01-02", v(1)))
	wantColumns(t, r, "v long, p date")
	r.commit(del("1"))
	r.want()
}

func TestMovedTableIsRefused(t *testing.T) {
	root := t.TempDir()
	r := newRig(t, filepath.Join(root, "old"), iceberg.Config{})
	r.commit(put("1", "a", v(1)))
	r.stop()
	must(t, os.Rename(r.dir, filepath.Join(root, "new")))
	r.cfg.To = []parquet.Destination{parquet.Dir(filepath.Join(root, "new"))}
	wantError(t, r.try(put("2", "a", v(2))), "cannot be moved", "/old/T")
}

func TestOtherFormatsTableIsRefused(t *testing.T) {
	r := newRig(t, t.TempDir(), iceberg.Config{})
	r.commit(put("1", "a", v(1)))
	r.stop()
	_, err := parquet.New(parquet.Config{To: r.cfg.To}).Open(t.Context(), r.env)
	wantError(t, err, "between Iceberg and another format")
}

func TestValidate(t *testing.T) {
	to := []parquet.Destination{parquet.Dir("lake")}
	valid := rest.New(rest.Config{URL: "http://127.0.0.1:1/api?warehouse=w"})
	must(t, iceberg.New(iceberg.Config{To: to, Catalog: valid, Namespace: "a.b"}).Validate())
	for _, c := range []struct {
		cfg  iceberg.Config
		want string
	}{
		{iceberg.Config{}, "iceberg: Config.To is empty"},
		{iceberg.Config{To: to, Namespace: "a"}, "needs Config.Catalog"},
		{iceberg.Config{To: to, Catalog: valid, Namespace: "a..b"}, "Config.Namespace"},
		{iceberg.Config{To: to, Catalog: rest.New(rest.Config{})}, "Config.URL"},
		{iceberg.Config{To: to, Catalog: rest.New(rest.Config{URL: "http://me:hunter2@127.0.0.1:1"})}, "Config.URL"},
		{iceberg.Config{To: to, Catalog: rest.New(rest.Config{URL: "http://127.0.0.1:1?token=hunter2"})}, "Config.URL"},
		{iceberg.Config{To: to, Catalog: rest.New(rest.Config{URL: "http://127.0.0.1:1", Token: "hunter2", Credential: "a:hunter2"})}, "excludes"},
		{iceberg.Config{To: to, Catalog: glue.New(glue.Config{Endpoint: "http://me:hunter2@127.0.0.1:1"})}, "Config.Endpoint"},
	} {
		err := iceberg.New(c.cfg).Validate()
		wantError(t, err, c.want)
		if printed := fmt.Sprintf("%v %+v", err, c.cfg); strings.Contains(printed, "hunter2") {
			t.Errorf("a secret shows in %s", printed)
		}
	}
}
