// Command follow runs the lines job on a folder that grows, for the benchmark scattered.
//
//	follow FORMAT DATA OUT STATE
//
// It loads what is there, and then reads numbers from its input. For each, it waits until that
// many more orders are committed, and prints its totals as a line of JSON.
// It stops when the input ends.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bench/sales"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
)

// meter counts all that is written to a folder, the tables' metadata included.
type meter struct {
	folder
	files, bytes atomic.Int64
}

type folder interface {
	parquet.Destination
	parquet.Streamer
	parquet.Locator
}

func (m *meter) count(size int64) {
	m.files.Add(1)
	m.bytes.Add(size)
}

func (m *meter) Stage(ctx context.Context, owner parquet.Owner, path string, data []byte) (parquet.Staged, error) {
	m.count(int64(len(data)))
	return m.folder.Stage(ctx, owner, path, data)
}

func (m *meter) StageAll(ctx context.Context, owner parquet.Owner, files []parquet.Upload) ([]parquet.Staged, error) {
	for _, f := range files {
		m.count(f.Content.Size())
	}
	return m.folder.StageAll(ctx, owner, files)
}

func (m *meter) Create(ctx context.Context, owner parquet.Owner, path string, data []byte) error {
	m.count(int64(len(data)))
	return m.folder.Create(ctx, owner, path, data)
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: follow iceberg|vectors|delta|plain DATA OUT STATE")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func newSink(format string, to parquet.Destination) etl.Sink {
	// This is the least that the default keeps. Setting it lifts the limit on space, which commits in quick succession would reach.
	const retention = 15 * time.Minute
	if format == "iceberg" {
		return iceberg.New(iceberg.Config{To: []parquet.Destination{to}, Retention: retention})
	}
	return parquet.New(parquet.Config{To: []parquet.Destination{to}, Delta: format != "plain", DeletionVectors: format == "vectors", Retention: retention})
}

func load(cfg etl.Config) error {
	task, err := etl.NewTask(cfg)
	if err != nil {
		return err
	}
	_, err = task.RunOnce(context.Background())
	return errors.Join(err, task.Close())
}

func run(format, data, out, state string) error {
	dir, ok := parquet.Dir(out).(folder)
	if !ok {
		return errors.New("parquet.Dir does not stream")
	}
	written, source := &meter{folder: dir}, file.New(data)
	cfg := etl.Config{Source: source, Transforms: sales.Transforms(), Sink: newSink(format, written), StateDir: state}
	if err := load(cfg); err != nil {
		return err
	}
	// A full batch is committed at once, so that no figure includes a wait for the clock.
	cfg.BatchSize = 1000
	task, err := etl.NewTask(cfg)
	if err != nil {
		return err
	}
	defer task.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- task.Run(ctx) }()
	for {
		var orders int64
		if _, err := fmt.Scan(&orders); err != nil {
			stop()
			return <-ended
		}
		// This has the source look at the files now.
		if _, err := source.Head(ctx); err != nil {
			return err
		}
		for task.Stats().Documents < orders {
			select {
			case err := <-ended:
				return errors.Join(errors.New("the task has ended"), err)
			case <-time.After(2 * time.Millisecond):
			}
		}
		stats := task.Stats()
		totals := map[string]int64{"Commits": stats.Commits, "CommitTime": int64(stats.CommitTime), "Files": written.files.Load(), "Bytes": written.bytes.Load()}
		if err := json.NewEncoder(os.Stdout).Encode(totals); err != nil {
			return err
		}
	}
}
