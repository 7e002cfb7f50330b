package s3_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/parquettest/icebergtest"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

var modes = []string{"current", "history", "delta"}

func sinkFor(mode string, to ...parquet.Destination) etl.Sink {
	if mode == "iceberg" {
		return iceberg.New(iceberg.Config{To: to})
	}
	return parquet.New(parquet.Config{To: to, History: mode == "history", Delta: mode == "delta"})
}

// download copies the bucket to a folder, without the destination's help.
func (b *bucket) download() string {
	b.t.Helper()
	dir := b.t.TempDir()
	for _, key := range b.keys() {
		object, err := b.client.GetObject(b.t.Context(), &awss3.GetObjectInput{Bucket: &b.name, Key: new(prefix + "/" + key)})
		must(b.t, err)
		data, err := io.ReadAll(object.Body)
		must(b.t, err)
		must(b.t, object.Body.Close())
		must(b.t, os.MkdirAll(filepath.Dir(filepath.Join(dir, key)), 0o700))
		must(b.t, os.WriteFile(filepath.Join(dir, key), data, 0o600))
	}
	return dir
}

// visible returns the rows that a reader sees in a folder: in a Delta table, those of the files that its log lists.
func visible(t testing.TB, mode, dir string) []parquettest.Row {
	t.Helper()
	if mode == "iceberg" {
		files := func(path string) []byte {
			data, _ := os.ReadFile(filepath.Join(dir, path))
			return data
		}
		return append(icebergtest.Rows(t, files, "Items"), icebergtest.Rows(t, files, "Plain")...)
	}
	rows := parquettest.Read(t, dir)
	if mode != "delta" {
		return rows
	}
	logs, err := filepath.Glob(filepath.Join(dir, "*", "_delta_log", "*.json"))
	must(t, err)
	live := map[string]bool{}
	for _, log := range logs {
		text, err := os.ReadFile(log)
		must(t, err)
		for line := range strings.Lines(string(text)) {
			var action struct{ Add, Remove struct{ Path string } }
			must(t, json.Unmarshal([]byte(line), &action))
			path, err := url.PathUnescape(action.Add.Path + action.Remove.Path)
			must(t, err)
			live[filepath.Base(filepath.Dir(filepath.Dir(log)))+"/"+path] = action.Add.Path != ""
		}
	}
	return slices.DeleteFunc(rows, func(row parquettest.Row) bool { return !live[row.File] })
}

func runOnce(t testing.TB, cfg etl.Config) etl.Stats {
	t.Helper()
	task, err := etl.NewTask(cfg)
	must(t, err)
	defer task.Close()
	stats, err := task.RunOnce(t.Context())
	must(t, err)
	return stats
}

func TestConformance(t *testing.T) { testConformance(t, newFake) }

func testConformance(t *testing.T, server func() http.Handler) {
	testenv.IsolateAWS(t, amazontest.Serve(t, http.NotFoundHandler()))
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			etltest.TestSink(t, func(t *testing.T) etltest.SinkHarness {
				handler := server()
				b := attach(t, handler, amazontest.Serve(t, handler))
				cfg := b.config(nil)
				h := etltest.SinkHarness{Delivery: etltest.Mirror, New: func() etl.Sink { return sinkFor(mode, s3.New(cfg)) }}
				if mode == "history" {
					h.Delivery = etltest.ExactlyOnce
				}
				h.Read = func() (values []string) {
					for _, row := range visible(t, mode, b.download()) {
						if !row.Values["_deleted"].Bool() {
							values = append(values, row.Values["value"].Text())
						}
					}
					return values
				}
				return h
			})
		})
	}
}

// items writes each document's N to two tables, one of them partitioned.
func items(_ context.Context, doc *etl.Document, out *etl.Output) error {
	n, _ := doc.Get("N").Int()
	out.Write("Items", []etl.Field{etl.F("group", etl.String(fmt.Sprint("a/", n%3)))}, etl.F("N", doc.Get("N").Value()))
	out.Write("Plain", nil, etl.F("N", doc.Get("N").Value()))
	return nil
}

