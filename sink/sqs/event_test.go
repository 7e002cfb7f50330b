package sqs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/sqs"
	"github.com/etl/etl/transform"
)

func TestBody(t *testing.T) {
	r := newRig(t, sqs.Config{Extensions: map[string]string{"tenant": "north", "stage": "test", "zone": "a"}}, nil)
	r.source.Put("Orders", "orders/1", `{}`)
	r.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
		out.Send("Orders", []etl.Field{
			etl.F("Id", etl.Int(7)), etl.F("type", etl.String("shop.placed")), etl.F("Source", etl.String("urn:shop")),
			etl.F("Subject", etl.String(" a ")), etl.F("DataSchema", etl.String("https://example.com/v1")),
			etl.F("Time", etl.String("2024-03-09T12:15:00.1234567+02:00")), etl.F("PartitionKey", etl.Value{}),
			sqs.Extensions(etl.F("stage", etl.Value{}), etl.F("zone", etl.String("b")), etl.F("rush", etl.Bool(true)), etl.F("n", etl.Int(-3))),
		}, etl.F("Big", etl.Int(9007199254740993)), etl.F("Lines", etl.JSON(`[{"A":1}]`)), etl.F("None", etl.Value{}))
		return nil
	})
	r.mustRun()
	want := `{"specversion":"1.0","id":"7","source":"urn:shop","type":"shop.placed","subject":" a ",` +
		`"datacontenttype":"application/json","dataschema":"https://example.com/v1","time":"2024-03-09T10:15:00.1234567Z",` +
		`"data":{"Big":9007199254740993,"Lines":[{"A":1}],"None":null},"n":-3,"partitionkey":"orders/1","rush":true,"tenant":"north","zone":"b"}`
	if got := r.messages("Orders"); len(r.events(t, "Orders")) != 1 || got[0].Body != want {
		t.Errorf("got  %v\nwant %s", got, want)
	}
}

func TestDefaults(t *testing.T) {
	for _, c := range []struct {
		cfg          sqs.Config
		source, kind string
	}{
		{sqs.Config{}, "/etl/my%20task%3F/transform-1", "etl.put"},
		{sqs.Config{Source: "urn:shop", Type: "shop.changed"}, "urn:shop", "shop.changed"},
	} {
		r := newRig(t, c.cfg, nil)
		r.cfg.Name = "my task?"
		r.source.Put("Orders", "orders/1", sends(to("Q", `"Type":"other","Source":"/x","Time":1704164645000`, ""), to("Q", "", "")))
		r.mustRun()
		events := r.events(t, "Q")
		if got := events[0].Time(); !got.Equal(time.Unix(1704164645, 0)) {
			t.Errorf("milliseconds became %v", got)
		}
		if e := events[1]; e.Source() != c.source || e.Type() != c.kind || partitionKey(e) != "orders/1" || !e.Time().IsZero() || string(e.Data()) != "{}" {
			t.Errorf("got %v", e)
		}
	}
}

func TestBadEventFailsItsWholeDocument(t *testing.T) {
	bad := map[string]string{
		to("Q", `"Flavour":"mint"`, ""):                 `unknown attribute "Flavour"`,
		to("Q", `"ID":"1"`, ""):                         `unknown attribute "ID"`,
		to("Q", `"Id":"1","id":"2"`, ""):                "set twice",
		to("Q", `"Id":" "`, ""):                         "Id: it is empty",
		to("Q", `"Type":{}`, ""):                        "not text",
		to("Q", `"Subject":"a\nb"`, ""):                 "forbids",
		to("Q", `"Subject":"\uffff"`, ""):               "forbids",
		to("Q", `"Source":"%zz"`, ""):                   "URI reference",
		to("Q", `"DataSchema":"v2"`, ""):                "absolute URI",
		to("Q", `"Time":"teatime"`, ""):                 "teatime",
		to("Q", `"Time":300000000000000`, ""):           "9999",
		to("Q", `"Extensions":"a"`, ""):                 "not an object",
		to("Q", `"Extensions":{"traceId":"a"}`, ""):     "a-z and 0-9",
		to("Q", `"Extensions":{"data":"a"}`, ""):        "reserved",
		to("Q", `"Extensions":{"specversion":"2"}`, ""): "specversion",
		to("Q", `"Extensions":{"n":1.5}`, ""):           "32-bit",
		to("Q", `"Extensions":{"n":2147483648}`, ""):    "32-bit",
		to("a b", "", ""):                               "no queue name",
		to("../Q", "", ""):                              "no queue name",
		to(strings.Repeat("q", 76)+".fifo", "", ""):     "no queue name",
	}
	r := newRig(t, sqs.Config{}, nil)
	for event := range bad {
		r.source.Put("Jobs", event, sends(to("Sibling", "", ""), event))
	}
	r.source.Put("Jobs", "good", sends(to("Q", "", "")))
	dead := r.deadLetters()
	for event, want := range bad {
		if !strings.Contains(dead[event], want) {
			t.Errorf("%s: got %q, want %q", event, dead[event], want)
		}
	}
	if len(r.queues) != 1 || len(r.events(t, "Q")) != 1 {
		t.Errorf("want only the good event and its queue, got %v", r.queues)
	}
}

