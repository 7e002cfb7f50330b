package etltest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform/js"
)

func ExampleRun() {
	script, err := js.Compile("sales.js", `output('order ' + id(this));
if (!this.Company) throw new Error('no company');
loadToSales(partitionBy(['year', new Date(this.OrderedAt).getFullYear()]), {
	Buyer: load(this.Company).Name,
	Shop: $customPartitionValue,
});`)
	if err != nil {
		log.Fatal(err)
	}
	results, err := etltest.Run(context.Background(), script, etltest.Input{
		Documents: []etltest.Doc{
			{ID: "orders/1", Body: `{"Company": "companies/1", "OrderedAt": "1997-02-03T00:00:00"}`},
			{ID: "orders/2", Body: `{}`},
		},
		Lookups:              []etltest.Doc{{ID: "companies/1", Body: map[string]string{"Name": "Acme"}}},
		CustomPartitionValue: "north",
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results.Rows("Sales"))
	fmt.Println(results.Log())
	for _, r := range results {
		fmt.Println(r.Doc.ID, "failed:", r.Err != nil)
	}
	// Output:
	// [Sales/year=1997 {"Buyer":"Acme","Shop":"north"}]
	// [order orders/1 order orders/2]
	// orders/1 failed: false
	// orders/2 failed: true
}
