//go:build integration

package pgstate_test

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/etl/etl"
	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform/js"
)

const (
	salesScript = `loadToSales(noPartition(), { Product: load(this.Product).Name, Units: this.Units });`
	unitsIndex  = `map('Orders', o => ({ Shop: o.Shop, Units: o.Units }));
groupBy(r => r.Shop).aggregate(g => ({ Shop: g.key, Units: g.values.reduce((sum, r) => sum + r.Units, 0) }));`
)

// follow starts a node that follows orders into an index of units by shop.
func follow(t *testing.T, orders *memory.Source, cfg pgstate.Config) *aggregate.Index {
	index, err := aggregate.Compile("Units", unitsIndex)
	must(t, err)
	task, err := etl.NewTask(etl.Config{
		Source: orders, Transforms: index.Transforms(), Sink: index, State: pgstate.New(cfg),
		BatchTime: 10 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := task.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return index
}

func awaitUnits(t *testing.T, index *aggregate.Index, want int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(want, " units"), func() bool {
		got, _, _ := index.Get(t.Context(), "north")
		return string(got) == fmt.Sprintf(`{"Shop":"north","Units":%d}`, want)
	})
}

func sell(orders *memory.Source, units int) {
	orders.Put("Orders", fmt.Sprint("orders/", units), fmt.Sprintf(`{"Shop":"north","Units":%d}`, units))
}

// behindProxy returns a pool whose connections go through a proxy.
func behindProxy(t *testing.T, server *testenv.Postgres, url string) (*pgxpool.Pool, *testenv.Proxy) {
	address := fmt.Sprint("127.0.0.1:", server.Port)
	proxy := testenv.NewProxy(t, address)
	pool := newPool(t, strings.Replace(url, address, proxy.Addr, 1))
	t.Cleanup(proxy.CloseOpen) // Otherwise the pool waits for its silent connections to close.
	return pool, proxy
}

func TestSilentConnections(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)

	t.Run("the leader loses the task to a standby", func(t *testing.T) {
		t.Parallel()
		url, orders := server.NewDatabase(t), memory.New()
		pool, proxy := behindProxy(t, server, url)
		leader := follow(t, orders, pgstate.Config{Pool: pool, Task: "task", Node: "leader"})
		sell(orders, 1)
		awaitUnits(t, leader, 1)
		standby := follow(t, orders, pgstate.Config{Pool: newPool(t, url), Task: "task", Node: "standby"})

		proxy.SilenceOpen() // New connections work, so the leader can go on renewing its lease.
		sell(orders, 2)
		awaitUnits(t, standby, 3)
	})

	t.Run("a lone node recovers", func(t *testing.T) {
		t.Parallel()
		url, orders := server.NewDatabase(t), memory.New()
		pool, proxy := behindProxy(t, server, url)
		node := follow(t, orders, pgstate.Config{Pool: pool, Task: "task"})
		sell(orders, 1)
		awaitUnits(t, node, 1)
		term := func() string { return testenv.PSQL(t, url, "SELECT term FROM etl_lease") }
		first := term()
		proxy.SilenceOpen()
		sell(orders, 2)
		testenv.Eventually(t, "the node to take the task again", func() bool { return term() != first })
		awaitUnits(t, node, 3)
	})

	t.Run("every call ends", func(t *testing.T) {
		t.Parallel()
		pool, proxy := behindProxy(t, server, server.NewDatabase(t))
		writer := pgstate.New(pgstate.Config{Pool: pool, Task: "task"})
		acquire(t, writer)
		proxy.SilenceNew(true)
		proxy.SilenceOpen()

		ctx, store := t.Context(), pgstate.New(pgstate.Config{Pool: pool, Task: "task"})
		var calls sync.WaitGroup
		for name, call := range map[string]func() error{
			"Get":     func() error { _, err := store.Get(ctx, "key"); return err },
			"Scan":    func() error { return store.Scan(ctx, "", "", nil) },
			"Holder":  func() error { _, err := store.Holder(ctx); return err },
			"Acquire": func() error { _, _, err := store.Acquire(ctx); return err },
			"Apply":   func() error { return put(t, writer, "value") },
		} {
			calls.Go(func() {
				if err := call(); err == nil || etl.IsPermanent(err) {
					t.Errorf("%s gave %v, want an error that is retried", name, err)
				}
			})
		}
		calls.Wait()
	})
}

// After a failover to a standby that lacks the latest commits, the tables are as they were some time before.
const (
	backUp = `CREATE TABLE old_state AS TABLE etl_state; CREATE TABLE old_lease AS TABLE etl_lease`
	goBack = `BEGIN; DELETE FROM etl_lease; DELETE FROM etl_state; INSERT INTO etl_state TABLE old_state;
		INSERT INTO etl_lease SELECT task, node, term, now() + '5 s', wanted_until FROM old_lease; COMMIT`
)

