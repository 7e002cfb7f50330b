package s3_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"path"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func Example() {
	// A stand-in for S3. Without a Client, the destination uses the AWS SDK's default chain.
	server := httptest.NewServer(newFakeWith("acme"))
	defer server.Close()
	client := awss3.New(awss3.Options{BaseEndpoint: &server.URL, Credentials: s3.StaticKeys("dummy", "dummy", "")})
	lake := s3.New(s3.Config{Bucket: "acme", Prefix: "lake", Client: client, PathStyle: true})

	orders := memory.New()
	orders.Put("Orders", "orders/1", `{"Year":2024,"Total":42}`)
	sales := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Sales", []etl.Field{etl.F("year", doc.Get("Year").Value())}, etl.F("Total", doc.Get("Total").Value()))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Source:     orders,
		Transforms: []etl.Transform{{Transformer: sales}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{lake}}),
		State:      etltest.NewStore(),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	ctx := context.Background()
	if _, err := task.RunOnce(ctx); err != nil {
		log.Fatal(err)
	}
	for file, err := range lake.List(ctx, "Sales") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s/%s\n", lake, path.Dir(file.Path))
	}
	// Output: s3://acme/lake/Sales/year=2024
}
