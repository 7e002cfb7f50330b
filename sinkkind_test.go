package etl_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
)

func TestAStateKnowsItsSink(t *testing.T) {
	r, lake := newRig(t), t.TempDir()
	tables, events := parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(lake)}}), new(etltest.Sink)
	run := func(sink etl.Sink, reset bool) error {
		r.cfg.Sink = sink
		task := r.task()
		if reset {
			check(t, task.Reset(t.Context(), ""))
		}
		_, err := task.RunOnce(t.Context())
		return err
	}
	r.fill("orders", 0, 100, "x")
	check(t, run(events, false))
	r.fill("orders", 100, 101, "x")
	if err := run(tables, false); !etl.IsPermanent(err) || !strings.Contains(err.Error(), `now has a sink of the kind "parquet"`) {
		t.Fatal(err)
	}
	check(t, run(tables, true))
	if rows := parquettest.Read(t, lake); len(rows) != 101 {
		t.Errorf("%d rows", len(rows))
	}

	// The tables miss this delete, and no reset can bring it to them.
	r.src.Delete("orders/0")
	check(t, run(events, true))
	if err := run(tables, true); !etl.IsPermanent(err) || !strings.Contains(err.Error(), "missed deletes") {
		t.Error(err)
	}
}

func TestAWrappedSinkKeepsItsTraits(t *testing.T) {
	r, lake := newRig(t), t.TempDir()
	r.cfg.Sink = struct{ etl.Sink }{parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(lake)}})}
	r.src.Put("orders", "o1", body("x", "p1"))
	r.once("")
	r.src.Put("products", "p1", body("p", ""))
	r.once("")
	if rows := parquettest.Read(t, lake); len(rows) != 1 || rows[0].Values["Name"].Text() != "xp" {
		t.Errorf("%+v", rows)
	}
}

func TestANewSinkFingerprintResetsTheTask(t *testing.T) {
	r := newRig(t)
	r.sink.traits.Fingerprint = "1"
	r.src.Put("orders", "o1", body("x", ""))
	r.once("a o1")
	r.once("")
	r.sink.traits.Fingerprint = "2"
	r.once("a o1")
}

type lateSink struct {
	etl.Sink
	env *etl.Env
}

func (s lateSink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	*s.env = env
	return s.Sink.Open(ctx, env)
}

func TestTraitsCannotBeDeclaredLate(t *testing.T) {
	r, env := newRig(t), new(etl.Env)
	r.cfg.Sink = lateSink{r.sink, env}
	r.once("")
	if err := env.Declare(etl.SinkTraits{}); err == nil {
		t.Error("no error")
	}
}

func TestAClosedTaskLeavesItsFolderFree(t *testing.T) {
	r := newRig(t)
	r.cfg.State, r.cfg.StateDir = nil, t.TempDir()
	r.src.Put("orders", "o1", body("!", ""))
	first := r.task()
	if _, err := first.RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
		t.Fatal(err)
	}
	check(t, first.Close())
	if status := r.status(first); status.DeadLetters != 1 || len(r.letters(first)) != 1 {
		t.Errorf("%+v", status)
	}
	check(t, first.RetryDeadLetters(t.Context()))
	r.once("a o1, a o1")
	// The second task now holds the folder.
	if status := r.status(first); status.Phase != etl.PhaseStopped || status.DeadLetters != 1 {
		t.Errorf("%+v", status)
	}
}
