package aggregate_test

import (
	"context"
	"fmt"
	"log"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/memory"
)

func Example() {
	type Order struct {
		Company string
		Freight float64
	}
	freight := aggregate.New(aggregate.Definition[string, aggregate.Summary]{
		Name: "Freight",
		Maps: []aggregate.Map[string, aggregate.Summary]{
			aggregate.From("Orders", func(_ context.Context, o *Order, out aggregate.Output[string, aggregate.Summary]) error {
				out.Emit(o.Company, aggregate.Measure(o.Freight))
				return nil
			}),
		},
		Reduce: aggregate.Summarize,
	})

	ctx, source := context.Background(), memory.New()
	task, err := etl.NewTask(etl.Config{Source: source, Transforms: freight.Transforms(), Sink: freight, State: etltest.NewStore()})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	source.Put("Orders", "orders/1", Order{"companies/1", 10})
	source.Put("Orders", "orders/2", Order{"companies/1", 30})
	source.Put("Orders", "orders/3", Order{"companies/1", 80})
	source.Delete("orders/3")
	if _, err := task.RunOnce(ctx); err != nil {
		log.Fatal(err)
	}
	summary, _, err := freight.Get(ctx, "companies/1")
	fmt.Printf("%+v %v\n", summary, err)
	// Output: {Count:2 Sum:40 Min:10 Max:30 Average:20} <nil>
}

func ExampleCompile() {
	sold, err := aggregate.Compile("Sold", `
		map('Orders', o => o.Lines.map(l => ({ Product: l.Product, Quantity: l.Quantity })))
		groupBy(r => r.Product).aggregate(g => ({
			Product: g.key,
			Quantity: g.values.reduce((sum, r) => sum + r.Quantity, 0) }))`)
	if err != nil {
		log.Fatal(err)
	}
	ctx, source := context.Background(), memory.New()
	task, err := etl.NewTask(etl.Config{Source: source, Transforms: sold.Transforms(), Sink: sold, State: etltest.NewStore()})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	source.Put("Orders", "orders/1", `{"Lines": [{"Product": "tea", "Quantity": 2}, {"Product": "jam", "Quantity": 3}]}`)
	source.Put("Orders", "orders/2", `{"Lines": [{"Product": "tea", "Quantity": 5}]}`)
	if _, err := task.RunOnce(ctx); err != nil {
		log.Fatal(err)
	}
	best, err := sold.Top(ctx, "Quantity", 1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(best[0].Value))
	// Output: {"Product":"tea","Quantity":7}
}
