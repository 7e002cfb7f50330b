package etl

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// supervisor runs sessions one after another: again after a failure, on each
// tick of the schedule, and around control calls, which it carries out between two.
type supervisor struct {
	task     *Task
	cfg      *Config
	store    Store
	once     bool
	lost     <-chan struct{} // from the Lease, if there is one
	backoff  *backoff.ExponentialBackOff
	failures int
}

var errHandOver = errors.New("the lease has ended")

const runOnceAttempts = 6

func (t *Task) supervise(ctx context.Context, once bool) (err error) {
	if !t.running.CompareAndSwap(false, true) {
		return errors.New("the task is already running")
	}
	defer t.running.Store(false)
	t.observe(func(o *observed) { o.begun, o.newLetters = false, 0 })
	select {
	case t.owner <- struct{}{}:
		defer func() { <-t.owner }()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() {
		t.observe(func(o *observed) {
			if o.phase, o.nextRun = PhaseStopped, (time.Time{}); err != nil && ctx.Err() == nil && !errors.Is(err, ErrDisabled) {
				o.phase, o.err = PhaseFailed, err
			}
		})
	}()

	v := &supervisor{task: t, cfg: &t.cfg, once: once, backoff: backoff.NewExponentialBackOff()}
	v.backoff.InitialInterval, v.backoff.MaxInterval, v.backoff.Multiplier = t.cfg.Retry.Initial, t.cfg.Retry.Max, 2
	if v.store, err = t.openStore(); err != nil {
		return err
	}
	lease, shared := v.store.(Lease)
	if !shared {
		return v.work(ctx)
	}
	for {
		release, err := v.acquire(ctx, lease)
		if err == nil {
			err = v.work(ctx)
			release()
		} else if ctx.Err() == nil {
			err = v.retry(ctx, err, false)
		} else {
			err = ctx.Err()
		}
		if !errors.Is(err, errHandOver) && (err != nil || release != nil) {
			return err
		}
	}
}

// acquire waits to be responsible, and meanwhile turns control calls away.
func (v *supervisor) acquire(ctx context.Context, lease Lease) (release func(), err error) {
	v.setPhase(PhaseStandby)
	v.lost = nil
	done := make(chan struct{})
	var lost <-chan struct{}
	go func() {
		defer close(done)
		lost, release, err = lease.Acquire(ctx)
	}()
	for {
		select {
		case <-done:
			if err != nil {
				return nil, err
			}
			v.lost = lost
			return release, nil
		case req := <-v.task.requests:
			req.done <- standbyError(ctx, lease)
		}
	}
}

// work runs sessions until the run is over or the lease ends.
func (v *supervisor) work(ctx context.Context) error {
	for {
		start := v.cfg.Clock.Now()
		v.task.observe(func(o *observed) { o.phase, o.lastRun, o.nextRun = PhaseRunning, start, time.Time{} })
		interrupted, progressed, err := v.session(ctx)
		switch {
		case err == nil && v.once:
			return nil
		case IsPermanent(err) && !isClosed(v.lost):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case isClosed(v.lost):
			return errHandOver
		case interrupted:
			err = nil
		case errors.Is(err, ErrDisabled) && v.once:
			return err
		case errors.Is(err, ErrDisabled):
			v.setPhase(PhaseDisabled)
			err = v.wait(ctx, nil, false)
		case err != nil:
			err = v.retry(ctx, err, progressed)
		default:
			v.failures = 0
			v.backoff.Reset()
			err = v.awaitTick(ctx, start)
		}
		if err != nil {
			return err
		}
	}
}

// session runs one, and stops it gracefully for a control call or the end of the lease.
func (v *supervisor) session(ctx context.Context) (interrupted, progressed bool, err error) {
	select {
	case <-v.task.trigger: // this run serves it
	default:
	}
	stop, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		progressed, err = v.task.runSession(stop, v.store, !v.once && v.cfg.Schedule == nil)
	}()
	select {
	case <-done:
	case <-v.lost:
		cancel()
		<-done
	case req := <-v.task.requests:
		cancel()
		<-done
		req.done <- v.task.change(req.ctx, v.store, req.change)
		if interrupted = true; err == nil {
			err = errStopped // the change may have made more work
		}
	}
	return interrupted, progressed, err
}

// retry waits after a failure, or returns it if the run should end.
func (v *supervisor) retry(ctx context.Context, cause error, progressed bool) error {
	if progressed {
		v.failures = 0
		v.backoff.Reset()
	}
	attempts := v.cfg.Retry.Attempts
	if attempts == 0 && v.once {
		attempts = runOnceAttempts
	}
	if v.failures++; IsPermanent(cause) || attempts > 0 && v.failures >= attempts {
		return cause
	}
	delay := v.backoff.NextBackOff()
	v.cfg.Logger.Warn("retrying", "task", v.cfg.Name, "in", delay, "error", cause)
	timer := v.cfg.Clock.After(delay)
	v.task.observe(func(o *observed) {
		o.phase, o.err, o.nextRun = PhaseRetrying, cause, v.cfg.Clock.Now().Add(delay)
		o.stats.Retries++
	})
	return v.wait(ctx, timer, true)
}

// awaitTick waits for the first tick after the last run's start, so that any number of missed ticks cause one run.
func (v *supervisor) awaitTick(ctx context.Context, start time.Time) error {
	next := v.cfg.Schedule.Next(start)
	var timer <-chan time.Time
	if !next.IsZero() {
		delay := next.Sub(v.cfg.Clock.Now())
		if delay <= 0 {
			return nil
		}
		timer = v.cfg.Clock.After(delay)
	}
	v.task.observe(func(o *observed) { o.phase, o.nextRun = PhaseWaiting, next })
	return v.wait(ctx, timer, true)
}

// wait returns nil when it is time for another session.
func (v *supervisor) wait(ctx context.Context, timer <-chan time.Time, triggerable bool) error {
	trigger := v.task.trigger
	if !triggerable {
		trigger = nil
	}
	select {
	case <-timer:
	case <-trigger:
	case req := <-v.task.requests:
		req.done <- v.task.change(req.ctx, v.store, req.change)
	case <-v.lost:
		return errHandOver
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (v *supervisor) setPhase(p Phase) { v.task.observe(func(o *observed) { o.phase = p }) }
