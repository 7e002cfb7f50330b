package file_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/source/file"
)

func TestCollectionsThatShareIDsAreQualified(t *testing.T) {
	for _, collections := range [][]string{{"orders", "users", "notes"}, nil} {
		f := newFolder(t, collections...)
		f.write("Notes.jsonl", lines("n=note"))
		f.write("Orders.jsonl", lines("1=order"))
		f.write("Users.jsonl", lines("2=user"))
		f.expect("n=note", "1=order", "2=user")

		f.add("Users.jsonl", lines("1=user"))
		f.expect("-1", "-2", "Orders/1=order", "Users/2=user", "Users/1=user")
		if !strings.Contains(f.log.String(), `qualified="[Orders Users]"`) {
			t.Errorf("no warning: %s", &f.log)
		}
		f.add("Orders.jsonl", lines("2=order", "3=order"))
		f.add("Users.jsonl", lines("-1", "-3"))
		f.expect("Orders/2=order", "Orders/3=order", "-Users/1", "-Users/3")

		f.write("Users.jsonl", lines("4=user"))
		f.expect("-Orders/1", "-Orders/2", "-Orders/3", "-Users/2", "1=order", "2=order", "3=order", "4=user")
	}
}

func TestFirstLoadOfCollectionsThatCountFromOne(t *testing.T) {
	f := newFolder(t)
	f.write("2024/Orders.jsonl", lines("1=a", "1=b", "x/1=c"))
	f.write("2025/orders.jsonl", lines("2=d")+`{"v":"e","@metadata":{"@id":"3","@collection":"ORDERS"}}`+"\n")
	f.write("users.jsonl", lines("1=f"))
	f.expect("Orders/1=a", "Orders/1=b", "x/1=c", "Orders/2=d", "Orders/3=e", "users/1=f")
	var got []string
	for _, doc := range f.lookup("orders/1", "Users/1", "2", `"orders"/3`) {
		got = append(got, doc.ID)
	}
	same(t, got, []string{"Orders/1", "users/1", "2", "Orders/3"})

	feed := f.open()
	defer func() { must(t, feed.Close()) }()
	if _, err := feed.(etl.Lookuper).Lookup(t.Context(), []string{"1"}); !errors.Is(err, etl.ErrBadLookup) || !strings.Contains(err.Error(), `"Orders/1"`) {
		t.Errorf("the shared id gave %v", err)
	}
}

func TestRescanGivesTheIDsOfTheMainFeed(t *testing.T) {
	f := newFolder(t, "orders")
	f.write("orders.jsonl", lines("1=order"))
	f.write("users.jsonl", lines("1=user", "2=user"))
	f.expect("1=order")
	f.req.Collections = []string{"orders", "users"}
	f.expect("-1", "orders/1=order")

	r := &folder{t: t, dir: f.dir, req: f.req}
	r.req.Rescan, r.req.From, r.req.Until, r.req.Collections = true, nil, f.req.From, []string{"users"}
	r.expect("users/1=user", "users/2=user")

	// A test run has no main feed.
	r = &folder{t: t, dir: f.dir, req: newFolder(t).req}
	r.req.Rescan = true
	if doc := r.lookup("users/1")[0]; doc == nil || doc.ID != "users/1" {
		t.Errorf("load gave %v", doc)
	}
	r.expect("orders/1=order", "users/1=user", "users/2=user")
}

func TestIDsThatCannotBeKeptApartAreRefused(t *testing.T) {
	refused := func(f *folder, cause string) {
		t.Helper()
		if _, err := file.New(f.dir).Open(t.Context(), f.req); !etl.IsPermanent(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v", err)
		}
	}
	f := newFolder(t, "orders", "users")
	f.write("Orders.jsonl", lines("orders/1=earlier"))
	f.write("Users.jsonl", lines("orders/1=later"))
	refused(f, `Orders.jsonl and Users.jsonl both have the id "orders/1"`)
	f.req.Collections = nil
	f.expect("orders/1=earlier", "orders/1=later")
	if !strings.Contains(f.log.String(), "both have the id") {
		t.Errorf("no warning: %s", &f.log)
	}
	f.write("Orders.jsonl", lines("1=order"))
	f.write("Users.jsonl", lines("1=user", "Orders/1=user"))
	refused(f, `Users.jsonl has the id "Orders/1", which also stands for "1" of Orders`)
}

func TestDeleteTouchesOnlyItsOwnCollection(t *testing.T) {
	const labelled = `{"@metadata":{"@id":"1","@collection":"customers","@deleted":true}}` + "\n"
	for _, collections := range [][]string{{"orders"}, {"orders", "users"}, nil} {
		for _, c := range []struct{ name, text string }{
			{"2025/customers.jsonl", lines("-1")},
			{"2024/users.jsonl", lines("-1")},
			{"users.jsonl", lines("-1", "7=user")},
			{"changes.jsonl", labelled},
		} {
			t.Run(fmt.Sprint(collections, c.name), func(t *testing.T) {
				t.Parallel()
				for _, atOnce := range []bool{true, false} {
					s := newTable(t, "output(this.v)", collections...)
					s.write("2024/orders.jsonl", lines("1=order"))
					if !atOnce {
						s.has("1=order")
					}
					s.write(c.name, c.text)
					for range 2 {
						if _, err := s.task.RunOnce(t.Context()); err != nil || s.rows["1"] != "order" {
							t.Fatalf("rows %v, error %v", s.rows, err)
						}
						s.add(c.name, lines("8=other"))
					}
				}
			})
		}
	}
}

