//go:build integration

package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
)

func northwind(t *testing.T) *project {
	p := newProject(t, "")
	p.source, p.script = testenv.Shared(t, "northwind", "northwind.jsonl"), testenv.Shared(t, "bench", "lines.js")
	return p
}

func (p *project) query(sql string) string {
	p.t.Helper()
	table := "'" + p.path("lake/Sales/**/*.parquet") + "'"
	return testenv.DuckDB[struct{ Answer string }](p.t, strings.ReplaceAll(sql, "SALES", table))[0].Answer
}

const knownTotals = "2155 23 1265793.04"

func (p *project) checkTotals() {
	p.t.Helper()
	if got := p.query(`SELECT printf('%d %d %.2f', count(ItemGroup || Buyer), count(DISTINCT (year, month)), sum(Net)) Answer FROM SALES`); got != knownTotals {
		p.t.Errorf("DuckDB read %s, want %s", got, knownTotals)
	}
}

func TestNorthwind(t *testing.T) {
	for _, flags := range [][]string{{"--history"}, nil} {
		p := northwind(t)
		p.run(exitDone, flags...).prints("Sales: 2155 rows").warns()
		p.checkTotals()
		got := testenv.Python(t, `
import sys, pyarrow.dataset as ds
t = ds.dataset(sys.argv[1], partitioning="hive").to_table().to_pydict()
print(len(t["Net"]), len(set(zip(t["year"], t["month"]))), "%.2f" % sum(t["Net"]), end="")`, p.path("lake/Sales"))
		if string(got) != knownTotals {
			t.Errorf("pyarrow read %s, want %s", got, knownTotals)
		}
		files := parquettest.Files(t, p.to)
		if p.run(exitDone, flags...).prints("Nothing new."); !slices.Equal(parquettest.Files(t, p.to), files) {
			t.Error("a second run changed the files")
		}
	}
}

// checkDatabase runs the lines job, and renames the product that 38 lines are for.
func checkDatabase(t *testing.T, url string, afterTest, rename func()) {
	p := northwind(t)
	p.source, p.collection = url, "orders"
	o := invoke(t, exitDone, p.args("test")...).prints(`"Item":"Chai"`, "\nTable Sales\n")
	if rows := strings.Count(o.stdout, " Sales/"); rows != 2155 {
		t.Errorf("etl test printed %d rows", rows)
	}
	afterTest()
	p.run(exitDone).prints("Sales: 2155 rows")
	p.checkTotals()
	p.run(exitDone).prints("Nothing new.")
	rename()
	p.run(exitDone).prints("38 refreshed")
	p.checkTotals()
	if got := p.query(`SELECT string_agg(DISTINCT Item) || count(*) Answer FROM SALES WHERE ItemId = 'products/1-A'`); got != "Masala38" {
		t.Errorf("after the rename: %s", got)
	}

	a := newProject(t, `loadToT(noPartition(), {Name: load(this.P).Name, N: this.N});`)
	a.source, a.collection = url, "Units"
	flags := []string{"--aggregate", "Units=" + a.write("units.js",
		strings.Replace(unitsIndex, "({P: o.P, N: o.N})", "o.Lines.map(l => ({P: l.Product, N: l.Quantity}))", 1))}
	invoke(t, exitDone, a.args("test", flags...)...).prints(`{"Name":"Masala","N":828}`)
	a.run(exitDone, flags...).prints("T: 77 rows")
	contains(t, strings.Join(a.rows(), "\n"), []string{"N=828 Name=Masala"})
	a.run(exitDone, flags...).prints("Nothing new.")
}

func TestNorthwindFromPostgres(t *testing.T) {
	url := testenv.StartPostgres(t).NewDatabase(t)
	testenv.LoadNorthwindPostgres(t, url)
	checkDatabase(t, url, func() {
		if got := testenv.PSQL(t, url, `SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication`); strings.TrimSpace(got) != "" {
			t.Errorf("etl test left %s", got)
		}
	}, func() { testenv.PSQL(t, url, `UPDATE products SET "Name" = 'Masala' WHERE id = '1-A'`) })
}

func TestNorthwindFromMongo(t *testing.T) {
	server := testenv.StartMongo(t)
	server.LoadNorthwind(t, "northwind")
	checkDatabase(t, server.URL("northwind"), func() {}, func() {
		server.Command(t, "northwind", `{"update": "products", "updates": [{"q": {"_id": "1-A"}, "u": {"$set": {"Name": "Masala"}}}]}`)
	})
}

func TestNorthwindToMinIO(t *testing.T) {
	testenv.IsolateAWS(t, testenv.StartMinIO(t))
	cfg, err := config.LoadDefaultConfig(t.Context())
	must(t, err)
	client, bucket := s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle, o.DisableLogOutputChecksumValidationSkipped = true, true }), new("lake")
	p := northwind(t)
	p.to = "s3://lake/north/wind/"
	p.run(exitFailed, "--path-style").warns("lake")
	_, err = client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: bucket})
	must(t, err)
	p.run(exitDone, "--path-style").prints("23 files")
	p.run(exitDone, "--path-style").prints("Nothing new.")

	list, err := client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: bucket, Prefix: new("north/wind/Sales/")})
	must(t, err)
	for _, object := range list.Contents {
		got, err := client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: bucket, Key: object.Key})
		must(t, err)
		data, err := io.ReadAll(got.Body)
		must(t, err)
		must(t, got.Body.Close())
		name := strings.Replace(*object.Key, "north/wind", "lake", 1)
		must(t, os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
		p.write(name, string(data))
	}
	p.checkTotals()
}

func TestToSQS(t *testing.T) {
	testenv.IsolateAWS(t, testenv.StartMoto(t))
	p := newProject(t, `loadToOrders({N: this.N}, {Type: 'shop.order'});`)
	p.to = "sqs:"
	p.add("data/Orders.jsonl", `{"id":"a","N":1}`)
	p.run(exitDone).prints("Orders: 1 event")
	p.run(exitDone).prints("Nothing new.")

	cfg, err := config.LoadDefaultConfig(t.Context())
	must(t, err)
	client := sqs.NewFromConfig(cfg)
	queue, err := client.GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: new("Orders")})
	must(t, err)
	got, err := client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: queue.QueueUrl, MaxNumberOfMessages: 10})
	if must(t, err); len(got.Messages) != 1 {
		t.Fatalf("%d messages", len(got.Messages))
	}
	contains(t, *got.Messages[0].Body, []string{`"type":"shop.order"`, `"data":{"N":1}`})
}
