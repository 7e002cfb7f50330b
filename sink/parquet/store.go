package parquet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/etl/etl/internal/lake"
)

// store is a Destination as the table packages want it: bound to one owner, and in their types.
type store struct {
	to    Destination
	owner Owner
	// heartbeat tells the task that a call has finished, so that a long commit does not pass for a stall.
	heartbeat func()
	// longestPath is the length of the longest path that the destination is known to take.
	longestPath int
}

// minPath is the length up to which every destination takes paths.
const minPath = 128

func (s *Sink) stores(owner Owner, heartbeat func()) lake.Stores {
	stores := make(lake.Stores, len(s.cfg.To))
	for i, d := range s.cfg.To {
		stores[i] = &store{d, owner, heartbeat, minPath}
	}
	return stores
}

// reader returns the first destination, for calls that only read.
func (s *Sink) reader() lake.Store { return s.stores(Owner{}, func() {})[0] }

func (s *store) String() string { return s.to.String() }

func (s *store) Stage(ctx context.Context, path string, data []byte) (lake.Staged, error) {
	defer s.heartbeat()
	staged, err := s.to.Stage(ctx, s.owner, path, data)
	return lake.Staged(staged), err
}

// maxPublished bounds the files in one call of Publish, so that a huge commit shows progress.
const maxPublished = 10_000

func (s *store) Publish(ctx context.Context, files []lake.Staged, remove []string) error {
	for len(files)+len(remove) > 0 {
		staged := make([]Staged, min(len(files), maxPublished))
		for i := range staged {
			staged[i] = Staged(files[i])
		}
		// Removals get what room is left, so they start only when the last files are published.
		removed := min(len(remove), maxPublished-len(staged))
		err := s.to.Publish(ctx, staged, remove[:removed])
		if errors.Is(err, ErrStagedGone) {
			return fmt.Errorf("%w: %w", lake.ErrStagedGone, err)
		}
		if err != nil {
			return err
		}
		s.heartbeat()
		files, remove = files[len(staged):], remove[removed:]
	}
	return nil
}

func (s *store) Discard(ctx context.Context) error { return s.to.Discard(ctx, s.owner) }

func (s *store) Create(ctx context.Context, path string, data []byte) error {
	defer s.heartbeat()
	return s.to.Create(ctx, s.owner, path, data)
}

func (s *store) Read(ctx context.Context, path string) ([]byte, error) {
	defer s.heartbeat()
	return s.to.Read(ctx, path)
}

func (s *store) List(ctx context.Context, folder string) iter.Seq2[lake.File, error] {
	return func(yield func(lake.File, error) bool) {
		for f, err := range s.to.List(ctx, folder) {
			s.heartbeat()
			if !yield(lake.File(f), err) {
				return
			}
		}
	}
}

// CheckPath is called from one goroutine.
func (s *store) CheckPath(ctx context.Context, path string) error {
	if l, ok := s.to.(PathLimiter); ok {
		if len(path) > l.MaxPath() {
			return fmt.Errorf("%w, whose paths have at most %d bytes", lake.ErrPathTooLong, l.MaxPath())
		}
		return nil
	}
	if len(path) <= s.longestPath {
		return nil
	}
	// A wrapper may be hiding MaxPath. Read passes through any wrapper.
	_, err := s.Read(ctx, path)
	switch {
	case errors.Is(err, ErrPathTooLong):
		return lake.ErrPathTooLong
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	s.longestPath = len(path)
	return nil
}
