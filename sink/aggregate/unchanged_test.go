package aggregate_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/state"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/memory"
)

// indexData returns the sink's part of the state, less the record that holds the position.
func indexData(t *testing.T, store etl.Store) string {
	var all strings.Builder
	must(t, store.Scan(t.Context(), state.SinkPrefix, kv.End(state.SinkPrefix), func(key string, value []byte) bool {
		if !strings.Contains(string(value), `"Fingerprint"`) {
			fmt.Fprintf(&all, "%q %q\n", key, value)
		}
		return true
	}))
	return all.String()
}

func TestAnUnchangedResultCostsNothing(t *testing.T) {
	type batch struct{ Entries, N, Unread int }
	// Few entries go back in place. More span several leaves, and the most are too large to go back.
	for _, entries := range []int{1, 7, 900} {
		source, store := memory.New(), etltest.NewStore()
		ix := aggregate.New(aggregate.Definition[string, int]{
			Name: "Totals", Reduce: aggregate.Sum[int],
			Maps: []aggregate.Map[string, int]{aggregate.From("Items", func(_ context.Context, b *batch, out aggregate.Output[string, int]) error {
				for i := range b.Entries {
					out.Emit("a", b.N+i%2)
				}
				return nil
			})},
		})
		ix.Shrink()
		task, results := indexTask(t, source, ix.Index, store), newReader()
		for i := range 4 {
			source.Put("Items", fmt.Sprint(i), batch{entries, 1, 0})
		}
		runOnce(t, task)
		source.Delete("0") // This leaves room that later entries could move to.
		runOnce(t, task)
		results.read(t, ix.Index)
		before := indexData(t, store)

		source.Put("Items", "2", batch{entries, 1, 1})
		source.Put("Items", "3", batch{entries, 1, 1})
		if nodes := runOnce(t, task).Counters["aggregate.nodes"]; nodes != 0 {
			t.Errorf("%d entries: %d nodes were reduced", entries, nodes)
		}
		if before == "" || indexData(t, store) != before {
			t.Errorf("%d entries: the index was written", entries)
		}
		if got := results.read(t, ix.Index); len(got) != 0 {
			t.Errorf("%d entries: a reader was given %d results", entries, len(got))
		}

		source.Put("Items", "1", batch{entries + 1, 1, 0})
		source.Put("Items", "2", batch{entries, 2, 0})
		source.Put("Items", "3", batch{entries - 1, 1, 0})
		runOnce(t, task)
		wantResult(t, ix.Index, "a", fmt.Sprintf(`{"Value":%d}`, 4*entries+(entries+1)/2+entries/2+(entries-1)/2))
	}
}
