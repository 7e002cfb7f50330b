//go:build integration

package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/partition"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/transform"
)

func (f *fixture) task(cfg etl.Config) *etl.Task {
	f.Helper()
	task, err := etl.NewTask(cfg)
	f.must(err)
	f.Cleanup(func() { _ = task.Close() })
	return task
}

func (f *fixture) runOnce(cfg etl.Config) etl.Stats {
	f.Helper()
	task := f.task(cfg)
	stats, err := task.RunOnce(f.ctx)
	f.must(errors.Join(err, task.Close()))
	return stats
}

// start runs a task until the test ends.
func (f *fixture) start(cfg etl.Config) *etl.Task {
	task := f.task(cfg)
	ctx, cancel := context.WithCancel(f.ctx)
	done := make(chan error)
	go func() { done <- task.Run(ctx) }()
	f.Cleanup(func() {
		cancel()
		f.must(<-done)
	})
	testenv.Eventually(f, "the first commit", func() bool { return task.Stats().Commits > 0 })
	return task
}

// duck returns one value that DuckDB computes over a table in dir/lake.
func (f *fixture) duck(dir, table, expression string) string {
	f.Helper()
	sql := fmt.Sprintf("SELECT (%s)::text AS v FROM '%s/lake/%s/**/*.parquet'", expression, dir, table)
	return testenv.DuckDB[struct{ V string }](f, sql)[0].V
}

