// Package pipeline spreads work over goroutines, and gives it back in order.
//
// A [Pool] has the workers. A [Stream] has one goroutine that fills items and
// submits them, and hands them to its consumer in that order as they are finished.
// A stream owns a fixed number of items, which go round and keep their buffers, and
// it bounds the bytes in them. So a slow consumer slows the producer.
package pipeline

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Item is one piece of work.
type Item[T any] struct {
	Value T

	err   error
	bytes int64
	done  chan struct{} // receives once a worker has finished with the item
}

// NewItem returns an empty item.
func NewItem[T any]() *Item[T] { return &Item[T]{done: make(chan struct{}, 1)} }

// Wait returns the worker's error, once for each Submit.
func (it *Item[T]) Wait(ctx context.Context) error {
	select {
	case <-it.done:
		return it.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pool runs each of its workers on a goroutine of its own.
type Pool[T any] struct {
	work   chan *Item[T]
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

// NewPool starts the workers. Up to queue items can be submitted without waiting for them.
func NewPool[T any](ctx context.Context, queue int, workers []func(context.Context, *T) error) *Pool[T] {
	ctx, cancel := context.WithCancel(ctx)
	p := &Pool[T]{work: make(chan *Item[T], queue), cancel: cancel}
	for _, worker := range workers {
		p.wg.Go(func() {
			for it := range p.work {
				it.err = ctx.Err()
				if it.err == nil {
					it.err = worker(ctx, &it.Value)
				}
				it.done <- struct{}{}
			}
		})
	}
	return p
}

// Submit gives an item to the next free worker.
func (p *Pool[T]) Submit(it *Item[T]) { p.work <- it }

// Close cancels the work under way, and waits for the workers. Streams must be closed first.
func (p *Pool[T]) Close() {
	p.cancel()
	close(p.work)
	p.wg.Wait()
}

// Finished is an item in its turn, or the error of its worker or of the producer.
type Finished[T any] struct {
	*Item[T]
	Err error
}

// Stream is a sequence of items on their way through a pool.
type Stream[T any] struct {
	pool      *Pool[T]
	free      chan *Item[T]
	submitted chan *Item[T]
	finished  chan Finished[T]
	limit     int64
	bytes     *semaphore.Weighted
	cancel    context.CancelFunc
	wg        sync.WaitGroup
}

// Open runs produce on a goroutine. At most window items, and limit bytes in them, are
// under way, though one item may be larger. An error of produce follows its last item.
func (p *Pool[T]) Open(ctx context.Context, window int, limit int64, produce func(context.Context, *Stream[T]) error) *Stream[T] {
	ctx, cancel := context.WithCancel(ctx)
	s := &Stream[T]{
		pool: p, limit: limit, bytes: semaphore.NewWeighted(limit), cancel: cancel,
		free: make(chan *Item[T], window), submitted: make(chan *Item[T], window), finished: make(chan Finished[T], window+1),
	}
	for range window {
		s.free <- NewItem[T]()
	}
	var failure error
	s.wg.Go(func() {
		defer close(s.submitted)
		failure = produce(ctx, s)
	})
	s.wg.Go(func() {
		for it := range s.submitted {
			s.finished <- Finished[T]{it, it.Wait(ctx)}
		}
		if failure != nil {
			s.finished <- Finished[T]{Err: failure}
		}
	})
	return s
}

// Add is for the producer. It waits for a free item, has fill fill it and say how many bytes it holds, and submits it.
func (s *Stream[T]) Add(ctx context.Context, fill func(*T) int64) error {
	select {
	case it := <-s.free:
		it.bytes = min(fill(&it.Value), s.limit)
		if err := s.bytes.Acquire(ctx, it.bytes); err != nil {
			return err
		}
		s.pool.Submit(it)
		s.submitted <- it
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Finished gives the items in the order in which they were added.
func (s *Stream[T]) Finished() <-chan Finished[T] { return s.finished }

// Release gives back an item that the consumer has finished with.
func (s *Stream[T]) Release(it *Item[T]) {
	s.bytes.Release(it.bytes)
	s.free <- it
}

// Close cancels the producer and waits for it.
func (s *Stream[T]) Close() {
	s.cancel()
	s.wg.Wait()
}
