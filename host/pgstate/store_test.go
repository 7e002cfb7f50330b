//go:build integration

package pgstate_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/internal/testenv"
)

func newPool(t testing.TB, url string, adjust ...func(*pgxpool.Config)) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(url)
	must(t, err)
	for _, f := range adjust {
		f(cfg)
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func acquire(t testing.TB, s *pgstate.Store) (<-chan struct{}, func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	lost, release, err := s.Acquire(ctx)
	must(t, err)
	t.Cleanup(release)
	return lost, release
}

func put(t testing.TB, s etl.Store, value string) error {
	return s.Apply(t.Context(), map[string][]byte{"key": []byte(value)})
}

func wantHolder(t testing.TB, s *pgstate.Store, want string) {
	t.Helper()
	if got, err := s.Holder(t.Context()); got != want || err != nil {
		t.Fatalf("the holder is %q (%v), want %q", got, err, want)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	url := testenv.StartPostgres(t).URL("postgres")
	// A host's pool may be small, behind a pooler, and set up in its own way.
	for name, settings := range map[string]string{
		"Default": "",
		"Unusual": "&pool_max_conns=1&default_query_exec_mode=simple_protocol&default_transaction_isolation=serializable&synchronous_commit=off",
	} {
		t.Run(name, func(t *testing.T) {
			pool := newPool(t, url+settings)
			etltest.TestStore(t, func(*testing.T) etltest.StoreHarness {
				cfg := pgstate.Config{Pool: pool, Task: "it's " + rand.Text(), Timeout: 30 * time.Second}
				return etltest.StoreHarness{Store: pgstate.New(cfg), Reopen: func() etl.Store { return pgstate.New(cfg) }}
			})
		})
	}
}

// stalling is the connection of a node that is paused just before the last message of a write.
type stalling struct {
	net.Conn
	paused *atomic.Bool
	resume chan struct{}
}

func (c stalling) Write(p []byte) (int, error) {
	const sync = 5 // the message that lets the server commit
	n := 0
	if strings.Contains(string(p), "stalled") {
		c.paused.Store(true)
		n, _ = c.Conn.Write(p[:len(p)-sync])
	}
	if c.paused.Load() {
		<-c.resume
	}
	m, err := c.Conn.Write(p[n:])
	return n + m, err
}

func TestLease(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	const timeout = 3 * time.Second
	run := func(name string, test func(t *testing.T, url string, node func(name string, adjust ...func(*pgxpool.Config)) *pgstate.Store)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := server.NewDatabase(t)
			test(t, url, func(name string, adjust ...func(*pgxpool.Config)) *pgstate.Store {
				return pgstate.New(pgstate.Config{Pool: newPool(t, url, adjust...), Task: "task", Node: name, Preferred: "favourite", Timeout: timeout})
			})
		})
	}
	type nodes = func(string, ...func(*pgxpool.Config)) *pgstate.Store

	run("OneAtATime", func(t *testing.T, _ string, node nodes) {
		var holders atomic.Int32
		var group errgroup.Group
		for _, name := range []string{"a", "b", "c", "d"} {
			s := node(name)
			group.Go(func() error {
				_, release, err := s.Acquire(t.Context())
				if err != nil {
					return err
				}
				defer release()
				defer holders.Add(-1)
				if holders.Add(1) > 1 {
					return errors.New("two nodes hold the lease")
				}
				time.Sleep(timeout / 5)
				return put(t, s, name)
			})
		}
		must(t, group.Wait())
		wantHolder(t, node("e"), "")
	})
	run("KeptWhileThePoolIsBusy", func(t *testing.T, url string, node nodes) {
		pool := newPool(t, url+"&pool_max_conns=1")
		a := pgstate.New(pgstate.Config{Pool: pool, Task: "task", Node: "a", Timeout: timeout})
		acquire(t, a)
		conn, err := pool.Acquire(t.Context())
		must(t, err)
		defer conn.Release()
		ctx, cancel := context.WithTimeout(t.Context(), timeout*3/2)
		defer cancel()
		b := node("b")
		if _, _, err := b.Acquire(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a second Acquire gave %v", err)
		}
		if wantHolder(t, b, "a"); !errors.Is(put(t, b, "b"), etl.ErrStandby) {
			t.Fatal("a standby could write")
		}
	})
	run("PreferredNodeTakesItBack", func(t *testing.T, _ string, node nodes) {
		a, favourite := node("a"), node("favourite")
		lost, release := acquire(t, a)
		var group errgroup.Group
		group.Go(func() error {
			<-lost
			defer release()
			return put(t, a, "the last commit")
		})
		_, leave := acquire(t, favourite)
		must(t, group.Wait())
		wantHolder(t, a, "favourite")
		leave()
		acquire(t, a)
	})
	run("ServerFencesANodeThatHasNotNoticed", func(t *testing.T, url string, node nodes) {
		a := pgstate.New(pgstate.Config{Pool: newPool(t, url), Task: "task", Timeout: time.Hour})
		lost, _ := acquire(t, a)
		testenv.PSQL(t, url, "UPDATE etl_lease SET held_until = now()")
		b := node("b")
		acquire(t, b)
		must(t, put(t, b, "b"))
		if err := a.Apply(t.Context(), map[string][]byte{"key": nil, "other": {1}}); !errors.Is(err, etl.ErrStandby) {
			t.Fatalf("the earlier holder's write gave %v", err)
		}
		<-lost
		if all := dump(t, b); len(all) != 1 || all["key"] != "b" {
			t.Fatalf("the state is %q", all)
		}
	})
	run("PausedInsideAWrite", func(t *testing.T, url string, node nodes) {
		var paused atomic.Bool
		resume := make(chan struct{})
		a := node("a", func(cfg *pgxpool.Config) {
			cfg.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				return stalling{conn, &paused, resume}, err
			}
		})
		lost, _ := acquire(t, a)
		result := make(chan error, 1)
		go func() { result <- put(t, a, "stalled") }()
		func() {
			defer close(resume)
			testenv.Eventually(t, "the write to hold its locks", func() bool {
				return testenv.PSQL(t, url, "SELECT count(*) FROM pg_locks WHERE relation = 'etl_state'::regclass AND mode = 'RowExclusiveLock'") != "0"
			})
			b := node("b")
			acquire(t, b)
			must(t, put(t, b, "b"))
		}()
		if <-lost; <-result == nil || dump(t, a)["key"] != "b" {
			t.Fatal("the paused node's write took effect")
		}
	})
	run("OwnSchemaAndRights", func(t *testing.T, url string, _ nodes) {
		testenv.PSQL(t, url, `CREATE SCHEMA "E""tl"; CREATE ROLE app LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA "E""tl" TO app`)
		cfg := pgstate.Config{Pool: newPool(t, strings.Replace(url, "postgres@", "app:secret@", 1)), Task: "task", Schema: `E"tl`}
		app := pgstate.New(cfg)
		if _, _, err := app.Acquire(t.Context()); !errors.Is(err, etl.ErrDenied) || !etl.IsPermanent(err) {
			t.Fatalf("got %v without the right to create tables", err)
		}
		cfg.Pool = newPool(t, url)
		wantHolder(t, pgstate.New(cfg), "")
		testenv.PSQL(t, url, `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "E""tl" TO app`)
		acquire(t, app)
		must(t, put(t, app, "v"))
	})
	run("CopyThereAndBack", func(t *testing.T, _ string, node nodes) {
		first, err := etl.OpenStateDir(t.TempDir())
		must(t, err)
		defer first.Close()
		last, err := etl.OpenStateDir(t.TempDir())
		must(t, err)
		defer last.Close()
		p, stores := newPipeline(), []etl.Store{first, node("a"), last}
		for i, store := range stores {
			if i > 0 {
				must(t, pgstate.Copy(t.Context(), store, stores[i-1]))
			}
			if n, err := p.run(t, store); n != 1 || err != nil {
				t.Fatalf("on store %d the task read %d documents (%v), want only the new one", i, n, err)
			}
		}
		acquire(t, node("busy"))
		wantError(t, pgstate.Copy(t.Context(), etltest.NewStore(), stores[1]), "busy is running")
	})
}
