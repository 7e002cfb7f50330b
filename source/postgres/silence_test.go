//go:build integration

package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

// throughProxy has the source connect through a proxy, and returns that and its URL.
func (f *fixture) throughProxy() (*testenv.Proxy, string) {
	server := fmt.Sprint("127.0.0.1:", f.server.Port)
	proxy := testenv.NewProxy(f, server)
	url := strings.Replace(f.url, server, proxy.Addr, 1)
	f.source = postgres.New(postgres.Config{URL: url})
	return proxy, url
}

// failsAsUnreachable reads until the feed fails, which it must within a minute.
func (d *feed) failsAsUnreachable() {
	d.f.Helper()
	ctx, cancel := context.WithTimeout(d.f.ctx, time.Minute)
	defer cancel()
	var err error
	for err == nil {
		_, err = d.Next(ctx)
	}
	if !errors.Is(err, etl.ErrUnreachable) {
		d.f.Fatalf("got %v, want ErrUnreachable", err)
	}
	d.f.contains(d.f.messages.String(), "stopped answering")
}

func TestSilence(t *testing.T) {
	const waiting = "waiting for other sessions"
	tests := map[string]func(*fixture){
		"RunningTaskReconnects": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1)")
			proxy, url := f.throughProxy()
			cfg := copyConfig(url, f.TempDir(), "t")
			cfg.Logger = slog.New(slog.NewTextHandler(f.messages, nil))
			task := f.start(cfg)
			f.exec("INSERT INTO t VALUES (2)")
			testenv.Eventually(f, "the stream", func() bool { return task.Stats().Rows == 2 })
			proxy.SilenceOpen()
			silenced := time.Now()
			f.exec("INSERT INTO t VALUES (3)")
			testenv.Eventually(f, "the row", func() bool { return task.Stats().Rows == 3 })
			f.equal(time.Since(silenced) < time.Minute, true)
			f.contains(f.messages.String(), "stopped answering")
		},
		"InASnapshot": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t SELECT generate_series(1, 5000)")
			proxy, _ := f.throughProxy()
			d := f.open()
			d.next()
			proxy.SilenceOpen()
			d.failsAsUnreachable()
		},
		"NewConnectionsToo": func(f *fixture) {
			f.exec(plainTable)
			proxy, _ := f.throughProxy()
			f.run()
			d := f.open()
			proxy.SilenceNew(true)
			proxy.SilenceOpen()
			d.failsAsUnreachable()
		},
		"AnIdleStreamIsNotSilent": func(f *fixture) {
			f.exec(plainTable)
			d := f.open()
			idle, cancel := context.WithTimeout(f.ctx, 20*time.Second)
			defer cancel()
			for idle.Err() == nil {
				if _, err := d.Next(idle); idle.Err() == nil {
					f.must(err)
				}
			}
			f.equal(strings.Contains(f.messages.String(), "stopped answering"), false)
		},
		"ALongWaitForALockIsNotSilence": func(f *fixture) {
			f.exec(plainTable, "INSERT INTO t VALUES (1)")
			d := f.open()
			tx := f.begin("LOCK TABLE t")
			released := make(chan error)
			go func() {
				for !strings.Contains(f.messages.String(), waiting) && f.ctx.Err() == nil {
					time.Sleep(100 * time.Millisecond)
				}
				time.Sleep(3 * time.Second) // time for a wrong verdict
				released <- tx.Rollback(f.ctx)
			}()
			d.catchUp()
			f.must(<-released)
			f.mirrors("t")
		},
	}
	// These mostly wait, so they all run at once, beyond the limit on parallel tests.
	t.Parallel()
	server := testenv.StartPostgres(t)
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(newFixture(t, server)) }) })
	}
	running.Wait()
}
