package transform_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

// BenchmarkLines takes orders of three lines through a task: seven lookups and three rows each.
func BenchmarkLines(b *testing.B) {
	type order struct {
		ID        string `etl:",id"`
		Company   string
		OrderedAt time.Time
		Lines     []struct {
			Product                string
			PricePerUnit, Discount float64
			Quantity               int64
		}
	}
	type named struct{ Name, Category string }
	type sale struct {
		Year                      int `etl:"year,partition"`
		Month                     int `etl:"month,partition"`
		Order, Product            string
		Buyer, Item, Group        string `etl:",nullzero"`
		OrderYear, OrderMonth     int
		Units                     int64
		Price, Rebate, Gross, Net float64
	}
	names, sales := transform.NewLookup[named](), transform.NewTable[sale]("Sales")
	lines := transform.Typed(func(ctx context.Context, o *order, out *etl.Output) error {
		buyer, err := names.Load(ctx, out, o.Company)
		if err != nil {
			return err
		}
		year, month, _ := o.OrderedAt.Date()
		for _, l := range o.Lines {
			item, err := names.Load(ctx, out, l.Product)
			if err != nil {
				return err
			}
			group, err := names.Load(ctx, out, item.Category)
			if err != nil {
				return err
			}
			gross := l.PricePerUnit * float64(l.Quantity)
			sales.Write(out, &sale{
				year, int(month), o.ID, l.Product, buyer.Name, item.Name, group.Name, year, int(month),
				l.Quantity, l.PricePerUnit, l.Discount, gross, gross * (1 - l.Discount),
			})
		}
		return nil
	})

	const orders, others = 50_000, 1000
	source := memory.New()
	for i := range others {
		source.Put("Others", fmt.Sprint("others/", i), fmt.Sprintf(`{"Name":"Name %d","Category":"others/%d"}`, i, i%8))
	}
	for i := range orders {
		var items []string
		for j := range 3 {
			items = append(items, fmt.Sprintf(`{"Product":"others/%d","ProductName":"Birch Kelp","PricePerUnit":178.82,"Quantity":12,"Discount":0.1}`, (i*7+j*331)%others))
		}
		source.Put("Orders", fmt.Sprint("orders/", i), fmt.Sprintf(`{"Company":"others/%d","Employee":"employees/6-A",
			"OrderedAt":"2025-06-11T17:15:04.0000000","RequireAt":"2025-07-09T17:15:04.0000000","ShipTo":{"City":"Birch"},
			"ShipVia":"shippers/3-A","Freight":144.03,"Lines":[%s],"@metadata":{}}`, i%others, strings.Join(items, ",")))
	}
	b.ReportAllocs()
	for b.Loop() {
		run(b, lines, etltest.Input{Source: source, Collections: []string{"Orders"}, Each: func(r etl.Result) error { return r.Err }})
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*orders), "ns/order")
}
