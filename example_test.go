package etl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/js"
)

// A script turns orders into a partitioned table, which follows a renamed product.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	shop := memory.New()
	shop.Put("Products", "products/1", `{"Name": "Tea"}`)
	shop.Put("Orders", "orders/1", `{"At": "2025-03-09T10:00:00Z", "Product": "products/1", "Units": 2}`)
	script, err := js.Compile("sales.js", `
		loadToSales(partitionBy(['year', new Date(this.At).getFullYear()]), {
			Product: load(this.Product).Name,
			Units: this.Units,
		});`)
	if err != nil {
		log.Fatal(err)
	}
	task, err := etl.NewTask(etl.Config{
		Source:     shop,
		Transforms: []etl.Transform{{Collections: []string{"Orders"}, Transformer: script}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))}}),
		StateDir:   filepath.Join(dir, "state"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()

	stats, err := task.RunOnce(context.Background())
	fmt.Println(stats.Documents, "document,", stats.Rows, "row,", err)

	shop.Put("Products", "products/1", `{"Name": "Green tea"}`)
	stats, err = task.RunOnce(context.Background())
	files, _ := filepath.Glob(filepath.Join(dir, "lake", "Sales", "year=2025", "*.parquet"))
	fmt.Println(stats.Refreshed, "refreshed,", len(files), "file,", err)
	// Output:
	// 1 document, 1 row, <nil>
	// 1 refreshed, 1 file, <nil>
}

// A document that fails is set aside, and the rest is committed.
func ExampleTask_DeadLetters() {
	ctx := context.Background()
	shop := memory.New()
	shop.Put("Orders", "orders/1", `{"Units": 2}`)
	shop.Put("Orders", "orders/2", `{"Units": "many"}`)
	units := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		n, ok := doc.Get("Units").Int()
		if !ok {
			return errors.New("the units are not a whole number")
		}
		out.Write("Sales", nil, etl.F("Units", etl.Int(n)))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Source: shop, Transforms: []etl.Transform{{Transformer: units}}, Sink: &etltest.Sink{}, State: etltest.NewStore(),
	})
	if err != nil {
		log.Fatal(err)
	}
	stats, err := task.RunOnce(ctx)
	fmt.Println(stats.Rows, errors.Is(err, etl.ErrDeadLetters))
	for letter, err := range task.DeadLetters(ctx) {
		fmt.Println(letter.ID, letter.Cause, err)
	}
	// Output:
	// 1 true
	// orders/2 the units are not a whole number <nil>
}
