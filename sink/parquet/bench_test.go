package parquet_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/parquet"
)

// orders makes the results for orders with about three lines each, or with one narrow row.
func orders(n int, lines bool) []etl.Result {
	shape := &etl.Shape{Table: "Sales", Keys: []string{"year", "month"}}
	names := []string{"Buyer", "Carrier"}
	if lines {
		names = []string{"OrderId", "Year_", "Month_", "Buyer", "ItemId", "Item", "Group", "Units", "Price", "Rebate", "Gross", "Net"}
	}
	for _, name := range names {
		shape.Columns = append(shape.Columns, etl.Column{Name: name})
	}
	random := rand.New(rand.NewPCG(1, 2))
	text := func(format string, n int) etl.Value { return etl.String(fmt.Sprintf(format, n)) }
	results := make([]etl.Result, n)
	for i := range results {
		id, buyer := text("orders/%d-A", i), text("Company number %d", random.IntN(2000))
		keys := []etl.Value{etl.Int(2023 + random.Int64N(2)), etl.Int(1 + random.Int64N(12))}
		r := etl.Result{Transform: "t", Version: uint64(i), Doc: &etl.Document{ID: id.Text(), Modified: time.Unix(1.7e9+random.Int64N(6e7), 0)}}
		if !lines {
			r.Rows = []etl.Row{{Shape: shape, Keys: keys, Values: []etl.Value{buyer, text("shippers/%d-A", random.IntN(3))}}}
		}
		for j := 1 + random.IntN(5); lines && j > 0; j-- {
			item, units := random.IntN(500), 1+random.Int64N(60)
			price, rebate := float64(200+item*37)/100, float64(random.IntN(4))*0.05
			r.Rows = append(r.Rows, etl.Row{Shape: shape, Keys: keys, Values: []etl.Value{
				id, keys[0], keys[1], buyer, text("products/%d-A", item), text("Product %d", item), text("Group %d", item%8), etl.Int(units),
				etl.Float(price), etl.Float(rebate), etl.Float(price * float64(units)), etl.Float(price * float64(units) * (1 - rebate)),
			}})
		}
		results[i] = r
	}
	return results
}

// BenchmarkFirstLoad is the sink's share of loading 200,000 orders into 24 partitions.
func BenchmarkFirstLoad(b *testing.B) {
	for _, job := range []string{"flat", "lines"} {
		b.Run(job, func(b *testing.B) {
			results := orders(200_000, job == "lines")
			for _, mode := range []string{"current", "history"} {
				b.Run(mode, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						sink := parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(b.TempDir())}, History: mode == "history"})
						w, err := sink.Open(b.Context(), etl.Env{StateID: "s", State: etltest.NewStore(), Memory: 64 << 20, Workers: 2})
						must(b, err)
						for i := 0; i < len(results); i += 500 {
							must(b, w.Write(b.Context(), results[i:i+500]))
						}
						must(b, w.Prepare(b.Context(), etl.Checkpoint{CaughtUp: true}))
						must(b, w.Commit(b.Context()))
						must(b, w.Close())
					}
				})
			}
		})
	}
}
