package file_test

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform"
)

// The export is replaced between the kills too, and often by one with versions that the task has had before.
func TestLargeRewriteDeliversEachChangeOnceAcrossKills(t *testing.T) {
	t.Parallel()
	f, rng := newFolder(t), rand.New(rand.NewPCG(1, 3))
	f.req.Memory = 64 << 10
	sink, want, stops := map[string]string{}, map[string]string{}, 0
	for step := range 40 {
		if step == 0 || rng.IntN(2) == 0 {
			clear(want)
			var briefs []string
			for _, i := range rng.Perm(4000)[:3000] {
				id, value := fmt.Sprint("d", i), fmt.Sprint(rng.IntN(2))
				want[id], briefs = value, append(briefs, id+"="+value)
			}
			f.write("a.jsonl", lines(briefs...))
		}
		feed := f.open()
		var batch etl.Batch
		for positions := 1 + rng.IntN(5); positions > 0 && !batch.CaughtUp; {
			var err error
			batch, err = feed.Next(t.Context())
			must(t, err)
			for _, c := range batch.Changes {
				value := strings.Clone(c.Get("v").Text())
				if sink[c.ID] == value {
					t.Fatalf("step %d: %s=%s was delivered again", step, c.ID, value)
				}
				if sink[c.ID] = value; c.Op == etl.OpDelete {
					delete(sink, c.ID)
				}
			}
			if batch.Position == nil && !batch.CaughtUp {
				t.Fatalf("step %d: a batch has no position", step)
			}
			if batch.Position != nil {
				f.req.From = batch.Position
				must(t, feed.Ack(t.Context(), batch.Position))
				positions--
			}
		}
		must(t, feed.Close())
		if !batch.CaughtUp {
			stops++
		} else if !maps.Equal(sink, want) {
			t.Fatalf("step %d: %d documents are not the export's %d", step, len(sink), len(want))
		}
	}
	if stops < 10 || stops > 35 {
		t.Errorf("%d of the runs stopped early", stops)
	}
}

// nightly mirrors an export that is written anew for each run.
type nightly struct {
	testing.TB
	dir    string
	memory int64
}

func (n nightly) export(documents, night int) {
	out, err := os.Create(filepath.Join(n.dir, "orders.jsonl"))
	must(n, err)
	w := bufio.NewWriter(out)
	for i := range documents {
		_, _ = fmt.Fprintf(w, `{"id":"orders/%d","night":%d,"total":%d.5,"note":"leave at the door"}`+"\n", i, night, i%1000) // Flush tells.
	}
	must(n, errors.Join(w.Flush(), out.Close()))
}

func (n nightly) run() etl.Stats {
	task, err := etl.NewTask(etl.Config{
		Source: file.New(filepath.Join(n.dir, "orders.jsonl")), Transforms: []etl.Transform{{Transformer: transform.Copy{}}},
		Sink:     parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(n.dir, "lake"))}}),
		StateDir: filepath.Join(n.dir, "state"), Memory: n.memory, Workers: 2, Logger: slog.New(slog.DiscardHandler),
	})
	must(n, err)
	stats, err := task.RunOnce(n.Context())
	must(n, errors.Join(err, task.Close()))
	return stats
}

// nights loads the export, changes every document, and cuts it to ten. measure gets each run to carry out.
func (n nightly) nights(documents int, measure func(name string, run func())) {
	for night, c := range []struct {
		name                string
		documents, put, cut int
	}{{"load", documents, documents, 0}, {"change", documents, documents, 0}, {"cut", 10, 0, documents - 10}} {
		n.export(c.documents, min(night, 1))
		measure(c.name, func() {
			if stats := n.run(); stats.Documents != int64(c.put) || stats.Deleted != int64(c.cut) {
				n.Fatalf("%s: %d documents and %d deletes", c.name, stats.Documents, stats.Deleted)
			}
		})
	}
	rows := parquettest.Read(n, filepath.Join(n.dir, "lake"))
	if len(rows) != 10 || !strings.Contains(parquettest.Lines(rows)[0], "night=1") {
		n.Fatalf("the table has %d rows", len(rows))
	}
}
