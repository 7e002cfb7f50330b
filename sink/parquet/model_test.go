package parquet_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

// shop is a source whose orders refer to products, which refer to categories.
type shop struct {
	*memory.Source
	random *rand.Rand
	steps  int
}

func (s *shop) change() {
	n := s.random.IntN
	order, product, category := fmt.Sprint("orders/", n(40)), fmt.Sprint("products/", n(6)), fmt.Sprint("categories/", n(3))
	switch s.steps++; n(12) {
	case 0:
		s.Delete([]string{order, order, order, product, category}[n(5)])
	case 1:
		s.Put("Products", product, map[string]any{"Name": fmt.Sprint("name ", s.steps), "Category": category})
	case 2:
		s.Put("Categories", category, map[string]any{"Name": fmt.Sprint("group ", s.steps)})
	default:
		// Over time, a column widens and others appear.
		body := map[string]any{"Region": []any{"north", "a/b", nil}[n(3)], "Broken": n(25) == 0, "Price": n(9), "Extra": s.steps / 50}
		if s.steps > 70 {
			body["Price"] = float64(n(9)) / 2
		}
		lines := make([]string, n(4))
		for i := range lines {
			lines[i] = fmt.Sprint("products/", n(6))
		}
		body["Lines"] = lines
		s.Put("Orders", order, body)
	}
}

func orderLines(ctx context.Context, doc *etl.Document, out *etl.Output) error {
	for line := range doc.Get("Lines").Items() {
		fields := []etl.Field{etl.F("Price", doc.Get("Price").Value()), etl.F("Extra"+doc.Get("Extra").Raw(), etl.Bool(true))}
		for id := line.Text(); id != ""; {
			related, err := out.Load(ctx, id)
			if err != nil {
				return err
			}
			if id = ""; related != nil {
				fields, id = append(fields, etl.F(related.Collection, related.Get("Name").Value())), related.Get("Category").Text()
			}
		}
		out.Write("Lines", []etl.Field{etl.F("region", doc.Get("Region").Value())}, fields...)
	}
	if doc.Get("Broken").Bool() {
		return errors.New("broken")
	}
	if doc.Get("Lines").Len() > 1 {
		out.Write("Large", nil, etl.F("Count", etl.Int(int64(doc.Get("Lines").Len()))))
	}
	return nil
}

func orderTotals(_ context.Context, doc *etl.Document, out *etl.Output) error {
	out.Write("Large", nil, etl.F("Price", doc.Get("Price").Value()))
	return nil
}

func shopTask(source etl.Source, sink etl.Sink, state etl.Store) etl.Config {
	return etl.Config{
		Source: source, Sink: sink, State: state, Logger: slog.New(slog.DiscardHandler),
		Transforms: []etl.Transform{
			{Collections: []string{"Orders"}, Transformer: transform.Func(orderLines)},
			{Collections: []string{"Orders"}, Transformer: transform.Func(orderTotals)},
		},
		Retry: etl.Retry{Initial: time.Microsecond, Max: time.Microsecond, Attempts: 1},
	}
}

// runOnce returns the errors of a run other than dead letters.
func runOnce(t testing.TB, cfg etl.Config) error {
	task, err := etl.NewTask(cfg)
	if err != nil {
		return err
	}
	if _, err = task.RunOnce(t.Context()); errors.Is(err, etl.ErrDeadLetters) {
		err = nil
	}
	return errors.Join(err, task.Close())
}

// expected is the transform of the source as it is now, worked out without the sink.
func expected(t *testing.T, source etl.Source) []string {
	t.Helper()
	recorder := &etltest.Sink{Mirror: true}
	must(t, runOnce(t, shopTask(source, recorder, etltest.NewStore())))
	var rows []parquettest.Row
	for _, r := range recorder.Results().Current().Rows("") {
		values := map[string]etl.Value{"_id": etl.String(r.ID)}
		for i, c := range r.Shape.Columns {
			values[c.Name] = r.Values[i]
		}
		folder := strings.NewReplacer("/", "%2F", "null", "__HIVE_DEFAULT_PARTITION__").Replace(r.Partition())
		rows = append(rows, parquettest.Row{Table: r.Shape.Table, Partition: folder, Values: values})
	}
	return parquettest.Lines(rows)
}

func TestModel(t *testing.T) {
	for seed := range uint64(12) {
		delta, collide := seed%2 == 1, seed%3 == 2
		t.Run(fmt.Sprintf("seed %d, delta %t", seed, delta), func(t *testing.T) {
			source, luck := &shop{Source: memory.New(), random: rand.New(rand.NewPCG(seed, 1))}, rand.New(rand.NewPCG(seed, 2))
			f, state, buckets := new(faults), etltest.NewStore(), []*bucket{newBucket("one"), newBucket("two")}
			failures := 0
			for round := range 25 {
				for range 1 + source.random.IntN(15) {
					source.change()
				}
				sink := parquet.New(parquet.Config{
					To:    []parquet.Destination{faultyDestination{buckets[0], f}, faultyDestination{buckets[1], f}},
					Delta: delta, FileBytes: []int64{0, 3000}[seed/2%2],
				})
				if collide {
					sink.CollideKeys()
				}
				// The host may be rebuilt with another arrow-go at any time.
				if seed >= 8 && round%4 < 2 {
					sink.DistrustArrow()
				}
				cfg := shopTask(source, sink, faultyStore{state, f})
				cfg.BatchSize, cfg.Retry.Attempts = 1+source.random.IntN(10), 1+source.random.IntN(3)
				f.set(func(string) error {
					if luck.IntN(150) == 0 {
						failures++
						return errInjected
					}
					return nil
				})
				if err := runOnce(t, cfg); !errors.Is(err, errInjected) {
					must(t, err)
				}
				if f.set(nil); round%6 != 0 {
					continue
				}
				must(t, runOnce(t, cfg))
				want := expected(t, source)
				for _, b := range buckets {
					rows := b.rows(t, delta)
					wantLines(t, parquettest.Lines(rows, "_lastModifiedTime"), want)
					if !delta {
						wantOneSchema(t, rows)
					}
					if len(b.staged) > 0 {
						t.Fatalf("%d staged files are left", len(b.staged))
					}
				}
			}
			if failures == 0 {
				t.Error("nothing failed")
			}
		})
	}
}