func TestRowsFromGo(t *testing.T) {
	r := newRig(t, sqs.Config{}, nil)
	r.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		switch doc.ID {
		case "plain":
			out.Write("Q", nil, etl.F("A", etl.JSON("[\"\xff\"]")))
		case "partitioned":
			out.Write("Q", []etl.Field{etl.F("id", etl.Int(1))})
		case "spliced":
			out.Send("Q", nil, etl.F("A", etl.JSON(`1},"type":"other","x":{"y":1`)))
		}
		return nil
	})
	for _, id := range []string{"plain", "partitioned", "spliced"} {
		r.source.Put("Jobs", id, `{}`)
	}
	dead := r.deadLetters()
	if len(dead) != 2 || !strings.Contains(dead["partitioned"], "partition keys") || !strings.Contains(dead["spliced"], "not valid JSON") {
		t.Errorf("dead letters: %v", dead)
	}
	if events := r.events(t, "Q"); len(events) != 1 || string(events[0].Data()) != "{\"A\":[\"\uFFFD\"]}" {
		t.Errorf("got %v", events)
	}
}

// checkTexts sends each text as a document's id, a field's name, a value and nested data.
func checkTexts(t *testing.T, texts []string) {
	r := newRig(t, sqs.Config{}, nil)
	want := map[string]any{}
	for i, text := range texts {
		data := map[string]any{"n": fmt.Sprint(i), "k" + text: text, "nested": []any{text}}
		want[fmt.Sprint(i)] = data
		r.source.Put("Texts", fmt.Sprint(i, ":", text), map[string]any{"events": []any{map[string]any{"queue": "q.fifo", "data": data}}})
	}
	r.mustRun()
	got := map[string]any{}
	for _, e := range r.events(t, "q.fifo") {
		var data map[string]any
		if err := json.Unmarshal(e.Data(), &data); err != nil {
			t.Fatal(err)
		}
		got[data["n"].(string)] = data
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestAnyTextArrivesIntact(t *testing.T) {
	alphabet := []rune("\x00\x01\t\n\x1f \"\\u/%\x7f\u0085é\u2028\uFDD0\uFFFD\uFFFE\uFFFF😀\U0010FFFF")
	random := rand.New(rand.NewPCG(1, 2))
	texts := []string{strings.Repeat("x", 200)}
	for range 300 {
		text := make([]rune, random.IntN(8))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		texts = append(texts, string(text))
	}
	checkTexts(t, texts)
}

func FuzzText(f *testing.F) {
	f.Add("\\\uFFFF")
	f.Add("a b\x00")
	f.Fuzz(func(t *testing.T, text string) {
		checkTexts(t, []string{strings.ToValidUTF8(text[:min(len(text), 1000)], "?")})
	})
}

// Whatever the attributes are, the outcome is a dead letter or one event that the SDK reads back.
func FuzzAttributes(f *testing.F) {
	f.Add(`"Id":1,"Source":"a:b?c d#e","Time":"2024-01-01"`)
	f.Add(`"dataschema":"x://[::1]/%20","Extensions":{"schemaurl":"a","datacontentencoding":"base64"}`)
	f.Add(`"Source":"#","partitionkey":true`)
	f.Fuzz(func(t *testing.T, attributes string) {
		if !json.Valid([]byte("{" + attributes + "}")) {
			return
		}
		r := newRig(t, sqs.Config{}, nil)
		r.source.Put("Jobs", "1", sends(to("q.fifo", attributes, `"A":1`)))
		dead := r.deadLetters()
		if events := r.events(t, "q.fifo"); len(dead)+len(events) != 1 || len(events) == 1 && string(events[0].Data()) != `{"A":1}` {
			t.Errorf("dead letters %v, events %v", dead, events)
		}
	})
}

func TestIDs(t *testing.T) {
	ids := func(r *rig, queues ...string) (all []string) {
		for _, queue := range queues {
			for _, e := range r.events(t, queue) {
				all = append(all, e.ID())
			}
		}
		return all
	}
	distinct := func(ids []string) int {
		set := map[string]bool{}
		for _, id := range ids {
			set[id] = true
		}
		return len(set)
	}

	t.Run("differ between equal events", func(t *testing.T) {
		r := newRig(t, sqs.Config{}, nil)
		r.cfg.Transforms = append(r.cfg.Transforms, r.cfg.Transforms[0])
		r.follow()
		same := sends(to("A", "", ""), to("A", "", ""), to("b.fifo", "", ""))
		for _, id := range []string{"1", "2", "1"} {
			r.source.Put("Jobs", id, same)
		}
		r.mustRun()
		if err := newTask(t, r.cfg).Reset(t.Context(), "transform-2"); err != nil {
			t.Fatal(err)
		}
		r.mustRun()
		if all := ids(r, "A", "b.fifo"); len(all) != 3*2*3+2*3 || distinct(all) != len(all) {
			t.Errorf("%d events with %d ids", len(all), distinct(all))
		}
	})

	t.Run("are the same on a resend, even if the event tells the time", func(t *testing.T) {
		r := newRig(t, sqs.Config{}, nil)
		ticks := int64(0)
		r.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
			ticks++
			out.Send("A", nil, etl.F("At", etl.Int(ticks)))
			out.Send("b.fifo", nil, etl.F("At", etl.Int(ticks)))
			return nil
		})
		r.source.Put("Jobs", "1", `{}`)
		r.runUncommitted()
		r.mustRun()
		if a, b := ids(r, "A"), ids(r, "b.fifo"); len(a) != 2 || a[0] != a[1] || len(b) != 1 {
			t.Errorf("standard %v, FIFO %v", a, b)
		}
	})

	t.Run("follow a lookup that changes during a crash", func(t *testing.T) {
		r := newRig(t, sqs.Config{}, nil)
		r.cfg.Transforms[0].Collections = []string{"Jobs"}
		r.cfg.Transforms[0].Transformer = transform.Func(func(ctx context.Context, _ *etl.Document, out *etl.Output) error {
			price, err := out.Load(ctx, "price")
			out.Send("q.fifo", nil, etl.F("Price", price.Get("N").Value()))
			return err
		})
		r.source.Put("Prices", "price", `{"N":1}`)
		r.source.Put("Jobs", "1", `{}`)
		r.runUncommitted()
		r.runUncommitted()
		r.source.Put("Prices", "price", `{"N":2}`)
		r.mustRun()
		if events := r.events(t, "q.fifo"); len(events) != 2 || string(events[1].Data()) != `{"Price":2}` {
			t.Errorf("got %v", events)
		}
	})

	t.Run("of the transform's own do not deduplicate", func(t *testing.T) {
		r := newRig(t, sqs.Config{}, nil).follow()
		for range 2 {
			r.source.Put("Jobs", "1", sends(to("q.fifo", `"Id":"1","PartitionKey":"k/1"`, "")))
		}
		r.mustRun()
		if got := r.messages("q.fifo"); len(got) != 2 || got[0].Group != "k/1" {
			t.Errorf("got %v", got)
		}
	})
}
