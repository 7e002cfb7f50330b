package pgstate_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func dump(t testing.TB, store etl.Store) map[string]string {
	t.Helper()
	all := map[string]string{}
	must(t, store.Scan(t.Context(), "", "", func(key string, value []byte) bool {
		all[key] = string(value)
		return true
	}))
	return all
}

// pipeline is a source and a sink that outlast their tasks.
type pipeline struct {
	source *memory.Source
	sink   *etltest.Sink
}

func newPipeline() pipeline { return pipeline{memory.New(), new(etltest.Sink)} }

// run adds a document, and returns how many a task on the store then reads.
func (p pipeline) run(t testing.TB, store etl.Store) (int64, error) {
	t.Helper()
	p.source.Put("Items", fmt.Sprint("items/", p.source.Len()), "{}")
	task, err := etl.NewTask(etl.Config{
		Source: p.source, Sink: p.sink, State: store,
		Transforms: []etl.Transform{{Transformer: transform.Func(func(context.Context, *etl.Document, *etl.Output) error { return nil })}},
	})
	must(t, err)
	defer task.Close()
	stats, err := task.RunOnce(t.Context())
	return stats.Documents, err
}

// failing lets a number of writes through.
type failing struct {
	etl.Store
	writes int
}

func (f *failing) Apply(ctx context.Context, writes map[string][]byte) error {
	if f.writes--; f.writes < 0 {
		return errors.New("interrupted")
	}
	return f.Store.Apply(ctx, writes)
}

func TestInterruptedCopy(t *testing.T) {
	p, from := newPipeline(), etltest.NewStore()
	_, err := p.run(t, from)
	must(t, err)
	for i := range 3 { // several pages
		must(t, from.Apply(t.Context(), map[string][]byte{fmt.Sprint("sink/large", i): make([]byte, 3<<20)}))
	}
	for writes := 1; ; writes++ {
		to := etltest.NewStore()
		if pgstate.Copy(t.Context(), &failing{to, writes}, from) == nil {
			if writes < 4 {
				t.Fatalf("the copy took only %d writes", writes)
			}
			return
		}
		if _, err := p.run(t, to); !etl.IsPermanent(err) {
			t.Fatalf("a task on a copy cut short after %d writes: %v", writes, err)
		}
		wantError(t, pgstate.Copy(t.Context(), etltest.NewStore(), to), "unfinished")
		must(t, to.Apply(t.Context(), map[string][]byte{"left over": {1}}))
		must(t, pgstate.Copy(t.Context(), to, from))
		if !maps.Equal(dump(t, to), dump(t, from)) {
			t.Fatalf("the copy differs, after one cut short at %d writes", writes)
		}
	}
}

func TestCopyRefuses(t *testing.T) {
	used, stray := etltest.NewStore(), etltest.NewStore()
	_, err := newPipeline().run(t, used)
	must(t, err)
	must(t, stray.Apply(t.Context(), map[string][]byte{"key": {1}}))
	wantError(t, pgstate.Copy(t.Context(), used, stray), "not empty")
	wantError(t, pgstate.Copy(t.Context(), stray, used), "not empty")
	wantError(t, pgstate.Copy(t.Context(), etltest.NewStore(), etltest.NewStore()), "source is empty")
	if len(dump(t, stray)) != 1 {
		t.Error("a refused copy wrote to its target")
	}
}

func TestValidate(t *testing.T) {
	pool := new(pgxpool.Pool)
	for field, cfg := range map[string]pgstate.Config{
		"Pool": {Task: "t"}, "Task": {Pool: pool}, "Timeout": {Pool: pool, Task: "t", Timeout: 5}, "Node": {Pool: pool, Task: "t", Node: "\x00"},
	} {
		wantError(t, pgstate.New(cfg).Validate(), "Config."+field)
	}
}
