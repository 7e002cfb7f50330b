package etl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

func TestDisablingDuringARescanLosesNothing(t *testing.T) {
	r := newRig(t)
	for i := range 600 {
		r.src.Put("orders", fmt.Sprint("o", i), body("old", ""))
	}
	r.cfg.BatchSize, r.cfg.Retry.Attempts = 100, 1
	task := r.task()
	run := func() error { _, err := task.RunOnce(t.Context()); return err }
	check(t, run())
	check(t, task.Reset(t.Context(), "a"))
	writes := 0
	r.sink.fault = func(step string) error {
		if step == "write" {
			if writes++; writes == 2 {
				return errors.New("crash")
			}
		}
		return nil
	}
	if run() == nil {
		t.Fatal("no crash")
	}
	check(t, task.SetEnabled(t.Context(), "a", false))
	r.src.Put("orders", "o1", body("new", ""))
	r.src.Put("orders", "added", body("new", ""))
	check(t, run())
	check(t, task.SetEnabled(t.Context(), "a", true))
	check(t, run())
	rows := r.sink.rows(t)
	if rows["a o1"] != row("new") || rows["a added"] != row("new") || len(rows) != 601 {
		t.Fatalf("o1=%q added=%q, %d rows", rows["a o1"], rows["a added"], len(rows))
	}
}

func TestResetFillsAMirrorThatStartedFromNow(t *testing.T) {
	r := newRig(t)
	r.cfg.FromNow = true
	r.src.Put("orders", "o1", body("x", ""))
	r.once("")
	check(t, r.task().Reset(t.Context(), ""))
	r.once("a o1")
}

func TestChangesPendingAtAResetKeepTheirKind(t *testing.T) {
	r := newRig(t)
	r.sink.traits.Current = false
	r.src.Put("orders", "o1", body("x", ""))
	r.src.Put("orders", "o2", body("x", ""))
	r.once("a o1, a o2")
	r.src.Put("orders", "o1", body("y", ""))
	r.src.Delete("o2")
	check(t, r.task().Reset(t.Context(), "a"))
	r.once("a o1, -a o2")
}

func TestOutboxKeepsADocumentWithADeadLetter(t *testing.T) {
	r := newRig(t)
	r.sink.traits = etl.SinkTraits{Outbox: true}
	var mended atomic.Bool
	r.cfg.Transforms = []etl.Transform{
		{Name: "a", Transformer: transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
			if !mended.Load() {
				return errors.New("bad")
			}
			out.Write("T", nil, etl.F("Name", etl.String("x")))
			return nil
		})},
		{Name: "b", Transformer: transform.Func(func(context.Context, *etl.Document, *etl.Output) error { return errors.New("bad") })},
	}
	r.src.Put("orders", "o1", body("x", ""))
	task := r.task()
	_, _ = task.RunOnce(t.Context())
	mended.Store(true)
	check(t, task.RetryDeadLetters(t.Context()))
	_, _ = task.RunOnce(t.Context())
	_, _ = task.RunOnce(t.Context())
	if r.src.Get("o1") == nil || len(r.letters(task)) != 1 {
		t.Fatalf("b never delivered o1; in source: %v, letters: %v", r.src.Get("o1") != nil, r.letters(task))
	}
}

func TestOutboxWaitsForADisabledTransform(t *testing.T) {
	r := newRig(t)
	r.sink.traits = etl.SinkTraits{Outbox: true}
	r.cfg.Transforms = []etl.Transform{{Name: "a", Transformer: named}, {Name: "b", Transformer: named, Disabled: true}}
	r.src.Put("orders", "o1", body("x", ""))
	task := r.task()
	for i := range 4 {
		if i == 2 {
			check(t, task.SetEnabled(t.Context(), "b", true))
		}
		_, err := task.RunOnce(t.Context())
		check(t, err)
	}
	if got := r.sink.take(); !strings.Contains(got, ", b o1") || r.src.Len() != 0 {
		t.Fatal(got)
	}
}

func TestFailuresStopALongTransactionEarly(t *testing.T) {
	r := newRig(t)
	r.cfg.Memory = 1 << 20
	var changes []etl.Change
	for i := range 20000 {
		changes = append(changes, etl.Change{Document: etl.Document{ID: fmt.Sprint(i), Collection: "orders", JSON: []byte(body("!"+strings.Repeat("x", 1000), ""))}})
	}
	r.once("")
	r.src.Apply(changes...)
	stats, err := r.task().RunOnce(t.Context())
	if !errors.Is(err, etl.ErrTooManyFailures) || stats.Read > 5000 {
		t.Fatal(stats.Read, err)
	}
}

func TestAPanicInALookupIsTheSourcesFault(t *testing.T) {
	r := newRig(t)
	var panicked atomic.Bool
	r.faultySource(func(step string) error {
		if step == "lookup" && !panicked.Swap(true) {
			panic("boom")
		}
		return nil
	})
	r.src.Put("orders", "o1", body("x", "p1"))
	if stats, err := r.task().RunOnce(t.Context()); err != nil || stats.Retries != 1 || stats.Rows != 1 {
		t.Errorf("%+v, %v", stats, err)
	}
}

func TestARefreshBeforeAResetsListingKeepsNoDocumentAlive(t *testing.T) {
	r := newRig(t)
	r.src.Put("orders", "o1", body("x", "p1"))
	r.once("a o1")
	r.src.Put("products", "p1", body("p", ""))
	r.faultySource(func(step string) error {
		if step == "lookup" {
			return etl.Permanent(errInjected)
		}
		return nil
	})
	// A large batch leaves its refresh to the next commit, which fails.
	r.cfg.BatchTime = time.Hour
	for i := range 1 << 14 {
		r.src.Put("other", fmt.Sprint(i), `{}`)
	}
	if _, err := r.task().RunOnce(t.Context()); !errors.Is(err, errInjected) {
		t.Fatal(err)
	}
	check(t, r.task().Reset(t.Context(), ""))
	r.cfg.BatchTime = time.Millisecond
	var listing sync.Once
	r.faultySource(func(step string) (err error) {
		if step == "next" {
			listing.Do(func() {
				r.await(map[string]string{"a o1": row("xp")})
				r.src.Delete("o1")
				err = errInjected
			})
		}
		return err
	})
	r.follow()
	r.await(map[string]string{})
}