func TestFilesWithOnlyDeletes(t *testing.T) {
	f := newFolder(t, "orders")
	f.write("a/export.jsonl", `{"v":"sale","@metadata":{"@id":"s","@collection":"Orders"}}`+"\n")
	f.write("a/orders.jsonl", lines("1=order", "2=order", "3=order"))
	f.expect("s=sale", "1=order", "2=order", "3=order")
	f.write("b/orders.jsonl", lines("-1"))
	f.write("deletes-2026.jsonl", lines("-2"))
	f.expect("-1", "-2")
	if f.log.Len() > 0 {
		t.Errorf("warned: %s", &f.log)
	}
	f.write("later.jsonl", lines("-3", "-s"))
	f.expect("-s")
	if !strings.Contains(f.log.String(), "only deletes") {
		t.Errorf("no warning: %s", &f.log)
	}
	// With a document, the name is that of a collection after all.
	f.add("deletes-2026.jsonl", lines("9=document"))
	f.expect("2=order")
}

func TestLoadsAmongQualifiedCollections(t *testing.T) {
	for _, load := range []string{"load('customers/' + this.v)", "load(this.v, 'Customers')", "load(this.v)"} {
		t.Run(load, func(t *testing.T) {
			t.Parallel()
			s := newTable(t, "output("+load+"?.v ?? 'none')")
			s.write("orders.jsonl", lines("1=7"))
			s.write("customers.jsonl", lines("1=x"))
			s.has("customers/1=none", "orders/1=none")
			s.add("customers.jsonl", lines("7=Gus"))
			s.has("customers/1=none", "customers/7=none", "orders/1=Gus")
			s.add("customers.jsonl", lines("7=Hal"))
			s.has("customers/1=none", "customers/7=none", "orders/1=Hal")
			s.add("customers.jsonl", lines("-7"))
			s.has("customers/1=none", "orders/1=none")
			s.write("customers.jsonl", lines("7=Ida"))
			s.has("1=Ida", "7=none")
		})
	}
}

func TestLoadsOfAnIDThatOneCollectionHasTwice(t *testing.T) {
	const labelled = `{"v":"Bob","@metadata":{"@id":"7","@collection":"customers"}}` + "\n"
	s := newTable(t, "output(load(this.v).v)", "orders")
	s.write("orders.jsonl", lines("1=7", "2=customers/7"))
	s.write("customers.jsonl", lines("7=Ann"))
	s.write("export.jsonl", labelled)
	s.has("1=Bob", "2=Bob")
	s.write("products.jsonl", lines("7=Tea"))
	s.has("1=failed", "2=Bob")
	s.write("export.jsonl", "")
	s.has("1=failed", "2=Ann")
}

func TestLoadFromAMissingCollectionWarnsOnce(t *testing.T) {
	s := newTable(t, "output([load(this.v, 'prodcut'), load(this.v, 'people'), load('users/x'), load('x', 'Staff')].join(''))", "orders")
	s.write("orders.jsonl", lines("1=8", "2=9"))
	s.write("people.jsonl", lines("users/1=Ann")+`{"@metadata":{"@id":"s","@collection":"staff"}}`+"\n")
	s.has("1=", "2=")
	if log := s.log.String(); strings.Count(log, "that no file has") != 1 || !strings.Contains(log, "collection=prodcut") {
		t.Errorf("the log is %s", log)
	}
}

// The task may commit what a lookup gave before it commits the change that the lookup saw.
func TestLookupSawARemovalThatIsUndone(t *testing.T) {
	f := newFolder(t, "orders")
	f.write("orders.jsonl", lines("1=order"))
	f.write("users.jsonl", lines("7=Ann"))
	f.expect("1=order")
	must(t, os.Rename(f.path("users.jsonl"), f.path("users.away")))
	if doc := f.lookup("users/7")[0]; doc != nil {
		t.Fatalf("load gave %s", doc.JSON)
	}
	must(t, os.Rename(f.path("users.away"), f.path("users.jsonl")))
	f.expect("users/7->Ann", "7->Ann")
	f.expect()
}

func TestRescanSawAnEditThatIsUndone(t *testing.T) {
	f := newFolder(t)
	f.write("orders.jsonl", lines("1=a"))
	f.write("users.jsonl", lines("2=b"))
	f.expect("1=a", "2=b")
	f.write("users.jsonl", lines("1=c"))
	feed := f.open()
	r := &folder{t: t, dir: f.dir, req: f.req}
	r.req.Rescan, r.req.From, r.req.Until = true, nil, f.req.From
	r.expect("orders/1=a", "users/1=c")
	must(t, feed.Close())

	f.write("users.jsonl", lines("2=b"))
	f.expect("-orders/1", "-users/1", "1=a", "2=b")
	f.expect()
}

// An alias says only where a pass ends, so one that a kill has cut off is still owed after a part of the pass is committed.
func TestAliasIsNotLostInsideAPass(t *testing.T) {
	f := newFolder(t, "orders")
	f.write("users.jsonl", lines("7=Ann"))
	f.lookup("users/7")
	f.run()
	f.write("y/users.jsonl", lines("7=Al"))
	f.write("z/orders.jsonl", lines("1=a"))
	f.write("z/users.jsonl", lines("7=Bob"))
	feed := f.open()
	batch, err := feed.Next(t.Context())
	must(t, errors.Join(err, feed.Close()))
	same(t, brief(batch.Changes), []string{"1=a", "orders/1->a"})
	f.req.From = batch.Position
	must(t, os.Remove(f.path("z/users.jsonl")))
	f.expect("users/7->Al", "7->Al", "orders/1->a")
}
