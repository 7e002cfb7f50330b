//go:build integration

package postgres_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/source/postgres"
)

// readEverything makes the fixture read every table. It returns those that are reported as left out.
func (f *fixture) readEverything() map[string]string {
	reasons := map[string]string{}
	report := func(collection, reason string) {
		reasons[collection] = reason
		if reason == "" {
			delete(reasons, collection)
		}
	}
	f.req.Collections, f.ctx = nil, hook.With(f.ctx, hook.Run{OnLeftOut: report})
	return reasons
}

func (f *fixture) givenPublication(name string) { f.connect(f.url, postgres.Config{Publication: name}) }

func (d *feed) described() []string {
	return slices.Sorted(maps.Keys(d.Feed.(etl.Describer).Describe()))
}

// mendedBy checks that t, as setup leaves it, holds up neither the application nor another table, and that the advice works.
func mendedBy(setup, reason, statement string) func(*fixture) {
	return func(f *fixture) {
		f.exec(setup, "INSERT INTO t (id) VALUES (1), (2)", "CREATE TABLE good (id int PRIMARY KEY); INSERT INTO good VALUES (1)")
		left := f.readEverything()
		f.equal(f.run(), lines("put good/1"))
		f.contains(left["t"], reason)
		_, advice, _ := strings.Cut(left["t"], "; run ")
		f.equal(advice, statement)
		f.exec("UPDATE t SET id = 3 WHERE id = 1")

		d := f.open()
		f.equal(d.described(), []string{"good"})
		f.exec(advice)
		for !slices.Contains(f.log, "sweep t") {
			d.next()
		}
		f.equal([]any{len(left), d.described()}, []any{0, []string{"good", "t"}})
		f.exec("UPDATE t SET id = 4 WHERE id = 2", "DELETE FROM t WHERE id = 3")
		d.follow()
		f.equal(len(f.docs), 2)
		f.contains(f.json(strings.TrimPrefix(f.log[len(f.log)-2], "put ")), `"id":4`)
	}
}

