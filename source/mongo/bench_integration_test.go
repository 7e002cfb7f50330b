//go:build integration

package mongo_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/mongo"
	"github.com/etl/etl/transform"
)

var benchDocuments = flag.Int("documents", 1_000_000, "the size of BenchmarkSnapshot's collection")

// BenchmarkSnapshot times four readers of one collection, in turn: a bare cursor
// that decodes nothing; the same in order of _id, which any resumable snapshot
// needs; the feed alone; and a task that writes every field to a current Parquet
// table with default settings. It reports the last three as multiples of the first.
func BenchmarkSnapshot(b *testing.B) {
	type stored struct {
		Customer  int64
		Status    string
		Note      string
		Amount    float64
		Quantity  int32
		Paid      bool
		OrderedAt time.Time
	}
	cfg := mongo.Config{URL: testenv.StartMongo(b, "--oplogSize", "50").URL("bench")}
	items := connect(b, cfg.URL).Database("bench").Collection("items")
	random := rand.New(rand.NewPCG(1, 2))
	for left := *benchDocuments; left > 0; left -= 10_000 {
		docs := make([]stored, min(left, 10_000))
		for i := range docs {
			docs[i] = stored{
				random.Int64N(50_000), []string{"new", "packed", "shipped"}[random.IntN(3)], fmt.Sprintf("leave at door %d", random.IntN(1e6)),
				float64(random.IntN(100_000)) / 100, random.Int32N(60), random.IntN(2) == 0, time.UnixMilli(17e11 + random.Int64N(3e10)),
			}
		}
		_, err := items.InsertMany(b.Context(), docs)
		check(b, err)
	}

	shape := &etl.Shape{Table: "Items"}
	for _, name := range []string{"customer", "status", "note", "amount", "quantity", "paid", "orderedat"} {
		shape.Columns = append(shape.Columns, etl.Column{Name: name})
	}
	copyFields := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		row := out.Append(shape)
		for i, column := range shape.Columns {
			row.Values[i] = doc.Get(column.Name).Value()
		}
		return nil
	})
	var dir string
	bare := func(opts *options.FindOptionsBuilder) (count int) {
		cursor, err := items.Find(b.Context(), bson.M{}, opts)
		check(b, err)
		for cursor.Next(b.Context()) {
			count++
		}
		check(b, cursor.Err())
		return count
	}
	readers := [...]func() (count int){
		func() int { return bare(options.Find()) },
		func() int { return bare(options.Find().SetSort(bson.M{"_id": 1})) },
		func() (count int) {
			feed, err := mongo.New(cfg).Open(b.Context(), etl.Request{Env: etl.Env{State: etltest.NewStore()}})
			check(b, err)
			defer feed.Close()
			for batch := (etl.Batch{}); !batch.CaughtUp; {
				batch, err = feed.Next(b.Context())
				check(b, err)
				count += len(batch.Changes)
				if batch.Done != nil {
					batch.Done()
				}
			}
			return count
		},
		func() int {
			dir = b.TempDir()
			task := parquetTask(b, cfg, dir, 0, copyFields)
			stats, err := task.RunOnce(b.Context())
			check(b, err)
			check(b, task.Close())
			return int(stats.Documents)
		},
	}
	readers[0]() // warms the server's cache for all of them
	var seconds [len(readers)]float64
	for b.Loop() {
		for i, read := range readers {
			start := time.Now()
			if count := read(); count != *benchDocuments {
				b.Fatalf("reader %d got %d documents", i, count)
			}
			seconds[i] += time.Since(start).Seconds()
		}
	}
	rows := testenv.DuckDB[struct{ N int }](b, "SELECT count(DISTINCT _id) AS n FROM '"+filepath.Join(dir, "lake", "Items", "**", "*.parquet")+"'")
	if rows[0].N != *benchDocuments {
		b.Fatalf("the table has %d documents", rows[0].N)
	}
	b.ReportMetric(seconds[0]/float64(b.N), "cursor-s")
	b.ReportMetric(seconds[1]/seconds[0], "ordered/cursor")
	b.ReportMetric(seconds[2]/seconds[0], "feed/cursor")
	b.ReportMetric(seconds[3]/seconds[0], "parquet/cursor")
}
