package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/jackc/pgx/v5"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform"
)

// paymentsTable leaves room in each block, so that an update need not touch the index.
// "tick" is the number of the transaction that last updated the row.
const paymentsTable = `
CREATE TABLE payments (id bigint, account int NOT NULL, amount numeric(12, 2) NOT NULL, status text NOT NULL,
	reference uuid NOT NULL, due date, paid_at timestamptz NOT NULL, note text, tick int NOT NULL) WITH (fillfactor = 90);
INSERT INTO payments
SELECT i, random() * 50000, (random() * 500000)::int * 0.01, (ARRAY['open', 'paid', 'void'])[1 + i %% 3], md5(i::text)::uuid,
	DATE '2025-01-01' + i %% 700, to_timestamp(1735689600 + i * 7.0::float8), CASE WHEN i %% 4 > 0 THEN 'invoice ' || (random() * 1e6)::int || ' for the month' END, 0
FROM (SELECT generate_series(1, %d) i) numbers;
ALTER TABLE payments ADD PRIMARY KEY (id);
ANALYZE payments;`

const (
	bucket = "lake"
	// tickLength is the time between two transactions. One statement makes all the updates of each, which keeps the load cheap.
	tickLength = 50 * time.Millisecond
	// prompt is how soon an update should be visible.
	prompt = 3 * time.Second
)

// liveTable mirrors a table under random updates to Iceberg on MinIO. The task runs in
// this process, which otherwise does next to nothing, so the process's memory is the task's.
func liveTable(r *rig, flags *flag.FlagSet, args []string) {
	rows := flags.Int("rows", 5_000_000, "the rows of the table")
	rate := flags.Int("rate", 2000, "updates a second")
	duration := flags.Duration("duration", 10*time.Minute, "how long the updates go on")
	interval := flags.Duration("interval", time.Minute, "the time between two lines of the report")
	r.must(flags.Parse(args))

	url := r.startDatabase()
	testenv.PSQL(r, url, fmt.Sprintf(paymentsTable, *rows))
	endpoint, lake := r.startBucket()
	seen := new(visibility)
	began := time.Now()
	task, stop := r.follow(etl.Config{
		Source:     postgres.New(postgres.Config{URL: url}),
		Transforms: []etl.Transform{{Transformer: transform.Copy{}}},
		Sink:       seen.watch(iceberg.New(iceberg.Config{To: []parquet.Destination{lake}})),
	})
	fmt.Printf("live: the first load of %d rows took %.1f s\n", *rows, time.Since(began).Seconds())

	ctx, cancel := context.WithTimeout(context.Background(), *duration)
	defer cancel()
	updated := make(chan error, 1)
	go func() { updated <- updateAtRandom(ctx, url, *rows, *rate, seen) }()
	r.reportUntil(ctx, *interval, task, lake, seen)
	r.must(<-updated)
	testenv.Eventually(r, "the last updates to be visible", func() bool { return seen.waiting() == 0 })
	stop()

	all := seen.since(0)
	fmt.Printf("live: %d updates, %.0f a second; %.2f%% were visible within %s; 99th percentile %.2f s, most %.2f s; peak memory %d MiB\n",
		all.updates(), float64(all.updates())/duration.Seconds(), 100*all.shareWithin(prompt), prompt,
		all.percentile(0.99).Seconds(), all.percentile(1).Seconds(), r.memoryMiB("VmHWM"))
	r.checkPayments(url, endpoint, r.metadataPath(lake))
	fmt.Println("live: the table equals the database")
}

func (r *rig) startBucket() (endpoint string, lake *s3.Destination) {
	endpoint = testenv.StartMinIO(r)
	testenv.IsolateAWS(r, endpoint)
	client := awss3.New(awss3.Options{
		Region: "us-east-1", BaseEndpoint: &endpoint, UsePathStyle: true, Credentials: s3.StaticKeys(testenv.AWSKey, testenv.AWSSecret, ""),
	})
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err := client.CreateBucket(ctx, &awss3.CreateBucketInput{Bucket: aws.String(bucket)})
	r.must(err)
	return endpoint, s3.New(s3.Config{Bucket: bucket, Client: client})
}

// updateAtRandom commits a transaction at each tick until ctx ends. If it falls behind, it catches up.
func updateAtRandom(ctx context.Context, url string, rows, rate int, seen *visibility) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	// A statement that is cut short may have committed or not.
	whole := context.WithoutCancel(ctx)
	defer conn.Close(whole)
	random := rand.New(rand.NewPCG(1, 2))
	ids := make([]int64, max(rate/int(time.Second/tickLength), 1))
	start := time.Now()
	for tick := 1; ctx.Err() == nil; tick++ {
		for i := range ids {
			ids[i] = 1 + random.Int64N(int64(rows))
		}
		seen.send(len(ids))
		if _, err := conn.Exec(whole, "UPDATE payments SET amount = amount + 0.01, paid_at = now(), tick = $1 WHERE id = ANY ($2)", tick, ids); err != nil {
			return err
		}
		time.Sleep(time.Until(start.Add(time.Duration(tick) * tickLength)))
	}
	return nil
}