func TestOneDestinationDown(t *testing.T) {
	for name, fails := range map[string]func(*http.Request) bool{
		"stage": func(r *http.Request) bool {
			return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/staged/")
		},
		"publish": func(r *http.Request) bool { return r.Header.Get("X-Amz-Copy-Source") != "" },
	} {
		t.Run(name, func(t *testing.T) {
			healthy, ailing, local := newBucket(t, newFake()), newBucket(t, newFake()), t.TempDir()
			var refusals atomic.Int64
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			down := ailing.config(func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if !fails(r) {
						next.ServeHTTP(w, r)
						return
					}
					if refusals.Add(1) == 12 {
						giveUp()
					}
					amazontest.Fail(w, r, http.StatusServiceUnavailable, "ServiceUnavailable", "down")
				})
			})
			source := memory.New()
			for i := range 30 {
				source.Put("Items", fmt.Sprint(i), fmt.Sprintf(`{"N":%d}`, i))
			}
			cfg := etl.Config{
				Source: source, Transforms: []etl.Transform{{Transformer: transform.Func(items)}}, State: etltest.NewStore(),
				Sink: sinkFor("history", healthy.destination(), parquet.Dir(local), s3.New(down)), StopTimeout: time.Millisecond,
			}
			task, err := etl.NewTask(cfg)
			must(t, err)
			if _, err := task.RunOnce(ctx); err == nil {
				t.Error("the run succeeded with a destination down")
			}
			must(t, task.Close())
			if early := visible(t, "history", healthy.download()); name == "stage" && len(early) > 0 {
				t.Errorf("%d rows were committed with a destination down", len(early))
			}

			source.Put("Items", "30", `{"N":30}`)
			cfg.Sink = sinkFor("history", healthy.destination(), parquet.Dir(local), ailing.destination())
			runOnce(t, cfg)
			want := parquettest.Lines(parquettest.Read(t, local))
			for _, b := range []*bucket{healthy, ailing} {
				if got := parquettest.Lines(parquettest.Read(t, b.download())); len(got) != 2*31 || !slices.Equal(got, want) {
					t.Errorf("got %d rows, and %d on disk, want 62", len(got), len(want))
				}
				b.checkTidy()
			}
		})
	}
}

func TestPathTooLongForAKeyIsADeadLetter(t *testing.T) {
	b, source := newBucket(t, newFake()), memory.New()
	source.Put("Items", "long", map[string]string{"Key": strings.Repeat("x", 200)})
	source.Put("Items", "short", map[string]string{"Key": "x"})
	deep := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		key := doc.Get("Key").Value()
		out.Write("Items", []etl.Field{etl.F("a", key), etl.F("b", key), etl.F("c", key), etl.F("d", key)}, etl.F("N", etl.Int(1)))
		return nil
	})
	cfg := b.config(nil)
	cfg.Prefix = strings.Repeat("p", 250)
	task, err := etl.NewTask(etl.Config{
		Source: source, Transforms: []etl.Transform{{Transformer: deep}}, Sink: sinkFor("current", s3.New(cfg)), State: etltest.NewStore(),
	})
	must(t, err)
	defer task.Close()
	if stats, err := task.RunOnce(t.Context()); stats.DeadLetters != 1 || stats.Rows != 1 {
		t.Errorf("%d dead letters and %d rows: %v", stats.DeadLetters, stats.Rows, err)
	}
}

func TestAPartitionValueThatXMLForbids(t *testing.T) {
	byKey := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Items", []etl.Field{etl.F("key", etl.String("a\uffffb"))}, etl.F("N", doc.Get("N").Value()))
		return nil
	})
	for _, mode := range modes {
		b, source, state := newBucket(t, newFake()), memory.New(), etltest.NewStore()
		for i := range 3 {
			source.Put("Items", fmt.Sprint(i), map[string]int{"N": i})
			runOnce(t, etl.Config{Source: source, Transforms: []etl.Transform{{Transformer: byKey}}, Sink: sinkFor(mode, b.destination()), State: state})
		}
		if rows := visible(t, mode, b.download()); len(rows) != 3 {
			t.Errorf("%s: %d rows, want 3", mode, len(rows))
		}
	}
}
