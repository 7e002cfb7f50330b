package aggregate_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
)

func TestAChangeReducesOnePath(t *testing.T) {
	const entries = 20_000 // three levels
	source, ix := memory.New(), summaries()
	put := func(i int, n float64) { source.Put("Items", fmt.Sprint(i), item{"a", n}) }
	for i := range entries {
		put(i, 1)
	}
	task := indexTask(t, source, ix.Index, nil)
	runOnce(t, task)
	for _, c := range []struct {
		name   string
		change func()
		nodes  int64
	}{
		{"an update", func() { put(5000, 2) }, 3},
		{"the same again", func() { put(5000, 2) }, 0},
		{"three updates in a leaf", func() { put(1, 3); put(2, 3); put(1, 4) }, 3},
		{"a delete", func() { source.Delete("7") }, 3},
		{"an update past a hole", func() { put(19_000, 2) }, 3},
		{"an insert", func() { put(entries, 1) }, 3},
		{"an unknown delete", func() { source.Delete("nobody") }, 0},
	} {
		c.change()
		if got := runOnce(t, task).Counters["aggregate.nodes"]; got != c.nodes {
			t.Errorf("%s reduced %d nodes, want %d", c.name, got, c.nodes)
		}
	}
	wantResult(t, ix.Index, "a", `{"Count":20000,"Sum":20007,"Min":1,"Max":4,"Average":1.00035}`)
}

// meter is a store that notes its largest write.
type meter struct {
	etl.Store
	largest atomic.Int64
}

func (m *meter) Apply(ctx context.Context, writes map[string][]byte) error {
	var size int64
	for key, value := range writes {
		size += int64(len(key) + len(value))
	}
	m.largest.Store(max(m.largest.Load(), size))
	return m.Store.Apply(ctx, writes)
}

func (m *meter) size(t *testing.T) (keys, bytes int) {
	must(t, m.Scan(t.Context(), "", "", func(key string, value []byte) bool {
		keys, bytes = keys+1, bytes+len(key)+len(value)
		return true
	}))
	return keys, bytes
}

func TestCommitsStayWithinMemory(t *testing.T) {
	const docs, budget = 40_000, 2 << 20
	for name, groups := range map[string]int{"many groups": docs, "few groups": 10} {
		t.Run(name, func(t *testing.T) {
			source, ix, state := memory.New(), summaries(), &meter{Store: etltest.NewStore()}
			task := newTask(t, etl.Config{Source: source, Transforms: ix.Transforms(), Sink: ix, State: state, Memory: budget, BatchSize: 10 * docs})
			for _, step := range []int{1, 37} { // the second pass touches every leaf with few documents
				for i := 0; i < docs; i += step {
					source.Put("Items", fmt.Sprint(i), item{fmt.Sprint(i % groups), float64(i+step) / 7})
				}
				runOnce(t, task)
			}
			if _, size := state.size(t); state.largest.Load() > budget*2/3 || size < budget*3/4 {
				t.Errorf("a commit held %d of the state's %d bytes, with a budget of %d", state.largest.Load(), size, budget)
			}
		})
	}
}

func TestChurnDoesNotGrowATree(t *testing.T) {
	source, ix := memory.New(), summaries()
	ix.Shrink()
	task := indexTask(t, source, ix.Index, nil)
	for i := range 300 {
		source.Put("Items", fmt.Sprint(i), item{"a", 1})
		source.Delete(fmt.Sprint(i - 5))
		runOnce(t, task)
	}
	root, err := ix.Explain(t.Context(), "a")
	if must(t, err); root.Entries != 5 || strings.Count(toJSON(t, root), "children") != 1 {
		t.Errorf("five entries are in %s", toJSON(t, root))
	}
}

func TestDeletedGroupsLeaveNoNodes(t *testing.T) {
	source, ix, state := memory.New(), summaries(), &meter{Store: etltest.NewStore()}
	ix.Shrink()
	task := indexTask(t, source, ix.Index, state)
	for i := range 2000 {
		source.Put("Items", fmt.Sprint(i), item{fmt.Sprint(i % 100), 1})
	}
	runOnce(t, task)
	before, _ := state.size(t)
	source.Truncate("Items")
	runOnce(t, task)
	// What remains is the log, and the pages of documents' ids until they are next merged.
	if after, _ := state.size(t); before < 2000 || after > 60 {
		t.Errorf("the state went from %d keys to %d", before, after)
	}
}

func TestSmallGroupsTakeTwoKeysAndTheLogIsBounded(t *testing.T) {
	const groups = 1000
	source, ix, state := memory.New(), summaries(), &meter{Store: etltest.NewStore()}
	ix.KeepLog(100 << 10)
	task := indexTask(t, source, ix.Index, state)
	for round := range 20 {
		for i := range groups {
			source.Put("Items", fmt.Sprint(i), item{fmt.Sprint(i), float64(round)})
		}
		runOnce(t, task)
	}
	if keys, bytes := state.size(t); keys > 2*groups+200 || bytes > 700<<10 {
		t.Errorf("the state has %d keys and %d bytes", keys, bytes)
	}
}
