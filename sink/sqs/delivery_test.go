package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/sqs"
)

func filler(n int) string { return `"X":"` + strings.Repeat("x", n) + `"` }

// onSend intercepts the requests that send messages.
func onSend(do func(w http.ResponseWriter, r *http.Request, next http.Handler)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.Header.Get("X-Amz-Target"), "SendMessageBatch") {
				do(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
}

func TestConformance(t *testing.T) {
	for _, queue := range []string{"Items", "Items.fifo"} {
		t.Run(queue, func(t *testing.T) {
			testenv.IsolateAWS(t, amazontest.Serve(t, http.NotFoundHandler()))
			etltest.TestSink(t, func(t *testing.T) etltest.SinkHarness {
				server := newFake()
				endpoint := amazontest.Serve(t, server)
				return etltest.SinkHarness{
					Delivery: etltest.AtLeastOnce,
					New:      func() etl.Sink { return sqs.New(sqs.Config{Endpoint: endpoint}) },
					Write: func(out *etl.Output, group, value string) {
						out.Send(queue, []etl.Field{etl.F("PartitionKey", etl.String(group))}, etl.F("value", etl.String(value)))
					},
					Read: func() (values []string) {
						for _, e := range server.events(t, queue) {
							var data struct{ Value string }
							if err := e.DataAs(&data); err != nil {
								t.Fatal(err)
							}
							values = append(values, data.Value)
						}
						return values
					},
				}
			})
		})
	}
}

func TestBatchesFillByCountAndBytes(t *testing.T) {
	for _, c := range []struct {
		events, size int
		batches      []int
		units        int64
	}{
		{25, 10, []int{5, 10, 10}, 3},
		{6, 200_000, []int{1, 5}, 4 + 16},
	} {
		r := newRig(t, sqs.Config{}, nil)
		for i := range c.events {
			r.source.Put("Jobs", fmt.Sprint(i), sends(to("Q", "", filler(c.size))))
		}
		got := r.mustRun().Counters
		var size int64
		for _, m := range r.messages("Q") {
			size += int64(len(m.Body))
		}
		if slices.Sort(r.batches); !slices.Equal(r.batches, c.batches) {
			t.Errorf("batches of %v, want %v", r.batches, c.batches)
		}
		if got["messages"] != int64(c.events) || got["bytes"] != size || got["billable_units"] != c.units || got["requests"] != int64(len(c.batches)) {
			t.Errorf("counters %v for %d bytes, want %d units", got, size, c.units)
		}
	}
}

func TestSizeLimit(t *testing.T) {
	for _, limit := range []int{1024, 1 << 20} {
		r := newRig(t, sqs.Config{}, nil)
		r.create("Q", limit)
		r.source.Put("Jobs", "0", sends(to("Q", "", filler(0))))
		r.mustRun()
		room := limit - len(r.messages("Q")[0].Body)
		r.source.Put("Jobs", "1", sends(to("Q", "", ""), to("Q", "", filler(room+1))))
		r.source.Put("Jobs", "2", sends(to("Q", "", filler(room))))
		want := fmt.Sprintf("%d bytes, and the queue's limit is %d", limit+1, limit)
		if dead := r.deadLetters(); len(dead) != 1 || !strings.Contains(dead["1"], want) {
			t.Errorf("dead letters %v, want %q", dead, want)
		}
		if got := r.messages("Q"); len(got) != 2 || len(got[1].Body) != limit {
			t.Errorf("got %d messages, want the first and the one that just fits", len(got))
		}
	}
}

func TestLimitLoweredWhileRunning(t *testing.T) {
	var r *rig
	r = newRig(t, sqs.Config{}, onSend(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		r.locked(func() { r.queues["Q"].limit = 1024 })
		next.ServeHTTP(w, req)
	}))
	r.source.Put("Jobs", "big", sends(to("Q", "", filler(2000))))
	if dead := r.deadLetters(); !strings.Contains(dead["big"], "limit is 1024") {
		t.Errorf("dead letters: %v", dead)
	}
}

func TestRefusedMessagesNeverBlock(t *testing.T) {
	r := newRig(t, sqs.Config{Concurrency: 1}, nil)
	r.failEntry = func(body string) string {
		if strings.Contains(body, `"Bad":true`) {
			return "InvalidMessageContents"
		}
		return ""
	}
	for i := range 200 {
		r.source.Put("Jobs", fmt.Sprint(i), sends(to("q.fifo", "", fmt.Sprintf(`"Bad":%v`, i%10 == 0))))
	}
	r.cfg.Retry.Attempts = 2
	if dead := r.deadLetters(); len(dead) != 20 || !strings.Contains(dead["190"], "InvalidMessageContents") || len(r.messages("q.fifo")) != 180 {
		t.Errorf("%d messages, dead letters %v", len(r.messages("q.fifo")), dead)
	}
}

