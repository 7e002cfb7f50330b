//go:build integration

package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

const products = "CREATE TABLE products (id int PRIMARY KEY, name text); INSERT INTO products VALUES (1, 'tea'), (2, 'jam')"

// refusedUntil checks that after setup, products cannot be loaded until the fix.
func refusedUntil(setup, reason, fix string) func(*fixture) {
	return func(f *fixture) {
		f.exec(plainTable, setup)
		f.checkRefusedUntil(reason, fix)
	}
}

// checkRefusedUntil also checks that the refusal stops nothing else, and that the
// feed gives the table's rows after the fix, so that documents which wanted them run again.
func (f *fixture) checkRefusedUntil(reason, fix string) {
	for range 2 {
		d := f.open()
		d.catchUp()
		d.refuses("Products/1", reason)
		d.close()
	}
	f.equal(f.published(), "t")
	f.exec(fix)
	f.equal(slices.Contains(f.run(), "put products/1"), true)
	f.equal(f.open().lookup("Products/1"), []string{`{"id":1,"name":"tea"}`})
}

func TestLookups(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"StartWatchingATable": func(f *fixture) {
			f.exec(plainTable, products)
			d := f.open()
			d.catchUp()
			f.equal(f.published(), "t")
			f.equal(d.lookup("Products/1"), []string{`{"id":1,"name":"tea"}`})
			d.close()
			f.exec("UPDATE products SET name = 'chai' WHERE id = 1")
			f.equal(f.run(), lines("put products/1"))
		},
		"WriterThatBeganBeforeTheTableWasPublished": func(f *fixture) {
			f.exec(plainTable, products)
			d := f.open()
			d.catchUp()
			tx := f.begin("UPDATE products SET name = 'chai' WHERE id = 1")
			answer := make(chan []*etl.Document)
			go func() {
				docs, _ := d.Feed.(etl.Lookuper).Lookup(f.ctx, []string{"products/1"})
				answer <- docs
			}()
			testenv.Eventually(f, "the table to be published", func() bool { return f.published() == "products t" })
			time.Sleep(200 * time.Millisecond) // time for a wrong answer
			f.must(tx.Commit(f.ctx))
			f.equal(string((<-answer)[0].JSON), `{"id":1,"name":"chai"}`)
		},
		"IdsThatNameNoRow": func(f *fixture) {
			f.exec(plainTable, products)
			f.req.Memory = 0
			ids := []string{"products/2", "products/x", "products/01", "products/99999999999", "products/", "products", "", "/", "products/\x00"}
			want := make([]string, len(ids))
			want[0] = `{"id":2,"name":"jam"}`
			f.equal(f.open().lookup(ids...), want)
		},
		"IdsThatNameNoTable": func(f *fixture) {
			f.exec(plainTable, products)
			d := f.open()
			d.refuses("prodcut/1", `no table "prodcut"`)
			d.refuses("\xff/1", "no table")
			for i := range 110 {
				d.refuses(fmt.Sprintf("junk%d/1", i), "no table")
			}
			f.equal(d.lookup("products/2"), []string{`{"id":2,"name":"jam"}`})
			saved, err := f.req.State.Get(f.ctx, "loaded")
			f.must(err)
			f.equal(strings.Count(string(saved), "junk"), 99)
		},
		"TableThatAppearsLater": refusedUntil("SELECT", "no table", products),
		"TableWithoutAKey":      refusedUntil(products+"; ALTER TABLE products DROP CONSTRAINT products_pkey", "no usable key", "ALTER TABLE products ADD PRIMARY KEY (id)"),
		"View":                  refusedUntil("CREATE VIEW products AS TABLE t", "is a view", "DROP VIEW products; "+products),
		"TableOfAnotherOwner": func(f *fixture) {
			f.exec(plainTable, products)
			f.as("tenant", "REPLICATION IN ROLE pg_read_all_data", postgres.Config{})
			f.exec("ALTER TABLE t OWNER TO tenant; GRANT CREATE ON DATABASE " + f.text("SELECT current_database()") + " TO tenant")
			f.checkRefusedUntil("must own it", "ALTER TABLE products OWNER TO tenant")
		},
		"TableOutsideAGivenPublication": func(f *fixture) {
			f.exec(plainTable, products, "CREATE PUBLICATION p FOR TABLE t")
			f.connect(f.url, postgres.Config{Publication: "p"})
			const fix = `ALTER PUBLICATION "p" ADD TABLE "public"."products"`
			f.checkRefusedUntil(fix, fix)
		},
		"TablesThatDifferInCase": func(f *fixture) {
			f.exec(plainTable, products, `CREATE TABLE "Products" (id int PRIMARY KEY)`)
			d := f.open()
			d.catchUp()
			d.refuses("PRODUCTS/1", "spell it exactly")
			d.lookup("products/1")
			d.refuses("Products/1", "cannot read both")
			d.close()
			f.run()
		},
		"RevisionsAreTheSameFromTheCacheAndTheServer": func(f *fixture) {
			f.exec(plainTable, products)
			uncached := f.twin()
			uncached.req.Memory = 0
			feeds := []*feed{f.open(), uncached.open()}
			revisions := map[string]bool{}
			for _, name := range []string{"jam", "oil", "rum", "tea"} {
				f.exec("UPDATE products SET name = '"+name+"' WHERE id = 1", "UPDATE products SET name = name WHERE id = 2")
				var answers []string
				for _, d := range feeds {
					d.follow()
					docs, err := d.Feed.(etl.Lookuper).Lookup(f.ctx, []string{"products/1"})
					f.must(err)
					answers = append(answers, docs[0].Revision)
				}
				f.equal(answers[0], answers[1])
				revisions[answers[0]] = true
			}
			f.equal(len(revisions), 4)
		},
		"SmallTablesNeedNoFurtherQueries": func(f *fixture) {
			f.exec(plainTable, products)
			d := f.open()
			d.catchUp()
			d.lookup("products/1")
			f.exec("INSERT INTO products VALUES (3, 'oil'); DELETE FROM products WHERE id = 1")
			d.follow()
			f.begin("LOCK TABLE products") // any query would now hang
			f.equal(d.lookup("products/1", "products/2", "products/3"), []string{"", `{"id":2,"name":"jam"}`, `{"id":3,"name":"oil"}`})
		},
		"TableThatOutgrowsTheBudget": func(f *fixture) {
			f.exec(plainTable, products)
			f.req.Memory = 256 << 10
			d := f.open()
			d.catchUp()
			d.lookup("products/1")
			f.exec("INSERT INTO products SELECT generate_series(3, 2000)")
			d.follow()
			f.exec("UPDATE products SET name = 'unread' WHERE id = 2000")
			f.equal(d.lookup("products/2000"), []string{`{"id":2000,"name":"unread"}`})
		},
		"RescanLeavesNothingBehind": func(f *fixture) {
			f.exec(plainTable, products, "INSERT INTO t VALUES (1)")
			f.req.Rescan, f.req.State = true, nil
			d := f.open()
			d.catchUp()
			f.equal(f.log, lines("put t/1"))
			f.equal(d.lookup("products/1"), []string{`{"id":1,"name":"tea"}`})
			f.equal(f.slot()+f.text("SELECT count(*) FROM pg_publication"), "0")
		},
	})
}

// A commit that waits for a synchronous standby is in the stream long before other sessions see it.
func TestChangesWaitUntilTheyAreVisible(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"Standby": func(f *fixture) {
		f.exec(plainTable)
		f.req.Memory = 0
		d := f.open()
		d.catchUp()
		done := make(chan error)
		go func() {
			_, err := f.pool.Exec(f.ctx, "SET LOCAL synchronous_commit = on; INSERT INTO t VALUES (1)")
			done <- err
		}()
		const waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
		testenv.Eventually(f, "the commit to wait", func() bool { return f.text("SELECT count(*) "+waiting) == "1" })
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		for {
			batch, err := d.Next(ctx)
			if f.equal(len(batch.Changes), 0); errors.Is(err, context.DeadlineExceeded) {
				break
			}
			f.must(err)
		}
		f.exec("SELECT pg_cancel_backend(pid) " + waiting)
		f.must(<-done)
		d.follow()
		f.equal(d.lookup("t/1"), []string{f.json("t/1")})
		f.mirrors("t")
	}}, "synchronous_standby_names=absent", "synchronous_commit=local")
}