// reportUntil prints a line for each interval. "lag" is the age of the oldest update that is not visible at its end.
func (r *rig) reportUntil(ctx context.Context, interval time.Duration, task *etl.Task, lake *s3.Destination, seen *visibility) {
	fmt.Printf("%8s %8s %8s %7s %7s %7s %8s %7s %10s %12s %8s %10s\n",
		"time", "updates", "in 3 s", "p99 s", "lag s", "WAL kB", "commits", "MiB", "data files", "delete files", "objects", "stored MB")
	start, reported, commits := time.Now(), 0, task.Stats().Commits
	for elapsed := interval; ctx.Err() == nil; elapsed += interval {
		select {
		case <-time.After(time.Until(start.Add(elapsed))):
		case <-ctx.Done():
		}
		at, latest, lag, memory := time.Since(start), seen.since(reported), seen.waiting(), r.memoryMiB("VmRSS")
		status, err := task.Status(context.Background())
		r.must(err)
		data, deletes := r.currentFiles(lake)
		var objects, size int64
		for file, err := range lake.List(context.Background(), "payments") {
			r.must(err)
			objects, size = objects+1, size+file.Size
		}
		fmt.Printf("%8s %8d %7.2f%% %7.2f %7.2f %7d %8d %7d %10s %12s %8d %10d\n",
			at.Round(time.Second), latest.updates(), 100*latest.shareWithin(prompt), latest.percentile(0.99).Seconds(), lag.Seconds(),
			status.Lag.Bytes/1000, status.Stats.Commits-commits, memory, data, deletes, objects, size/1e6)
		reported, commits = reported+len(latest), status.Stats.Commits
	}
}

// memoryMiB reads one of Linux's figures for this process.
func (r *rig) memoryMiB(name string) int {
	status, err := os.ReadFile("/proc/self/status")
	r.must(err)
	kiB, err := strconv.Atoi(string(regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(status)[1]))
	r.must(err)
	return kiB >> 10
}

func (r *rig) metadataPath(lake *s3.Destination) string {
	version, err := lake.Read(context.Background(), "payments/metadata/version-hint.text")
	r.must(err)
	return "payments/metadata/v" + strings.TrimSpace(string(version)) + ".metadata.json"
}

// currentFiles counts the files that a reader of the table must open.
func (r *rig) currentFiles(lake *s3.Destination) (data, deletes string) {
	text, err := lake.Read(context.Background(), r.metadataPath(lake))
	r.must(err)
	var metadata struct {
		Current   int64 `json:"current-snapshot-id"`
		Snapshots []struct {
			ID      int64 `json:"snapshot-id"`
			Summary map[string]string
		}
	}
	r.must(json.Unmarshal(text, &metadata))
	for _, s := range metadata.Snapshots {
		if s.ID == metadata.Current {
			data, deletes = s.Summary["total-data-files"], s.Summary["total-delete-files"]
		}
	}
	return data, deletes
}

// checkPayments has pyiceberg compare every value of the table with a dump of the database.
func (r *rig) checkPayments(url, endpoint, metadata string) {
	dump := filepath.Join(r.TempDir(), "payments.csv")
	testenv.PSQL(r, url, "SET TimeZone = UTC;\n\\copy payments TO '"+dump+"' CSV HEADER")
	parquettest.Python(r, `
import pyarrow.csv
from pyiceberg.table import StaticTable
dump, metadata, endpoint, key, secret = args
got = StaticTable.from_metadata(metadata, {
    "s3.endpoint": endpoint, "s3.region": "us-east-1", "s3.access-key-id": key, "s3.secret-access-key": secret}).scan().to_arrow()
want = pyarrow.csv.read_csv(dump, convert_options=pyarrow.csv.ConvertOptions(column_types=got.schema, strings_can_be_null=True))
assert got.num_rows == want.num_rows, f"the table has {got.num_rows} rows, and the database {want.num_rows}"
got, want = got.sort_by("id"), want.sort_by("id")
for name in want.column_names:
    assert got[name].equals(want[name]), f"column {name} differs from the database"
`, dump, "s3://"+bucket+"/"+metadata, endpoint, testenv.AWSKey, testenv.AWSSecret)
}
