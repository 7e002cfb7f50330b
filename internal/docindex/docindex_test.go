package docindex_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/kv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, store kv.Store) *docindex.Index {
	x, err := docindex.Open(t.Context(), store)
	check(t, err)
	return x
}

func flush(t *testing.T, x *docindex.Index) []docindex.Entry {
	displaced, err := x.Flush(t.Context())
	check(t, err)
	return displaced
}

// outcomes returns what the index says about each live document, from its runs.
func outcomes(t *testing.T, x *docindex.Index) map[string]string {
	byOrdinal, live := map[uint64]string{}, 0
	check(t, x.Runs(t.Context(), 0, func(run docindex.Run) bool {
		live += run.Live
		for ordinal := run.From; ordinal < run.Below; ordinal++ {
			byOrdinal[ordinal] = fmt.Sprint(*run.Outcome)
		}
		return true
	}))
	entries, _, err := x.Range(t.Context(), 0, x.Next(), 1<<30)
	check(t, err)
	byID := map[string]string{}
	for _, e := range entries {
		byID[e.ID] = byOrdinal[e.Ordinal]
	}
	if live != len(entries) || len(byID) != live {
		t.Fatalf("%d live in runs, %d entries, %d ids", live, len(entries), len(byID))
	}
	return byID
}

func TestAnIndexEqualsAMapOfEachIDsLatestOutcome(t *testing.T) {
	for seed := range uint64(6) {
		rng, store := rand.New(rand.NewPCG(seed, 0)), new(kv.Buffer)
		ids, want, x := []int{5, 3000}[seed%2], map[string]string{}, open(t, store)
		for range 12 {
			for range rng.IntN(3000) {
				id := fmt.Sprint("d", rng.IntN(ids))
				if rng.IntN(4) == 0 {
					x.Delete(id)
					delete(want, id)
					continue
				}
				outcome := docindex.Outcome{Collection: "C", Failed: rng.IntN(9) == 0, Tables: []string{"T", "U"}[:min(rng.IntN(9), 2)]}
				x.Put(id, &outcome, nil)
				want[id] = fmt.Sprint(outcome)
			}
			flush(t, x)
			if rng.IntN(2) == 0 {
				x = open(t, store)
			}
			if got := outcomes(t, x); !maps.Equal(got, want) {
				t.Fatalf("seed %d: %d documents, want %d", seed, len(got), len(want))
			}
			got := ""
			check(t, x.OutcomesOf(t.Context(), []docindex.Entry{{ID: "d1"}, {ID: "none"}}, func(_ uint64, o *docindex.Outcome) { got += fmt.Sprint(*o) }))
			if got != want["d1"] {
				t.Fatalf("seed %d: d1 has %q, want %q", seed, got, want["d1"])
			}
		}

		// Format 1 had all but the outcomes.
		check(t, kv.Clear(t.Context(), store, "o"))
		check(t, open(t, store).AddOutcomes(t.Context(), func(id string) bool { return id == "d1" }))
		x = open(t, store)
		x.Put("new", &docindex.Outcome{Collection: "D"}, nil)
		flush(t, x)
		for id, got := range outcomes(t, x) {
			wanted := map[string]string{"d1": "{C true []}", "new": "{D false []}"}[id]
			if got != wanted && (wanted != "" || got != "{C false [\x00]}") {
				t.Fatalf("seed %d: after a migration, %s has %q", seed, id, got)
			}
		}
	}
}

func TestOnlyTheLatestMoveDisplacesADocument(t *testing.T) {
	x, outcome := open(t, new(kv.Buffer)), &docindex.Outcome{Collection: "C"}
	x.Put("left", outcome, nil)
	x.Put("returned", outcome, nil)
	flush(t, x)
	for _, id := range []string{"left", "returned", "unknown"} {
		x.Displace(id)
	}
	x.Put("returned", outcome, nil)
	if got := flush(t, x); !slices.Equal(got, []docindex.Entry{{ID: "left", Collection: "C"}}) {
		t.Error(got)
	}
}

func TestOnlyAChangeOfContentMakesDependantsStale(t *testing.T) {
	x, ctx := open(t, new(kv.Buffer)), t.Context()
	load := docindex.Load{Key: docindex.Key("Products/1"), Content: docindex.ContentHash("products/1", []byte("{}"))}
	for _, id := range []string{"a", "b", "c"} {
		x.Put(id, &docindex.Outcome{}, []docindex.Load{load})
	}
	x.Put("b", &docindex.Outcome{}, nil)
	flush(t, x)
	stale := func(body []byte) []uint64 {
		contents, err := x.Stale(ctx, []docindex.Changed{{Load: docindex.Load{Key: docindex.Key("products/1"), Content: docindex.ContentHash("products/1", body)}}})
		check(t, err)
		return contents
	}
	if same, deleted := stale([]byte("{}")), stale(nil); len(same) > 0 || !slices.Equal(deleted, []uint64{load.Content}) {
		t.Fatal(same, deleted)
	}
	docs, _, err := x.Dependants(ctx, load.Content, 0, x.Next(), 10)
	if err != nil || !slices.Equal(docs, []docindex.Entry{{ID: "a"}, {Ordinal: 2, ID: "c"}}) {
		t.Error(docs, err)
	}
}
