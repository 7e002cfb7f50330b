package etl_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

// These tests run on synctest's clock, so their minutes take no time.

// logBuffer collects a logger's text.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

// hang blocks one step, whatever its context says, until free is closed.
func (r *rig) hang(step string) (free chan struct{}) {
	free = make(chan struct{})
	fault := func(at string) error {
		if at == step {
			<-free
		}
		return nil
	}
	r.faultySource(fault)
	r.sink.fault, r.cfg.State = fault, faultyStore{r.cfg.State, fault}
	r.cfg.Transforms[0].Transformer = transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		return errors.Join(fault("transform"), named(ctx, doc, out))
	})
	r.src.Put("Orders", "o1", body("x", "p1"))
	return free
}

func TestAStallIsReportedAndCostsTheLease(t *testing.T) {
	for step, part := range map[string]string{
		"next": "the source", "lookup": "a lookup", "transform": "a transform", "prepare": "the sink", "commit": "the sink", "before save": "the state's store",
	} {
		synctest.Test(t, func(t *testing.T) {
			r, log := newRig(t), new(logBuffer)
			free := r.hang(step)
			lease := grantedLease{r.cfg.State, make(chan chan struct{}, 2), make(chan struct{}, 2)}
			lease.grants <- make(chan struct{})
			lease.grants <- make(chan struct{})
			r.cfg.State, r.cfg.Logger = lease, log.logger()
			task, stop := r.follow()

			time.Sleep(59 * time.Second)
			if status := r.status(task); status.Phase != etl.PhaseRunning {
				t.Errorf("%s, too early: %+v", step, status)
			}
			time.Sleep(20 * time.Second)
			status := r.status(task)
			if status.Phase != etl.PhaseStalled || !strings.Contains(status.Err.Error(), "waiting for "+part) || !log.has(part) || len(lease.released) > 0 {
				t.Errorf("%s, after a minute: %+v", step, status)
			}
			time.Sleep(time.Minute)
			if status := r.status(task); status.Phase != etl.PhaseStalled || len(lease.released) != 1 {
				t.Errorf("%s, after two: %+v", step, status)
			}
			close(free)
			time.Sleep(time.Minute)
			if status := r.status(task); status.Phase != etl.PhaseRunning || status.Err != nil || len(r.sink.rows(t)) != 1 {
				t.Errorf("%s, afterwards: %+v", step, status)
			}
			check(t, stop())
		})
	}
}

func TestAQuietFeedIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTransforms(t)
		check(t, r.task().Reset(t.Context(), "b")) // The feed then catches up before it is followed.
		task, stop := r.follow()
		time.Sleep(time.Hour)
		if status := r.status(task); status.Phase != etl.PhaseRunning || status.Stats.Retries > 0 {
			t.Errorf("%+v", status)
		}
		check(t, stop())
	})
}

// slowSink takes ten minutes to open.
type slowSink struct {
	etl.Sink
	heartbeat bool
}

func (s slowSink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	for range 60 {
		select {
		case <-time.After(10 * time.Second):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if s.heartbeat {
			env.Heartbeat()
		}
	}
	return s.Sink.Open(ctx, env)
}

func TestSlowWorkGetsDone(t *testing.T) {
	for heartbeat, retries := range map[bool]int64{true: 0, false: 3} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.cfg.Sink = slowSink{r.sink, heartbeat}
			r.src.Put("Orders", "o1", body("x", ""))
			if stats := r.once("a o1"); stats.Retries != retries {
				t.Errorf("with heartbeats %v: %+v", heartbeat, stats)
			}
		})
	}
}

func TestACancelledRunReturnsPastACallThatIgnoresIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		free := r.hang("prepare")
		var commits atomic.Int32
		hang := r.sink.fault
		r.sink.fault = func(step string) error {
			if step == "commit" {
				commits.Add(1)
			}
			return hang(step)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		_, err := r.task().RunOnce(ctx)
		if waited := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || waited > 12*time.Second {
			t.Errorf("%v after %s", err, waited)
		}
		close(free)
		synctest.Wait()
		if commits.Load() > 0 || len(r.sink.rows(t)) > 0 {
			t.Error("the attempt that was left behind went on to commit")
		}
	})
}

func TestWarningsGoToTheDefaultLogger(t *testing.T) {
	r, log := newRig(t), new(logBuffer)
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(log.logger())
	r.cfg.Logger = nil
	r.faultySource(func(string) error { return errInjected })
	_, _ = r.task().RunOnce(t.Context())
	r.cfg.Source = r.src
	r.src.Put("Orders", "o1", body("!", ""))
	r.once("a o1")
	if !log.has("WARN msg=retrying task=etl") || !log.has(`WARN msg="dead letter" task=etl transform=a id=o1`) {
		t.Error(log.text.String())
	}
}
