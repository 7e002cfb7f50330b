//go:build integration

package etl_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/transform"
)

// budgetMiB is the default of Config.Memory.
const budgetMiB = 256

// generated is a source of orders that holds none of them. Each loads a product of its own, of 100 kB.
type generated struct{ count, next int }

func (g generated) Open(_ context.Context, req etl.Request) (etl.Feed, error) {
	g.next, _ = strconv.Atoi(string(req.From))
	return &g, nil
}

func (g *generated) Next(context.Context) (batch etl.Batch, err error) {
	for ; g.next < g.count && len(batch.Changes) < 500; g.next++ {
		body := fmt.Appendf(nil, `{"Product":"products/%d","Quantity":%d,"Note":"%x"}`, g.next, g.next%7, g.next*2654435761)
		batch.Changes = append(batch.Changes, etl.Change{Document: etl.Document{ID: fmt.Sprint("orders/", g.next), Collection: "orders", JSON: body}})
	}
	batch.Position, batch.CaughtUp = etl.Position(strconv.Itoa(g.next)), g.next == g.count
	return batch, nil
}

func (*generated) Lookup(_ context.Context, ids []string) (docs []*etl.Document, err error) {
	for _, id := range ids {
		docs = append(docs, &etl.Document{ID: id, JSON: fmt.Appendf(nil, `{"Name":%q,"Text":%q}`, id, strings.Repeat("x", 100_000))})
	}
	return docs, nil
}

func (*generated) Ack(context.Context, etl.Position) error { return nil }
func (*generated) Close() error                            { return nil }

// discard is a current sink, and its own writer, that keeps nothing.
type discard struct{}

func (d discard) Open(_ context.Context, env etl.Env) (etl.Writer, error) {
	return d, env.Declare(etl.SinkTraits{Current: true})
}

func (discard) Write(context.Context, []etl.Result) error     { return nil }
func (discard) Prepare(context.Context, etl.Checkpoint) error { return nil }
func (discard) Commit(context.Context) error                  { return nil }
func (discard) Close() error                                  { return nil }

func generatedTask(t *testing.T, dir string, count, maxFailures int, f transform.Func) *etl.Task {
	task, err := etl.NewTask(etl.Config{
		Source: generated{count: count}, Transforms: []etl.Transform{{Transformer: f}}, Sink: discard{},
		StateDir: dir, MaxFailures: maxFailures, Logger: slog.New(slog.DiscardHandler),
	})
	check(t, err)
	t.Cleanup(func() { check(t, task.Close()) })
	return task
}

func TestRowsInFlightStayWithinTheBudget(t *testing.T) {
	loaded := func(field string) transform.Func {
		return func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
			product, err := out.Load(ctx, doc.Get("Product").Text())
			out.Write("T", nil, etl.F(field, product.Get(field).Value()))
			return err
		}
	}
	for name, f := range map[string]transform.Func{
		"copied": loaded("Text"),
		"pinned": loaded("Name"), // A short text keeps its whole document alive.
		"made": func(_ context.Context, _ *etl.Document, out *etl.Output) error {
			out.Write("T", nil, etl.F("Text", etl.String(strings.Repeat("x", 1<<20))))
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.PeakMemory(t, budgetMiB, func(t *testing.T) {
				if stats, err := generatedTask(t, t.TempDir(), 8000, 0, f).RunOnce(t.Context()); err != nil || stats.Rows != 8000 {
					t.Errorf("%+v, %v", stats, err)
				}
			})
		})
	}
}

func TestAMillionDeadLettersStayWithinTheBudget(t *testing.T) {
	const count = 1_000_000
	testenv.PeakMemory(t, budgetMiB, func(t *testing.T) {
		dir, cause := t.TempDir(), errInjected
		task := generatedTask(t, dir, count, -1, func(context.Context, *etl.Document, *etl.Output) error { return cause })
		run := func(want error, letters int) {
			t.Helper()
			_, err := task.RunOnce(t.Context())
			if status, _ := task.Status(t.Context()); !errors.Is(err, want) || status.DeadLetters != letters {
				t.Fatalf("%v, leaving %d letters", err, status.DeadLetters)
			}
		}
		run(etl.ErrDeadLetters, count)
		info, err := os.Stat(filepath.Join(dir, "state.db"))
		check(t, err)
		t.Logf("the state has %d MB", info.Size()/1e6)
		if info.Size() > 150*count {
			t.Errorf("the state has %d bytes", info.Size())
		}
		run(nil, count)
		check(t, task.RetryDeadLetters(t.Context()))
		run(etl.ErrDeadLetters, count)
		cause = nil
		check(t, task.RetryDeadLetters(t.Context()))
		run(nil, 0)
	})
}

func TestTheGuardStopsAHugeFailingLoadWithinTheBudget(t *testing.T) {
	testenv.PeakMemory(t, budgetMiB, func(t *testing.T) {
		task := generatedTask(t, t.TempDir(), 3_000_000, 0, func(context.Context, *etl.Document, *etl.Output) error { return errInjected })
		if stats, err := task.RunOnce(t.Context()); !errors.Is(err, etl.ErrTooManyFailures) || stats.Commits > 0 {
			t.Errorf("%+v, %v", stats, err)
		}
	})
}
