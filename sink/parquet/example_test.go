package parquet_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	source := memory.New()
	source.Put("Orders", "orders/1", `{"Country": "NO", "Total": 19.9, "Items": 2}`)

	sink := parquet.New(parquet.Config{
		To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))},
		Tables: map[string]parquet.Table{"Sales": {
			IDColumn: "OrderId",
			Columns:  []etl.Column{{Name: "Total", Kind: etl.KindDecimal, Precision: 12, Scale: 2}},
		}},
	})
	sales := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Sales", []etl.Field{etl.F("country", doc.Get("Country").Value())},
			etl.F("Total", doc.Get("Total").Value()), etl.F("Items", doc.Get("Items").Value()))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Source: source, Transforms: []etl.Transform{{Transformer: sales}}, Sink: sink, StateDir: filepath.Join(dir, "state"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	if _, err := task.RunOnce(context.Background()); err != nil {
		log.Fatal(err)
	}

	tables, err := sink.Tables(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tables[0].Table, "by", tables[0].Keys)
	for _, c := range tables[0].Columns {
		fmt.Println(c.Name, c.Kind)
	}
	// Output:
	// Sales by [country]
	// OrderId string
	// _lastModifiedTime int64
	// Total decimal
	// Items int64
}
