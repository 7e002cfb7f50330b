// Command golines is the lines job in Go, on the public API with default settings.
//
//	golines DATA OUT STATE
package main

import (
	"context"
	"log"
	"os"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bench/sales"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: golines DATA OUT STATE")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(data, out, state string) error {
	task, err := etl.NewTask(etl.Config{
		Source:     file.New(data),
		Transforms: sales.Transforms(),
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(out)}}),
		StateDir:   state,
	})
	if err != nil {
		return err
	}
	defer task.Close()
	_, err = task.RunOnce(context.Background())
	return err
}
