//go:build integration

package mongo_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
	"github.com/etl/etl/transform"
)

func lookups(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "orders")
	f.put("products", 1, "tea")
	f.put("products", "2", "text key")
	f.refer(1, "Products/1")
	f.refer(2, "products/2")
	f.refer(3, "later/x")
	want := table{"orders/1": "tea", "orders/2": "text key", "orders/3": "null"}
	f.expect(want)

	// A new run knows what earlier ones loaded.
	f.set("products", 1, "coffee")
	f.set("products", "2", "changed")
	f.put("later", "x", "appeared")
	want = table{"orders/1": "coffee", "orders/2": "changed", "orders/3": "appeared"}
	f.expect(want)

	// A collection that is first loaded while the stream is open.
	defer f.follow()()
	f.put("brands", 1, "one")
	f.refer(4, "brands/1")
	want["orders/4"] = "one"
	f.await(want)
	f.set("brands", 1, "two")
	f.remove("products", 1)
	want["orders/4"], want["orders/1"] = "two", "null"
	f.await(want)
	f.put("staging", 1, "three")
	f.rename("staging", "brands")
	f.command(`{"drop":"later"}`)
	want["orders/4"], want["orders/3"] = "three", "null"
	f.await(want)
}

// Ids come from documents, so any text must be a miss: never a query operator, or an error that stops the task.
func lookupsOfOddText(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "orders")
	f.put("products", "a", "secret")
	want := table{}
	refs := []string{
		"", "/", "products", "products/", "$cmd/a", "system.views/a", "a\x00b/a", "%zz/a", "pro.*/a", ".a/a", "a./a", "(/a", strings.Repeat("n", 250) + "/a",
		`products/{"_id":{"$ne":null}}`, `products/{"_id":{"$regularExpression":{"pattern":"a","options":""}}}`, `products/{"_id":["a"]}`,
		`products/{"_id":{"$undefined":true}}`, `products/{"bson":"03ff"}`, `products/{`, `products/"a"`, "products/a\x00", "products/" + strings.Repeat("k", 1<<20),
		`products/{"_id":` + strings.Repeat(`{"a":`, 190) + "1" + strings.Repeat("}", 191),
	}
	for i := range 60 {
		refs = append(refs, fmt.Sprint(strings.Repeat("c", 200), i, "/a")) // more than the stream's filter holds
	}
	for i, ref := range refs {
		f.refer(i, ref)
		want[fmt.Sprint("orders/", i)] = "null"
	}
	f.expect(want)
	f.put(strings.TrimSuffix(refs[len(refs)-1], "/a"), "a", "found")
	want[fmt.Sprint("orders/", len(refs)-1)] = "found"
	f.expect(want)
}

func lookupsAreReadAhead(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "orders")
	var queries atomic.Int64
	f.mongo = mongo.Config{Database: f.db.Name(), Client: connect(t, f.mongo.URL, options.Client().SetMonitor(&event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			if name, _ := e.Command.Lookup("find").StringValueOK(); name == "products" {
				queries.Add(1)
			}
		},
	}))}
	const count = 3000
	var products, orders []bson.M
	want := table{}
	for i := range count {
		products, orders = append(products, bson.M{"_id": i, "v": i}), append(orders, bson.M{"_id": i, "ref": fmt.Sprint("products/", count-1-i)})
		want[fmt.Sprint("orders/", i)] = fmt.Sprint(count - 1 - i)
	}
	_, err := f.db.Collection("products").InsertMany(t.Context(), products)
	check(t, err)
	_, err = f.db.Collection("orders").InsertMany(t.Context(), orders)
	check(t, err)
	defer f.follow()()
	f.await(want)
	if n := queries.Load(); n > count/10 {
		t.Errorf("%d queries for %d different products", n, count)
	}
	f.set("products", 0, "changed")
	f.remove("products", 1)
	want[fmt.Sprint("orders/", count-1)], want[fmt.Sprint("orders/", count-2)] = "changed", "null"
	f.await(want)
}

func lookupOfMissingCollection(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "orders")
	var log bytes.Buffer
	f.task.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	f.put("products", 1, "tea")
	want := table{"orders/found": "tea"}
	f.refer("found", "products/1")
	for i := range 5 {
		f.refer(i, fmt.Sprint("goods/", i))
		want[fmt.Sprint("orders/", i)] = "null"
	}
	f.expect(want)
	if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "collection=goods") {
		t.Errorf("the log is %q, want one warning that names the collection", got)
	}
}

