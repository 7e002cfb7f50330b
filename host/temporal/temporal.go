// Package temporal runs tasks, and shards of one task, on a fleet of Temporal
// workers. Temporal places them, notices a dead worker, retries and schedules.
// The tasks' state is in a shared store such as host/pgstate, whose lease keeps
// a worker that was given up for dead from doing harm.
package temporal

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/etl/etl"
)

// Task returns the configuration of one shard of a task, with a new source and
// sink each time. Its State must be an [etl.Lease], and belong to that index
// alone. Shard is filled in afterwards, and Schedule must be left to Temporal.
//
// It runs on the worker, so credentials never pass through Temporal.
type Task func(ctx context.Context, shard int) (etl.Config, error)

// Job asks for a run of a task.
type Job struct {
	// Task is the name under which the workers registered it.
	Task string
	// Shards is the number of parts to split it into. The default is 1.
	Shards int
	// Follow keeps the shards running until the workflow is cancelled. Otherwise it ends when all have caught up.
	Follow bool
	// Reset starts the task over, as [etl.Task.Reset] does. A change of Shards needs it.
	Reset bool
	// Timeout is how long a worker may be silent before its shards go to another. The default is 10 seconds.
	Timeout time.Duration
}

// Summary is a workflow's result: the work of all shards, less that of attempts that died.
type Summary struct {
	Documents, Deleted, Rows int64
	// DeadLetters counts new ones. They do not fail the workflow.
	DeadLetters int64
}

// The names that Temporal knows.
const (
	workflowName = "etl.Job"
	planName     = "etl.Plan"
	resetName    = "etl.Reset"
	retireName   = "etl.Retire"
	runName      = "etl.Run"
)

// Register lets a worker run these tasks. Call it once for a worker, with the
// same tasks on every worker of a task queue.
func Register(w worker.Registry, tasks map[string]Task) {
	a := activities{tasks}
	w.RegisterWorkflowWithOptions(runJob, workflow.RegisterOptions{Name: workflowName})
	w.RegisterActivityWithOptions(a.plan, activity.RegisterOptions{Name: planName})
	w.RegisterActivityWithOptions(a.reset, activity.RegisterOptions{Name: resetName})
	w.RegisterActivityWithOptions(a.retire, activity.RegisterOptions{Name: retireName})
	w.RegisterActivityWithOptions(a.run, activity.RegisterOptions{Name: runName})
}

func (j Job) validate() error {
	switch {
	case j.Task == "":
		return errors.New("temporal: Job.Task is required")
	case j.Shards < 0 || j.Shards > maxShards:
		return errors.New("temporal: Job.Shards must be between 0 and 1,000")
	case j.Timeout < 0:
		return errors.New("temporal: Job.Timeout must not be negative")
	}
	return nil
}

// maxShards keeps within Temporal's limit on a workflow's pending activities.
const maxShards = 1000

func (j Job) id() string { return "etl/" + j.Task }

// Start starts a job, as the workflow "etl/<Task>". It fails if the task is running
// already, by Start or by its schedule. The run's Get gives a [Summary].
func Start(ctx context.Context, c client.Client, taskQueue string, job Job) (client.WorkflowRun, error) {
	if err := job.validate(); err != nil {
		return nil, err
	}
	return c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: job.id(), TaskQueue: taskQueue, WorkflowExecutionErrorWhenAlreadyStarted: true,
	}, workflowName, job)
}

// Schedule creates the Temporal schedule "etl/<Task>", which runs a job now and
// then on the ticks of spec. Runs never overlap, and missed ticks cause one run.
// A run that falls due while a job from [Start] is running fails at once.
func Schedule(ctx context.Context, c client.Client, taskQueue string, job Job, spec client.ScheduleSpec) (client.ScheduleHandle, error) {
	if err := job.validate(); err != nil {
		return nil, err
	}
	if job.Follow || job.Reset {
		return nil, errors.New("temporal: a scheduled job cannot have Follow or Reset")
	}
	return c.ScheduleClient().Create(ctx, client.ScheduleOptions{
		ID: job.id(), Spec: spec, Overlap: enums.SCHEDULE_OVERLAP_POLICY_BUFFER_ONE, TriggerImmediately: true,
		Action: &client.ScheduleWorkflowAction{ID: job.id(), Workflow: workflowName, Args: []any{job}, TaskQueue: taskQueue},
	})
}
