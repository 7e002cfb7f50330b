package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/leakcheck"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/postgres"
	"github.com/etl/etl/transform"
)

// victimArgument makes the test binary run a task until it is killed.
const victimArgument = "follow-until-killed"

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == victimArgument {
		cfg := copyConfig(os.Args[2], os.Args[3], "t")
		cfg.BatchSize, cfg.Logger = 500, slog.Default()
		task, err := etl.NewTask(cfg)
		if err == nil {
			go func() { // a line for each commit
				for commits := int64(0); ; time.Sleep(time.Millisecond) {
					if now := task.Stats().Commits; now > commits {
						commits = now
						fmt.Println()
					}
				}
			}()
			err = task.Run(context.Background())
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	leakcheck.Main(m)
}

// copyConfig describes a task that copies tables, column for column, to dir/lake.
func copyConfig(url, dir string, tables ...string) etl.Config {
	return etl.Config{
		Source: postgres.New(postgres.Config{URL: url}),
		Transforms: []etl.Transform{{Collections: tables, Transformer: transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
			var columns []etl.Field
			for name, value := range doc.Root.Fields() {
				columns = append(columns, etl.F(name, value.Value()))
			}
			out.Write(doc.Collection, nil, columns...)
			return nil
		})}},
		Sink:      parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))}}),
		StateDir:  filepath.Join(dir, "state"),
		BatchTime: 50 * time.Millisecond,
		Retry:     etl.Retry{Initial: 20 * time.Millisecond, Max: 200 * time.Millisecond},
	}
}
