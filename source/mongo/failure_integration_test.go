//go:build integration

package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/mongo"
	"github.com/etl/etl/transform"
)

// rollOplog writes to another database until the oplog holds nothing from before the call. It calls between as it goes.
func (f *fixture) rollOplog(between func()) {
	client := f.db.Client()
	edge := func(direction int) bson.Timestamp {
		var entry struct{ TS bson.Timestamp }
		// Truncation can overtake the read, and then the next one will do.
		_ = client.Database("local").Collection("oplog.rs").FindOne(f.Context(), bson.M{}, options.FindOne().SetSort(bson.M{"$natural": direction})).Decode(&entry)
		return entry.TS
	}
	newest := edge(-1)
	testenv.Eventually(f, "the oplog to roll", func() bool {
		_, err := client.Database("noise").Collection("noise").InsertOne(f.Context(), bson.M{"pad": strings.Repeat("x", 64<<10)})
		check(f, err)
		between()
		return edge(1).After(newest)
	})
}

func TestShortHistory(t *testing.T) {
	server := testenv.StartMongo(t, "--oplogSize", "1", "--syncdelay", "1", "--setParameter", "minSnapshotHistoryWindowInSeconds=0")

	t.Run("QuietCollectionKeepsItsTokenFresh", func(t *testing.T) {
		f := newFixture(t, server, "items")
		stop := f.follow()
		f.put("items", 1, 1)
		f.await(table{"items/1": "1"})
		f.rollOplog(func() { time.Sleep(100 * time.Millisecond) })
		stop()
		f.put("items", 2, 2)
		f.expect(table{"items/1": "1", "items/2": "2"})
	})

	t.Run("ExpiredHistoryIsTypedAndResetRecovers", func(t *testing.T) {
		f := newFixture(t, server, "items")
		f.task.Retry.Attempts = 0
		f.put("items", 1, 1)
		f.put("items", 2, 1)
		f.expect(table{"items/1": "1", "items/2": "1"})
		f.remove("items", 1)
		f.set("items", 2, 2)
		f.put("items", 3, 1)
		f.rollOplog(func() {})
		for range 2 {
			if err := f.runOnce(); !errors.Is(err, etl.ErrHistoryLost) {
				t.Fatalf("got %v, want ErrHistoryLost", err)
			}
		}
		f.reset()
		f.expect(table{"items/2": "2", "items/3": "1"})
	})

	t.Run("ListingOutlastsItsSnapshot", func(t *testing.T) {
		f := newFixture(t, server)
		f.put("items", 1, "old")
		_, at := f.drain(f.open(etl.Request{}))
		f.put("items", 1, "new")
		testenv.Eventually(t, "a rescan to read past the expired snapshot", func() bool {
			f.put("other", 1, time.Now())
			changes, _ := f.drain(f.open(etl.Request{Rescan: true, Until: at, Collections: []string{"items"}}))
			return fmt.Sprint(history(changes)) == "[new]"
		})
	})

	t.Run("StateFromAnotherReplicaSet", func(t *testing.T) {
		f := newFixture(t, server)
		f.expect(table{})
		f.mongo.URL = testenv.StartMongo(t).URL(f.db.Name())
		if err := f.runOnce(); !errors.Is(err, etl.ErrHistoryLost) {
			t.Errorf("got %v, want ErrHistoryLost", err)
		}
	})
}

func TestStandaloneServerGetsTheFix(t *testing.T) {
	f := newFixture(t, testenv.StartStandaloneMongo(t))
	for _, err := range []error{mongo.New(f.mongo).Ping(t.Context()), f.runOnce()} {
		if !etl.IsPermanent(err) || !strings.Contains(err.Error(), "--replSet") {
			t.Errorf("got %v", err)
		}
	}
}

func TestRights(t *testing.T) {
	f := startWithReader(t)
	f.task.Transforms[0].Collections = []string{"orders"}
	server := f.server
	url := func(login, path string) string { return "mongodb://" + login + "@" + server.Address + "/" + path }
	f.put("products", 1, "tea")
	f.refer(1, "products/1")

	for url, want := range map[string]error{
		url("reader:hunter2", "shop"):                 nil,
		url("reader:hunter22", "shop"):                etl.ErrDenied,
		url("reader:hunter2", "bank?authSource=shop"): etl.ErrDenied,
		url("root:hunter2", "shpo?authSource=admin"):  etl.ErrNotFound,
		server.URL("shop"):                            etl.ErrDenied,
	} {
		if err := mongo.New(mongo.Config{URL: url}).Ping(t.Context()); !errors.Is(err, want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("Ping of %s gave %v, want %v and no password", url, err, want)
		}
	}

	// The role read is enough for all but an outbox.
	f.expect(table{"orders/1": "tea"})
	f.set("products", 1, "coffee")
	f.expect(table{"orders/1": "coffee"})
	feed := f.open(etl.Request{})
	changes, _ := f.drain(feed)
	if err := feed.(etl.Deleter).Delete(t.Context(), []etl.Document{changes[0].Document}); !errors.Is(err, etl.ErrDenied) {
		t.Errorf("Delete gave %v, want ErrDenied", err)
	}
}

