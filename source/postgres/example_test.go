package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform"
)

// This task keeps a Parquet table of orders, with each one's product name. When
// a product is renamed, its orders are rewritten.
func Example() {
	sales := transform.Func(func(ctx context.Context, order *etl.Document, out *etl.Output) error {
		product, err := out.Load(ctx, "products/"+order.Get("product_id").Raw())
		if err != nil || product == nil {
			return err
		}
		out.Write("Sales", nil, etl.F("product", product.Get("name").Value()), etl.F("total", order.Get("total").Value()))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Name:       "sales",
		Source:     postgres.New(postgres.Config{URL: os.Getenv("DATABASE_URL")}),
		Transforms: []etl.Transform{{Collections: []string{"orders"}, Transformer: sales}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir("lake")}}),
		StateDir:   "state",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	if err := task.Run(context.Background()); err != nil {
		log.Print(err)
	}
}
