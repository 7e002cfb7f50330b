//go:build integration

package aggregate_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/source/memory"
)

type (
	order struct{ Lines []orderLine }

	orderLine struct {
		Product                string
		PricePerUnit, Discount float64
		Quantity               int64
	}
	sales struct {
		Lines, Quantity int64
		Total           float64
	}
)

func salesIndex(emit func(*order, aggregate.Output[string, sales])) *aggregate.Typed[string, sales] {
	return aggregate.New(aggregate.Definition[string, sales]{
		Name: "Sales",
		Maps: []aggregate.Map[string, sales]{aggregate.From("Orders", func(_ context.Context, o *order, out aggregate.Output[string, sales]) error {
			emit(o, out)
			return nil
		})},
		Reduce: addSales,
	})
}

func addSales(values []sales) (sum sales) {
	for _, v := range values {
		sum = sales{sum.Lines + v.Lines, sum.Quantity + v.Quantity, sum.Total + v.Total}
	}
	return sum
}

func (l orderLine) sales() sales {
	return sales{1, l.Quantity, l.PricePerUnit * float64(l.Quantity) * (1 - l.Discount)}
}

func perProduct(o *order, out aggregate.Output[string, sales]) {
	for _, l := range o.Lines {
		out.Emit(l.Product, l.sales())
	}
}

// inOneGroup emits one entry for each order.
func inOneGroup(o *order, out aggregate.Output[string, sales]) {
	var sum sales
	for _, l := range o.Lines {
		sum = addSales([]sales{sum, l.sales()})
	}
	out.Emit("all", sum)
}

// The same totals in DuckDB, which is told the schema and reads only the column that it needs.
const (
	linesSQL = `SELECT unnest(Lines, recursive := true) FROM read_json('%s/Orders.jsonl', format = 'newline_delimited',
		columns = {Lines: 'STRUCT(Product VARCHAR, PricePerUnit DOUBLE, Quantity BIGINT, Discount DOUBLE)[]'})`
	totalsSQL = `SELECT Product, count(*) AS Lines, sum(Quantity)::BIGINT AS Quantity,
		sum(PricePerUnit * Quantity * (1 - Discount)) AS Total FROM %s GROUP BY Product`
)

type productSales struct {
	Product string
	sales
}

func orderCount(b *testing.B) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv("ETL_BENCH_ORDERS"), "2000000"))
	must(b, err)
	return n
}

// orderData returns a folder of n orders. They are kept between runs under $ETL_BENCH_DIR, if that is set.
func orderData(b *testing.B, n int) string {
	dir := filepath.Join(cmp.Or(os.Getenv("ETL_BENCH_DIR"), b.TempDir()), fmt.Sprint("orders-", n))
	if _, err := os.Stat(dir); err != nil {
		python := cmp.Or(os.Getenv("ETL_PYTHON"), "python3")
		testenv.Run(b, exec.Command(python, testenv.Shared(b, "bench", "orders.py"), dir+".new", fmt.Sprint(n)))
		must(b, os.Rename(dir+".new", dir))
	}
	return dir
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}

func wantSameTotals(b *testing.B, ix *aggregate.Typed[string, sales], rows []productSales) {
	groups, err := ix.Scan(b.Context(), aggregate.Range{})
	if must(b, err); len(groups) != len(rows) {
		b.Fatalf("%d products, and DuckDB has %d", len(groups), len(rows))
	}
	for _, want := range rows {
		got, _, err := ix.Get(b.Context(), want.Product)
		if must(b, err); got.Lines != want.Lines || got.Quantity != want.Quantity || math.Abs(got.Total/want.Total-1) > 1e-9 {
			b.Fatalf("%s has %v, and DuckDB %v", want.Product, got, want.sales)
		}
	}
}

// peakHeap samples the live and not yet collected heap while f runs.
func peakHeap(f func()) (peak uint64) {
	runtime.GC()
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}; ; {
			metrics.Read(sample)
			peak = max(peak, sample[0].Value.Uint64())
			select {
			case <-stop:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	}()
	defer func() { close(stop); <-done }()
	f()
	return
}

// BenchmarkFirstBuild builds per-product totals from JSON, by turns with DuckDB.
func BenchmarkFirstBuild(b *testing.B) {
	data := orderData(b, orderCount(b))
	var ours, theirs []time.Duration
	var peak uint64
	for b.Loop() {
		var rows []productSales
		theirs = append(theirs, timed(func() {
			rows = testenv.DuckDB[productSales](b, fmt.Sprintf(totalsSQL, "("+fmt.Sprintf(linesSQL, data)+")"))
		}))
		ix, state := salesIndex(perProduct), b.TempDir()
		var task *etl.Task
		peak = max(peak, peakHeap(func() {
			ours = append(ours, timed(func() {
				task = newTask(b, etl.Config{Source: file.New(data), Transforms: ix.Transforms(), Sink: ix, StateDir: state})
				runOnce(b, task)
			}))
		}))
		wantSameTotals(b, ix, rows)
		must(b, task.Close())
		must(b, os.RemoveAll(state))
	}
	b.ReportMetric(median(ours), "ns/op")
	b.ReportMetric(median(theirs), "duckdb-ns")
	b.ReportMetric(median(ours)/median(theirs), "x-duckdb")
	b.ReportMetric(float64(peak>>20), "peak-heap-MiB")
}

