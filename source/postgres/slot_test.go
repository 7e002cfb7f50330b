//go:build integration

package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

func (f *fixture) lost() {
	f.Helper()
	f.refusedAs(etl.ErrHistoryLost, "reset the task")
}

func (f *fixture) slotIsPast(lsn string) bool {
	return f.text("SELECT confirmed_flush_lsn >= $1::text::pg_lsn FROM pg_replication_slots WHERE database = current_database()", lsn) == "true"
}

// as makes the source connect as a new role with a password.
func (f *fixture) as(role, attributes string, cfg postgres.Config) {
	f.exec("CREATE ROLE " + role + " LOGIN PASSWORD 'hunter2' " + attributes)
	cfg.URL = strings.Replace(f.url, "postgres@", role+":hunter2@", 1)
	f.source = postgres.New(cfg)
}

func TestSlots(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"Dropped": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.must(f.source.Drop(f.ctx))
			f.equal(f.slot()+f.published(), "")
			f.lost()
		},
		"RenamedReshardedAndRetired": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			first := f.slot()
			f.req.Task = "renamed"
			f.run()
			f.equal(f.slot(), first)
			f.req.From, f.req.Shard = nil, etl.Shard{Count: 2}
			f.run()
			f.equal([]bool{f.slot() == first, f.published() == "t"}, []bool{false, true})
			other := f.twin()
			other.run()
			for range 2 {
				f.must(f.source.Retire(f.ctx, f.req))
			}
			f.equal([]bool{f.slot() != "", f.published() == "t"}, []bool{true, true})
			other.run()
		},
		"MovedByAnother": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.exec("INSERT INTO t VALUES (1)", "SELECT pg_replication_slot_advance('"+f.slot()+"', pg_current_wal_lsn())")
			f.lost()
		},
		"PublicationDropped": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.exec("DROP PUBLICATION " + f.slot())
			f.lost()
			f.req.From = nil
			f.run()
			f.exec("INSERT INTO t VALUES (1)")
			f.equal(f.run(), lines("put t/1"))
		},
		"AliveThroughASlowCommit": func(f *fixture) {
			f.exec(plainTable)
			d := f.open()
			d.catchUp()
			f.exec("INSERT INTO t VALUES (1)")
			d.follow()
			time.Sleep(5 * time.Second) // well past wal_sender_timeout
			f.exec("INSERT INTO t VALUES (2)")
			d.follow()
			f.mirrors("t")
		},
		"TakenFromAStalledAttempt": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.open() // holds the slot, and reads nothing
			f.exec("INSERT INTO t SELECT i, repeat('.', 1000) FROM generate_series(1, 20000) i")
			f.equal(len(f.run()), 20000)
		},
		"NamedSlotOfAnotherTask": func(f *fixture) {
			f.exec(plainTable)
			f.source = postgres.New(postgres.Config{URL: f.url, Slot: "shared"})
			f.run()
			f.twin().refused("belong to another task")
			f.exec("INSERT INTO t VALUES (1)")
			f.equal(f.run(), lines("put t/1"))
		},
		"GivenSlotAndPublication": func(f *fixture) {
			f.exec(plainTable, `CREATE PUBLICATION "It's given" FOR ALL TABLES`, "SELECT pg_create_logical_replication_slot('given', 'pgoutput', twophase => true)",
				"INSERT INTO t VALUES (1)", "CREATE TABLE u (id int PRIMARY KEY)")
			f.as("reader", "REPLICATION IN ROLE pg_read_all_data", postgres.Config{Slot: "given", Publication: "It's given"})
			f.equal(f.run(), lines("put t/1"))
			f.exec("INSERT INTO t VALUES (2); INSERT INTO u VALUES (1)")
			f.equal(f.run(), lines("put t/2"))
			f.equal(f.text("SELECT two_phase FROM pg_replication_slots WHERE slot_name = 'given'"), "true") // so it was not made anew
			f.must(f.source.Drop(f.ctx))
			f.equal(f.published(), "t u")
		},
		"Lag": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.exec("INSERT INTO t SELECT i, repeat('.', 1000) FROM generate_series(1, 5000) i")
			d := f.open()
			f.equal(d.Feed.(etl.Lagger).Lag().Bytes > 5_000_000, true)
			for len(f.docs) == 0 {
				d.next()
			}
			f.equal(d.Feed.(etl.Lagger).Lag().Time > 0, true)
			testenv.Eventually(f, "the lag to go", func() bool {
				ctx, cancel := context.WithTimeout(f.ctx, time.Second)
				defer cancel()
				_, _ = d.Next(ctx) // it ends with the context once there is nothing left
				return d.Feed.(etl.Lagger).Lag().Time == 0
			})
		},
	}, "wal_sender_timeout=3s")
}

