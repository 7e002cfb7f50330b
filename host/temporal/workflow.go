package temporal

import (
	"cmp"
	"time"

	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/etl/etl"
)

// step is the input of every activity.
type step struct {
	Job   Job
	Shard etl.Shard
	// Pin makes the plan record Shard.Count as the task's.
	Pin bool
}

type outcome struct {
	Summary
	SchemaChanged bool
}

// forever stands for no limit, which Temporal does not allow. Heartbeats are what find a dead worker.
const forever = 100 * 365 * 24 * time.Hour

func runJob(ctx workflow.Context, job Job) (Summary, error) {
	if err := job.validate(); err != nil {
		return Summary{}, refusal(err)
	}
	job.Shards = max(job.Shards, 1)
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: forever, HeartbeatTimeout: cmp.Or(job.Timeout, 10*time.Second), WaitForCancellation: true,
		RetryPolicy: &sdk.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 30 * time.Second},
	})
	r := &jobRun{ctx: ctx, job: job}
	err := r.run()
	return r.total, err
}

type jobRun struct {
	ctx           workflow.Context
	job           Job
	total         Summary
	schemaChanged bool
}

func (r *jobRun) run() error {
	count := r.job.Shards
	plan := step{Job: r.job, Shard: etl.Shard{Count: count}}
	var before int
	if err := workflow.ExecuteActivity(r.ctx, planName, plan).Get(r.ctx, &before); err != nil {
		return err
	}
	once := r.job
	once.Follow = false
	if r.job.Reset {
		if err := r.each(resetName, once, 0, count, count); err != nil {
			return err
		}
	}
	if before != count {
		// The old shards give up their documents first, so that no two hold one at once.
		if err := r.each(retireName, once, count, before, before); err != nil {
			return err
		}
		if err := r.each(runName, once, 0, min(before, count), count); err != nil {
			return err
		}
		plan.Pin = true
		if err := workflow.ExecuteActivity(r.ctx, planName, plan).Get(r.ctx, nil); err != nil {
			return err
		}
	}
	// A shard that finished before another widened a column must run again, to rewrite its files.
	for again := true; again; again = r.schemaChanged && count > 1 {
		r.schemaChanged = false
		if err := r.each(runName, r.job, 0, count, count); err != nil {
			return err
		}
	}
	return nil
}

// each runs an activity for the shards in [from, below) at once. The first failure cancels the rest.
func (r *jobRun) each(name string, job Job, from, below, count int) (first error) {
	ctx, cancel := workflow.WithCancel(r.ctx)
	defer cancel()
	selector := workflow.NewSelector(ctx)
	for index := from; index < below; index++ {
		future := workflow.ExecuteActivity(ctx, name, step{Job: job, Shard: etl.Shard{Index: index, Count: count}})
		selector.AddFuture(future, func(f workflow.Future) {
			var o outcome
			if err := f.Get(ctx, &o); err != nil && first == nil {
				first = err
				cancel()
			}
			r.total.Documents += o.Documents
			r.total.Deleted += o.Deleted
			r.total.Rows += o.Rows
			r.total.DeadLetters += o.DeadLetters
			r.schemaChanged = r.schemaChanged || o.SchemaChanged
		})
	}
	for range below - from {
		selector.Select(ctx)
	}
	return first
}

// refusal is an error that Temporal does not retry.
func refusal(err error) error {
	return sdk.NewNonRetryableApplicationError(err.Error(), "etl.Permanent", nil)
}
