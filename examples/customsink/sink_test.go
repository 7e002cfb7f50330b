package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
)

// column reads one column of every published row.
func column(t *testing.T, dir, name string) (values []string) {
	files, _ := filepath.Glob(filepath.Join(dir, "*.jsonl")) // The pattern is valid.
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			var row map[string]any
			if err := json.Unmarshal([]byte(line), &row); err != nil {
				t.Fatal(err)
			}
			values = append(values, row[name].(string))
		}
	}
	return values
}

func TestConformance(t *testing.T) {
	etltest.TestSink(t, func(t *testing.T) etltest.SinkHarness {
		dir := t.TempDir()
		return etltest.SinkHarness{
			Delivery: etltest.ExactlyOnce,
			New:      func() etl.Sink { return Sink{Dir: dir} },
			Read:     func() []string { return column(t, dir, "value") },
		}
	})
}

func TestASecondRunAddsNothing(t *testing.T) {
	out := t.TempDir()
	for range 2 {
		_, err := run(t.Context(), "../shop/data", out)
		if ids := column(t, filepath.Join(out, "products"), "Id"); err != nil || len(ids) != 8 {
			t.Fatal(ids, err)
		}
	}
}
