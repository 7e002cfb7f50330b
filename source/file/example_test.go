package file_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform"
)

func Example() {
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for name, text := range map[string]string{
		"Orders.jsonl":  `{"id": "orders/1", "Product": "products/7"}`,
		"Products.json": `[{"id": "products/7", "Name": "Green tea"}]`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			panic(err)
		}
	}

	report := transform.Func(func(ctx context.Context, order *etl.Document, out *etl.Output) error {
		product, err := out.Load(ctx, order.Get("Product").Text())
		if product != nil {
			fmt.Println(order.ID, "is for", product.Get("Name").Text())
		}
		return err
	})
	if _, err := etltest.Run(context.Background(), report, etltest.Input{Source: file.New(dir), Collections: []string{"Orders"}}); err != nil {
		panic(err)
	}
	// Output: orders/1 is for Green tea
}
