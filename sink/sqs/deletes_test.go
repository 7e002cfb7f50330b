package sqs_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/sqs"
	"github.com/etl/etl/transform"
)

// expect compares a queue with lines of type and partition key, in order within each key.
func (r *rig) expect(queue string, want ...string) {
	r.t.Helper()
	var got []string
	for _, e := range r.events(r.t, queue) {
		got = append(got, partitionKey(e)+" "+e.Type())
	}
	slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
	if !slices.Equal(got, want) {
		r.t.Errorf("queue %s has %q, want %q", queue, got, want)
	}
}

func TestNoDeleteEventsOrOutboxByDefault(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "Q"}}}, nil)
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	if r.mustRun(); r.source.Len() != 1 {
		t.Error("the document was deleted")
	}
	r.source.Delete("1")
	r.mustRun()
	r.expect("Q", "1 etl.put")
}

func TestDeleteEventsFollowTheDocument(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "a.fifo", DeleteEvents: true}, {Name: "b.fifo", DeleteEvents: true}}}, nil).follow()
	r.source.Put("Jobs", "1", sends(to("a.fifo", `"PartitionKey":"k","Source":"urn:a"`, ""), to("a.fifo", `"PartitionKey":"k","Source":"urn:a"`, ""), to("c.fifo", "", "")))
	r.source.Put("Jobs", "2", sends(to("b.fifo", "", "")))
	r.source.Put("Jobs", "filtered", sends())
	r.mustRun()
	r.source.Put("Jobs", "2", sends())
	for _, id := range []string{"1", "2", "filtered"} {
		r.source.Delete(id)
	}
	r.runUncommitted()
	r.mustRun()
	r.expect("a.fifo", "k etl.put", "k etl.put", "k etl.delete")
	r.expect("b.fifo", "2 etl.put", "2 etl.delete")
	r.expect("c.fifo", "1 etl.put")
	if e := r.events(t, "a.fifo")[2]; e.Subject() != "1" || e.Source() != "urn:a" || string(e.Data()) != `{"id":"1","collection":"Jobs"}` {
		t.Errorf("got %v", e)
	}
}

func TestDeleteEventsForEachLife(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "q.fifo", DeleteEvents: true}}}, nil).follow()
	for range 2 {
		r.source.Put("Jobs", "1", sends(to("q.fifo", "", "")))
		r.source.Delete("1")
		r.source.Put("Jobs", "1", sends(to("q.fifo", "", "")))
		r.source.Truncate("Jobs")
		r.mustRun()
	}
	r.expect("q.fifo", slices.Repeat([]string{"1 etl.put", "1 etl.delete"}, 4)...)
}

func TestDeleteEventForADocumentOlderThanTheTask(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "Q", DeleteEvents: true}}}, nil)
	r.source.Put("Jobs", "1", sends(to("Q", "", "")))
	r.cfg.FromNow = true
	r.follow().source.Delete("1")
	r.mustRun()
	r.expect("Q", "1 etl.delete")
}

func TestOutbox(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{
		{Name: "out.fifo", DeleteProcessed: true, DeleteEvents: true}, {Name: "copy.fifo", DeleteEvents: true},
	}}, nil)
	r.source.Put("Outbox", "1", sends(to("out.fifo", "", ""), to("copy.fifo", "", "")))
	r.source.Put("Outbox", "2", sends(to("copy.fifo", "", "")))
	r.source.Put("Outbox", "3", sends())
	r.source.Put("Outbox", "4", sends(to("out.fifo", "", ""), to("out.fifo", `"Id":""`, "")))
	if r.runUncommitted(); r.source.Len() != 4 {
		t.Fatal("a document was deleted before the commit")
	}
	for range 2 { // The second run reads the outbox's own delete.
		if dead := r.deadLetters(); len(dead) != 1 || r.source.Len() != 3 || r.source.Get("1") != nil {
			t.Fatalf("%d documents are left, dead letters %v", r.source.Len(), dead)
		}
	}
	r.expect("out.fifo", "1 etl.put")
	r.expect("copy.fifo", "1 etl.put", "2 etl.put")
}

func TestOutboxSilencesEveryTransform(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "Out", DeleteProcessed: true}, {Name: "audit.fifo", DeleteEvents: true}}}, nil)
	r.cfg.Transforms = append(r.cfg.Transforms, etl.Transform{Transformer: transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
		out.Send("audit.fifo", nil)
		return nil
	})})
	r.source.Put("Outbox", "1", sends(to("Out", "", "")))
	r.source.Put("Outbox", "2", sends())
	r.mustRun()
	r.source.Delete("2")
	if r.mustRun(); r.source.Len() != 0 {
		t.Error("the document was not consumed")
	}
	r.expect("audit.fifo", "1 etl.put", "2 etl.put", "2 etl.delete")
}

func TestOutboxKeepsANewerVersion(t *testing.T) {
	var r *rig
	var once sync.Once
	r = newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "Q", DeleteProcessed: true}}}, onSend(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		once.Do(func() { r.source.Put("Outbox", "1", sends()) })
		next.ServeHTTP(w, req)
	}))
	r.source.Put("Outbox", "1", sends(to("Q", "", "")))
	if r.mustRun(); len(r.messages("Q")) != 1 || r.source.Get("1") == nil {
		t.Errorf("%d messages, and the unsent version is %v", len(r.messages("Q")), r.source.Get("1"))
	}
}

func TestOutboxDrainsThroughFaults(t *testing.T) {
	r := newRig(t, sqs.Config{Queues: []sqs.Queue{{Name: "q.fifo", DeleteProcessed: true, DeleteEvents: true}}}, flaky)
	r.failEntry = oneInFive()
	r.cfg.BatchSize = 50
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	task, done := newTask(t, r.cfg), make(chan error)
	go func() { done <- task.Run(ctx) }()
	const documents = 300
	for i := range documents {
		r.source.Apply(etl.Change{Document: etl.Document{ID: fmt.Sprint(i), Collection: "Outbox", JSON: []byte(sends(to("q.fifo", "", "")))}})
	}
	testenv.Eventually(t, "an empty outbox", func() bool {
		left := r.source.Len()
		if sent := len(r.messages("q.fifo")); sent+left < documents {
			t.Fatalf("%d documents are gone, but only %d were sent", documents-left, sent)
		}
		return left == 0
	})
	stop()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	task.Close()
	if r.mustRun(); len(r.messages("q.fifo")) != documents {
		t.Errorf("%d messages, want %d", len(r.messages("q.fifo")), documents)
	}
}
