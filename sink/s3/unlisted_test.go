package s3_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/s3"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func dataFiles(t *testing.T, dir string) (files []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".parquet") {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func TestMarkedTablesCostOneRequestAFile(t *testing.T) {
	b, source := newBucket(t, newFake()), memory.New()
	var requests atomic.Int64
	remote := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			isData := strings.HasSuffix(r.URL.Path, ".parquet") || strings.Contains(r.URL.Path, "/staged/") && r.ContentLength > 100
			if r.Method == http.MethodPut && isData {
				requests.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	}))
	cfg := etl.Config{Source: source, Transforms: []etl.Transform{{Transformer: transform.Func(items)}}, Sink: sinkFor("iceberg", remote), State: etltest.NewStore()}
	for i := range 60 {
		source.Put("Items", fmt.Sprint(i), map[string]int{"N": i})
	}
	runOnce(t, cfg)
	before := len(dataFiles(t, b.download()))
	requests.Store(0)
	source.Put("Items", "1", map[string]int{"N": 2})
	runOnce(t, cfg)
	if added := len(dataFiles(t, b.download())) - before; added == 0 || requests.Load() != int64(added) {
		t.Errorf("%d files took %d uploads and copies", added, requests.Load())
	}
	b.checkTidy()
}

// The task stops when a merge in the background has uploaded its file, which no commit will record.
func TestFileOfAnUnfinishedMergeIsDeleted(t *testing.T) {
	const documentBytes = 300_000
	b, source := newBucket(t, newFake()), memory.New()
	var merged atomic.Pointer[string]
	remote := s3.New(b.config(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength < 2*documentBytes {
				next.ServeHTTP(w, r)
				return
			}
			next.ServeHTTP(httptest.NewRecorder(), r)
			merged.Store(new(strings.TrimPrefix(r.URL.Path, "/"+b.name+"/"+prefix+"/")))
			<-r.Context().Done()
		})
	}))
	plain := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Plain", nil, etl.F("N", doc.Get("N").Value()))
		return nil
	})
	cfg := etl.Config{Source: source, Transforms: []etl.Transform{{Transformer: plain}}, Sink: sinkFor("iceberg", remote), State: etltest.NewStore()}
	random, noise := rand.NewChaCha8([32]byte{}), make([]byte, documentBytes)
	put := func(id string) {
		_, _ = random.Read(noise)
		source.Put("Items", id, map[string]string{"N": base64.StdEncoding.EncodeToString(noise)})
	}
	put("1")
	runOnce(t, cfg)
	put("2")
	runOnce(t, cfg)

	source.Put("Items", "3", map[string]string{"N": "small"})
	task, err := etl.NewTask(cfg)
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- task.Run(ctx) }()
	testenv.Eventually(t, "the merged file", func() bool { return merged.Load() != nil })
	stop()
	must(t, <-stopped)
	must(t, task.Close())
	if !slices.Contains(dataFiles(t, b.download()), *merged.Load()) {
		t.Fatalf("%s is not in the table's folder", *merged.Load())
	}

	cfg.Sink = sinkFor("iceberg", b.destination())
	runOnce(t, cfg)
	dir := b.download()
	if rows := visible(t, "iceberg", dir); len(rows) != 3 || slices.Contains(dataFiles(t, dir), *merged.Load()) {
		t.Errorf("there are %d rows, and the files %q", len(rows), dataFiles(t, dir))
	}
	b.checkTidy()
}
