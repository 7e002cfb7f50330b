package sqs_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/sqs"
	"github.com/etl/etl/transform/js"
)

// newStockRig has sent, for one order, an event for each line that says whether its product is in stock.
// sent runs the task, and returns the data of the events that are new since the last call.
func newStockRig(t *testing.T) (r *rig, sent func() []string) {
	script, err := js.Compile("stock.js", `for (const id of this.Lines) {
		const stock = load(id).Stock;
		if (stock < 0) throw new Error('negative');
		loadToQ({ P: id, In: stock > 0 });
	}`)
	if err != nil {
		t.Fatal(err)
	}
	r = newRig(t, sqs.Config{}, nil)
	r.cfg.Transforms = []etl.Transform{{Collections: []string{"Orders"}, Refresh: etl.RefreshOn, Transformer: script}}
	r.source.Put("Products", "a", `{"Stock":5}`)
	r.source.Put("Products", "b", `{"Stock":5}`)
	r.source.Put("Orders", "orders/1", `{"Lines":["a","b","b"]}`)
	seen := 0
	sent = func() (data []string) {
		r.deadLetters()
		events := r.events(t, "Q")
		for _, e := range events[seen:] {
			data = append(data, string(e.Data()))
		}
		seen = len(events)
		slices.Sort(data)
		return data
	}
	sent()
	return r, sent
}

const aIn, aOut, bIn, bOut = `{"P":"a","In":true}`, `{"P":"a","In":false}`, `{"P":"b","In":true}`, `{"P":"b","In":false}`

func TestARefreshSendsOnlyEventsThatChanged(t *testing.T) {
	r, sent := newStockRig(t)
	stock := func(id string, n int) func() {
		return func() { r.source.Put("Products", id, fmt.Sprintf(`{"Stock":%d}`, n)) }
	}
	order := func() { r.source.Put("Orders", "orders/1", `{"Lines":["a","b","b"],"Note":"x"}`) }
	for _, step := range []struct {
		name   string
		change func()
		want   []string
	}{
		{"the same result", stock("a", 4), nil},
		{"one event differs", stock("a", 0), []string{aOut}},
		{"two equal events differ", stock("b", 0), []string{bOut, bOut}},
		{"back again", stock("a", 3), []string{aIn}},
		{"the same after a change", stock("a", 2), nil},
		{"the document itself changes", order, []string{aIn, bOut, bOut}},
		{"a change fails", func() { stock("a", -1)(); order() }, nil},
		{"a refresh mends that change", stock("a", 1), []string{aIn, bOut, bOut}},
		{"a change without refresh", func() {
			r.cfg.Transforms[0].Refresh = etl.RefreshOff
			stock("b", 1)()
			order()
		}, []string{aIn, bIn, bIn}},
	} {
		step.change()
		if got := sent(); !slices.Equal(got, step.want) {
			t.Errorf("%s: sent %v, want %v", step.name, got, step.want)
		}
	}
}

func TestARefreshMakesGoodWhatACrashSent(t *testing.T) {
	r, sent := newStockRig(t)
	r.source.Put("Products", "a", `{"Stock":0}`)
	r.runUncommitted()
	// The committed events say "in stock" too, but the consumer has last heard the opposite.
	r.source.Put("Products", "a", `{"Stock":7}`)
	if got, want := sent(), []string{aOut, aIn, bIn, bIn}; !slices.Equal(got, want) {
		t.Errorf("sent %v, want %v", got, want)
	}
	r.source.Put("Products", "a", `{"Stock":8}`)
	if got := sent(); got != nil {
		t.Errorf("once the task had caught up, it sent %v", got)
	}
}

func TestHashesOfDeletedDocumentsAreDropped(t *testing.T) {
	r, sent := newStockRig(t)
	keys := func() (count int) {
		err := r.cfg.State.Scan(t.Context(), "", "", func(key string, _ []byte) bool {
			if strings.Contains(key, "sent/") {
				count++
			}
			return true
		})
		if err != nil {
			t.Fatal(err)
		}
		return count
	}
	before := keys()
	r.source.Delete("orders/1")
	sent()
	if after := keys(); before != 1 || after != 0 {
		t.Errorf("%d records, then %d", before, after)
	}
}
