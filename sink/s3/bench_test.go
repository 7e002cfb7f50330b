//go:build integration

package s3_test

import (
	"net/http"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
)

// BenchmarkLinesAgainstDisk runs the lines job to a folder and to a bucket whose
// requests take 10 ms longer. The server runs in this process and its work is
// not taken out, so the ratio errs against S3.
func BenchmarkLinesAgainstDisk(b *testing.B) {
	data := b.TempDir()
	testenv.Run(b, exec.Command("python3", testenv.Shared(b, "bench", "orders.py"), data))
	var spent [2]time.Duration
	for b.Loop() {
		remote := newBucket(b, newFake()).config(func(next http.Handler) http.Handler { return amazontest.Delay(10*time.Millisecond, next) })
		remote.PartSize = 0
		var rows [2]int64
		for i, to := range []parquet.Destination{parquet.Dir(b.TempDir()), s3.New(remote)} {
			job := linesJob(b, data, sinkFor("current", to))
			runtime.GC()
			start := time.Now()
			rows[i] = runOnce(b, job).Rows
			spent[i] += time.Since(start)
		}
		if rows[0] == 0 || rows[0] != rows[1] {
			b.Fatalf("rows: %v", rows)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spent[0].Seconds()/float64(b.N), "disk-s")
	b.ReportMetric(spent[1].Seconds()/spent[0].Seconds(), "x-disk")
}