func TestTasks(t *testing.T) {
	scenarios(t, map[string]func(*fixture){
		"ShortRunMovesTheSlot": func(f *fixture) {
			f.exec(plainTable)
			cfg := copyConfig(f.url, f.TempDir(), "t")
			f.runOnce(cfg)
			f.exec("INSERT INTO t VALUES (1)")
			end := f.text("SELECT pg_current_wal_flush_lsn()")
			f.equal(f.runOnce(cfg).Rows, int64(1))
			f.equal(f.slotIsPast(end), true)
		},
		"IdleSlotMovesOn": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1)")
			f.start(copyConfig(f.url, f.TempDir(), "t"))
			testenv.PSQL(f, f.server.NewDatabase(f), "CREATE TABLE other AS SELECT repeat('.', 1000) FROM generate_series(1, 50000)")
			end := f.text("SELECT pg_current_wal_flush_lsn()")
			testenv.Eventually(f, "the slot to move", func() bool { return f.slotIsPast(end) })
		},
		"InfinityIsReadable": func(f *fixture) {
			f.exec("CREATE TABLE t (id int PRIMARY KEY, d date, at timestamptz)",
				"INSERT INTO t VALUES (1, 'infinity', 'infinity'), (2, '-infinity', '-infinity'), (3, '2024-01-01', '2024-01-01Z')")
			dir := f.TempDir()
			cfg := copyConfig(f.url, dir, "t")
			cfg.Transforms[0].Transformer = transform.Typed(func(_ context.Context, r *dated, out *etl.Output) error {
				transform.NewTable[dated]("t").Write(out, r)
				return nil
			})
			f.runOnce(cfg)
			f.equal(f.duck(dir, "t", `list([year(d), year(make_timestamp(epoch_us("at")))] ORDER BY d)`), "[[1, 1], [2024, 2024], [9999, 9999]]")
		},
		"ResetAfterALostSlot": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
			dir := f.TempDir()
			cfg := copyConfig(f.url, dir, "t")
			f.runOnce(cfg)
			f.exec("SELECT pg_drop_replication_slot('"+f.slot()+"')", "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'c'")
			task := f.task(cfg)
			_, err := task.RunOnce(f.ctx)
			f.equal(errors.Is(err, etl.ErrHistoryLost), true)
			f.must(task.Reset(f.ctx, ""))
			_, err = task.RunOnce(f.ctx)
			f.must(err)
			f.equal(f.duck(dir, "t", "list(_id || v)"), "[t/2c]")
		},
		"TableAddedLater": func(f *fixture) {
			f.exec(plainTable, products, "INSERT INTO t VALUES (1)")
			dir := f.TempDir()
			f.runOnce(copyConfig(f.url, dir, "t"))
			f.exec("INSERT INTO products VALUES (3, 'oil')")
			f.equal(f.runOnce(copyConfig(f.url, dir, "t", "products")).Rows, int64(3))
			f.exec("DELETE FROM products WHERE id = 1")
			f.runOnce(copyConfig(f.url, dir, "t", "products"))
			f.equal(f.duck(dir, "products", "list(name ORDER BY id)"), "[jam, oil]")
		},
		"HistoryHasEachVersionOnce": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1, 'a')")
			dir := f.TempDir()
			cfg := copyConfig(f.url, dir, "t")
			cfg.Sink = parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))}, History: true})
			f.runOnce(cfg)
			f.exec("UPDATE t SET v = 'b'; UPDATE t SET v = 'a'", "TRUNCATE t")
			f.runOnce(cfg)
			f.runOnce(cfg)
			f.equal(f.duck(dir, "t", "list(if(_deleted, 'gone', v) ORDER BY _version)"), "[a, b, a, gone]")
		},
		"LostStatesLeaveOneSlot": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1)")
			cfg := copyConfig(f.url, f.TempDir(), "t")
			f.runOnce(cfg)
			slot := f.slot()
			for range 3 {
				cfg.StateDir = f.TempDir()
				_, err := f.task(cfg).RunOnce(f.ctx)
				f.equal(etl.IsPermanent(err), true)
			}
			f.equal([]string{f.slot(), f.text("SELECT pubname FROM pg_publication")}, []string{slot, slot})
		},
		"BadLookupsCostOnlyTheirDocuments": func(f *fixture) {
			f.exec(plainTable, products, "CREATE TABLE notes (id int, name text); INSERT INTO notes VALUES (1, 'note')",
				"INSERT INTO t VALUES (1, 'products/1'), (2, 'notes/1'), (3, 'prodcut/1'), (4, 'products/2'), (5, 'products/3')")
			dir := f.TempDir()
			cfg := lookupConfig(f.url, dir)
			task := f.task(cfg)
			_, err := task.RunOnce(f.ctx)
			f.equal(errors.Is(err, etl.ErrDeadLetters), true)
			f.must(task.Close())
			f.equal(f.duck(dir, "t", "list(name ORDER BY _id)"), "[tea, jam, NULL]")

			f.exec("ALTER TABLE notes ADD PRIMARY KEY (id)", "CREATE TABLE prodcut (LIKE products INCLUDING ALL); INSERT INTO prodcut VALUES (1, 'late')")
			f.runOnce(cfg)
			f.equal(f.duck(dir, "t", "list(name ORDER BY _id)"), "[tea, note, late, jam, NULL]")
		},
		"LoadedRowsDeletedBetweenRuns": func(f *fixture) {
			f.exec(plainTable, "CREATE TABLE products (id int PRIMARY KEY, name text)",
				"INSERT INTO products SELECT i, 'p' || i FROM generate_series(1, 50000) i",
				"INSERT INTO t SELECT i, 'products/' || i * 10 FROM generate_series(1, 5000) i")
			dir := f.TempDir()
			cfg := lookupConfig(f.url, dir)
			f.runOnce(cfg)
			f.exec("UPDATE t SET v = v WHERE id <= 1500", "DELETE FROM products WHERE id % 2500 = 0")
			f.runOnce(cfg)
			f.equal(f.duck(dir, "t", "[count(*), count(name)]"), "[5000, 4980]")
		},
		"Northwind": func(f *fixture) {
			testenv.LoadNorthwindPostgres(f, f.url)
			dir := f.TempDir()
			cfg := copyConfig(f.url, dir, "Orders")
			cfg.Transforms[0].Transformer = transform.Func(orderLines)
			f.runOnce(cfg)
			f.equal(f.duck(dir, "Sales", "[count(product), round(sum(total), 2), count(DISTINCT (year, month))]"), "[2155.0, 1265793.04, 23.0]")
			chai := f.duck(dir, "Sales", "count(*) FILTER (product = 'Chai')")
			f.exec(`UPDATE products SET "Name" = 'Masala' WHERE "Name" = 'Chai'`)
			f.equal(fmt.Sprint(f.runOnce(cfg).Refreshed), chai)
			f.equal(f.duck(dir, "Sales", "[count(*), count(*) FILTER (product = 'Masala')]"), "[2155, "+chai+"]")
		},
	})
}

// lookupConfig describes a task that writes, for each row of t, the name of the row whose id is in v.
func lookupConfig(url, dir string) etl.Config {
	cfg := copyConfig(url, dir, "t")
	cfg.Transforms[0].Transformer = transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		loaded, err := out.Load(ctx, doc.Get("v").Text())
		if err != nil {
			return err
		}
		var name etl.Value
		if loaded != nil {
			name = loaded.Get("name").Value()
		}
		out.Write("t", nil, etl.F("name", name))
		return nil
	})
	return cfg
}

type dated struct {
	D  time.Time `etl:"d,date"`
	At time.Time `etl:"at"`
}