func TestEveryTable(t *testing.T) {
	const full = "ALTER TABLE t REPLICA IDENTITY FULL"
	scenarios(t, map[string]func(*fixture){
		"NoKey":           mendedBy("CREATE TABLE t (id int UNIQUE)", "no primary key", full),
		"NotNullUnique":   mendedBy("CREATE TABLE t (id int NOT NULL UNIQUE)", "no primary key", "ALTER TABLE t REPLICA IDENTITY USING INDEX t_id_key"),
		"PartialIndex":    mendedBy("CREATE TABLE t (id int NOT NULL); CREATE UNIQUE INDEX ON t (id) WHERE id > 9; CREATE UNIQUE INDEX ON t ((id + 1))", "no primary key", full),
		"DeferrableKey":   mendedBy("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "deferrable", full),
		"IdentityNothing": mendedBy(plainTable+"; ALTER TABLE t REPLICA IDENTITY NOTHING", "is NOTHING", "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
		"Unlogged":        mendedBy("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "not in the WAL", "ALTER TABLE t SET LOGGED"),
		"Partitions": mendedBy(`CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF t FOR VALUES IN (9);
			CREATE TABLE b PARTITION OF t (PRIMARY KEY (id)) DEFAULT`, "no primary key", "ALTER TABLE a REPLICA IDENTITY FULL; ALTER TABLE b REPLICA IDENTITY FULL"),
		"GeneratedColumn": func(f *fixture) {
			const add = `ALTER TABLE t ADD row_id bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT "t_row_id" UNIQUE; ALTER TABLE t REPLICA IDENTITY USING INDEX "t_row_id"`
			mendedBy("CREATE TABLE t (id int, twice int GENERATED ALWAYS AS (2 * id) "+f.since18("VIRTUAL", "STORED")+")", "no primary key", f.since18(add, full))(f)
		},
		"InAnySchema": func(f *fixture) {
			f.exec(plainTable, "CREATE SCHEMA a; CREATE TABLE a.t (id int PRIMARY KEY); INSERT INTO a.t VALUES (1)")
			f.readEverything()
			f.equal(f.run(), lines("put a.t/1"))
			f.exec("CREATE SCHEMA b; CREATE TABLE b.t (id int PRIMARY KEY); INSERT INTO b.t VALUES (1)")
			f.equal(f.run(), lines("mark b.t, put b.t/1, sweep b.t"))
			f.equal(f.open().described(), []string{"a.t", "b.t", "t"})
		},
		"ReleasedTaskKeepsToItsSearchPath": func(f *fixture) {
			f.exec(plainTable)
			f.readEverything()
			f.run()
			tables, err := f.req.State.Get(f.ctx, "tables")
			f.must(err)
			f.must(f.req.State.Apply(f.ctx, map[string][]byte{"tables": bytes.Replace(tables, []byte(`,"AllSchemas":true`), nil, 1)}))
			f.exec("CREATE SCHEMA a; CREATE TABLE a.t (id int PRIMARY KEY); INSERT INTO a.t VALUES (1)")
			f.equal(len(f.run()), 0)
			f.req.From, f.req.Rescan = nil, true
			f.equal(len(f.run()), 0)
			f.req.From, f.req.Rescan = nil, false
			f.equal(f.run(), lines("put a.t/1"))
		},
		"TableThatLosesItsKeyKeepsItsRows": func(f *fixture) {
			f.exec(plainTable, products, "INSERT INTO t VALUES (1), (2)")
			left := f.readEverything()
			f.run()
			f.exec("ALTER TABLE t DROP CONSTRAINT t_pkey", "DELETE FROM products WHERE id = 1")
			f.equal(f.run(), lines("delete products/1"))
			f.contains(left["t"], "REPLICA IDENTITY FULL")
			f.exec("DELETE FROM t WHERE id = 1", full)
			f.run()
			f.mirrors("t")
			f.exec("ALTER TABLE t REPLICA IDENTITY DEFAULT")
			f.equal(len(f.run()), 0)
			f.exec("DROP TABLE t")
			f.equal(f.run(), lines("mark t, sweep t"))
		},
		"RightsAndNames": func(f *fixture) {
			f.exec(plainTable, products, `CREATE TABLE "T" (id int PRIMARY KEY); CREATE SCHEMA closed; CREATE TABLE closed.t (id int PRIMARY KEY); CREATE TABLE theirs (id int PRIMARY KEY)`)
			f.as("mirror", "REPLICATION", postgres.Config{})
			f.exec(`ALTER TABLE "T" OWNER TO mirror; ALTER TABLE t OWNER TO mirror; GRANT SELECT ON theirs TO mirror; GRANT CREATE ON DATABASE ` + f.text("SELECT current_database()") + " TO mirror")
			left := f.readEverything()
			for range 2 {
				f.run()
				f.equal(f.published(), "T")
				for table, reason := range map[string]string{"t": "cannot read both", "products": "GRANT SELECT", "closed.t": "GRANT USAGE", "theirs": "must own it"} {
					f.contains(left[table], reason)
				}
			}
		},
		"MendedInAPublicationOfAllTables": func(f *fixture) {
			f.exec("CREATE TABLE t (id int); CREATE PUBLICATION p FOR ALL TABLES")
			f.givenPublication("p")
			f.readEverything()
			f.run()
			f.exec("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD PRIMARY KEY (id)")
			f.equal(f.run(), lines("mark t, put t/1, sweep t"))
		},
	})
}

func TestExclusions(t *testing.T) {
	const people = `CREATE TABLE t (id int PRIMARY KEY, secret text, name text, profile jsonb); INSERT INTO t VALUES (1, 'hunter2', 'Ann');
		CREATE TABLE audit (secret text); CREATE SCHEMA auth; CREATE TABLE auth.users (id int PRIMARY KEY)`
	refused := func(exclusion, text string) func(*fixture) {
		return func(f *fixture) {
			f.exec(people)
			f.readEverything()
			f.req.Exclude = etl.Exclusions{exclusion}
			f.refused(text)
			f.equal(f.slot()+f.published(), "")
		}
	}
	hidden := func(setup string) func(*fixture) {
		return func(f *fixture) {
			f.exec(people, setup)
			left := f.readEverything()
			f.req.Exclude, f.req.Memory = etl.Exclusions{"public.T.Secret", "public.audit", "auth.users"}, 0
			d := f.open()
			d.catchUp()
			f.exec("UPDATE t SET secret = repeat('hunter2', 9000)", "UPDATE t SET name = 'Bo'", "ALTER TABLE t ALTER secret TYPE varchar")
			d.follow()
			id := slices.Collect(maps.Keys(f.docs))[0]
			const want = `{"id":1,"name":"Bo","profile":null}`
			f.equal([]any{len(f.docs), f.json(id), d.lookup(id, "audit/1", "auth.users/1")}, []any{1, want, []string{want, "", ""}})
			f.equal([]any{f.published(), len(left), d.described()}, []any{"t", 0, []string{"t"}})
			f.equal(d.Feed.(etl.Describer).Describe()["t"], f.docs[id].Schema)
			traces := f.messages.String() + f.text("SELECT string_agg(query, ' ') FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'etl %'")
			f.must(f.req.State.Scan(f.ctx, "", "", func(key string, value []byte) bool {
				traces += key + string(value)
				return true
			}))
			for _, word := range []string{"secret", "hunter2", "audit", "users"} {
				if strings.Contains(traces, word) {
					f.Errorf("%q is in the log, the state or a query", word)
				}
			}
			d.close()
			f.equal(slices.Contains(append(f.run(), f.log...), "mark t"), false)
		}
	}
	// staysHidden runs a migration between two runs, and names the documents that there should be afterwards.
	staysHidden := func(exclusion, ids string, migration ...string) func(*fixture) {
		return func(f *fixture) {
			f.exec(`CREATE TABLE t (id int PRIMARY KEY, secret jsonb) PARTITION BY RANGE (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
				INSERT INTO t VALUES (1, '{"pin": "hunter2"}')`)
			f.readEverything()
			f.req.Exclude = etl.Exclusions{exclusion}
			f.run()
			f.exec(migration...)
			d := f.open()
			for batch := (etl.Batch{}); !batch.CaughtUp; {
				batch = d.next()
				for _, c := range batch.Changes {
					f.equal(bytes.Contains(c.JSON, []byte("hunter2")), false)
				}
			}
			f.equal(strings.Join(slices.Sorted(maps.Keys(f.docs)), " "), ids)
		}
	}
	const detach, renameTable, touch = "ALTER TABLE t DETACH PARTITION t1", "ALTER TABLE t RENAME TO u", "UPDATE t SET id = id"
	scenarios(t, map[string]func(*fixture){
		"ColumnRenamedTwice":         staysHidden("t.secret", "t/1", "ALTER TABLE t RENAME secret TO a", touch, "ALTER TABLE t RENAME a TO b", touch),
		"ColumnRenamedAndDropped":    staysHidden("t.secret", "t/1", "ALTER TABLE t RENAME secret TO a", touch, "ALTER TABLE t DROP a"),
		"ColumnOfARenamedTable":      staysHidden("t.secret", "u/1", renameTable),
		"ColumnOfADetachedPartition": staysHidden("t.secret", "t1/1", detach),
		"FieldOfARenamedColumn":      staysHidden("t.secret.pin", "t/1", "ALTER TABLE t RENAME secret TO a", touch),
		"RenamedTable":               staysHidden("t", "", renameTable),
		"DetachedPartition":          staysHidden("t", "", detach),
		"FieldIsLeftToTheTask": func(f *fixture) {
			f.exec(people, `UPDATE t SET profile = '{"a": 1}'`)
			f.req.Exclude = etl.Exclusions{"t.profile.phone"}
			f.run()
			f.mirrors("t")
		},

		"Keyed":          hidden("SELECT"),
		"Keyless":        hidden("ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER secret SET NOT NULL, ADD UNIQUE (secret), REPLICA IDENTITY FULL"),
		"Key":            refused("t.id", "id would show it"),
		"MisspeltTable":  refused("audits", "names no table"),
		"MisspeltColumn": refused("t.secrets", "the columns of t are id, secret, name, profile"),
		"OtherSchema":    refused("users", "write auth.users"),
		"InsideText":     refused("t.name.first", "is not JSON"),
		"InsideJSON":     refused("public.t.profile.phone", "write t.profile.phone"),
		"NeverSentByTheServer": func(f *fixture) {
			// A session that asks for UTF-8 fails on this byte, so the column cannot have been selected.
			g := newFixture(f.TB, f.server, "TEMPLATE template0 ENCODING 'WIN1252'")
			g.exec(plainTable, `INSERT INTO t VALUES (1, E'\x81')`)
			g.req.Exclude, g.req.Memory = etl.Exclusions{"t.v"}, 0
			g.run()
			g.equal(g.open().lookup("t/1"), []string{`{"id":1}`})
		},
		"ChangedLater": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1, 'a')")
			f.run()
			f.req.Exclude = etl.Exclusions{"t.v", "t.gone"}
			f.run()
			f.equal(f.json("t/1"), `{"id":1}`)
			f.contains(f.messages.String(), `t.gone`)
			f.req.Exclude = nil
			f.run()
			f.mirrors("t")
		},
	})
}
