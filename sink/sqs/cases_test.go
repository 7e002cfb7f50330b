package sqs_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/sqs"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform/js"
)

type scriptCase struct {
	Script      string
	Collections []string
	Documents   []struct {
		ID, Collection string
		Modified       time.Time
		Body           json.RawMessage
	}
	Want struct {
		Events []wantedEvent
		Errors []struct{ ID, Contains string }
	}
}

type wantedEvent struct {
	Queue      string
	Attributes map[string]string
	Data       any
}

func (w wantedEvent) matches(e event.Event) bool {
	got := map[string]string{
		"id": e.ID(), "type": e.Type(), "source": e.Source(), "subject": e.Subject(), "dataschema": e.DataSchema(),
		"time": e.Time().Format(time.RFC3339Nano), "partitionkey": partitionKey(e),
	}
	for name, want := range w.Attributes {
		if got[name] != want {
			return false
		}
	}
	var data any
	return e.DataAs(&data) == nil && reflect.DeepEqual(data, w.Data)
}

func TestCases(t *testing.T) {
	server := newFake()
	testenv.IsolateAWS(t, amazontest.Serve(t, server))
	testCases(t, "testdata", server.messages)
}

// testCases runs the script cases in a folder, each of which has queues of its own.
func testCases(t *testing.T, dir string, receive func(queue string) []received) {
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no cases in %s: %v", dir, err)
	}
	for _, name := range files {
		t.Run(filepath.Base(name), func(t *testing.T) {
			var c scriptCase
			text, err := os.ReadFile(name)
			if err == nil {
				err = json.Unmarshal(text, &c)
			}
			if err != nil {
				t.Fatal(err)
			}
			c.run(t)
			c.check(t, receive)
		})
	}
}

func (c *scriptCase) run(t *testing.T) {
	script, err := js.Compile("case.js", c.Script)
	if err != nil {
		t.Fatal(err)
	}
	source := memory.New()
	for _, d := range c.Documents {
		source.Apply(etl.Change{Document: etl.Document{ID: d.ID, Collection: d.Collection, Modified: d.Modified, JSON: d.Body}})
	}
	_, dead, err := run(t, etl.Config{
		Source: source, Transforms: []etl.Transform{{Collections: c.Collections, Transformer: script}},
		Sink: sqs.New(sqs.Config{}), State: etltest.NewStore(),
	})
	if err != nil || len(dead) != len(c.Want.Errors) {
		t.Fatalf("error %v, dead letters %v", err, dead)
	}
	for _, want := range c.Want.Errors {
		if cause, ok := dead[want.ID]; !ok || !strings.Contains(cause, want.Contains) {
			t.Errorf("%s: got %q, want %q", want.ID, cause, want.Contains)
		}
	}
}

// check holds events to the order that SQS keeps: that within a FIFO group.
func (c *scriptCase) check(t *testing.T, receive func(string) []received) {
	left := map[string][]event.Event{}
	for _, want := range c.Want.Events {
		events, ok := left[want.Queue]
		if !ok {
			events = parse(t, receive(want.Queue))
		}
		i := slices.IndexFunc(events, want.matches)
		if i < 0 {
			t.Fatalf("want %+v among %v", want, events)
		}
		sameGroup := func(e event.Event) bool { return partitionKey(e) == partitionKey(events[i]) }
		if strings.HasSuffix(want.Queue, ".fifo") && slices.ContainsFunc(events[:i], sameGroup) {
			t.Errorf("%+v was overtaken in %v", want, events)
		}
		left[want.Queue] = slices.Delete(events, i, i+1)
	}
	for queue, events := range left {
		if len(events) > 0 {
			t.Errorf("queue %s also has %v", queue, events)
		}
	}
}

func TestExtensionsFromAScript(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil)
	script, err := js.Compile("s.js", `loadToQ({}, { Extensions: { tenant: this.Tenant, hops: 1 + 1, gone: this.Missing } });`)
	if err != nil {
		t.Fatal(err)
	}
	r.cfg.Transforms[0].Transformer = script
	r.source.Put("Jobs", "1", `{"Tenant":"north"}`)
	r.mustRun()
	if got, want := r.events(t, "Q")[0].Extensions(), (map[string]any{"tenant": "north", "hops": int32(2), "partitionkey": "1"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
