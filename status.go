package etl

import (
	"context"
	"maps"
	"time"
)

// Stats counts a task's work. All but Read, Retries and Counters count only what is committed.
type Stats struct {
	// Read is the number of changes taken from the source, of any collection.
	Read int64
	// Documents is the number of inserted or updated documents that transforms were given.
	Documents int64
	// Deleted is the number of deletes that they were given.
	Deleted int64
	// Refreshed is the number of documents transformed again, for a changed lookup or a retry.
	Refreshed int64
	// Rows is the number of rows or events that the sink accepted, and Tables splits it by table or queue.
	Rows   int64
	Tables map[string]int64
	// DeadLetters is the number recorded. From RunOnce, it leaves out those that the same run cleared.
	DeadLetters int64
	Commits     int64
	CommitTime  time.Duration
	Retries     int64
	// Counters holds the sink's and source's own figures, such as "bytes" and "files".
	Counters map[string]int64

	// Rows come in runs of one shape, which saves a map access for each.
	shape *Shape
	run   int64
}

func (s *Stats) countRows(rows []Row) {
	for i := range rows {
		if rows[i].Shape != s.shape {
			s.endRun()
			s.shape = rows[i].Shape
		}
		s.run++
	}
}

func (s *Stats) endRun() {
	if s.shape != nil {
		s.Rows += s.run
		s.Tables = addCount(s.Tables, s.shape.Table, s.run)
	}
	s.shape, s.run = nil, 0
}

func addCount(counts map[string]int64, name string, n int64) map[string]int64 {
	if counts == nil {
		counts = map[string]int64{}
	}
	if counts[name] += n; counts[name] == 0 {
		delete(counts, name)
	}
	return counts
}

// add adds sign times other.
func (s *Stats) add(other Stats, sign int64) {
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

func (s Stats) since(before Stats) Stats {
	s.add(before, -1)
	return s
}

// Stats returns the totals since NewTask.
func (t *Task) Stats() (stats Stats) {
	t.observe(func(o *observed) {
		stats = o.stats
		stats.Tables, stats.Counters = maps.Clone(stats.Tables), maps.Clone(stats.Counters)
	})
	stats.Read = t.read.Load()
	return stats
}

func (t *Task) count(name string, n int64) {
	t.observe(func(o *observed) { o.stats.Counters = addCount(o.stats.Counters, name, n) })
}

// Phase is what a task is doing on this node.
type Phase string

// The phases.
const (
	PhaseStopped  Phase = "stopped"
	PhaseStandby  Phase = "standby" // another node is responsible
	PhaseRunning  Phase = "running"
	PhaseWaiting  Phase = "waiting" // for the schedule's next tick
	PhaseRetrying Phase = "retrying"
	PhaseStalled  Phase = "stalled" // work waits, and nothing moves; Status.Err says what the task waits for
	PhaseDisabled Phase = "disabled"
	PhaseFailed   Phase = "failed" // the run ended with Status.Err
)

// Status describes a task at one moment. Node, Disabled, LastCommit, DeadLetters
// and Transforms come from the state, and so are the same on every node.
type Status struct {
	Name  string
	Phase Phase
	// Err is the latest failure, until a commit succeeds.
	Err error
	// Node is the responsible one, if the store is a [Lease].
	Node     string
	Disabled bool
	Lag      Lag
	// LastRun is when the latest attempt began. NextRun is set while waiting or retrying.
	LastRun, NextRun time.Time
	// LastCommit is the time of the latest commit that had changes.
	LastCommit  time.Time
	DeadLetters int
	Transforms  []TransformStatus
	Stats       Stats
}

// TransformStatus describes one of a task's transforms.
type TransformStatus struct {
	Name        string
	Collections []string
	// Dropped lists the collections that earlier runs read and the Config no longer
	// names, or "*" if they read all. The next run ends their rows.
	Dropped  []string
	Disabled bool
	// Rebuilding is set from a reset until every document has been read again.
	Rebuilding bool
	// OlderRows means that the script was edited, and rows from before that came
	// from the older script. A reset clears it.
	OlderRows bool
}

// Status returns the task's status. If the state cannot be read, it returns
// what this node knows by itself, and an error.
func (t *Task) Status(ctx context.Context) (Status, error) {
	status := Status{Name: t.cfg.Name, Stats: t.Stats()}
	t.observe(func(o *observed) {
		status.Phase, status.Err, status.Lag, status.LastRun, status.NextRun = o.phase, o.err, o.lag, o.lastRun, o.nextRun
		if o.lagger != nil {
			status.Lag = o.lagger.Lag()
		}
	})
	store, err := t.openStore()
	if err != nil {
		return status, err
	}
	st, err := loadConfigured(ctx, store, &t.cfg)
	if err != nil {
		return status, err
	}
	status.Disabled, status.LastCommit, status.DeadLetters = st.Disabled, st.LastCommit, st.DeadLetters
	for _, transform := range t.Config().Transforms {
		ts := st.Transforms[transform.Name]
		status.Transforms = append(status.Transforms, TransformStatus{transform.Name, transform.Collections, ts.dropped, ts.Disabled, ts.Rebuild != nil, ts.OlderRows})
	}
	if lease, ok := store.(Lease); ok {
		status.Node, err = lease.Holder(ctx)
	}
	return status, err
}

// observed is what a run tells the task's other methods.
type observed struct {
	phase            Phase
	err              error
	lastRun, nextRun time.Time
	stats            Stats
	lagger           Lagger
	lag              Lag

	// Dead letters with a version above firstVersion are the latest run's.
	begun        bool
	firstVersion uint64
	newLetters   int64
}

func (t *Task) observe(f func(*observed)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f(&t.observed)
}

func (o *observed) keepLag() {
	if o.lagger != nil {
		o.lag, o.lagger = o.lagger.Lag(), nil
	}
}

// opened notes the state that a session starts from, which may hold a commit that the last one did not live to report.
func (o *observed) opened(version uint64, dead *deadLetters) {
	if !o.begun {
		o.begun, o.firstVersion = true, version
	}
	o.countLetters(dead)
}

func (o *observed) committed(stats Stats, dead *deadLetters, whole bool) {
	stats.endRun()
	o.stats.add(stats, 1)
	if whole {
		o.err = nil
	}
	if stats.DeadLetters > 0 || o.newLetters > 0 {
		o.countLetters(dead)
	}
}

func (o *observed) countLetters(dead *deadLetters) {
	o.newLetters = 0
	for _, version := range dead.versions {
		if version > o.firstVersion {
			o.newLetters++
		}
	}
}
