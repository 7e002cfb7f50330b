// Recommendations keeps, for each product, the number of orders that had it and
// the products bought with it, and prints them for the best sellers.
//
//	go run ./examples/recommendations [file or folder of orders]
//
// Orders look like those in orders.jsonl, which is the default.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/file"
)

type order struct {
	Lines []struct{ Product string }
}

// sales is both what the map emits for a product and what those entries reduce to.
type sales struct {
	Orders int
	// With counts the orders shared with each other product. It keeps all of them:
	// one that is rare in each part of the data may be the most common in the whole.
	With map[string]int
}

func mapOrder(_ context.Context, o *order, out aggregate.Output[string, sales]) error {
	products := map[string]int{}
	for _, line := range o.Lines {
		products[line.Product] = 1
	}
	for _, product := range slices.Sorted(maps.Keys(products)) {
		others := maps.Clone(products)
		delete(others, product)
		out.Emit(product, sales{Orders: 1, With: others})
	}
	return nil
}

func addSales(values []sales) sales {
	total := sales{With: map[string]int{}}
	for _, v := range values {
		total.Orders += v.Orders
		for product, n := range v.With {
			total.With[product] += n
		}
	}
	return total
}

func newIndex() *aggregate.Typed[string, sales] {
	return aggregate.New(aggregate.Definition[string, sales]{
		Name:   "Recommendations",
		Maps:   []aggregate.Map[string, sales]{aggregate.From("Orders", mapOrder)},
		Reduce: addSales,
	})
}

func run(ctx context.Context, w io.Writer, orders string) error {
	// A service would keep this folder, and call task.Run to stay up to date.
	stateDir, err := os.MkdirTemp("", "recommendations")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stateDir)

	index := newIndex()
	task, err := etl.NewTask(etl.Config{Source: file.New(orders), Transforms: index.Transforms(), Sink: index, StateDir: stateDir})
	if err != nil {
		return err
	}
	defer task.Close()
	if _, err := task.RunOnce(ctx); err != nil {
		return err
	}

	best, err := index.Top(ctx, "Orders", 3)
	for _, product := range best {
		fmt.Fprintf(w, "%s is in %d orders\n", product.Key, product.Value.Orders)
		with := product.Value.With
		ranked := slices.SortedFunc(maps.Keys(with), func(a, b string) int { return cmp.Or(with[b]-with[a], cmp.Compare(a, b)) })
		for _, other := range ranked[:min(3, len(ranked))] {
			fmt.Fprintf(w, "  %d with %s\n", with[other], other)
		}
	}
	return err
}

func main() {
	orders := "examples/recommendations/orders.jsonl"
	if len(os.Args) > 1 {
		orders = os.Args[1]
	}
	if err := run(context.Background(), os.Stdout, orders); err != nil {
		log.Fatal(err)
	}
}
