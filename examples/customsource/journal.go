package main

import (
	"context"
	"sync"
	"time"
)

// Journal stands for a system of your own that numbers its changes, such as an
// event store or an API that lists the changes since a given one.
type Journal struct {
	mu      sync.Mutex
	entries []Entry
}

// Entry is one change. Entries become visible in the order of their numbers, which start at 1.
type Entry struct {
	Number int
	Time   time.Time
	ID     string
	Body   []byte // nil for a delete
}

// Append records a change.
func (j *Journal) Append(id string, body []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, Entry{len(j.entries) + 1, time.Now(), id, body})
}

// Latest returns the highest number.
func (j *Journal) Latest(ctx context.Context) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.entries), ctx.Err()
}

// After returns up to limit entries that follow a number.
func (j *Journal) After(ctx context.Context, number, limit int) ([]Entry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.entries[number:min(number+limit, len(j.entries))], ctx.Err()
}
