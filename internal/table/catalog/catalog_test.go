package catalog

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
)

// folderStore has only what a catalog uses.
type folderStore struct {
	lake.Store
	files map[string][]byte
}

func (folderStore) String() string { return "store" }

func (s folderStore) Create(_ context.Context, path string, data []byte) error {
	if s.files[path] != nil {
		return fs.ErrExist
	}
	s.files[path] = data
	return nil
}

func (s folderStore) Read(_ context.Context, path string) ([]byte, error) {
	if s.files[path] == nil {
		return nil, fs.ErrNotExist
	}
	return s.files[path], nil
}

func (s folderStore) List(_ context.Context, folder string) iter.Seq2[lake.File, error] {
	return func(yield func(lake.File, error) bool) {
		for path := range s.files {
			if strings.HasPrefix(path, folder+"/") && !yield(lake.File{Path: path}, nil) {
				return
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open gives table T one column, as the task with this name and partition value.
func open(t *testing.T, store lake.Store, task string, column etl.Column) *Table {
	c := &Catalog{
		Stores: lake.Stores{store}, Count: func(string, int64) {},
		Claim: Claim{ID: task, Task: task, CustomPartitionValue: task, Shards: 1},
	}
	table, err := c.Open(t.Context(), "T", nil)
	must(t, err)
	table.Schema, _, err = table.Schema.Bind(&etl.Shape{Table: "T", Columns: []etl.Column{column}}, table.Settings)
	must(t, err)
	return table
}

func commit(t *testing.T, table *Table) {
	must(t, table.Sync(t.Context()))
	table.Written = table.Schema
}

func TestTheLoserOfARaceMerges(t *testing.T) {
	store := folderStore{files: map[string][]byte{}}
	a := open(t, store, "a", etl.Column{Name: "x", Kind: etl.KindBool})
	b := open(t, store, "b", etl.Column{Name: "y", Kind: etl.KindBool})
	for _, table := range []*Table{a, b, a, b} {
		commit(t, table)
	}
	e, err := Read(t.Context(), store, "t")
	must(t, err)
	if e.Number != 2 || len(e.Writers) != 2 || len(e.Schema.Columns) != 4 || !a.Schema.Covers(e.Schema) || !a.Shared() {
		t.Errorf("the last entry is %+v, and a has %v", e, a.Schema)
	}
}

func TestWritersJoinTheirTypes(t *testing.T) {
	store := folderStore{files: map[string][]byte{}}
	a := open(t, store, "a", etl.Column{Name: "v", Kind: etl.KindInt32})
	b := open(t, store, "b", etl.Column{Name: "v", Kind: etl.KindFloat64})
	for _, table := range []*Table{a, b, a} {
		commit(t, table)
	}
	if got := a.Schema.Columns[2].Type() + " " + b.Schema.Columns[2].Type(); got != "float64 float64" {
		t.Errorf("the writers have %s", got)
	}
}

func TestRivals(t *testing.T) {
	shard := func(id string, index, count int) Claim { return Claim{ID: id, Shard: index, Shards: count} }
	writers := []Claim{shard("a", 0, 2), shard("b", 1, 2), {ID: "c", CustomPartitionValue: "oslo", Shards: 1}}
	for claim, want := range map[Claim]string{
		shard("a", 0, 2):    "[]",
		shard("a", 0, 3):    "[]",
		shard("lost", 1, 2): "[b]",
		shard("new", 2, 3):  "[a b]",
		{ID: "d", CustomPartitionValue: "oslo", Shards: 1}:   "[c]",
		{ID: "d", CustomPartitionValue: "bergen", Shards: 1}: "[]",
	} {
		var ids []string
		for _, rival := range claim.rivals(writers) {
			ids = append(ids, rival.ID)
		}
		if fmt.Sprint(ids) != want {
			t.Errorf("%+v has the rivals %v, want %s", claim, ids, want)
		}
	}
}