func parquetTask(t testing.TB, cfg mongo.Config, dir string, batchSize int, fn transform.Func) *etl.Task {
	task, err := etl.NewTask(etl.Config{
		Source:     mongo.New(cfg),
		Transforms: []etl.Transform{{Collections: []string{"items"}, Transformer: fn}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))}}),
		StateDir:   filepath.Join(dir, "state"),
		BatchSize:  batchSize,
		BatchTime:  time.Duration(batchSize) * time.Millisecond / 10,
	})
	check(t, err)
	t.Cleanup(func() { _ = task.Close() })
	return task
}

// TestConvergesThroughKills runs itself as the process to kill.
func TestConvergesThroughKills(t *testing.T) {
	if url := os.Getenv("ETL_TEST_MONGO_URL"); url != "" {
		slowly := func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
			time.Sleep(100 * time.Microsecond) // so that kills fall inside the snapshot
			return copyV(ctx, doc, out)
		}
		t.Fatal(parquetTask(t, mongo.Config{URL: url, BatchSize: 50}, os.Getenv("ETL_TEST_DIR"), 200, slowly).Run(t.Context()))
	}
	const count = 4000
	server, dir := testenv.StartMongo(t), t.TempDir()
	f := newFixture(t, server)
	items := f.db.Collection("items")
	id := func(n int) any { return []any{n, fmt.Sprint("k", n), bson.ObjectID{byte(n), byte(n >> 8)}}[n%3] }
	var docs []bson.M
	for n := range count {
		docs = append(docs, bson.M{"_id": id(n), "v": "first"})
	}
	_, err := items.InsertMany(t.Context(), docs)
	check(t, err)

	// Writes fail while the server is down. Whatever became of them, the database is the truth.
	writing, stopWriting := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for seed := range uint64(3) {
		writers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, 0)); writing.Err() == nil; time.Sleep(2 * time.Millisecond) {
				filter, v := bson.M{"_id": id(random.IntN(count + 500))}, bson.M{"v": fmt.Sprint("v", random.Int())}
				switch random.IntN(3) {
				case 0:
					_, _ = items.DeleteOne(t.Context(), filter)
				case 1:
					_, _ = items.ReplaceOne(t.Context(), filter, v, options.Replace().SetUpsert(true))
				default:
					_, _ = items.UpdateOne(t.Context(), filter, bson.M{"$set": v}, options.UpdateOne().SetUpsert(true))
				}
			}
		})
	}
	defer writers.Wait()
	defer stopWriting()

	// progress changes with each commit.
	progress := func() string {
		files, _ := filepath.Glob(filepath.Join(dir, "lake", "T", "*.parquet"))
		for i, file := range files {
			if info, err := os.Stat(file); err == nil {
				files[i] += info.ModTime().String()
			}
		}
		return fmt.Sprint(files)
	}
	awaitCommit := func() {
		before := progress()
		testenv.Eventually(t, "a commit", func() bool { return progress() != before })
	}
	random := rand.New(rand.NewPCG(9, 9))
	for round := range 25 {
		child := exec.Command(os.Args[0], "-test.run=^TestConvergesThroughKills$")
		child.Env, child.Stdout = append(os.Environ(), "ETL_TEST_MONGO_URL="+f.mongo.URL, "ETL_TEST_DIR="+dir), os.Stdout
		testenv.Start(t, child)
		awaitCommit()
		if round == 2 || round == 22 {
			server.Kill(t)
			server.Start(t)
			awaitCommit() // by the same process, which has reconnected
		}
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		check(t, child.Process.Kill())
		if err := child.Wait(); child.ProcessState.Exited() {
			t.Fatalf("the task ended by itself: %v", err)
		}
	}
	stopWriting()
	writers.Wait()
	_, err = parquetTask(t, f.mongo, dir, 0, copyV).RunOnce(t.Context())
	check(t, err)

	var truth []struct {
		ID any `bson:"_id"`
		V  string
	}
	cursor, err := items.Find(t.Context(), bson.M{})
	check(t, err)
	check(t, cursor.All(t.Context(), &truth))
	want, got := table{}, table{}
	for _, doc := range truth {
		want[idOf(t, "items", doc.ID)] = doc.V
	}
	rows := testenv.DuckDB[struct{ ID, V string }](t, "SELECT _id AS id, v FROM '"+filepath.Join(dir, "lake", "T", "**", "*.parquet")+"'")
	for _, row := range rows {
		got[row.ID] = row.V
	}
	if len(rows) != len(want) || !maps.Equal(got, want) {
		maps.DeleteFunc(got, func(id, v string) bool { return want[id] == v })
		t.Errorf("%d rows for %d documents, and these are wrong: %v", len(rows), len(want), got)
	}
}
