package temporal_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/etl/etl"
	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/host/temporal"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform/js"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("STATE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.Dial(client.Options{})
	if err != nil {
		log.Fatal(err)
	}

	// On every worker:
	w := worker.New(c, "etl", worker.Options{MaxConcurrentActivityExecutionSize: 4})
	temporal.Register(w, map[string]temporal.Task{
		"sales": func(_ context.Context, shard int) (etl.Config, error) {
			script, err := js.Compile("sales.js", `loadToSales(noPartition(), { Total: this.total })`)
			return etl.Config{
				Name:       "sales",
				Source:     postgres.New(postgres.Config{URL: os.Getenv("SHOP_URL")}),
				Transforms: []etl.Transform{{Collections: []string{"orders"}, Transformer: script}},
				Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir("lake")}}),
				State:      pgstate.New(pgstate.Config{Pool: pool, Task: fmt.Sprint("sales/", shard)}),
			}, err
		},
	})
	if err := w.Start(); err != nil {
		log.Fatal(err)
	}
	defer w.Stop()

	// From anywhere:
	run, err := temporal.Start(ctx, c, "etl", temporal.Job{Task: "sales", Shards: 4})
	var summary temporal.Summary
	if err == nil {
		err = run.Get(ctx, &summary)
	}
	fmt.Println(summary.Rows, err)
}

func TestBadJobsAreRefusedUpFront(t *testing.T) {
	for field, job := range map[string]temporal.Job{
		"Task": {}, "Shards": {Task: "t", Shards: -1}, "Timeout": {Task: "t", Timeout: -1}, "Follow": {Task: "t", Follow: true},
	} {
		if _, err := temporal.Schedule(t.Context(), nil, "etl", job, client.ScheduleSpec{}); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: %v", field, err)
		}
	}
}
