package sqs_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/sqs"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

// An outbox: each document is announced, and then deleted.
func Example() {
	// A stand-in for SQS. Without a Client, the sink uses the AWS SDK's default chain.
	queues := newFake()
	server := httptest.NewServer(queues)
	defer server.Close()
	client := awssqs.New(awssqs.Options{BaseEndpoint: &server.URL, Credentials: sqs.StaticKeys("dummy", "dummy", "")})

	outbox := memory.New()
	outbox.Put("Outbox", "outbox/1", `{"Customer":"ann","Total":42}`)
	announce := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Send("orders.fifo", []etl.Field{
			etl.F("Id", etl.String(doc.ID)),
			etl.F("PartitionKey", doc.Get("Customer").Value()),
			sqs.Extensions(etl.F("tenant", etl.String("north"))),
		}, etl.F("Total", doc.Get("Total").Value()))
		return nil
	})
	task, err := etl.NewTask(etl.Config{
		Name:       "shop",
		Source:     outbox,
		Transforms: []etl.Transform{{Name: "orders", Transformer: announce}},
		Sink:       sqs.New(sqs.Config{Client: client, Queues: []sqs.Queue{{Name: "orders.fifo", DeleteProcessed: true}}}),
		State:      etltest.NewStore(),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer task.Close()
	if _, err := task.RunOnce(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(queues.messages("orders.fifo")[0].Body)
	fmt.Println(outbox.Len(), "documents left")
	// Output:
	// {"specversion":"1.0","id":"outbox/1","source":"/etl/shop/orders","type":"etl.put","datacontenttype":"application/json","data":{"Total":42},"partitionkey":"ann","tenant":"north"}
	// 0 documents left
}
