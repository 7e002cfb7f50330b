package pgstate_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/etl/etl"
	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform"
)

// Every replica of a service runs this. One of them does the work.
func Example() {
	ctx, url := context.Background(), os.Getenv("DATABASE_URL")
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	totals := transform.Func(func(_ context.Context, order *etl.Document, out *etl.Output) error {
		out.Write("Sales", nil, etl.F("total", order.Get("total").Value()))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Name:       "sales",
		Source:     postgres.New(postgres.Config{URL: url}),
		Transforms: []etl.Transform{{Collections: []string{"orders"}, Transformer: totals}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{s3.New(s3.Config{Bucket: "lake"})}}),
		State:      pgstate.New(pgstate.Config{Pool: pool, Task: "sales"}),
	})
	if err == nil {
		defer task.Close()
		err = task.Run(ctx)
	}
	if err != nil {
		log.Print(err)
	}
}