// live is an index that follows orders in a source/memory, and commits each change at once.
type live struct {
	*aggregate.Typed[string, sales]
	task   *etl.Task
	source *memory.Source
	data   string
	orders int
	rng    *rand.Rand
	nodes  []int64
}

func newLive(b *testing.B, orders int, emit func(*order, aggregate.Output[string, sales])) *live {
	l := &live{Typed: salesIndex(emit), source: memory.New(), data: orderData(b, orders), orders: orders, rng: rand.New(rand.NewPCG(1, 1))}
	f, err := os.Open(filepath.Join(l.data, "Orders.jsonl"))
	must(b, err)
	defer f.Close()
	lines := bufio.NewScanner(f)
	for n := 1; lines.Scan(); n++ {
		l.source.Put("Orders", fmt.Sprintf("orders/%d-A", n), lines.Bytes())
	}
	must(b, lines.Err())
	cfg := etl.Config{Source: l.source, Transforms: l.Transforms(), Sink: l, StateDir: b.TempDir()}
	first := newTask(b, cfg)
	runOnce(b, first)
	must(b, first.Close())
	cfg.BatchSize = 1
	l.task = newTask(b, cfg)
	follow(b, l.task)
	testenv.Eventually(b, "the task to start", func() bool {
		_, _, err := l.Get(b.Context(), "all")
		return err == nil
	})
	runtime.GC()
	return l
}

// change replaces a random order, waits for the synced commit, and reads a result.
func (l *live) change(b *testing.B, key string) time.Duration {
	id := fmt.Sprintf("orders/%d-A", 1+l.rng.IntN(l.orders))
	body := toJSON(b, order{[]orderLine{{"products/1-A", 9.5, 0, int64(1000 + len(l.nodes))}}})
	nodes := l.task.Stats().Counters["aggregate.nodes"]
	defer func() { l.nodes = append(l.nodes, l.task.Stats().Counters["aggregate.nodes"]-nodes) }()
	before, _, err := l.Get(b.Context(), key)
	must(b, err)
	return timed(func() {
		must(b, l.Wait(b.Context(), l.source.Put("Orders", id, body)))
		if after, _, err := l.Get(b.Context(), key); after == before || err != nil {
			b.Fatalf("the result stayed %v, %v", after, err)
		}
	})
}

// BenchmarkOneChange changes an order in a group of all orders, by turns with one in a group of 2,000.
func BenchmarkOneChange(b *testing.B) {
	large, small := newLive(b, orderCount(b), inOneGroup), newLive(b, 2000, inOneGroup)
	var inLarge, inSmall []time.Duration
	for b.Loop() {
		inLarge, inSmall = append(inLarge, large.change(b, "all")), append(inSmall, small.change(b, "all"))
	}
	b.ReportMetric(median(inLarge), "ns/op")
	b.ReportMetric(median(inLarge)/median(inSmall), "x-small-group")
	b.ReportMetric(float64(slices.Max(large.nodes)), "max-nodes")
}

// BenchmarkChangeAndRead sets one change and a get against DuckDB recomputing the
// totals from Parquet, and then times gets by themselves.
func BenchmarkChangeAndRead(b *testing.B) {
	l := newLive(b, orderCount(b), perProduct)
	parquet := "'" + filepath.Join(b.TempDir(), "lines.parquet") + "'"
	testenv.DuckDB[struct{}](b, "COPY ("+fmt.Sprintf(linesSQL, l.data)+") TO "+parquet)
	var ours, theirs, gets []time.Duration
	for range 5 {
		var rows []productSales
		theirs = append(theirs, timed(func() { rows = testenv.DuckDB[productSales](b, fmt.Sprintf(totalsSQL, parquet)) }))
		wantSameTotals(b, l.Typed, rows)
	}
	for b.Loop() {
		ours = append(ours, l.change(b, "products/1-A"))
	}
	for range 10_000 {
		key := fmt.Sprintf("products/%d-A", 1+l.rng.IntN(1000))
		gets = append(gets, timed(func() {
			if _, found, err := l.Get(b.Context(), key); !found || err != nil {
				b.Fatal(key, err)
			}
		}))
	}
	b.ReportMetric(median(ours), "ns/op")
	b.ReportMetric(median(theirs), "duckdb-ns")
	b.ReportMetric(median(theirs)/median(ours), "x-faster-than-duckdb")
	b.ReportMetric(median(gets), "get-ns")
}
