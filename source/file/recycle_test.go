package file_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform"
)

// The source reuses its buffers for some transforms, which must not show in anything that they keep.
func TestKeptStringsOutliveTheBuffers(t *testing.T) {
	const count = 20000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, `{"id":"d/%d","Name":"d/%[1]d","Any":{"d/%[1]d":1},"Pad":%q}`+"\n", i, strings.Repeat("x", 300))
	}
	path := filepath.Join(t.TempDir(), "Docs.jsonl")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	var kept sync.Map
	type copied struct {
		ID   string `etl:",id"`
		Name string
	}
	type borrowed struct {
		ID  string `etl:",id"`
		Any map[string]int
	}
	for name, transformer := range map[string]etl.Transformer{
		"copied": transform.Typed(func(_ context.Context, d *copied, _ *etl.Output) error {
			kept.Store(d.ID, d.Name)
			return nil
		}),
		"borrowed": transform.Typed(func(_ context.Context, d *borrowed, _ *etl.Output) error {
			for key := range d.Any {
				kept.Store(d.ID, key)
			}
			return nil
		}),
		"plain": transform.Func(func(_ context.Context, d *etl.Document, _ *etl.Output) error {
			kept.Store(d.ID, d.Get("Name").Text())
			return nil
		}),
	} {
		kept.Clear()
		results, err := etltest.Run(t.Context(), transformer, etltest.Input{Source: file.New(path)})
		if err != nil || len(results) != count {
			t.Fatalf("%s: %d results, %v", name, len(results), err)
		}
		for i, r := range results {
			id := fmt.Sprint("d/", i)
			if got, _ := kept.Load(id); got != id || r.Doc.ID != id || r.Doc.Get("Name").Text() != id {
				t.Fatalf("%s: %s kept %v, and its result is %s", name, id, got, r.Doc.JSON)
			}
		}
	}
}
