//go:build integration

package postgres_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform"
)

const (
	benchRows   = 1_000_000
	ordersTable = `CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, total numeric(10, 2), ordered_at timestamptz, note text)`
	addOrders   = `INSERT INTO orders SELECT i, i * 7919 %% 5000, (ARRAY['new', 'paid', 'shipped'])[i %% 3 + 1], i * 31 %% 100000 / 100.0,
		timestamptz '2024-01-01Z' + i * interval '17 seconds', md5(i::text) FROM generate_series(%d::bigint, %d) i`
)

type order struct {
	ID        int64     `json:"id"`
	Customer  int32     `json:"customer"`
	Status    string    `json:"status"`
	Total     float64   `json:"total"`
	OrderedAt time.Time `json:"ordered_at"`
	Note      string    `json:"note"`
}

// benchConfig copies every column of orders to a current Parquet table, with default settings.
func benchConfig(f *fixture) etl.Config {
	cfg := copyConfig(f.url, f.TempDir(), "orders")
	orders := transform.NewTable[order]("orders")
	cfg.BatchTime, cfg.Transforms[0].Transformer = 0, transform.Typed(func(_ context.Context, o *order, out *etl.Output) error {
		orders.Write(out, o)
		return nil
	})
	return cfg
}

// race times a peer and the task, one after the other, and reports the ratio.
type race struct{ peer, task time.Duration }

func (r *race) run(f *fixture, peer func(), cfg etl.Config) {
	start := time.Now()
	peer()
	middle := time.Now()
	stats := f.runOnce(cfg)
	r.peer, r.task = r.peer+middle.Sub(start), r.task+time.Since(middle)
	f.equal(stats.Rows, int64(benchRows))
	f.must(cfg.Source.(*postgres.Source).Drop(f.ctx))
}

func (r *race) report(b *testing.B, peer string) {
	b.ReportMetric(float64(r.task)/float64(b.N), "ns/op")
	b.ReportMetric(r.peer.Seconds()/float64(b.N), peer+"-s")
	b.ReportMetric(float64(r.task)/float64(r.peer), "x-"+peer)
}

// BenchmarkSnapshot compares a first run with a COPY whose output is thrown away.
func BenchmarkSnapshot(b *testing.B) {
	f := newFixture(b, testenv.StartPostgres(b))
	f.exec(ordersTable, fmt.Sprintf(addOrders, 1, benchRows), "VACUUM ANALYZE orders", "CHECKPOINT")
	var r race
	for b.Loop() {
		r.run(f, func() {
			conn, err := f.pool.Acquire(f.ctx)
			f.must(err)
			defer conn.Release()
			_, err = conn.Conn().PgConn().CopyTo(f.ctx, io.Discard, "COPY orders TO STDOUT")
			f.must(err)
		}, benchConfig(f))
	}
	r.report(b, "COPY")
}

// BenchmarkDrain compares a run through a backlog of inserts, in transactions of
// 100, with pg_recvlogical reading the same messages and throwing them away.
func BenchmarkDrain(b *testing.B) {
	server := testenv.StartPostgres(b, "autovacuum=off", "max_wal_size=4GB")
	var r race
	for b.Loop() {
		f := newFixture(b, server)
		f.exec(ordersTable)
		cfg := benchConfig(f)
		f.runOnce(cfg)
		publication := f.slot()
		f.exec("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
		for first := 1; first < benchRows; first += 100 {
			f.exec(fmt.Sprintf(addOrders, first, first+99))
		}
		end := f.text("SELECT pg_current_wal_flush_lsn()")
		r.run(f, func() {
			testenv.Run(b, exec.Command("pg_recvlogical", "--dbname", f.url, "--slot=peer", "--start", "--endpos", end, "--no-loop",
				"--fsync-interval=0", "--file", os.DevNull, "-o", "proto_version=1", "-o", "publication_names="+publication))
		}, cfg)
		testenv.Eventually(b, "the peer's slot to be free", func() bool { return f.source.Drop(f.ctx, "peer") == nil })
	}
	r.report(b, "pg_recvlogical")
}
