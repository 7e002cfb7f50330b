//go:build integration

package postgres_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
)

const (
	keylessTable      = "CREATE TABLE t (n int, v text); ALTER TABLE t REPLICA IDENTITY FULL"
	keylessPartitions = `CREATE TABLE t (n int, v text) PARTITION BY RANGE (n);
		CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (1000); ALTER TABLE t1 REPLICA IDENTITY FULL;
		CREATE TABLE t2 (v text, n int); ALTER TABLE t2 REPLICA IDENTITY FULL; ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (1000) TO (9000)`
	// oneOf picks one row for a WHERE clause, also among identical ones.
	oneOf = "(tableoid, ctid) = (SELECT tableoid, ctid FROM t WHERE %s LIMIT 1)"
)

// ops returns the kinds of the changes in a log.
func ops(log []string) string {
	var kinds []string
	for _, line := range log {
		kind, _, _ := strings.Cut(line, " ")
		kinds = append(kinds, kind)
	}
	return strings.Join(kinds, " ")
}

// equalsAFreshRun checks the rows of t, and also their ids.
func (f *fixture) equalsAFreshRun() {
	f.Helper()
	f.mirrors("t")
	fresh := f.twin()
	fresh.req.Rescan = true
	fresh.run()
	f.equal(slices.Sorted(maps.Keys(f.docs)), slices.Sorted(maps.Keys(fresh.docs)))
}

// interrupt reads some batches and commits a random part of them, as a task that is killed would.
func (f *fixture) interrupt(random *rand.Rand) {
	from, docs, unlisted := f.req.From, maps.Clone(f.docs), maps.Clone(f.unlisted)
	d := f.open()
	for caughtUp := false; !caughtUp && random.IntN(5) > 0; {
		batch := d.next()
		caughtUp = batch.CaughtUp
		if batch.Position != nil && random.IntN(3) > 0 {
			from, docs, unlisted = batch.Position, maps.Clone(f.docs), maps.Clone(f.unlisted)
			if random.IntN(3) > 0 {
				f.must(d.Ack(f.ctx, from))
			}
		}
	}
	d.close()
	f.req.From, f.docs, f.unlisted = from, docs, unlisted
}

func (f *fixture) stateKeys() (n int) {
	f.must(f.req.State.Scan(f.ctx, "", "", func(string, []byte) bool {
		n++
		return true
	}))
	return n
}

