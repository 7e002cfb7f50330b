// Package meter counts a task's work, for its status.
//
// A session counts into a [Batch] of its own, without locks, and adds that to the
// task's [Meter] once it is committed.
package meter

import (
	"maps"
	"sync"
	"time"
)

// Stats is etl.Stats, which describes the fields. The two convert.
type Stats struct {
	Read, Documents, Deleted, Refreshed int64
	Rows                                int64
	Tables                              map[string]int64
	DeadLetters, Commits                int64
	CommitTime                          time.Duration
	Retries                             int64
	Counters                            map[string]int64
}

func addCount(counts map[string]int64, name string, n int64) map[string]int64 {
	if counts == nil {
		counts = map[string]int64{}
	}
	counts[name] += n
	if counts[name] == 0 {
		delete(counts, name)
	}
	return counts
}

// Add adds sign times other.
func (s *Stats) Add(other Stats, sign int64) {
	s.Read += sign * other.Read
	s.Documents += sign * other.Documents
	s.Deleted += sign * other.Deleted
	s.Refreshed += sign * other.Refreshed
	s.Rows += sign * other.Rows
	s.DeadLetters += sign * other.DeadLetters
	s.Commits += sign * other.Commits
	s.CommitTime += time.Duration(sign) * other.CommitTime
	s.Retries += sign * other.Retries
	for name, n := range other.Tables {
		s.Tables = addCount(s.Tables, name, sign*n)
	}
	for name, n := range other.Counters {
		s.Counters = addCount(s.Counters, name, sign*n)
	}
}

// Batch counts what has happened since the last commit.
type Batch struct {
	Stats
	// Changes is the number of changes that have been applied, whether or not a transform got them.
	Changes int

	// Rows come in runs of one table, which saves a map access for each.
	table string
	run   int64
}

// AddRows counts rows of one table.
func (b *Batch) AddRows(table string, n int) {
	if table != b.table {
		b.endRun()
		b.table = table
	}
	b.run += int64(n)
}

func (b *Batch) endRun() {
	if b.run > 0 {
		b.Rows += b.run
		b.Tables = addCount(b.Tables, b.table, b.run)
		b.run = 0
	}
}

// Meter holds a task's totals. It is safe for concurrent use.
type Meter struct {
	mu     sync.Mutex
	totals Stats
}

// Totals returns a copy of them.
func (m *Meter) Totals() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	totals := m.totals
	totals.Tables, totals.Counters = maps.Clone(totals.Tables), maps.Clone(totals.Counters)
	return totals
}

// Commit adds a batch, and empties it.
func (m *Meter) Commit(b *Batch) {
	b.endRun()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.totals.Add(b.Stats, 1)
	*b = Batch{}
}

// AddRead counts changes that were taken from the source.
func (m *Meter) AddRead(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.totals.Read += int64(n)
}

// Count adds to one of the source's or sink's own counters.
func (m *Meter) Count(name string, n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.totals.Counters = addCount(m.totals.Counters, name, n)
}
