package reporting_test

import (
	"context"
	"fmt"
	"log"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/reporting"
)

func Example() {
	type Shipment struct {
		City    string
		Region  *string
		ShipVia int
	}
	shipments := transform.NewTable[Shipment]("Shipments")
	plain := transform.Typed(func(_ context.Context, s *Shipment, out *etl.Output) error {
		shipments.Write(out, s)
		return nil
	})

	clean := reporting.Wrap(plain, reporting.Rules{
		Trim:      true,
		Nulls:     reporting.AnalyticDefaults(),
		Codes:     []reporting.Code{{Column: "ShipVia", Prefix: "shippers/", Field: "Name"}},
		KeyColumn: "OrderId",
	})

	results, err := etltest.Run(context.Background(), clean, etltest.Input{
		Documents: []etltest.Doc{{ID: "orders/1", Body: `{"City": "Reims  ", "ShipVia": 3}`}},
		Lookups:   []etltest.Doc{{ID: "shippers/3", Body: `{"Name": "Federal"}`}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results.Rows("Shipments")[0].JSON())
	// Output:
	// {"OrderId":"orders/1","City":"Reims","Region":"[X]","ShipVia":3,"ShipViaDescription":"Federal","ShipViaAndDescription":"3 - Federal"}
}
