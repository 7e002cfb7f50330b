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
		// Over time columns appear, get their first value, and widen to fractions and to text.
		body := map[string]any{"Region": []any{"north", "a/b", nil}[n(3)], "Broken": n(25) == 0, "Price": n(9), "Extra": s.steps / 50}
		if s.steps > 70 {
			body["Price"] = float64(n(9)) / 2
		}
		switch {
		case s.steps > 110:
			body["Code"] = []any{"x", n(9)}[n(2)]
		case s.steps > 30:
			body["Code"] = n(9)
		}
		if n(2) == 0 {
			ship := map[string]any{"zip": body["Price"]}
			if s.steps > 50 {
				ship["days"] = []int{n(7), n(7)}[:n(3)]
			}
			body["Ship"] = ship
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
		fields = append(fields, etl.F("Code", doc.Get("Code").Value()), etl.F("Ship", doc.Get("Ship").Value()))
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

// transformed returns the rows that a task makes of its source as it is now, worked out without its sink.
func transformed(t *testing.T, cfg etl.Config) (rows []parquettest.Row) {
	t.Helper()
	recorder := &etltest.Sink{Mirror: true}
	cfg.Sink, cfg.State = recorder, etltest.NewStore()
	must(t, runOnce(t, cfg))
	for _, r := range recorder.Results().Current().Rows("") {
		rows = append(rows, storedRow(r.ID, r.Row))
	}
	return rows
}

// storedRow returns a transform's row as a table should have it.
func storedRow(id string, r etl.Row) parquettest.Row {
	values := map[string]etl.Value{"_id": etl.String(id)}
	for i, c := range r.Shape.Columns {
		values[c.Name] = r.Values[i]
	}
	stored := parquettest.Row{Table: r.Shape.Table, Values: values}
	if len(r.Keys) > 0 {
		stored.Partition = regionFolder(r.Keys[0])
	}
	return stored
}

// regionFolder returns the folder of the shop's only partition key.
func regionFolder(region etl.Value) string {
	return "region=" + strings.NewReplacer("/", "%2F", "null", "__HIVE_DEFAULT_PARTITION__").Replace(region.String())
}
