//go:build integration

package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/file"
)

// pair is two products. Paired with itself, a product stands for all its orders.
type pair struct{ Product, Other string }

func build(t *testing.T, path string, ix *aggregate.Index) []aggregate.RawGroup {
	task, err := etl.NewTask(etl.Config{Source: file.New(path), Transforms: ix.Transforms(), Sink: ix, StateDir: t.TempDir()})
	must(t, err)
	defer task.Close()
	_, err = task.RunOnce(t.Context())
	must(t, err)
	groups, err := ix.Scan(t.Context(), aggregate.Range{})
	must(t, err)
	return groups
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNorthwindEqualsDuckDB(t *testing.T) {
	path := testenv.Shared(t, "northwind", "northwind.jsonl")
	want := map[pair]int{}
	for _, row := range testenv.DuckDB[struct {
		pair
		Orders int
	}](t, fmt.Sprintf(`
		WITH lines AS (
			SELECT DISTINCT "@metadata"."@id" AS id, unnest(Lines).Product AS Product
			FROM read_json('%s', sample_size = -1) WHERE "@metadata"."@collection" = 'Orders')
		SELECT a.Product, b.Product AS Other, count(*) AS Orders FROM lines a JOIN lines b USING (id) GROUP BY ALL`, path)) {
		want[row.pair] = row.Orders
	}
	if len(want) < 1000 {
		t.Fatalf("DuckDB found only %d pairs", len(want))
	}

	inGo := map[pair]int{}
	for _, g := range build(t, path, newIndex().Index) {
		var product string
		var s sales
		must(t, json.Unmarshal(g.Key, &product))
		must(t, json.Unmarshal(g.Value, &s))
		inGo[pair{product, product}] = s.Orders
		for other, n := range s.With {
			inGo[pair{product, other}] = n
		}
	}

	code, err := os.ReadFile("recommendations.js")
	must(t, err)
	ix, err := aggregate.Compile("Recommendations", string(code))
	must(t, err)
	inScript := map[pair]int{}
	for _, g := range build(t, path, ix) {
		type entry struct {
			Product string
			Orders  int
			With    []entry
		}
		var e entry
		must(t, json.Unmarshal(g.Value, &e))
		for _, other := range append(e.With, e) {
			inScript[pair{e.Product, other.Product}] = other.Orders
		}
	}
	if !maps.Equal(inGo, want) || !maps.Equal(inScript, want) {
		t.Errorf("DuckDB has %d pairs; Go has %d and JavaScript %d, or other counts", len(want), len(inGo), len(inScript))
	}
}
