package aggregate_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/memory"
)

func TestAFailingReduceSpoilsOnlyItsGroupUntilMended(t *testing.T) {
	ix := aggregate.New(byGroup(identity, func(values []float64) float64 {
		if slices.Contains(values, -1) {
			panic("a negative amount")
		}
		return aggregate.Sum(values)
	}))
	ix.Shrink()
	source, copies := memory.New(), newReader()
	for i := range 20 {
		source.Put("Items", fmt.Sprint("items/", i), item{[]string{"a", "b"}[i%2], 1})
	}
	task := indexTask(t, source, ix.Index, nil)
	runOnce(t, task)
	copies.read(t, ix.Index)

	source.Put("Items", "items/4", item{"a", -1})
	source.Put("Items", "items/20", item{"a", 100})
	if n := runOnce(t, task).Counters["aggregate.failures"]; n != 1 {
		t.Errorf("%d failures were counted", n)
	}
	_, _, getErr := ix.Get(t.Context(), "a")
	groups, scanErr := ix.Scan(t.Context(), aggregate.Range{})
	top, topErr := ix.Top(t.Context(), "Value", 5)
	for _, err := range []error{getErr, scanErr, topErr, copies.read(t, ix.Index)[0].Err} {
		if !errors.Is(err, aggregate.ErrReduce) || !strings.Contains(err.Error(), `key "a": document items/4: panic: a negative amount`) {
			t.Errorf("got %v", err)
		}
	}
	failed, err := ix.Failures(t.Context(), aggregate.Range{})
	if must(t, err); len(groups) != 2 || groups[0].Failure == "" || groups[1].Value != 10 || len(top) != 1 || len(failed) != 1 {
		t.Errorf("Scan gave %v, Top %v and Failures %v", groups, top, failed)
	}

	source.Put("Items", "items/4", item{"a", 2})
	runOnce(t, task)
	wantResult(t, ix.Index, "a", `{"Value":111}`)
	if failed, _ := ix.Failures(t.Context(), aggregate.Range{}); len(failed) > 0 {
		t.Errorf("Failures still gives %v", failed)
	}
	if copies.read(t, ix.Index); copies.documents()["Totals/a"] != `{"Key":"a","Value":111}` {
		t.Errorf("the reader has %v", copies.documents())
	}
}

func TestSumRefusesToOverflow(t *testing.T) {
	ix := aggregate.New(byGroup(func(n float64) int8 { return int8(n) }, aggregate.Sum[int8]))
	must(t, build(t, ix.Index, []float64{100, 100}, []float64{100, -100}))
	if _, _, err := ix.Get(t.Context(), "0"); !errors.Is(err, aggregate.ErrReduce) || !strings.Contains(err.Error(), "overflows") {
		t.Errorf("got %v", err)
	}
	wantResult(t, ix.Index, "1", `{"Value":0}`)
}

func TestAnEntryThatCannotBeStoredIsADeadLetter(t *testing.T) {
	source, ix := memory.New(), aggregate.New(byGroup(math.Sqrt, aggregate.Sum[float64]))
	task := indexTask(t, source, ix.Index, nil)
	source.Put("Items", "kept", item{"a", 4})
	source.Put("Items", "nan", item{"a", 9})
	runOnce(t, task)
	source.Put("Items", "nan", item{"a", -1})
	source.Put("Items", "long", item{strings.Repeat("k", 1000), 1})
	source.Put("Items", "longest", item{strings.Repeat("k", 897), 1})
	if _, err := task.RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
		t.Fatal(err)
	}
	var letters []string
	for letter, err := range task.DeadLetters(t.Context()) {
		must(t, err)
		letters = append(letters, letter.String())
	}
	if all := strings.Join(letters, "\n"); len(letters) != 2 || !strings.Contains(all, "Value is NaN") || !strings.Contains(all, "the limit is 900") {
		t.Errorf("the dead letters are %s", all)
	}
	wantResult(t, ix.Index, "a", `{"Value":2}`)
	wantResult(t, ix.Index, strings.Repeat("k", 897), `{"Value":1}`)
}

