package thirdpartytest_test

import (
	"context"
	"errors"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/host/metrics"
	"github.com/etl/etl/internal/dashboardtest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform/js"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// register returns a function that collects a task's points, by their instrument and attributes.
func register(t *testing.T, task *etl.Task) (collect func() map[string]float64) {
	reader := sdk.NewManualReader()
	registration, err := metrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), task)
	check(t, err)
	t.Cleanup(func() { check(t, registration.Unregister()) })
	return func() map[string]float64 {
		var collected metricdata.ResourceMetrics
		check(t, reader.Collect(t.Context(), &collected))
		points := map[string]float64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			sum, _ := m.Data.(metricdata.Sum[float64])
			gauge, _ := m.Data.(metricdata.Gauge[float64])
			for _, p := range append(sum.DataPoints, gauge.DataPoints...) {
				points[m.Name+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] = p.Value
			}
		}
		return points
	}
}

func TestARunIsReported(t *testing.T) {
	source := memory.New()
	source.Put("Orders", "o1", `{"Lines":[1,2,3]}`)
	source.Put("Orders", "o2", `[]`)
	script, err := js.Compile("s.js", `for (const n of this.Lines) loadToSales(noPartition(), {n})`)
	check(t, err)
	task, err := etl.NewTask(etl.Config{
		Name: "sales", Source: source, Transforms: []etl.Transform{{Transformer: script}}, StateDir: t.TempDir(),
		Sink: parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(t.TempDir())}}),
	})
	check(t, err)
	defer task.Close()
	collect := register(t, task)
	stats, err := task.RunOnce(t.Context())
	if !errors.Is(err, etl.ErrDeadLetters) || stats.Counters["bytes"] == 0 || stats.CommitTime == 0 {
		t.Fatal(stats, err)
	}

	got := collect()
	for name, want := range map[string]float64{
		"etl.documents etl.operation=put,etl.task=sales": 2,
		"etl.rows etl.table=Sales,etl.task=sales":        3,
		"etl.bytes etl.task=sales":                       float64(stats.Counters["bytes"]),
		"etl.counters etl.counter=files,etl.task=sales":  1,
		"etl.commits etl.task=sales":                     1,
		"etl.commit.time etl.task=sales":                 stats.CommitTime.Seconds(),
		"etl.retries etl.task=sales":                     0,
		"etl.dead_letters etl.task=sales":                1,
		"etl.dead_letters.standing etl.task=sales":       1,
		"etl.lag.time etl.task=sales":                    0,
		"etl.phase etl.phase=stopped,etl.task=sales":     1,
	} {
		if value, ok := got[name]; !ok || value != want {
			t.Errorf("%s is %v (reported: %v), want %v", name, value, ok, want)
		}
	}
}

func TestAStallIsReported(t *testing.T) {
	stuck, _ := dashboardtest.NewService(t, 1).StartStalled()
	if got := register(t, stuck)(); got["etl.phase etl.phase=stalled,etl.task=stuck"] != 1 {
		t.Errorf("got %v", got)
	}
}

// silentStore answers nothing, until the caller gives up.
type silentStore struct{ etl.Store }

func (silentStore) Get(ctx context.Context, _ string) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestMetricsDoNotWaitForASilentState(t *testing.T) {
	script, err := js.Compile("s.js", `loadToT(this)`)
	check(t, err)
	task, err := etl.NewTask(etl.Config{
		Name: "sales", Source: memory.New(), Transforms: []etl.Transform{{Transformer: script}},
		Sink: new(etltest.Sink), State: silentStore{etltest.NewStore()},
	})
	check(t, err)
	got := register(t, task)()
	_, counted := got["etl.dead_letters.standing etl.task=sales"]
	if got["etl.phase etl.phase=stopped,etl.task=sales"] != 1 || counted {
		t.Errorf("got %v", got)
	}
}
