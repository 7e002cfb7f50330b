//go:build integration && unix

package pgstate_test

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/etl/etl"
	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/internal/leakcheck"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform"
)

// nodeArgument makes the test binary a replica of a service, with default timings.
const nodeArgument = "replica"

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == nodeArgument {
		fmt.Fprintln(os.Stderr, runNode(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	leakcheck.Main(m)
}

func lake() *s3.Destination { return s3.New(s3.Config{Bucket: "lake", PathStyle: true}) }

// runNode reads from its input the steps of a commit at which to pause. It
// prints "paused" there, and "commit" whenever it has published files.
func runNode(name, url string) error {
	pool, err := pgxpool.New(context.Background(), url)
	if err != nil {
		return err
	}
	var p pauser
	go func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			p.step.Store(new(in.Text()))
		}
		os.Exit(1) // the test is gone
	}()
	task, err := etl.NewTask(etl.Config{
		Source: postgres.New(postgres.Config{URL: url}),
		Transforms: []etl.Transform{{Collections: []string{"t"}, Transformer: transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
			out.Write("t", nil, etl.F("n", doc.Get("n").Value()))
			return nil
		})}},
		Sink:      parquet.New(parquet.Config{To: []parquet.Destination{pausingLake{lake(), &p}}}),
		State:     pausingStore{pgstate.New(pgstate.Config{Pool: pool, Task: "task", Node: name}), &p},
		BatchTime: 200 * time.Millisecond,
		Logger:    slog.New(slog.NewTextHandler(os.Stderr, nil)).With("node", name),
	})
	if err != nil {
		return err
	}
	return task.Run(context.Background())
}

type pauser struct {
	step   atomic.Pointer[string]
	staged atomic.Bool
}

func (p *pauser) reach(step string) {
	if wanted := p.step.Load(); wanted != nil && *wanted == step && p.step.CompareAndSwap(wanted, nil) {
		fmt.Println("paused")
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		time.Sleep(50 * time.Millisecond) // the signal may take a moment to reach this thread
	}
}

type pausingLake struct {
	*s3.Destination
	*pauser
}

func (l pausingLake) Stage(ctx context.Context, owner parquet.Owner, path string, data []byte) (parquet.Staged, error) {
	l.reach("stage")
	defer l.staged.Store(true)
	return l.Destination.Stage(ctx, owner, path, data)
}

func (l pausingLake) Publish(ctx context.Context, files []parquet.Staged, remove []string) error {
	l.reach("publish")
	err := l.Destination.Publish(ctx, files, remove)
	if err == nil && len(files) > 0 {
		fmt.Println("commit")
	}
	return err
}

type pausingStore struct {
	*pgstate.Store
	*pauser
}

func (s pausingStore) Apply(ctx context.Context, writes map[string][]byte) error {
	if s.staged.Swap(false) {
		s.reach("record")
	}
	return s.Store.Apply(ctx, writes)
}
