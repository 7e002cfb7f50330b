package catalog

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/source/file/internal/folder"
	"github.com/etl/etl/source/file/internal/record"
)

type fixture struct {
	*Catalog
	t     *testing.T
	state *kv.Buffer
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, state: new(kv.Buffer)}
	var err error
	f.Catalog, err = Open(t.Context(), etl.Request{Env: etl.Env{State: f.state, Memory: 1 << 20}})
	f.must(err)
	return f
}

// file returns a file with some blocks, and one more for each id.
func (f *fixture) file(name string, blocks []record.Block, ids ...string) *File {
	file := NewFile(folder.File{Name: name})
	file.Blocks = append(file.Blocks, blocks...)
	for _, id := range ids {
		records := []record.Record{{ID: id}}
		b := record.Block{Count: 1, Contents: record.ContentsOf(records)}
		f.must(f.AddBlock(f.t.Context(), &b, record.Encode(nil, records)))
		file.Blocks = append(file.Blocks, b)
	}
	return file
}

// ids loads a checkpoint, and lists what it holds.
func (f *fixture) ids(serial uint64) string {
	v, err := f.Load(f.t.Context(), serial)
	f.must(err)
	var ids []string
	for _, b := range Listing(v.Files(), v.Rules) {
		records, err := f.Records(f.t.Context(), nil, b.Block)
		f.must(err)
		ids = append(ids, b.File.Name+":"+records[0].ID)
	}
	return strings.Join(ids, " ")
}

func TestCheckpointsLastUntilALaterOneIsAcknowledged(t *testing.T) {
	f, v := newFixture(t), new(View)
	a, b := f.file("a", nil, "1", "2"), f.file("b", nil, "3")
	f.must(f.Save(t.Context(), v, Snapshot{Files: []*File{a, b}}))
	first := v.Serial
	a = f.file("a", a.Blocks[:1], "4")
	f.must(f.Save(t.Context(), v, Snapshot{Files: []*File{a}, Partial: true}))
	partial := *v
	f.must(f.Save(t.Context(), v, Snapshot{Files: []*File{a}, Era: 1}))

	f.must(f.Acknowledge(t.Context(), partial.Serial))
	got := fmt.Sprint(f.ids(first), " | ", f.ids(partial.Serial), " | ", f.ids(v.Serial))
	if got != "a:1 a:2 b:3 | a:1 a:4 b:3 | a:1 a:4" || partial.Settled != first || v.Settled != v.Serial {
		t.Errorf("the checkpoints hold %s, and are settled at %d and %d", got, partial.Settled, v.Settled)
	}
	f.must(f.Acknowledge(t.Context(), v.Serial))
	keys := 0
	f.must(f.state.Scan(t.Context(), "", "", func(string, []byte) bool { keys++; return true }))
	if _, err := f.Load(t.Context(), first); !errors.Is(err, etl.ErrHistoryLost) || f.ids(v.Serial) != "a:1 a:4" || keys != 4 {
		t.Errorf("%d keys are left, and the first checkpoint gives %v", keys, err)
	}
}

func TestWhatLookupsSawIsKeptUntilAPassIsComplete(t *testing.T) {
	f, v := newFixture(t), new(View)
	a, b := f.file("a", nil, "1"), f.file("b", nil, "2")
	see := func() {
		serial, err := f.Describe(t.Context(), v, Snapshot{Files: []*File{a, b}})
		f.must(errors.Join(err, f.MarkSeen(t.Context(), serial)))
	}
	see()
	f.must(f.Save(t.Context(), v, Snapshot{Files: []*File{a}, Partial: true}))
	if seen, err := f.Seen(t.Context(), v); err != nil || len(seen) != 1 || f.ids(seen[0].Serial) != "a:1 b:2" {
		t.Errorf("inside the pass: %v, error %v", seen, err)
	}
	f.must(f.Save(t.Context(), v, Snapshot{Files: []*File{a, b}}))
	see()
	if seen, err := f.Seen(t.Context(), v); err != nil || len(seen) != 0 {
		t.Errorf("after the pass: %v, error %v", seen, err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	f := newFixture(t)
	for _, edit := range []string{`"Keep":1`, `"Blocks":[{"Serial":1,"Size":-1}]`, `"Blocks":[{"Serial":1,"Count":3}]`, `"Blocks":7`} {
		f.must(kv.Put(t.Context(), f.state, kv.Key(checkpointPrefix, 9), []byte(`{"Edits":[{"Name":"YQ==",`+edit+`}]}`)))
		if _, err := f.Load(t.Context(), 9); !errors.Is(err, kv.ErrDamaged) {
			t.Errorf("%s gave %v", edit, err)
		}
	}
}
