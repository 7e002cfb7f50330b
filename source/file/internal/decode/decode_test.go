package decode

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/folder"
	"github.com/etl/etl/source/file/internal/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, name, text string) folder.File {
	f := folder.File{Name: name, Path: filepath.Join(t.TempDir(), name)}
	must(t, os.WriteFile(f.Path, []byte(text), 0o600))
	var err error
	f.Stamp, err = folder.ReadStamp(f.Path)
	must(t, err)
	return f
}

func newPool() *Pool {
	return &Pool{MaxBytes: 1 << 20, Progress: func() {}, Warn: func(string, string) {}}
}

// cut returns a file's blocks, and its records as id@line.
func cut(t *testing.T, job Job) (blocks []record.Block, records []string, ending Ending) {
	job.Format = FormatOf(job.File.Name)
	c, err := newPool().NewCutter(t.Context(), job)
	must(t, err)
	ending, err = c.Run(func(k *Chunk) bool {
		k.Identify()
		k.Seal()
		blocks = append(blocks, k.Block)
		for _, r := range k.Records {
			records = append(records, fmt.Sprint(r.ID, "@", r.Line))
		}
		k.Release(true)
		return true
	})
	must(t, err)
	return blocks, records, ending
}

func TestEachFormatIsCutIntoRecords(t *testing.T) {
	for _, c := range []struct {
		name, text, want string
		ending           Ending
	}{
		{"a.jsonl", "{\"id\":1}\n\n{\"id\":2}{\"id\":3}\n{\"id\":", "1@1 2@3 3@3", Ending{Waiting: 4}},
		{"array.jsonl", "[{\"id\":1},\n{\"id\":2}]", "1@1 2@2", Ending{}},
		{"a.json", "[{\"v\":0,\n{\"id\":2}]", "@1 2@2", Ending{Torn: true}},
		{"a.ravendbdump", `{"Indexes":[{"id":0}],"Docs":[{"id":1}],"Tombstones":[{"Key":"2"}]}`, "1@1 2@1", Ending{}},
	} {
		_, records, ending := cut(t, Job{File: write(t, c.name, c.text)})
		if strings.Join(records, " ") != c.want || ending != c.ending {
			t.Errorf("%s gave %q and %+v", c.name, records, ending)
		}
	}
}

func TestCuttingGoesOnAfterTheBlocksThatStand(t *testing.T) {
	text := strings.Repeat("{\"id\":1}\n", 2*blockRecords) + `{"id":2}`
	blocks, _, _ := cut(t, Job{File: write(t, "a.jsonl", text)})
	if len(blocks) != 3 || !IsSmall(&blocks[2]) {
		t.Fatalf("the blocks are %+v", blocks)
	}
	grown := text + "\n{\"id\":3}\n"
	for now, want := range map[string]int{text: 3, grown: 3, text + "x": 2, text[:blocks[1].End()-1]: 1, " " + text: 0} {
		if got, err := newPool().Standing(t.Context(), write(t, "a.jsonl", now), blocks); got != want || err != nil {
			t.Errorf("of a text of %d bytes %d blocks stand, want %d; error %v", len(now), got, want, err)
		}
	}
	for recut, want := range map[bool]string{false: "3@2050", true: "2@2049 3@2050"} {
		if _, records, _ := cut(t, Job{File: write(t, "a.jsonl", grown), Last: &blocks[2], Recut: recut}); strings.Join(records, " ") != want {
			t.Errorf("with Recut %v: %q", recut, records)
		}
	}
}

func TestReadingReportsProgress(t *testing.T) {
	pool, calls := newPool(), 0
	pool.Progress = func() { calls++ }
	c, err := pool.NewCutter(t.Context(), Job{File: write(t, "a.jsonl", strings.Repeat(" \n", 2*blockBytes)), Format: Lines})
	must(t, err)
	if _, err := c.Run(func(*Chunk) bool { return true }); err != nil || calls < 4 {
		t.Errorf("%d calls, error %v", calls, err)
	}
}

func shortcutSeeds() []string {
	return []string{
		`{"id":1}`,
		`{"v":"\"","@metadata":{"@id":"a","@collection":"C"}}`,
		`{"id":1,"@metadata":{"@deleted":true}}`,
		`{"@metadata":{"@id":"a"},"x":{"@metadata":{"@id":"b"}}}`,
		`{"id":"a","long enough for a word":"\"}\\","and":["éé\"éé]"]}`,
		`{"id":"a","\u0040metadata":{"@id":"b"}}`,
		`{"id":"a"}{"id":"b","s":",\"@metadata\":{\"@id\":\"c\"}}"}`,
		`{"_id": 2.0, "a": [{}, {"b": "]"}]}`,
	}
}

// checkShortcuts compares the ways that avoid a parse with the parse, on valid JSON.
func checkShortcuts(t *testing.T, text []byte) {
	var (
		parser      tape.Parser
		quick, full record.Record
	)
	reading := new(Settings).Reading("a.jsonl", UsualKeys)
	glanced := reading.glance(&quick, text, &parser)
	root, err := parser.Parse(text)
	if err != nil || root.Kind() != tape.Object || !utf8.Valid(text) {
		return
	}
	reading.identify(&full, root)
	if glanced && quick != full {
		t.Fatalf("%s: at a glance %+v, parsed %+v", text, quick, full)
	}
	var s scanner
	for text, i := trimSpace(text), 0; i < len(text); i += 23 {
		part := text[i:min(i+23, len(text))]
		if n, done := s.scan(part); n != len(part) || done != (i+n == len(text)) {
			t.Fatalf("%s: the scanner stopped at %d", text, i+n)
		}
	}
}

func FuzzShortcuts(f *testing.F) {
	for _, seed := range shortcutSeeds() {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkShortcuts)
}

func TestShortcutsOnMutatedSeeds(t *testing.T) {
	rng, seeds := rand.New(rand.NewPCG(1, 2)), shortcutSeeds()
	for range 5000 {
		data, other := []byte(seeds[rng.IntN(len(seeds))]), []byte(seeds[rng.IntN(len(seeds))])
		at, from := rng.IntN(len(data)), rng.IntN(len(other))
		data = slices.Replace(data, at, min(at+rng.IntN(3), len(data)), other[from:min(from+1+rng.IntN(12), len(other))]...)
		checkShortcuts(t, bytes.TrimSpace(data))
	}
}
