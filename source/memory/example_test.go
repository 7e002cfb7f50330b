package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func Example() {
	source := memory.New()
	source.Put("Users", "users/1", `{"Name": "Ada"}`)
	source.Put("Users", "users/2", struct{ Name string }{"Grace"})
	source.Put("Users", "users/3", `{"Name": "Edsger"}`)
	source.Delete("users/3")

	names := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Names", nil, etl.F("Name", doc.Get("Name").Value()))
		return nil
	})
	results, err := etltest.Run(context.Background(), names, etltest.Input{Source: source})
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range results.Rows("Names") {
		fmt.Println(row.ID, row.JSON())
	}
	// Output:
	// users/1 {"Name":"Ada"}
	// users/2 {"Name":"Grace"}
}
