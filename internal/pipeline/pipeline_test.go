package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etl/etl/internal/pipeline"
)

var errEnd = errors.New("the end")

// count opens a stream of the numbers below 50, of size bytes each. Four workers square them, the later ones faster.
func count(t *testing.T, size int64, added *atomic.Int32) *pipeline.Stream[int] {
	square := func(_ context.Context, n *int) error {
		time.Sleep(time.Duration(50-*n) * time.Second)
		*n *= *n
		return nil
	}
	pool := pipeline.NewPool(t.Context(), 6, slices.Repeat([]func(context.Context, *int) error{square}, 4))
	t.Cleanup(pool.Close)
	stream := pool.Open(t.Context(), 6, 100, func(ctx context.Context, s *pipeline.Stream[int]) error {
		for i := range 50 {
			err := s.Add(ctx, func(n *int) int64 {
				*n = i
				return size
			})
			if err != nil {
				return err
			}
			added.Add(1)
		}
		return errEnd
	})
	t.Cleanup(stream.Close)
	return stream
}

func TestItemsComeInOrderAndThenTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := count(t, 1, new(atomic.Int32))
		for i := range 50 {
			next := <-stream.Finished()
			if next.Err != nil || next.Value != i*i {
				t.Fatalf("item %d: %+v", i, next)
			}
			stream.Release(next.Item)
		}
		if next := <-stream.Finished(); !errors.Is(next.Err, errEnd) {
			t.Error(next)
		}
	})
}

func TestAnIdleConsumerStopsTheProducer(t *testing.T) {
	for size, want := range map[int64]int32{1: 6, 40: 2, 1000: 1} {
		synctest.Test(t, func(t *testing.T) {
			var added atomic.Int32
			count(t, size, &added)
			time.Sleep(time.Hour)
			if added.Load() != want {
				t.Errorf("%d items of %d bytes are under way, want %d", added.Load(), size, want)
			}
		})
	}
}
