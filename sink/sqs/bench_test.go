//go:build integration

package sqs_test

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/sqs"
)

// BenchmarkAgainstOneSender compares a whole task with one loop that sends the
// same messages, ready made, in full batches. Each request takes 10 ms longer,
// and the server shares the machine.
func BenchmarkAgainstOneSender(b *testing.B) {
	const events, batches = 100_000, 100
	for _, queue := range []string{"standard", "ordered.fifo"} {
		b.Run(queue, func(b *testing.B) {
			var task, sender time.Duration
			for b.Loop() {
				r := newRig(b, sqs.Config{}, func(next http.Handler) http.Handler { return amazontest.Delay(10*time.Millisecond, next) })
				for i := range events {
					r.source.Put("Orders", fmt.Sprint("orders/", i), sends(to(queue, "", fmt.Sprintf(`"Order":%d,"Total":19.99,%s`, i, filler(100)))))
				}
				start := time.Now()
				r.mustRun()
				task += time.Since(start)
				sent := r.messages(queue)
				if len(sent) != events {
					b.Fatalf("%d events arrived", len(sent))
				}

				endpoint := os.Getenv("AWS_ENDPOINT_URL")
				client := awssqs.New(awssqs.Options{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: sqs.StaticKeys(testenv.AWSKey, testenv.AWSSecret, "")})
				r.create("baseline", 1<<20)
				start = time.Now()
				for batch := range batches {
					in := &awssqs.SendMessageBatchInput{QueueUrl: new(endpoint + "/0/baseline")}
					for i := range 10 {
						in.Entries = append(in.Entries, types.SendMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), MessageBody: &sent[10*batch+i].Body})
					}
					if _, err := client.SendMessageBatch(b.Context(), in); err != nil {
						b.Fatal(err)
					}
				}
				sender += time.Since(start)
			}
			rate, baseline := float64(b.N*events)/task.Seconds(), float64(b.N*batches*10)/sender.Seconds()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate, "events/s")
			b.ReportMetric(rate/baseline, "x-one-sender")
		})
	}
}