func TestKeylessTables(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"IdenticalRows": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t VALUES (1, 'a'), (1, 'a'), (1, 'a'), (NULL, NULL), (1, NULL), (1, 'NULL'), (1, '')")
			f.run()
			f.equalsAFreshRun()
			for _, step := range [][2]string{
				{"DELETE FROM t WHERE " + fmt.Sprintf(oneOf, "v = 'a'"), "delete"},
				{"UPDATE t SET v = E'it''s \\\\ é' WHERE " + fmt.Sprintf(oneOf, "v = 'a'"), "delete put"},
				{"INSERT INTO t VALUES (NULL, NULL), (1, 'a')", "put put"},
				{"UPDATE t SET n = n", ""},
				{"ALTER TABLE t ADD later int; DELETE FROM t WHERE v IS NULL", "delete delete delete"},
				{"UPDATE t SET v = " + largeText + " WHERE v = ''", "delete put"},
				{"UPDATE t SET later = 1 WHERE length(v) > 1000", "delete put"},
				{"TRUNCATE t; INSERT INTO t VALUES (1, 'a')", "mark sweep put"},
			} {
				f.exec(step[0])
				f.equal(ops(f.run()), step[1])
				f.equalsAFreshRun()
			}
		},
		"NoColumns": func(f *fixture) {
			f.exec("CREATE TABLE t (); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t DEFAULT VALUES")
			f.run()
			f.exec("INSERT INTO t DEFAULT VALUES")
			f.equal(ops(f.run()), "put")
			f.equalsAFreshRun()
		},
		"UniqueColumnIsTheKeyUnderFull": func(f *fixture) {
			f.exec("CREATE TABLE t (nullable int UNIQUE, code text NOT NULL UNIQUE); ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (1, 'a')")
			f.equal(f.run(), lines("put t/a"))
			f.exec("UPDATE t SET code = 'b'")
			f.equal(f.run(), lines("delete t/a, put t/b"))
		},
		"ResumedAmongTheCopiesOfOneRow": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t SELECT 1, 'a' FROM generate_series(1, 5000)")
			for i := range 3 {
				d := f.open()
				for d.next().Position == nil {
					continue
				}
				d.close()
				f.exec("DELETE FROM t WHERE "+fmt.Sprintf(oneOf, "n = 1"), fmt.Sprintf("INSERT INTO t VALUES (%d)", 2+i))
			}
			f.equal(len(f.docs) < 5000, true)
			f.run()
			f.equalsAFreshRun()
			f.equal(len(f.log), 5000+3+3) // No copy came twice.
		},
		"FromNow": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t VALUES (1, 'a'), (1, 'a')")
			f.req.FromNow = true
			f.equal(len(f.run()), 0)
			f.exec("INSERT INTO t VALUES (1, 'a')")
			log := f.run()
			f.equal([]any{ops(log), strings.HasSuffix(log[0], "-3")}, []any{"put", true})
		},
		"AddedToATaskLater": func(f *fixture) {
			f.exec(keylessTable, "CREATE TABLE other (id int PRIMARY KEY)", "INSERT INTO t VALUES (1, 'a'), (1, 'a'), (2, 'b')")
			f.req.Collections = []string{"other"}
			f.run()
			f.req.Collections = []string{"other", "t"}
			f.open().close() // The task is killed after the rescan, before the main feed has a new position.
			rescan := f.twin()
			rescan.req.Rescan, rescan.docs = true, f.docs
			rescan.run()
			f.exec("DELETE FROM t WHERE "+fmt.Sprintf(oneOf, "n = 1"), "INSERT INTO t VALUES (2, 'b')")
			f.equal(ops(f.run()), "delete put")
			f.equalsAFreshRun()
		},
		"Lookups": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t VALUES (1, 'a'), (1, 'a')", "CREATE TABLE notes (n int); ALTER TABLE notes REPLICA IDENTITY FULL")
			f.run()
			ids := slices.Sorted(maps.Keys(f.docs))
			for _, f.req.Memory = range []int64{0, 1 << 20} {
				d := f.open()
				const body = `{"n":1,"v":"a"}`
				f.equal(d.lookup(ids[0], ids[1], strings.TrimSuffix(ids[0], "1")+"3", "t/1", "t/'-1"), []string{body, body, "", "", ""})
				d.refuses("notes/1", "no key to load its rows by")
				err := d.Feed.(etl.Deleter).Delete(f.ctx, []etl.Document{f.docs[ids[0]]})
				f.contains(fmt.Sprint(err), "give it a primary key")
				d.close()
			}
		},
		"GainsAndLosesAKey": func(f *fixture) {
			f.exec(keylessTable, "INSERT INTO t SELECT generate_series(1, 100)")
			f.run()
			counted := f.stateKeys()
			f.exec("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD id serial PRIMARY KEY", "DELETE FROM t WHERE n = 2")
			f.run()
			f.equalsAFreshRun()
			f.equal(f.stateKeys() <= counted-100, true)
			f.exec("DELETE FROM t WHERE n = 3", "ALTER TABLE t DROP id", "DELETE FROM t WHERE n = 4")
			f.run()
			f.equalsAFreshRun()
		},
		"NewPartitionKeepsItsUpdates": func(f *fixture) {
			f.exec(keylessPartitions, "INSERT INTO t VALUES (1, 'a'), (1001, 'b'), (1001, 'b')")
			f.run()
			f.exec("UPDATE t SET n = 2 WHERE " + fmt.Sprintf(oneOf, "n = 1001"))
			f.equal(ops(f.run()), "delete put")
			f.exec("CREATE TABLE t3 PARTITION OF t DEFAULT", "INSERT INTO t VALUES (9001)", "UPDATE t SET v = 'c'", "ALTER TABLE t3 REPLICA IDENTITY FULL")
			f.run()
			f.equalsAFreshRun()
			f.exec("DELETE FROM t3")
			f.equal(ops(f.run()), "delete")
			f.exec("TRUNCATE t2")
			f.run()
			f.equalsAFreshRun()
		},
		"PartitionsInAGivenPublication": func(f *fixture) {
			f.exec(keylessPartitions, "CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root = true)", "INSERT INTO t VALUES (1001, 'b'), (1001, 'b')")
			f.givenPublication("p")
			f.run()
			f.exec("UPDATE t SET v = 'c' WHERE " + fmt.Sprintf(oneOf, "true"))
			f.equal(ops(f.run()), "delete put")
			f.equalsAFreshRun()
		},
	})
}