func invalid[V any]() *aggregate.Index {
	return aggregate.New(byGroup(func(float64) (v V) { return v }, func(v []V) V { return v[0] })).Index
}

func TestInvalidDefinitions(t *testing.T) {
	with := func(change func(*aggregate.Definition[string, float64])) *aggregate.Index {
		d := byGroup(identity, aggregate.Min[float64])
		change(&d)
		return aggregate.New(d).Index
	}
	type renamed struct {
		N int `etl:"m"`
	}
	for want, ix := range map[string]*aggregate.Index{
		"Name":      with(func(d *aggregate.Definition[string, float64]) { d.Name = "a/b" }),
		"no Reduce": with(func(d *aggregate.Definition[string, float64]) { d.Reduce = nil }),
		"no Maps":   with(func(d *aggregate.Definition[string, float64]) { d.Maps = nil }),
		"Maps[1]": with(func(d *aggregate.Definition[string, float64]) {
			d.Maps = append(d.Maps, aggregate.Map[string, float64]{})
		}),
		"count is not exported":  invalid[struct{ Parts []struct{ count int } }](),
		"both have a field Key":  invalid[struct{ Key int }](),
		"etl tag":                invalid[renamed](),
		"the value type: JSON c": invalid[chan int](),
	} {
		_, err := etl.NewTask(etl.Config{Source: memory.New(), Transforms: ix.Transforms(), Sink: ix, State: etltest.NewStore()})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAShardIsRefused(t *testing.T) {
	ix := summaries()
	task := newTask(t, etl.Config{Source: memory.New(), Transforms: ix.Transforms(), Sink: ix, Shard: etl.Shard{Count: 2}})
	if _, err := task.RunOnce(t.Context()); !etl.IsPermanent(err) || !strings.Contains(err.Error(), "Shard") {
		t.Errorf("got %v", err)
	}
}

func TestAChangedDefinitionRebuilds(t *testing.T) {
	source, state, copies := memory.New(), &meter{Store: etltest.NewStore()}, newReader()
	for i := range 3000 {
		source.Put("Items", fmt.Sprint(i), item{fmt.Sprint(i % 1500), float64(i)})
	}
	run := func(ix *aggregate.Index) error {
		task := newTask(t, etl.Config{Source: source, Transforms: ix.Transforms(), Sink: ix, State: state, Memory: 1 << 20, BatchSize: 256})
		defer task.Close()
		_, err := task.RunOnce(t.Context())
		if err == nil {
			copies.read(t, ix)
		}
		return err
	}
	must(t, run(aggregate.New(byGroup(identity, aggregate.Min[float64])).Index))

	err := run(aggregate.New(byGroup(identity, aggregate.Max[float64])).Index)
	if !etl.IsPermanent(err) || !strings.Contains(err.Error(), "Raise the definition's Version") {
		t.Errorf("another Reduce under the same Version: %v", err)
	}

	d := aggregate.Definition[string, float64]{Name: "Totals", Version: 1, Reduce: aggregate.Max[float64]}
	d.Maps = append(d.Maps, aggregate.From("Items", func(_ context.Context, it *item, out aggregate.Output[string, float64]) error {
		out.Emit(fmt.Sprint("new ", int(it.N)%2), it.N)
		return nil
	}))
	must(t, run(aggregate.New(d).Index))
	want := map[string]string{"Totals/new 0": `{"Key":"new 0","Value":2998}`, "Totals/new 1": `{"Key":"new 1","Value":2999}`}
	if got := copies.documents(); !maps.Equal(got, want) {
		t.Errorf("after a new Version a reader has %d results", len(got))
	}
	if keys, _ := state.size(t); keys > 500 {
		t.Errorf("the state still has %d keys", keys)
	}

	typed := summaries()
	must(t, run(typed.Index))
	if got := copies.documents(); len(got) != 1500 || got["Totals/x"] != "" || !strings.Contains(got[`Totals/"7"`], `"Sum":1514`) {
		t.Errorf("after new types a reader has %d results, with %s", len(got), got[`Totals/"7"`])
	}
}
