package etl

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/semaphore"

	"github.com/etl/etl/internal/ledger"
)

// backlogTicks is how many times BatchTime a commit may wait while the feed has a backlog.
const backlogTicks = 30

// pump moves a stream to the sink. Unless the stream is followed, it returns
// when that has caught up and all that follows from it is committed.
func (s *session) pump(ctx context.Context, st *stream) error {
	rd := s.startReader(ctx, st)
	defer rd.stop()
	var (
		head      *chunk // the oldest one under way
		timer     <-chan time.Time
		idle      <-chan time.Time
		ticks     int
		stop      = s.stop
		resumable = true // the sink has nothing past the last position
		dirty     bool
		due       bool
		busy      bool // a chunk came since the last tick
		caughtUp  bool // the feed has said so since the last commit
		finished  bool
	)
	for {
		if stop == nil && (resumable || !dirty) {
			return s.commitEarly(ctx, dirty && resumable, errStopped)
		}
		if resumable && (due || s.full()) {
			if err := s.commit(ctx, caughtUp); err != nil {
				return err
			}
			timer, ticks, dirty, due = nil, 0, false, false
			s.progressed = s.progressed || st.follow && finished // a quiet feed that was healthy
			if finished && !st.follow {
				if !s.hasJobs() && !s.unsettled {
					return nil
				}
				if due = true; s.stopping() {
					return errStopped
				}
				continue
			}
			caughtUp = false
		}
		// Dead letters hold whole documents, and the feed's next position may be far off.
		if int64(s.pending.Size()) >= s.cfg.Memory/4 {
			if err := s.checkFailures(); err != nil {
				return err
			}
		}
		if timer == nil && (dirty || (s.hasJobs() || s.unsettled) && st.follow) {
			timer, idle = s.cfg.Clock.After(s.cfg.BatchTime), nil
		}
		// Tasks that share tables learn of each other's schema changes when they commit.
		if timer == nil && idle == nil && st.follow && (s.cfg.Shard.Count > 1 || s.cfg.CustomPartitionValue != "") {
			idle = s.cfg.Clock.After(backlogTicks * s.cfg.BatchTime)
		}

		queue, done := rd.queue, (chan struct{})(nil)
		if head != nil {
			queue, done = nil, head.done
		}
		select {
		case head = <-queue:
		case <-done:
			if head.err != nil {
				return s.commitEarly(ctx, dirty && resumable, head.err)
			}
			if err := s.apply(ctx, head); err != nil {
				return err
			}
			if head.position != nil {
				if err := st.advance(ctx, head.position); err != nil {
					return err
				}
			}
			moved := len(head.changes) > 0 || head.position != nil
			resumable = head.position != nil || head.caughtUp || resumable && len(head.changes) == 0
			dirty, busy, caughtUp = dirty || moved, true, caughtUp || head.caughtUp
			if head.caughtUp && !finished {
				if err := st.finish(ctx); err != nil {
					return err
				}
				finished, due = true, true
			}
			rd.recycle(head)
			head = nil
		case <-timer:
			ticks++
			due = due || ticks >= backlogTicks || st.follow && (caughtUp || !busy || ticks == 1 && !dirty)
			timer, busy = nil, false
		case <-idle:
			idle, due, caughtUp = nil, true, true
		case <-stop:
			stop = nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// full reports whether the batch has grown to where it must be committed.
func (s *session) full() bool {
	return s.changes >= s.cfg.BatchSize || int64(s.pending.Size()) >= s.cfg.Memory/16
}

// reader cuts a stream into chunks, and hands each to the workers and to the queue.
type reader struct {
	queue chan *chunk
	free  chan *chunk
	bytes *semaphore.Weighted // bounds the documents under way, however large they are
	stop  func()
}

func (s *session) startReader(ctx context.Context, st *stream) *reader {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	budget := s.cfg.Memory / 16
	rd := &reader{queue: make(chan *chunk, s.window()+1), free: make(chan *chunk, s.window()), bytes: semaphore.NewWeighted(budget)}
	rd.stop = func() {
		cancel()
		wg.Wait()
	}
	for range s.window() {
		rd.free <- newChunk()
	}
	wg.Go(func() {
		if err := s.read(ctx, st, rd, budget); err != nil {
			failed := &chunk{err: fmt.Errorf("read the source: %w", err), done: make(chan struct{})}
			close(failed.done)
			rd.queue <- failed
		}
	})
	return rd
}

func (s *session) read(ctx context.Context, st *stream, rd *reader, budget int64) error {
	chunkBytes := min(budget/int64(s.window()), 1<<20)
	for {
		b, err := st.next(ctx)
		if err != nil {
			return err
		}
		for last := false; !last; {
			var c *chunk
			select {
			case c = <-rd.free:
			case <-ctx.Done():
				return ctx.Err()
			}
			n := 0
			for ; n < min(len(b.Changes), chunkSize) && c.bytes <= chunkBytes; n++ {
				c.bytes += int64(len(b.Changes[n].JSON))
			}
			// The copy is the workers' to change.
			c.lane, c.changes, b.Changes = &st.lane, append(c.changes, b.Changes[:n]...), b.Changes[n:]
			if last = len(b.Changes) == 0; last {
				c.position, c.caughtUp, c.release = bytes.Clone(b.Position), b.CaughtUp, b.Done
			}
			c.bytes = min(c.bytes, budget)
			if err := rd.bytes.Acquire(ctx, c.bytes); err != nil {
				return err
			}
			if st.lane.only == nil {
				s.invalidate(c)
			}
			s.task.read.Add(int64(n))
			rd.queue <- c
			s.work <- c
		}
		if b.CaughtUp && !st.follow {
			return nil
		}
	}
}

func (rd *reader) recycle(c *chunk) {
	if c.release != nil {
		c.release()
	}
	rd.bytes.Release(c.bytes)
	c.reset()
	rd.free <- c
}

// touch is a change to a document that may have been loaded.
type touch struct {
	ledger.Load
	id uint64 // a hash that tells apart the ids with one Key
}

// invalidate drops a chunk's documents from the lookup cache, and notes those that may have dependants.
func (s *session) invalidate(c *chunk) {
	if !s.trackAll && !s.cache.used.Load() {
		return // any lookup from here on is newer than this chunk
	}
	var name []byte
	note := func(change *Change, id string) {
		key := ledger.Key(id)
		if !s.cache.invalidate(key) && !s.trackAll {
			return
		}
		body := change.JSON
		if change.Op == OpDelete || change.Op == OpAlias && body == nil {
			body = nil
		} else if change.Err != nil || body == nil {
			body = []byte{} // unlike any state that a lookup gives
		}
		c.touched = append(c.touched, touch{ledger.Load{Key: key, Print: ledger.Print(id, body)}, xxh3.HashStringSeed(change.ID, key)})
	}
	for i := range c.changes {
		change := &c.changes[i]
		if change.Op == OpAlias {
			note(change, change.ID)
			continue
		}
		if change.Op > OpDelete {
			s.cache.invalidateAll()
			continue
		}
		// A document whose id has no slash has a second name; see Lookuper.
		prefix, id, qualified := strings.Cut(change.ID, "/")
		if !qualified {
			id = prefix
		} else if n := len(prefix); n > 2 && prefix[0] == '"' && prefix[1:n-1] == change.Collection {
			qualified = false
		} else {
			id = change.ID
		}
		if note(change, id); !qualified && change.Collection != "" {
			name = append(append(append(name[:0], change.Collection...), '/'), id...)
			note(change, unsafe.String(&name[0], len(name))) // it is only hashed
		}
	}
}
