package transform_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform"
)

func Example() {
	type Order struct {
		ID        string `etl:",id"`
		Company   string
		OrderedAt time.Time
		Lines     []struct {
			PricePerUnit float64
			Quantity     int
		}
	}
	type Company struct{ Name string }
	type Sale struct {
		Year  int    `etl:"year,partition"`
		Order string `etl:"OrderId"`
		Buyer string `etl:",nullzero"`
		Gross float64
	}

	companies := transform.NewLookup[Company]()
	sales := transform.NewTable[Sale]("Sales")
	toSales := transform.Typed(func(ctx context.Context, order *Order, out *etl.Output) error {
		buyer, err := companies.Load(ctx, out, order.Company)
		if err != nil {
			return err
		}
		sale := Sale{Year: order.OrderedAt.Year(), Order: order.ID}
		if buyer != nil {
			sale.Buyer = buyer.Name
		}
		for _, line := range order.Lines {
			sale.Gross = line.PricePerUnit * float64(line.Quantity)
			sales.Write(out, &sale)
		}
		return nil
	})

	results, err := etltest.Run(context.Background(), toSales, etltest.Input{
		Documents: []etltest.Doc{{ID: "orders/1", Body: `{"Company": "companies/1", "OrderedAt": "1997-02-03T00:00:00",
			"Lines": [{"PricePerUnit": 2.5, "Quantity": 3}, {"PricePerUnit": 10, "Quantity": 1}]}`}},
		Lookups: []etltest.Doc{{ID: "companies/1", Body: `{"Name": "Wartian"}`}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range results.Rows("Sales") {
		fmt.Println(row)
	}
	// Output:
	// Sales/year=1997 {"OrderId":"orders/1","Buyer":"Wartian","Gross":7.5}
	// Sales/year=1997 {"OrderId":"orders/1","Buyer":"Wartian","Gross":10}
}

func ExampleFunc() {
	cities := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Cities", nil, etl.F("City", doc.Get("ShipTo").Get("City").Value()))
		return nil
	})

	results, err := etltest.Run(context.Background(), cities, etltest.Input{
		Documents: []etltest.Doc{{Body: `{"ShipTo": {"City": "Reims"}}`}, {Body: `{}`}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results.Rows("Cities"))
	// Output: [Cities {"City":"Reims"} Cities {"City":null}]
}
