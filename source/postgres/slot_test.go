//go:build integration

package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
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

func (f *fixture) followGivenPublication(tables string) {
	f.exec(plainTable, "CREATE PUBLICATION p "+tables)
	f.connect(f.url, postgres.Config{Publication: "p"})
	f.run()
}

// logged returns the first value that the source has logged under a key.
func (f *fixture) logged(key string) string {
	f.Helper()
	_, rest, _ := strings.Cut(f.messages.String(), " "+key+"=")
	quoted, err := strconv.QuotedPrefix(rest)
	f.must(err)
	value, err := strconv.Unquote(quoted)
	f.must(err)
	return value
}

// leasedStore refuses writes once the lease is lost.
type leasedStore struct {
	etl.Store
	lost bool
}

func (s *leasedStore) Apply(ctx context.Context, writes map[string][]byte) error {
	if s.lost {
		return etl.ErrStandby
	}
	return s.Store.Apply(ctx, writes)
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
		"GivenPublicationMadeAgain": func(f *fixture) {
			f.followGivenPublication("FOR ALL TABLES")
			f.exec("DROP PUBLICATION p", "INSERT INTO t VALUES (1)")
			f.lost()
			f.exec("CREATE PUBLICATION p FOR ALL TABLES")
			f.lost()
			f.req.From = nil
			f.run()
			f.mirrors("t")
		},
		"PublicationYoungerThanThePosition": func(f *fixture) {
			f.followGivenPublication("FOR ALL TABLES")
			f.exec("INSERT INTO t VALUES (1)", "CREATE PUBLICATION q FOR ALL TABLES")
			f.connect(f.url, postgres.Config{Publication: "q"})
			d := f.open()
			for {
				batch, err := d.Next(f.ctx)
				if errors.Is(err, etl.ErrHistoryLost) {
					break
				}
				f.must(err)
				f.equal(batch.CaughtUp, false)
			}
		},
		"PublicationThatLeftOutChangesForAWhile": func(f *fixture) {
			f.followGivenPublication("FOR ALL TABLES")
			f.exec("ALTER PUBLICATION p SET (publish = 'delete')", "INSERT INTO t VALUES (1)",
				"ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')")
			f.equal(f.run(), lines("mark t, put t/1, sweep t"))
		},
		"SchemaThatLeftThePublicationForAWhile": func(f *fixture) {
			f.followGivenPublication("FOR TABLES IN SCHEMA public")
			f.exec("ALTER PUBLICATION p DROP TABLES IN SCHEMA public", "INSERT INTO t VALUES (1)", "ALTER PUBLICATION p ADD TABLES IN SCHEMA public")
			f.equal(f.run(), lines("mark t, put t/1, sweep t"))
		},
		"TheLoggedStatementFreesATable": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1, 'a')")
			f.run()
			f.exec("ALTER TABLE t DROP CONSTRAINT t_pkey")
			_, err := f.pool.Exec(f.ctx, "UPDATE t SET v = 'b'")
			f.contains(fmt.Sprint(err), "does not have a replica identity")
			f.exec(f.logged("to_free"), "UPDATE t SET v = 'b'", "ALTER TABLE t ADD PRIMARY KEY (id)")
			f.run()
			f.mirrors("t")
		},
		"SlotOfALostStateIsNamedAndKept": func(f *fixture) {
			f.exec(plainTable)
			f.run()
			f.equal(strings.Contains(f.messages.String(), "to_drop"), false)
			g := f.twin()
			g.run()
			f.run()
			f.exec(f.logged("to_drop"))
			f.equal(f.published(), "t")
			f.lost()
			g.run()
		},
		"AbandonedFeedKeepsAGivenSlot": func(f *fixture) {
			f.exec(plainTable, "SELECT pg_create_logical_replication_slot('users_own', 'pgoutput')")
			f.connect(f.url, postgres.Config{Slot: "users_own"})
			f.ctx = hook.With(f.ctx, hook.Run{IsAbandoned: func() bool { return true }})
			f.open().close()
			f.equal(f.text("SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'users_own'")+f.published(), "1")
		},
		"AbandonedFeedThatLostTheLeaseDropsNothing": func(f *fixture) {
			f.exec(plainTable)
			state := &leasedStore{Store: f.req.State}
			f.req.State = state
			f.ctx = hook.With(f.ctx, hook.Run{IsAbandoned: func() bool { return true }})
			opened, err := f.source.Open(f.ctx, f.req)
			f.must(err)
			state.lost = true
			f.equal(errors.Is(opened.Close(), etl.ErrStandby), true)
			f.equal([]bool{f.slot() != "", f.published() == "t"}, []bool{true, true})
		},
		"MessageWhoseLSNIsFarAhead": func(f *fixture) {
			// Aurora's function returns such an LSN. The other makes sure that it is called.
			f.exec(plainTable, `CREATE FUNCTION public.pg_logical_emit_message(boolean, text, text) RETURNS pg_lsn
					RETURN pg_catalog.pg_logical_emit_message($1, $2, $3) + 1e12`,
				`CREATE FUNCTION public.pg_current_wal_insert_lsn() RETURNS pg_lsn RETURN pg_catalog.pg_current_wal_insert_lsn() + 1`)
			f.connect(f.url+"&search_path=public,pg_catalog", postgres.Config{})
			f.run()
			f.exec("SET LOCAL synchronous_commit = off; INSERT INTO t VALUES (1)")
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
			f.refused(`on RDS and Aurora, GRANT rds_replication TO "app"`)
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
		f.refused("rds.logical_replication = 1")
		f.equal(f.published(), "")
	}}, "wal_level=replica")
}