func TestStateGoesBackInTime(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)

	t.Run("a running task reads the lost changes again", func(t *testing.T) {
		url, orders := server.NewDatabase(t), memory.New()
		node := follow(t, orders, pgstate.Config{Pool: newPool(t, url), Task: "task"})
		sell(orders, 1)
		awaitUnits(t, node, 1)
		testenv.PSQL(t, url, backUp)
		sell(orders, 2)
		awaitUnits(t, node, 3)
		testenv.PSQL(t, url, goBack)
		sell(orders, 4)
		awaitUnits(t, node, 7)
	})

	t.Run("a term is not given twice", func(t *testing.T) {
		url := server.NewDatabase(t)
		node := func() *pgstate.Store {
			return pgstate.New(pgstate.Config{Pool: newPool(t, url), Task: "task", Timeout: time.Hour})
		}
		_, release := acquire(t, node())
		release()
		testenv.PSQL(t, url, backUp)
		forgotten, successor := node(), node()
		acquire(t, forgotten)
		testenv.PSQL(t, url, goBack+"; UPDATE etl_lease SET held_until = now()")
		acquire(t, successor)
		if err := put(t, forgotten, "forgotten"); !errors.Is(err, etl.ErrStandby) {
			t.Errorf("the write of a holder that the database forgot gave %v", err)
		}
		must(t, put(t, successor, "successor"))
	})
}

func TestDatabaseEncodings(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	for _, encoding := range []string{"latin1", "sql_ascii", "euc_jp"} {
		testenv.PSQL(t, server.URL("postgres"), fmt.Sprintf("CREATE DATABASE %[1]s TEMPLATE template0 ENCODING '%[1]s'", encoding))
		url := server.URL(encoding)
		store := pgstate.New(pgstate.Config{Pool: newPool(t, url), Task: `café's \ {task}`, Node: "señor"})
		acquire(t, store)
		must(t, put(t, store, "\xff"))

		// Another replica finds the same task, whatever the encoding of its connections.
		other := pgstate.New(pgstate.Config{Pool: newPool(t, url+"&client_encoding=UTF8"), Task: `café's \ {task}`})
		wantHolder(t, other, "señor")
		if got := dump(t, other); len(got) != 1 || got["key"] != "\xff" {
			t.Errorf("in %s, the state is %q", encoding, got)
		}
	}
	_, _, err := pgstate.New(pgstate.Config{Pool: newPool(t, server.URL("latin1")), Task: "売上"}).Acquire(t.Context())
	wantError(t, err, "encoding cannot hold Config.Task")
}

// testdata/format-1.zip holds the tables of two tasks as the first release left them, with their input and output.
func TestReleasedTablesOpen(t *testing.T) {
	archive, err := zip.OpenReader("testdata/format-1.zip")
	must(t, err)
	defer archive.Close()
	url := testenv.StartPostgres(t).URL("postgres")
	t.Chdir(t.TempDir())
	must(t, os.CopyFS(".", archive))
	testenv.PSQL(t, url, `\i state.sql`)

	script, err := js.Compile("sales.js", salesScript)
	must(t, err)
	index, err := aggregate.Compile("Units", unitsIndex)
	must(t, err)
	lake, pool := parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir("lake")}}), newPool(t, url)
	run := func() (documents int64) {
		for name, cfg := range map[string]etl.Config{
			"sales":  {Transforms: []etl.Transform{{Collections: []string{"Orders"}, Transformer: script}}, Sink: lake},
			"unités": {Transforms: index.Transforms(), Sink: index},
		} {
			cfg.Source, cfg.State = file.New("data"), pgstate.New(pgstate.Config{Pool: pool, Task: name})
			task, err := etl.NewTask(cfg)
			must(t, err)
			stats, err := task.RunOnce(t.Context())
			must(t, err)
			documents += stats.Documents
		}
		return documents
	}
	if documents := run(); documents != 0 {
		t.Errorf("the tasks read %d documents again", documents)
	}

	for name, line := range map[string]string{
		"data/Products.jsonl": `{"id":"products/1","Name":"Green tea"}`,
		"data/Orders.jsonl":   `{"id":"orders/2","@metadata":{"@deleted":true}}`,
	} {
		lines, err := os.ReadFile(name)
		must(t, err)
		must(t, os.WriteFile(name, append(lines, line+"\n"...), 0o600))
	}
	run()
	var rows []string
	for _, row := range parquettest.Read(t, "lake") {
		rows = append(rows, fmt.Sprint(row.Values["_id"], " ", row.Values["Product"]))
	}
	slices.Sort(rows)
	if want := []string{"orders/1 Green tea", "orders/3 Green tea"}; !slices.Equal(rows, want) {
		t.Errorf("the table has %q, want %q", rows, want)
	}
	awaitUnits(t, index, 1)
}