// Without a migration, the counts alone must keep the table right: it is never read a second time.
func TestRandomKeylessChangesAndCrashes(t *testing.T) {
	changes := []string{
		"INSERT INTO t (n) SELECT i % 1500 FROM generate_series(#, # + 700) i",
		"UPDATE t SET v = # % 3 WHERE n % 10 = # % 10",
		"UPDATE t SET n = n + 1000 WHERE n BETWEEN # AND # + 30",
		"DELETE FROM t WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM t ORDER BY md5(ctid::text || #) LIMIT 600)",
		"VACUUM FULL t1", "VACUUM t",
	}
	migrations := []string{
		"TRUNCATE t", "ALTER TABLE t ADD c int DEFAULT #", "ALTER TABLE t ADD c int", "UPDATE t SET c = # WHERE n % 7 = 0",
		"ALTER TABLE t DROP c", "ALTER TABLE t ALTER c TYPE text", "ALTER TABLE t RENAME c TO c#", "VACUUM FULL t",
	}
	tests := map[string]func(*fixture){}
	for seed := range uint64(6) {
		tests[fmt.Sprint(seed)] = func(f *fixture) {
			statements, migrating := changes, seed >= 3
			table := keylessTable
			if migrating {
				statements = slices.Concat(changes, changes, migrations)
			}
			if seed == 5 {
				table = keylessPartitions
			}
			f.exec(table, "INSERT INTO t (n) SELECT i % 1500 FROM generate_series(1, 4000) i")
			random := rand.New(rand.NewPCG(seed, 5))
			for round := range 16 {
				f.interrupt(random)
				for range random.IntN(4) {
					sql := statements[random.IntN(len(statements))]
					_, _ = f.pool.Exec(f.ctx, strings.ReplaceAll(sql, "#", fmt.Sprint(random.IntN(1500)))) // Not all apply to the table as it is.
				}
				if round%8 == 7 {
					f.run()
					f.equalsAFreshRun()
				}
			}
			if !migrating {
				f.equal(slices.Contains(f.log, "mark t"), false)
			}
		}
	}
	scenarios(t, tests)
}

// The counts of 300,000 distinct rows stay on disk, and many copies of one row do not make one batch.
func TestKeylessTableNeedsLittleMemory(t *testing.T) {
	t.Parallel()
	testenv.PeakMemory(t, 150, func(t *testing.T) {
		const rows = 400_000
		f := newFixture(t, testenv.StartPostgres(t))
		f.exec(keylessTable, fmt.Sprintf("INSERT INTO t SELECT greatest(i, 0) FROM generate_series(-100000, %d) i", rows-100_001))
		cfg := copyConfig(f.url, f.TempDir(), "t")
		cfg.Memory, cfg.BatchTime = 32<<20, 0
		f.equal(f.runOnce(cfg).Documents, int64(rows))
		f.exec("DELETE FROM t WHERE n % 100 = 0")
		f.equal(f.runOnce(cfg).Deleted, int64(100_001+2999))
	})
}
