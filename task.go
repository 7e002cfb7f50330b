package etl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/etl/etl/internal/kv"
)

// Task moves one source's changes through its transforms to one sink. Its
// methods are safe for concurrent use, but only one run may be in progress.
type Task struct {
	cfg Config

	running  atomic.Bool
	owner    chan struct{} // holds a token while a run or a control call may write the state
	requests chan request  // control calls for the run to carry out
	trigger  chan struct{}
	read     atomic.Int64

	storeMu sync.Mutex
	store   Store
	closer  io.Closer

	mu       sync.Mutex
	observed observed
}

// NewTask checks cfg and returns a task that has not touched anything yet. The
// source, sink, store, schedule and transformers are checked too if they have a
// method Validate() error.
func NewTask(cfg Config) (*Task, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Task{
		cfg: cfg, store: cfg.State,
		owner: make(chan struct{}, 1), requests: make(chan request), trigger: make(chan struct{}, 1),
		observed: observed{phase: PhaseStopped},
	}, nil
}

// Config returns the task's configuration with its defaults filled in.
func (t *Task) Config() Config { return t.cfg.withDefaults() }

// RunOnce processes what the source holds now, commits, and returns what it did.
// If documents failed, the rest is committed and the error matches [ErrDeadLetters].
// If ctx ends first, it commits what it can and returns ctx's error.
func (t *Task) RunOnce(ctx context.Context) (Stats, error) {
	before := t.Stats()
	err := t.supervise(ctx, true)
	stats := t.Stats().since(before)
	t.observe(func(o *observed) { stats.DeadLetters = o.newLetters })
	if err == nil && stats.DeadLetters > 0 {
		err = fmt.Errorf("%w: %d new", ErrDeadLetters, stats.DeadLetters)
		for letter, listErr := range t.DeadLetters(ctx) {
			if listErr == nil && letter.New {
				return stats, fmt.Errorf("%w; the first is %s", err, letter)
			}
		}
	}
	return stats, err
}

// Run follows the feed, or works on the ticks of [Config.Schedule], until ctx
// ends; then it commits what it can and returns nil. Dead letters do not end it,
// and failures are retried, unless they are [Permanent].
func (t *Task) Run(ctx context.Context) error {
	err := t.supervise(ctx, false)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// Close releases [Config.StateDir], which the task holds from its first use.
// Call it after the run has returned. Using the task again takes the folder again.
func (t *Task) Close() error {
	if t.running.Load() {
		return errors.New("the task is still running")
	}
	t.storeMu.Lock()
	defer t.storeMu.Unlock()
	closer := t.closer
	if closer == nil {
		return nil
	}
	t.store, t.closer = nil, nil
	return closer.Close()
}

func (t *Task) openStore() (Store, error) {
	t.storeMu.Lock()
	defer t.storeMu.Unlock()
	if t.store == nil {
		store, err := kv.OpenBolt(t.cfg.StateDir)
		if err != nil {
			return nil, err
		}
		t.store, t.closer = store, store
	}
	return t.store, nil
}
