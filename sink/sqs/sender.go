package sqs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/etl/etl"
)

// The writer adds entries to their queues' backlogs, and goes on. Whenever a
// backlog holds a full batch, a worker takes it and sends it, up to
// Config.Concurrency at once. Smaller batches go only while the writer is waiting,
// for room or for the commit, since nothing more can then arrive to fill them.
// The first failure cancels all workers, and is what the writer's next call returns.

// entry is what SQS is told about a message.
type entry struct{ body, identity, group string }

// backlog is a queue's unsent entries. The sender's mutex guards it.
//
// SQS may fail one entry of a batch and accept the next, and requests may
// overtake each other. So a FIFO group has one entry at most ready or in flight.
type backlog struct {
	ready []entry
	// held has a key for each group with an entry ready or in flight, and lists those that wait behind it.
	held map[string][]entry
}

// next returns how many of the ready entries fit a batch, and whether that is all that a batch takes.
func (b *backlog) next() (n int, full bool) {
	size := 0
	for _, e := range b.ready {
		size += len(e.body)
		if n == maxEntries || size > maxBatchBytes {
			return n, true
		}
		n++
	}
	return n, n == maxEntries
}

// sender sends batches in the background. Its methods are for one goroutine.
type sender struct {
	sink  *Sink
	svc   *service
	count func(string, int64)
	// ctx ends at the first failure, which is its cause.
	ctx      context.Context
	fail     context.CancelCauseFunc
	workers  sync.WaitGroup
	accepted atomic.Int64
	finished chan struct{} // signals that a batch is done

	maxPending, maxBytes int

	mu             sync.Mutex
	active         []*queue // those with ready entries, in turn
	running        int
	pending, bytes int // added, and not yet accepted
	writerWaits    bool
	refusal        error // set once SQS has refused a message for good
}

func newSender(ctx context.Context, sink *Sink, svc *service, env etl.Env) *sender {
	s := &sender{
		sink: sink, svc: svc, count: env.Count, finished: make(chan struct{}, 1),
		// Enough to keep every worker busy. More would only make a commit wait longer.
		maxPending: 8 * maxEntries * sink.cfg.Concurrency,
		// The SDK holds further copies of a body while it is in flight.
		maxBytes: int(min(env.Memory/4, 1<<30)),
	}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	return s
}

// add queues an entry, and waits first if there is no room for it.
func (s *sender) add(ctx context.Context, q *queue, e entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	hasRoom := func() bool {
		return s.pending == 0 || s.pending < s.maxPending && s.bytes+len(e.body) <= s.maxBytes
	}
	if err := s.await(ctx, hasRoom); err != nil {
		return err
	}
	s.pending++
	s.bytes += len(e.body)
	if q.fifo {
		if waiting, busy := q.held[e.group]; busy {
			q.held[e.group] = append(waiting, e)
			return nil
		}
		if q.held == nil {
			q.held = map[string][]entry{}
		}
		q.held[e.group] = nil
	}
	s.makeReady(q, e)
	s.start()
	return nil
}

// flush waits until SQS has accepted every entry.
func (s *sender) flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(ctx, func() bool { return s.pending == 0 }); err != nil {
		return err
	}
	return s.refusal
}

func (s *sender) close() {
	s.fail(errors.New("sqs: the writer is closed"))
	s.workers.Wait()
}

// await is called with the mutex held, and lets go of it while it waits.
func (s *sender) await(ctx context.Context, done func() bool) error {
	for s.ctx.Err() == nil && !done() {
		s.writerWaits = true
		s.start()
		s.mu.Unlock()
		select {
		case <-s.finished:
		case <-s.ctx.Done():
		case <-ctx.Done():
			s.fail(ctx.Err())
		}
		s.mu.Lock()
	}
	s.writerWaits = false
	return context.Cause(s.ctx)
}

func (s *sender) makeReady(q *queue, e entry) {
	if len(q.ready) == 0 {
		s.active = append(s.active, q)
	}
	q.ready = append(q.ready, e)
}

// take removes the next batch that is due, if there is one. Full ones go first.
func (s *sender) take() (*queue, []entry) {
	if len(s.active) == 0 || s.ctx.Err() != nil {
		return nil, nil
	}
	i := slices.IndexFunc(s.active, func(q *queue) bool { _, full := q.next(); return full })
	if i < 0 && !s.writerWaits {
		return nil, nil
	}
	i = max(i, 0)
	q := s.active[i]
	n, _ := q.next()
	batch := slices.Clone(q.ready[:n])
	clear(q.ready[:n])
	q.ready = q.ready[n:]
	s.active = slices.Delete(s.active, i, i+1)
	if len(q.ready) > 0 {
		s.active = append(s.active, q)
	}
	return q, batch
}

// start gives each batch that is due a worker, as far as the limit allows.
func (s *sender) start() {
	for s.running < s.sink.cfg.Concurrency {
		q, batch := s.take()
		if q == nil {
			return
		}
		s.running++
		s.workers.Go(func() { s.work(q, batch) })
	}
}

func (s *sender) work(q *queue, batch []entry) {
	for q != nil {
		if err := s.deliver(q, batch); err != nil {
			s.fail(q.failed(err))
			return
		}
		q, batch = s.finish(q, batch)
	}
}

// finish releases the entries that waited behind an accepted batch, and returns the worker's next batch.
func (s *sender) finish(q *queue, batch []entry) (*queue, []entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range batch {
		s.pending--
		s.bytes -= len(e.body)
		waiting := q.held[e.group]
		if len(waiting) > 0 {
			s.makeReady(q, waiting[0])
			waiting[0] = entry{} // This lets its body be collected.
			q.held[e.group] = waiting[1:]
		} else {
			delete(q.held, e.group)
		}
	}
	select {
	case s.finished <- struct{}{}:
	default:
	}
	q, batch = s.take()
	if q == nil {
		s.running--
	}
	s.start()
	return q, batch
}
