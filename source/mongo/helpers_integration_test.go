//go:build integration

package mongo_test

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	driver "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
	"github.com/etl/etl/transform"
)

func connect(t testing.TB, url string, opts ...*options.ClientOptions) *driver.Client {
	t.Helper()
	client, err := driver.Connect(append(opts, options.Client().ApplyURI(url))...)
	check(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client
}

// fixture is a new database, and a task's state and output, which outlast each run.
type fixture struct {
	*testing.T
	server *testenv.Mongo
	db     *driver.Database
	mongo  mongo.Config
	task   etl.Config
	sink   *etltest.Sink
}

// copyV writes a document's field "v" or, if it has a field "ref", that of the document which it names.
func copyV(ctx context.Context, doc *etl.Document, out *etl.Output) (err error) {
	if ref := doc.Get("ref"); ref.Exists() {
		if doc, err = out.Load(ctx, ref.Text()); doc == nil {
			doc = new(etl.Document)
		}
	}
	out.Write("T", nil, etl.F("v", doc.Get("v").Value()))
	return err
}

func newFixture(t *testing.T, server *testenv.Mongo, collections ...string) *fixture {
	name, sink := "db"+rand.Text()[:8], &etltest.Sink{Mirror: true}
	return &fixture{
		T: t, server: server, db: connect(t, server.URL(name)).Database(name), sink: sink,
		mongo: mongo.Config{URL: server.URL(name)},
		task: etl.Config{
			Transforms: []etl.Transform{{Collections: collections, Transformer: transform.Func(copyV)}},
			Sink:       sink, State: etltest.NewStore(), BatchTime: 20 * time.Millisecond, Retry: etl.Retry{Attempts: 1},
		},
	}
}

func (f *fixture) put(collection string, id, v any, more ...bson.E) {
	f.Helper()
	doc := append(bson.D{{Key: "_id", Value: id}, {Key: "v", Value: v}}, more...)
	_, err := f.db.Collection(collection).ReplaceOne(f.Context(), bson.M{"_id": id}, doc, options.Replace().SetUpsert(true))
	check(f, err)
}

func (f *fixture) refer(id any, ref string) {
	f.Helper()
	f.put("orders", id, nil, bson.E{Key: "ref", Value: ref})
}

func (f *fixture) set(collection string, id, v any) {
	f.Helper()
	_, err := f.db.Collection(collection).UpdateOne(f.Context(), bson.M{"_id": id}, bson.M{"$set": bson.M{"v": v}}, options.UpdateOne().SetUpsert(true))
	check(f, err)
}

func (f *fixture) remove(collection string, id any) {
	f.Helper()
	_, err := f.db.Collection(collection).DeleteOne(f.Context(), bson.M{"_id": id})
	check(f, err)
}

func (f *fixture) command(text string) {
	f.Helper()
	f.server.Command(f, f.db.Name(), text)
}

func (f *fixture) rename(from, to string) {
	f.Helper()
	f.server.Command(f, "admin", `{"renameCollection":"`+f.db.Name()+"."+from+`","to":"`+f.db.Name()+"."+to+`","dropTarget":true}`)
}

func (f *fixture) newTask() *etl.Task {
	f.Helper()
	cfg := f.task
	cfg.Source = mongo.New(f.mongo)
	task, err := etl.NewTask(cfg)
	check(f, err)
	f.Cleanup(func() { _ = task.Close() })
	return task
}

func (f *fixture) runOnce() error {
	task := f.newTask()
	_, err := task.RunOnce(f.Context())
	return errors.Join(err, task.Close())
}

// follow runs a task until stop is called.
func (f *fixture) follow() (stop func()) {
	task, done := f.newTask(), make(chan error, 1)
	ctx, cancel := context.WithCancel(f.Context())
	go func() { done <- task.Run(ctx) }()
	return func() {
		f.Helper()
		cancel()
		check(f, errors.Join(<-done, task.Close()))
	}
}

// table is the output's value of v for each id.
type table = map[string]string

func (f *fixture) table() table {
	all := table{}
	for _, row := range f.sink.Results().Current().Rows("T") {
		all[row.ID] = row.Get("v").String()
	}
	return all
}

func (f *fixture) expect(want table) {
	f.Helper()
	check(f, f.runOnce())
	if got := f.table(); !maps.Equal(got, want) {
		f.Fatalf("the table is\n%.100q, want\n%.100q", got, want)
	}
}

func (f *fixture) await(want table) {
	f.Helper()
	testenv.Eventually(f, "the table to equal the database", func() bool { return maps.Equal(f.table(), want) })
}

// open returns a feed with state of its own.
func (f *fixture) open(req etl.Request) etl.Feed {
	f.Helper()
	req.State = etltest.NewStore()
	feed, err := mongo.New(f.mongo).Open(f.Context(), req)
	check(f, err)
	f.Cleanup(func() { _ = feed.Close() })
	return feed
}

// drain reads to the first CaughtUp, and returns the changes and the last position.
func (f *fixture) drain(feed etl.Feed) (changes []etl.Change, last etl.Position) {
	f.Helper()
	for {
		b, err := feed.Next(f.Context())
		check(f, err)
		if changes = append(changes, b.Changes...); b.Position != nil {
			last = b.Position
		}
		if b.CaughtUp {
			return changes, last
		}
	}
}

func (f *fixture) transaction(write func(ctx context.Context)) {
	f.Helper()
	check(f, f.db.Client().UseSession(f.Context(), func(ctx context.Context) error {
		session := driver.SessionFromContext(ctx)
		check(f, session.StartTransaction())
		write(ctx)
		return session.CommitTransaction(ctx)
	}))
}