func lookupOfView(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "orders")
	f.put("products", 1, "tea")
	f.command(`{"create":"view","viewOn":"products","pipeline":[]}`)
	f.refer(1, "view/1")
	f.refer(2, "products/1")
	err := f.runOnce()
	if !errors.Is(err, etl.ErrDeadLetters) || !strings.Contains(f.sink.Results().Err().Error(), "has no change stream") {
		t.Fatalf("got %v, want a dead letter that names the cause", err)
	}
	f.refer(3, "products/1")
	_ = f.runOnce() // the dead letter may be reported again
	if got, want := f.table(), (table{"orders/2": "tea", "orders/3": "tea"}); !maps.Equal(got, want) {
		t.Errorf("the table is %v, want %v", got, want)
	}
}

func lookupRevisionIsStable(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	revision := func(feed etl.Feed) string {
		docs, err := feed.(etl.Lookuper).Lookup(t.Context(), []string{"products/1"})
		check(t, err)
		return docs[0].Revision
	}
	f.put("products", 1, "tea")
	feed := f.open(etl.Request{})
	f.drain(feed)
	first := revision(feed)
	f.put("products", 1, "coffee")
	for changes := []etl.Change(nil); len(changes) == 0; {
		changes, _ = f.drain(feed)
	}
	// The first is from the cache, which the stream has updated. A rescan has no cache.
	cached, fetched := revision(feed), revision(f.open(etl.Request{Rescan: true}))
	if cached != fetched || cached == first {
		t.Errorf("the revision was %s, and is now %s in the cache and %s on the server", first, cached, fetched)
	}
}

// The delete reaches the feed after the server has answered with the document, and before the cache has that answer.
func deleteWhileCaching(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.put("products", 1, "tea")
	f.put("products", 2, "coffee")
	var feed etl.Feed
	var armed atomic.Bool
	f.mongo = mongo.Config{Database: f.db.Name(), Client: connect(t, f.mongo.URL, options.Client().SetMonitor(&event.CommandMonitor{
		Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
			if e.CommandName != "find" || !armed.Swap(false) {
				return
			}
			f.remove("products", 1)
			for changes := []etl.Change(nil); len(changes) == 0; {
				changes, _ = f.drain(feed)
			}
		},
	}))}
	feed = f.open(etl.Request{})
	f.drain(feed)
	armed.Store(true)
	for range 2 {
		docs, err := feed.(etl.Lookuper).Lookup(t.Context(), []string{"products/1", "products/2"})
		check(t, err)
		if docs[0] != nil || docs[1] == nil {
			t.Fatalf("got %v, want only the second document", docs)
		}
	}
}

func northwind(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "Orders")
	server.LoadNorthwind(t, f.db.Name())
	f.task.Transforms[0].Transformer = transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		for line := range doc.Get("Lines").Items() {
			product, err := out.Load(ctx, line.Get("Product").Text())
			if err != nil {
				return err
			}
			net := line.Get("PricePerUnit").Float() * line.Get("Quantity").Float() * (1 - line.Get("Discount").Float())
			out.Write("Lines", nil, etl.F("Product", product.Get("Name").Value()), etl.F("Net", etl.Float(net)))
		}
		return nil
	})
	totals := func() (net float64, lines map[string]int, n int) {
		check(t, f.runOnce())
		rows, lines := f.sink.Results().Current().Rows("Lines"), map[string]int{}
		for _, row := range rows {
			net += row.Get("Net").Float()
			lines[row.Get("Product").Text()]++
		}
		return net, lines, len(rows)
	}
	net, before, n := totals()
	if n != 2155 || math.Abs(net-1265793.04) > 0.005 || before["Chai"] == 0 {
		t.Fatalf("%d lines, %d of them Chai, with a net of %.2f", n, before["Chai"], net)
	}
	f.command(`{"update":"products","updates":[{"q":{"Name":"Chai"},"u":{"$set":{"Name":"Masala"}}}]}`)
	if _, after, _ := totals(); after["Chai"] != 0 || after["Masala"] != before["Chai"] {
		t.Errorf("after the rename, %d lines are Chai and %d Masala", after["Chai"], after["Masala"])
	}
}
