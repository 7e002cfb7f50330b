package js_test

import (
	"context"
	"fmt"
	"log"

	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform/js"
)

func Example() {
	script, err := js.Compile("sales.js", `
		const year = new Date(this.OrderedAt).getFullYear();
		for (const line of this.Lines) {
			loadToSales(partitionBy(['year', year]), {
				Product: load(line.Product).Name,
				Total: line.Price * line.Quantity,
			});
		}`)
	if err != nil {
		log.Fatal(err)
	}

	// In production, script is the Transformer of an etl.Transform.
	results, err := etltest.Run(context.Background(), script, etltest.Input{
		Documents: []etltest.Doc{{Body: `{"OrderedAt": "2024-03-09T10:15:00", "Lines": [
			{"Product": "products/1", "Price": 2.5, "Quantity": 3},
			{"Product": "products/404", "Price": 4, "Quantity": 1}]}`}},
		Lookups: []etltest.Doc{{ID: "products/1", Body: `{"Name": "Tea"}`}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range results.Rows("Sales") {
		fmt.Println(row)
	}
	// Output:
	// Sales/year=2024 {"Product":"Tea","Total":7.5}
	// Sales/year=2024 {"Product":null,"Total":4}
}

func ExampleCompile_error() {
	_, err := js.Compile("sales.js", "const total = 1;\nloadToSales(noPartition(), { Total: total + });")
	fmt.Println(err)
	// Output: sales.js:2:45: SyntaxError: Unexpected token }
}
