package main

import (
	"context"
	"log"
	"os"
)

func Example() {
	if err := run(context.Background(), os.Stdout, "orders.jsonl"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// products/tea is in 5 orders
	//   3 with products/scones
	//   2 with products/jam
	//   1 with products/milk
	// products/scones is in 4 orders
	//   3 with products/tea
	//   1 with products/coffee
	//   1 with products/jam
	// products/coffee is in 3 orders
	//   2 with products/milk
	//   1 with products/jam
	//   1 with products/scones
}
