package temporal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

type activities struct{ tasks map[string]Task }

// with gives f the shard's task, and heartbeats until f returns.
func (a activities) with(ctx context.Context, s step, adjust func(*etl.Config), f func(context.Context, *etl.Task) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var beats sync.WaitGroup
	defer beats.Wait()
	defer cancel()
	beats.Go(func() {
		tick := time.NewTicker(activity.GetInfo(ctx).HeartbeatTimeout / 4)
		defer tick.Stop()
		for {
			activity.RecordHeartbeat(ctx)
			select {
			case <-tick.C:
			case <-activity.GetWorkerStopChannel(ctx):
				cancel() // commit, and let another worker go on
				return
			case <-ctx.Done():
				return
			}
		}
	})

	task, err := a.newTask(ctx, s, adjust)
	if err == nil {
		err = errors.Join(f(ctx, task), task.Close())
	}
	if etl.IsPermanent(err) {
		return refusal(fmt.Errorf("task %q, shard %d: %w", s.Job.Task, s.Shard.Index, err))
	}
	return err
}

func (a activities) newTask(ctx context.Context, s step, adjust func(*etl.Config)) (*etl.Task, error) {
	build := a.tasks[s.Job.Task]
	if build == nil {
		return nil, etl.Permanent(errors.New("the worker has no task of that name"))
	}
	cfg, err := build(ctx, s.Shard.Index)
	if err != nil {
		return nil, err
	}
	if _, ok := cfg.State.(etl.Lease); !ok {
		return nil, etl.Permanent(errors.New("Config.State must be a store that all workers share, such as pgstate's"))
	}
	if cfg.Schedule != nil {
		return nil, etl.Permanent(errors.New("Config.Schedule must be nil; use temporal.Schedule"))
	}
	if cfg.Shard = s.Shard; adjust != nil {
		adjust(&cfg)
	}
	task, err := etl.NewTask(cfg)
	return task, etl.Permanent(err)
}

// planKey holds a plan in the state of shard 0.
const planKey = "temporal/plan"

type plan struct {
	Shards int
	// Next is the count that an unfinished change is going to, or 0.
	Next int `json:",omitempty"`
}

// plan returns the number of shards that the task has had. Each shard checks its
// own count too, but a new one cannot know that the others split the ids differently.
func (a activities) plan(ctx context.Context, s step) (before int, err error) {
	err = a.with(ctx, s, nil, func(ctx context.Context, task *etl.Task) error {
		store, count := task.Config().State, s.Shard.Count
		var stored plan
		found, err := kv.GetJSON(ctx, store, planKey, &stored)
		before = stored.Shards
		next := plan{Shards: count}
		switch {
		case err != nil || stored == next:
			return err
		case !found || s.Pin:
			before = count
		case stored.Next != 0 && (stored.Next != count || !s.Job.Reset):
			return etl.Permanent(fmt.Errorf("the change from %d to %d shards is unfinished: run it again, with Job.Reset", stored.Shards, stored.Next))
		case !s.Job.Reset:
			return etl.Permanent(fmt.Errorf("the task has %d shards: changing that to %d needs Job.Reset", stored.Shards, count))
		default:
			next = plan{stored.Shards, count}
		}
		_, release, err := store.(etl.Lease).Acquire(ctx)
		if err != nil {
			return err
		}
		defer release()
		return kv.PutJSON(ctx, store, planKey, next)
	})
	return before, err
}

func (a activities) reset(ctx context.Context, s step) (outcome, error) {
	return outcome{}, a.with(ctx, s, nil, func(ctx context.Context, task *etl.Task) error {
		if err := requireEnabled(ctx, task); err != nil {
			return err
		}
		return task.Reset(ctx, "")
	})
}

// requireEnabled refuses a shard that would keep its rows while their new owner wrote them again.
func requireEnabled(ctx context.Context, task *etl.Task) error {
	status, err := task.Status(ctx)
	if status.Disabled || slices.ContainsFunc(status.Transforms, func(t etl.TransformStatus) bool { return t.Disabled }) {
		return etl.Permanent(errors.New("it or one of its transforms is disabled; enable that before a reset"))
	}
	return err
}

// retire withdraws the rows of a shard that is no longer needed, by taking its transforms away.
func (a activities) retire(ctx context.Context, s step) (outcome, error) {
	return outcome{}, a.with(ctx, s, func(cfg *etl.Config) {
		cfg.Source = retiredSource{cfg.Source}
		cfg.Transforms = []etl.Transform{{Name: "retired shard", Transformer: retiredSource{}}}
	}, func(ctx context.Context, task *etl.Task) error {
		if err := requireEnabled(ctx, task); err != nil {
			return err
		}
		_, err := task.RunOnce(ctx)
		return err
	})
}

func (a activities) run(ctx context.Context, s step) (o outcome, err error) {
	err = a.with(ctx, s, nil, func(ctx context.Context, task *etl.Task) error {
		if s.Job.Follow {
			// Run returns nil when it is cancelled, which must not look like the end of the work.
			return errors.Join(task.Run(ctx), ctx.Err())
		}
		stats, err := task.RunOnce(ctx)
		o.Summary = Summary{stats.Documents, stats.Deleted, stats.Rows, stats.DeadLetters}
		// An attempt that died may have changed a schema too.
		o.SchemaChanged = stats.Counters["schema_changes"] > 0 || activity.GetInfo(ctx).Attempt > 1
		if errors.Is(err, etl.ErrDeadLetters) || errors.Is(err, etl.ErrDisabled) {
			return nil
		}
		return err
	})
	return o, err
}

// retiredSource is a source with nothing in it, and a transformer for that.
type retiredSource struct{ old etl.Source }

// Open lets the real source give up what it holds for the shard, such as a replication slot.
func (s retiredSource) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	if old, ok := s.old.(etl.Retirer); ok {
		return s, old.Retire(ctx, req)
	}
	return s, nil
}

func (retiredSource) Next(context.Context) (etl.Batch, error) {
	return etl.Batch{CaughtUp: true}, nil
}
func (retiredSource) Ack(context.Context, etl.Position) error      { return nil }
func (retiredSource) Delete(context.Context, []etl.Document) error { return nil }
func (retiredSource) Close() error                                 { return nil }
func (retiredSource) Start(etl.Env) (etl.TransformFunc, error) {
	return func(context.Context, *etl.Document, *etl.Output) error { return nil }, nil
}
