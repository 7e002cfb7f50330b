package mongo_test

import (
	"context"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/mongo"
	"github.com/etl/etl/transform"
)

// This keeps a Parquet table equal to a collection. It needs a server.
func Example() {
	totals := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Orders", nil, etl.F("Total", doc.Get("total").Value()))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Source:     mongo.New(mongo.Config{URL: "mongodb://localhost/shop"}),
		Transforms: []etl.Transform{{Collections: []string{"orders"}, Transformer: totals}},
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

func ExampleID() {
	for _, key := range []any{bson.ObjectID{0x65, 0xa1}, 42, "1-A", "42", bson.M{"no": 2}} {
		id, err := mongo.ID("orders", key)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(id)
	}
	// Output:
	// orders/65a100000000000000000000
	// orders/42
	// orders/1-A
	// orders/"42"
	// orders/{"_id":{"no":2}}
}