func TestInvalidatedSlot(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"Reset": func(f *fixture) {
		f.exec(plainTable)
		f.run()
		testenv.Eventually(f, "the slot to be invalidated", func() bool {
			f.exec("INSERT INTO t SELECT count(*) FROM t", "SELECT pg_switch_wal()", "CHECKPOINT")
			return f.text("SELECT wal_status FROM pg_replication_slots") == "lost"
		})
		f.lost()
		f.req.From = nil
		f.run()
		f.mirrors("t")
	}}, "max_slot_wal_keep_size=1MB")
}

func TestRefusals(t *testing.T) {
	unusable := func(create, text string) func(*fixture) {
		return func(f *fixture) {
			f.exec("CREATE TABLE good (id int PRIMARY KEY)", create)
			f.req.Collections = []string{"good", "t"}
			f.refused(text)
			f.equal(f.slot()+f.text("SELECT count(*) FROM pg_publication"), "0")
		}
	}
	given := func(publication, text string) func(*fixture) {
		return func(f *fixture) {
			f.exec(plainTable, publication)
			f.source = postgres.New(postgres.Config{URL: f.url, Publication: "p"})
			f.refused(text)
			f.equal(f.slot(), "")
		}
	}
	const noKey = "no usable key"
	scenarios(t, map[string]func(*fixture){
		"NoKey":              unusable("CREATE TABLE t (id int UNIQUE)", noKey),
		"NoKeyIdentityFull":  unusable("CREATE TABLE t (id int); ALTER TABLE t REPLICA IDENTITY FULL", noKey),
		"IdentityNothing":    unusable(plainTable+"; ALTER TABLE t REPLICA IDENTITY NOTHING", noKey),
		"DeferrableKey":      unusable("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", noKey),
		"PartitionWithNoKey": unusable(partitionedTable+"; ALTER TABLE t2 REPLICA IDENTITY NOTHING", "t2 has "+noKey),
		"Unlogged":           unusable("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)", "SET LOGGED"),
		"View":               unusable("CREATE VIEW t AS TABLE good", "is a view"),
		"Missing":            unusable("SELECT", `no table "t"`),

		"NoPublication":      given("SELECT", "Config.Publication"),
		"TableNotPublished":  given("CREATE PUBLICATION p", `ALTER PUBLICATION "p" ADD TABLE "public"."t"`),
		"DeletesUnpublished": given("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert')", "SET (publish ="),
		"RowFilter":          given("CREATE PUBLICATION p FOR TABLE t WHERE (id > 1)", "row filter"),

		"GeneratedColumnThatCannotBeStreamed": func(f *fixture) {
			unusable(f.since18("CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id)); ALTER TABLE t REPLICA IDENTITY FULL",
				"CREATE TABLE t (id int GENERATED ALWAYS AS (v) STORED PRIMARY KEY, v int)"), noKey)(f)
		},
		"Ambiguous": func(f *fixture) {
			f.exec(`CREATE TABLE "Ab" (id int PRIMARY KEY); CREATE TABLE "aB" (id int PRIMARY KEY)`)
			f.req.Collections = []string{"ab"}
			f.refused("spell it exactly")
		},
		"RightsOneByOne": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1)", "ALTER TABLE t ENABLE ROW LEVEL SECURITY")
			f.as("app", "", postgres.Config{})
			f.equal(errors.Is(f.source.Ping(f.ctx), etl.ErrDenied), true)
			for _, fix := range []string{
				`ALTER ROLE "app" REPLICATION`, `GRANT SELECT ON "public"."t" TO "app"`, `ALTER ROLE "app" BYPASSRLS`,
				fmt.Sprintf(`GRANT CREATE ON DATABASE "%s" TO "app"`, f.text("SELECT current_database()")),
			} {
				f.refusedAs(etl.ErrDenied, fix)
				f.exec(fix)
			}
			f.refused("must own them")
			f.exec("ALTER TABLE t OWNER TO app")
			f.must(f.source.Ping(f.ctx))
			f.equal(f.run(), lines("put t/1"))
		},
		"Ping": func(f *fixture) {
			f.exec("CREATE ROLE pinger LOGIN PASSWORD 'right'")
			for url, want := range map[string]error{
				strings.Replace(f.url, "postgres@", "pinger:hunter2@", 1):                   etl.ErrDenied,
				f.server.URL("missing") + "&password=hunter2":                               etl.ErrNotFound,
				fmt.Sprintf("postgres://u:hunter2@127.0.0.1:%d/db", testenv.FreePort(f.TB)): etl.ErrUnreachable,
			} {
				if err := postgres.New(postgres.Config{URL: url}).Ping(f.ctx); !errors.Is(err, want) || strings.Contains(err.Error(), "hunter2") {
					f.Errorf("got %v, want %v", err, want)
				}
			}
		},
	})
}

func TestWrongWALLevel(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"Replica": func(f *fixture) {
		f.exec(plainTable)
		f.refused("ALTER SYSTEM SET wal_level = logical")
		f.equal(f.published(), "")
	}}, "wal_level=replica")
}