func orderLines(ctx context.Context, order *etl.Document, out *etl.Output) error {
	at, _ := order.Get("OrderedAt").Time()
	for line := range order.Get("Lines").Items() {
		product, err := out.Load(ctx, line.Get("Product").Text())
		if err != nil {
			return err
		}
		total := line.Get("PricePerUnit").Float() * line.Get("Quantity").Float() * (1 - line.Get("Discount").Float())
		out.Write("Sales", partition.Month(at), etl.F("product", product.Get("Name").Value()), etl.F("total", etl.Float(total)))
	}
	return nil
}

// A server does not shut down until its subscribers have confirmed all of its WAL.
func TestServerShutsDownUnderARunningTask(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"Restart": func(f *fixture) {
		f.exec(plainTable, "INSERT INTO t VALUES (1)")
		task := f.start(copyConfig(f.url, f.TempDir(), "t"))
		f.exec("INSERT INTO t VALUES (2)", "CREATE TABLE unwatched ()")
		f.server.Stop(f)
		f.server.Start(f)
		testenv.PSQL(f, f.url, "INSERT INTO t VALUES (3)")
		testenv.Eventually(f, "the rows", func() bool { return task.Stats().Rows == 3 })
	}})
}

func TestKillsAndRestartsUnderWriters(t *testing.T) {
	scenarios(t, map[string]func(*fixture){"Random": func(f *fixture) {
		const rows = 50000
		f.exec("CREATE TABLE t (id int PRIMARY KEY, n int, v text)", fmt.Sprintf("INSERT INTO t SELECT i, 0, md5(i::text) FROM generate_series(1, %d) i", rows))
		writing, stop := context.WithCancel(f.ctx)
		var writers sync.WaitGroup
		defer writers.Wait()
		defer stop()
		for seed := range uint64(3) {
			writers.Go(func() {
				for random := rand.New(rand.NewPCG(seed, 1)); writing.Err() == nil; time.Sleep(2 * time.Millisecond) {
					_, _ = f.pool.Exec(f.ctx, randomTransaction(random, rows)) // conflicts and outages are part of the test
				}
			})
		}

		dir := f.TempDir()
		random := rand.New(rand.NewPCG(7, 7))
		for round := range 12 {
			victim := exec.CommandContext(f.ctx, os.Args[0], victimArgument, f.url, dir)
			victim.Stderr = f.Output()
			commits, err := victim.StdoutPipe()
			f.must(err)
			testenv.Start(f, victim)
			progress := func() {
				_, err := commits.Read(make([]byte, 4096))
				f.must(err)
			}
			progress()
			switch round {
			case 1, 8:
				f.server.Kill(f)
				f.server.Start(f)
				progress()
			case 10:
				f.server.Stop(f)
				f.server.Start(f)
				progress()
			}
			if round > 3 { // the first kills fall in the snapshot
				time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			}
			f.must(victim.Process.Kill())
			_ = victim.Wait()
			f.Logf("killed at %d rows", len(parquettest.Read(f, filepath.Join(dir, "lake"))))
		}
		stop()
		writers.Wait()
		f.runOnce(copyConfig(f.url, dir, "t"))
		const all = "string_agg(id || ':' || n || ':' || md5(v), ' ' ORDER BY id)"
		f.equal(strings.Fields(f.duck(dir, "t", all)), strings.Fields(testenv.PSQL(f, f.url, "SELECT "+all+" FROM t")))
		f.equal(f.duck(dir, "t", "sum(n) > 100"), "true")
	}})
}

func randomTransaction(random *rand.Rand, rows int) string {
	var sql strings.Builder
	for range 1 + random.IntN(4) {
		id := random.IntN([]int{50, rows}[random.IntN(2)]) // some rows are busy
		fmt.Fprintf(&sql, []string{
			"INSERT INTO t VALUES (%d, 0, 'new') ON CONFLICT DO NOTHING;",
			"UPDATE t SET n = n + 1 WHERE id = %d;",
			"UPDATE t SET n = n + 1 WHERE id BETWEEN %d AND %[1]d + 5;",
			"UPDATE t SET v = (SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 150)) WHERE id = %d;",
			"UPDATE t SET id = -id WHERE id = %d AND NOT EXISTS (SELECT FROM t WHERE id = -%[1]d);",
			"DELETE FROM t WHERE id IN (%d, -%[1]d);",
		}[random.IntN(6)], id)
	}
	if random.IntN(20) == 0 {
		sql.WriteString("SELECT pg_sleep(0.02); SELECT 1 / " + fmt.Sprint(random.IntN(2))) // commits late, or not at all
	}
	return sql.String()
}
