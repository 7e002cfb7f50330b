//go:build integration

package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
)

// shortTimeout stands in for the real deadline, which would make these tests take minutes.
const shortTimeout = 3 * time.Second

func TestDeadlines(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t, "--setParameter", "enableTestCommands=1")
	for name, test := range map[string]func(*testing.T, *testenv.Mongo){
		"TaskReconnects":       taskReconnects,
		"EveryCallGivesUp":     everyCallGivesUp,
		"BusyServerIsWaitedOn": busyServerIsWaitedOn,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

func (f *fixture) throughProxy() *testenv.Proxy {
	proxy := testenv.NewProxy(f, f.server.Address)
	f.mongo.URL = "mongodb://" + proxy.Addr + "/" + f.db.Name() + "?directConnection=true"
	return proxy
}

// openWithTimeout returns a source with the short deadline, and a feed of it that has caught up.
func (f *fixture) openWithTimeout() (*mongo.Source, etl.Feed, []etl.Change) {
	source := mongo.New(f.mongo)
	source.SetTimeout(shortTimeout)
	feed, err := source.Open(f.Context(), etl.Request{Env: etl.Env{State: etltest.NewStore()}})
	check(f, err)
	f.Cleanup(func() { _ = feed.Close() })
	changes, _ := f.drain(feed)
	return source, feed, changes
}

// This one has the real deadline.
func taskReconnects(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server, "items")
	proxy := f.throughProxy()
	f.task.Retry.Attempts = 0
	defer f.follow()()
	f.put("items", 1, "before")
	f.await(table{"items/1": "before"})
	proxy.SilenceOpen()
	f.put("items", 1, "after")
	f.await(table{"items/1": "after"})
}

func everyCallGivesUp(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.put("items", 1, 1)
	proxy := f.throughProxy()
	source, feed, changes := f.openWithTimeout()
	proxy.SilenceNew(true)
	proxy.SilenceOpen()

	calls := map[string]func(context.Context) error{
		"Next": func(ctx context.Context) (err error) {
			for err == nil {
				_, err = feed.Next(ctx)
			}
			return err
		},
		"Lookup": func(ctx context.Context) error {
			_, err := feed.(etl.Lookuper).Lookup(ctx, []string{"items/1"})
			return err
		},
		"Delete": func(ctx context.Context) error {
			return feed.(etl.Deleter).Delete(ctx, []etl.Document{changes[0].Document})
		},
		"Head": func(ctx context.Context) error {
			_, err := source.Head(ctx)
			return err
		},
		"Open": func(ctx context.Context) error {
			_, err := source.Open(ctx, etl.Request{Rescan: true})
			return err
		},
		"Ping": source.Ping,
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for name, call := range calls {
		if err := call(ctx); !errors.Is(err, etl.ErrUnreachable) || etl.IsPermanent(err) || ctx.Err() != nil {
			t.Errorf("%s gave %v, want ErrUnreachable", name, err)
		}
	}
}

// After a long outage, the server may search the oplog for minutes before its first answer.
func busyServerIsWaitedOn(t *testing.T, server *testenv.Mongo) {
	f := newFixture(t, server)
	f.mongo.URL += "?appName=busy"
	_, feed, _ := f.openWithTimeout()
	f.admin(`{"configureFailPoint":"failCommand","mode":{"times":1},
		"data":{"failCommands":["getMore"],"appName":"busy","blockConnection":true,"blockTimeMS":%d}}`, 2*shortTimeout.Milliseconds())
	f.put("items", 1, "late")
	var changes []etl.Change
	for len(changes) == 0 {
		changes, _ = f.drain(feed)
	}
	if got := fmt.Sprint(history(changes)); got != "[late]" {
		t.Errorf("got %s", got)
	}
}
