//go:build integration

package s3_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
)

// BenchmarkCommit does what a commit to a table with deletes asks of a destination: many small files in 24 folders.
func BenchmarkCommit(b *testing.B) {
	endpoint := testenv.StartMinIO(b)
	testenv.IsolateAWS(b, endpoint)
	minio := s3.New(s3.Config{Bucket: attach(b, nil, endpoint).name, Endpoint: endpoint, PathStyle: true})
	defer minio.CloseIdleConnections()
	for name, to := range map[string]parquet.Destination{"dir": parquet.Dir(b.TempDir()), "minio": minio} {
		for _, count := range []int{50, 150} {
			b.Run(fmt.Sprintf("%s/%d", name, count), func(b *testing.B) { benchmarkCommit(b, to, count) })
		}
	}
}

func benchmarkCommit(b *testing.B, to parquet.Destination, count int) {
	content := io.NewSectionReader(strings.NewReader(strings.Repeat("x", 8000)), 0, 8000)
	for b.Loop() {
		start := time.Now()
		files := make([]parquet.Upload, count)
		for i := range files {
			files[i] = parquet.Upload{Path: fmt.Sprintf("T/k=%d/%d-%d.parquet", i%24, start.UnixNano(), i), Content: content}
		}
		if direct, ok := to.(parquet.DirectWriter); ok {
			must(b, direct.WriteAll(b.Context(), owner, files))
			continue
		}
		staged, err := to.(parquet.Streamer).StageAll(b.Context(), owner, files)
		must(b, err)
		must(b, to.Publish(b.Context(), staged, nil))
	}
}
