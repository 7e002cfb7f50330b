// Command customsink copies the sample shop's products to JSON Lines files in
// out/products, through a sink of its own. See docs/custom-sinks.md.
package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"github.com/etl/etl"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform/js"
)

func main() {
	stats, err := run(context.Background(), "examples/shop/data", "out")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(stats.Rows, "rows")
}

func run(ctx context.Context, data, out string) (etl.Stats, error) {
	script, err := js.Compile("products.js", `loadToProducts({ Id: id(this), Name: this.Name })`)
	if err != nil {
		return etl.Stats{}, err
	}
	task, err := etl.NewTask(etl.Config{
		Source:     file.New(data),
		Transforms: []etl.Transform{{Collections: []string{"Products"}, Transformer: script}},
		Sink:       Sink{Dir: filepath.Join(out, "products")},
		StateDir:   filepath.Join(out, "products-state"),
	})
	if err != nil {
		return etl.Stats{}, err
	}
	defer task.Close()
	return task.RunOnce(ctx)
}