func TestEntriesThatFailInsideA200(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil)
	faults := []string{"InternalError", "unlisted", "RequestThrottled"}
	r.failEntry = func(body string) (code string) {
		if strings.Contains(body, `"N":2`) && len(faults) > 0 {
			code, faults = faults[0], faults[1:]
		}
		return code
	}
	r.source.Put("Jobs", "1", sends(to("Q", "", `"N":1`), to("Q", "", `"N":2`), to("Q", "", `"N":3`)))
	if stats := r.mustRun(); len(r.messages("Q")) != 3 || !slices.Equal(r.batches, []int{3, 1, 1, 1}) || stats.Retries != 0 {
		t.Errorf("%d messages in batches of %v, after %d retries of the task", len(r.messages("Q")), r.batches, stats.Retries)
	}
}

func TestRepeatedChangeSharesABatch(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil).follow()
	change := etl.Change{Document: etl.Document{ID: "1", Collection: "Jobs", Revision: "r", JSON: []byte(sends(to("Q", "", "")))}}
	r.source.Apply(change, change)
	if r.mustRun(); len(r.messages("Q")) != 1 {
		t.Errorf("got %v", r.messages("Q"))
	}
}

func TestConcurrencyAndBackpressure(t *testing.T) {
	var waiting atomic.Int64
	release := make(chan struct{})
	r := newRig(t, sqs.Config{Concurrency: 5}, onSend(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if waiting.Add(1) > 5 {
			t.Error("more requests in flight than Config.Concurrency")
		}
		<-release
		waiting.Add(-1)
		next.ServeHTTP(w, req)
	}))
	w, err := r.cfg.Sink.Open(t.Context(), etl.Env{Memory: 400_000, Count: func(string, int64) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	row := etl.Row{Shape: &etl.Shape{Table: "Q", Columns: []etl.Column{{Name: "X"}}}, Values: []etl.Value{etl.String(strings.Repeat("x", 1000))}}
	var written atomic.Int64
	done := make(chan error)
	go func() {
		var err error
		for i := 0; i < 1000 && err == nil; i++ {
			err = w.Write(t.Context(), []etl.Result{{Doc: &etl.Document{ID: fmt.Sprint(i)}, Rows: []etl.Row{row}}})
			if written.Add(1); written.Load()-int64(len(r.messages("Q"))) > 100 {
				err = errors.New("the writer holds more than its share of Env.Memory")
			}
		}
		done <- errors.Join(err, w.Prepare(t.Context(), etl.Checkpoint{}))
	}()
	testenv.Eventually(t, "five requests at once", func() bool { return waiting.Load() == 5 && written.Load() > 70 })
	close(release)
	if err := <-done; err != nil || len(r.messages("Q")) != 1000 {
		t.Errorf("%d messages, error %v", len(r.messages("Q")), err)
	}
}

func TestPrepareEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := newRig(t, sqs.Config{}, onSend(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		cancel()
		amazontest.Fail(w, req, http.StatusInternalServerError, "InternalError", "down")
	}))
	w, err := r.cfg.Sink.Open(t.Context(), etl.Env{Count: func(string, int64) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	if err := w.Write(ctx, []etl.Result{{Doc: &etl.Document{ID: "1"}, Rows: []etl.Row{{Shape: &etl.Shape{Table: "Q"}}}}}); err != nil {
		t.Fatal(err)
	}
	if err := w.Prepare(ctx, etl.Checkpoint{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestMissingQueue(t *testing.T) {
	r := newRig(t, sqs.Config{NoCreate: true}, nil)
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	if _, _, err := run(t, r.cfg); !errors.Is(err, etl.ErrNotFound) || !etl.IsPermanent(err) || !strings.Contains(err.Error(), "queue Q") || len(r.queues) > 0 {
		t.Fatalf("got %v and queues %v", err, r.queues)
	}
	r.create("Q", 1024)
	if r.mustRun(); len(r.messages("Q")) != 1 {
		t.Error("the event was lost")
	}
}

func TestNewQueueTakesAMoment(t *testing.T) {
	var requests atomic.Int64
	r := newRig(t, sqs.Config{}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if n := requests.Add(1); n == 3 || n == 5 { // the first for its attributes, and the first send
				w.Header().Set("X-Amzn-Query-Error", "AWS.SimpleQueueService.NonExistentQueue;Sender")
				amazontest.Fail(w, req, http.StatusBadRequest, "QueueDoesNotExist", "not yet")
				return
			}
			next.ServeHTTP(w, req)
		})
	})
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	if stats := r.mustRun(); len(r.messages("Q")) != 1 || stats.Retries != 0 || requests.Load() != 6 {
		t.Errorf("%d messages after %d requests and %d retries of the task", len(r.messages("Q")), requests.Load(), stats.Retries)
	}
}

func TestQueueByURL(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil)
	r.create("theirs.fifo", 1024)
	url := amazontest.Serve(t, r.fake) + "/111111111111/theirs.fifo"
	r.cfg.Sink = sqs.New(sqs.Config{Queues: []sqs.Queue{{Name: "Orders", URL: url}}})
	r.source.Put("Jobs", "1", sends(to("Orders", "", "")))
	if r.mustRun(); len(r.queues) != 1 || len(r.messages("theirs.fifo")) != 1 {
		t.Errorf("got %v", r.queues)
	}
}
