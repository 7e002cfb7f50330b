package folder

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestNamesSortAsPeopleExpect(t *testing.T) {
	names := []string{"2/x.jsonl", "10/x.jsonl", "a.json", "a.jsonl.gz", "a-0.json", "A-2.jsonl", "a-010.json", "a0.json", "b.jsonl"}
	if !slices.IsSortedFunc(names, func(a, b string) int { return strings.Compare(SortKey(a), SortKey(b)) }) {
		t.Errorf("%q is not in order", names)
	}
}

func TestListReportsProgress(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a.data", "b.other", ".c.data"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("text"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	calls := 0
	files, _, err := List(dir, func(name string) bool { return strings.HasSuffix(name, ".data") }, func() { calls++ })
	if err != nil || len(files) != 1 || files[0].Name != "a.data" || files[0].Stamp.Size != 4 || calls != 1 {
		t.Errorf("got %+v with %d calls, error %v", files, calls, err)
	}
}

func TestStampShowsAnEditThatKeepsSizeAndTime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(path, []byte("one"), 0o600))
	info, err := os.Stat(path)
	must(err)
	before, err := ReadStamp(path)
	must(err)
	must(Settle(t.Context(), before))
	must(os.WriteFile(path, []byte("two"), 0o600))
	must(os.Chtimes(path, info.ModTime(), info.ModTime()))
	if after, err := ReadStamp(path); err != nil || after == before || after.Modified != before.Modified {
		t.Errorf("the stamp went from %+v to %+v, error %v", before, after, err)
	}
}
