// Package file is a source that reads documents from a file or a folder: JSON
// Lines (.jsonl, .ndjson), JSON (.json), each of them also as .gz, and RavenDB
// exports (.ravendbdump).
//
// New files and appended lines are changes. When a file is edited, replaced or
// removed, the feed carries the difference. Where an id occurs several times,
// the last line of the last file by name holds the document. The feed serves
// lookups from anywhere in the folder.
package file

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
)

// Source reads a file or a folder. Several tasks may share one.
type Source struct {
	path string

	mu   sync.Mutex
	last uint64        // the latest time given out
	head uint64        // the time of the latest call to Head
	wake chan struct{} // closed by the next one
}

// New returns a source for the file or folder at path. It reads nothing yet.
func New(path string) *Source { return &Source{path: path, wake: make(chan struct{})} }

// Validate reports whether the source has a path.
func (s *Source) Validate() error {
	if s.path == "" {
		return errors.New("the path of the file source is empty")
	}
	return nil
}

// Ping checks that the path exists and can be read.
func (s *Source) Ping(context.Context) error {
	if _, err := statRoot(s.path); err != nil {
		return err
	}
	f, err := os.Open(s.path)
	if err != nil {
		return classify(err)
	}
	return f.Close()
}

// Head returns a position that this Source's feeds reach once they have
// delivered what the files hold now. It is for comparing, not for resuming.
func (s *Source) Head(context.Context) (etl.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = max(s.last+1, uint64(time.Now().UnixNano()))
	s.head = s.last
	close(s.wake)
	s.wake = make(chan struct{})
	return position{kind: mainFeed, order: s.head}.encode(), nil
}

// asked returns the time of the latest call to Head, and a channel that the next one closes.
func (s *Source) asked() (uint64, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.head, s.wake
}

// tick returns the time, later than after and than any before, however coarse the clock is.
func (s *Source) tick(after uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = max(s.last+1, after+1, uint64(time.Now().UnixNano()))
	return s.last
}

// Open implements [etl.Source]. The feed is an [etl.Lookuper] and an [etl.Lagger].
func (s *Source) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	f := newFeed(s, req)
	f.reuseDocuments = hook.From(ctx).ReuseDocuments
	if err := f.open(ctx); err != nil {
		_ = f.Close() // it has only read
		if req.From == nil && errors.Is(err, etl.ErrNotFound) {
			// A path that has worked before may be a share that is about to come back.
			err = etl.Permanent(err)
		}
		return nil, err
	}
	return f, nil
}
