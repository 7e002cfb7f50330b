package etl

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/multimap"
)

// job is work for one transform that follows from committed changes. It is
// saved with them, and done a batch at a time, so it survives a kill.
type job struct {
	Kind jobKind
	// The job covers ledger ordinals, or for a retry versions, in [From, Below).
	From, Below uint64
	Collection  string   `json:",omitempty"` // the only one to sweep
	Keep        []string `json:",omitempty"` // those not to sweep
	Prints      []uint64 `json:",omitempty"` // stale lookups; From applies to the first
	IDs         []string `json:",omitempty"` // the only ones to retry
}

type jobKind string

const (
	jobSweep      jobKind = "sweep"       // delete documents
	jobWithdraw   jobKind = "withdraw"    // end the rows of documents that moved to another collection
	jobRefresh    jobKind = "refresh"     // transform again those that loaded Prints
	jobRefreshAll jobKind = "refresh-all" // transform documents again
	jobRetry      jobKind = "retry"       // transform dead letters again
)

func (j *job) done() bool { return j.From >= j.Below && len(j.Prints) <= 1 }

const printsPerJob = 8192

func (s *session) addJob(ctx context.Context, r *route, j job) error {
	if r.hasJobs = true; j.Below == 0 {
		return nil
	}
	return putJob(ctx, s.pending, s.state, r.transformState, j)
}

func putJob(ctx context.Context, store Store, st *taskState, ts *transformState, j job) error {
	round := st.nextRound()
	if j.Kind == jobRetry {
		round |= 1 << 63 // last in the queue, or it could revive a document that is about to be swept
	}
	return kv.PutJSON(ctx, store, kv.Key(jobPrefix, ts.Number, round), j)
}

func (s *session) hasJobs() bool {
	return slices.ContainsFunc(s.routes, func(r *route) bool { return r.hasJobs && !r.Disabled })
}

// findJobs brings the ledgers up to date, and queues a refresh of whatever loaded a document that has changed.
func (s *session) findJobs(ctx context.Context) error {
	var changed []multimap.Pair
	for _, r := range s.routes {
		displaced, err := r.ledger.Flush(ctx)
		if err != nil {
			return err
		}
		for _, e := range displaced {
			if err := s.addJob(ctx, r, job{Kind: jobWithdraw, From: e.Ordinal, Below: e.Ordinal + 1}); err != nil {
				return err
			}
		}
		if !r.refresh || !r.ledger.HasLoads() || len(s.touched) == 0 {
			continue
		}
		if changed == nil {
			changed = lastStates(s.touched)
		}
		stale, err := r.ledger.Stale(ctx, changed)
		if err != nil {
			return err
		}
		for prints := range slices.Chunk(stale, printsPerJob) {
			if err := s.addJob(ctx, r, job{Kind: jobRefresh, Below: r.ledger.Next(), Prints: prints}); err != nil {
				return err
			}
		}
	}
	s.touched = s.touched[:0]
	return nil
}

// lastStates returns the key and the final print of each id.
func lastStates(touched []touch) []multimap.Pair {
	pairs := make([]multimap.Pair, len(touched))
	for i, t := range touched {
		pairs[i] = multimap.Pair{Key: t.id, Value: uint64(i)}
	}
	multimap.Sort(pairs)
	last := pairs[:0]
	for i, p := range pairs {
		if i == len(pairs)-1 || pairs[i+1].Key != p.Key {
			last = append(last, multimap.Pair{Key: touched[p.Value].Key, Value: touched[p.Value].Print})
		}
	}
	return last
}

// runJobs adds up to BatchSize documents from the queued jobs to the batch.
func (s *session) runJobs(ctx context.Context) error {
	limit := s.changes + s.cfg.BatchSize
	room := func() int {
		// The batch itself may have filled the first half of this.
		if s.stopping() || int64(s.pending.Size()) >= s.cfg.Memory/8 && s.changes > limit-s.cfg.BatchSize {
			return 0
		}
		return min(limit-s.changes, chunkSize*s.window())
	}
	for _, r := range s.routes {
		for r.hasJobs && !r.Disabled {
			var j job
			key, err := firstRecord(ctx, s.pending, kv.Key(jobPrefix, r.Number), "", &j)
			if err != nil {
				return err
			}
			// A retry waits for the end of a listing, where it would make a document that has gone look listed.
			if r.hasJobs = key != "" && (j.Kind != jobRetry || len(r.Marks) == 0 && r.Rebuild == nil); !r.hasJobs {
				break
			}
			if room() <= 0 {
				return nil
			}
			if err := s.runJob(ctx, r, key, &j, room); err != nil {
				return err
			}
		}
		if r.Removed && s.state.Transforms[r.name] != nil {
			if err := s.forget(ctx, r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *session) runJob(ctx context.Context, r *route, key string, j *job, room func() int) error {
	l := &lane{only: r, round: kv.Number(key), reads: func(other *route, _ string) bool { return other == r }}
	taken := map[uint64]bool{} // a document may have loaded several of the prints
	// The documents' size is unknown until some have been fetched, so the steps start small.
	for step := 16; !j.done() && room() > 0; {
		var changes []Change
		var err error
		limit := min(step, room())
		switch j.Kind {
		case jobSweep, jobWithdraw:
			changes, err = s.nextSwept(ctx, r, j, limit)
		case jobRetry:
			changes, err = s.nextRetried(ctx, r, j, limit)
		default:
			changes, err = s.nextRefreshed(ctx, r, j, limit, taken)
		}
		if err != nil {
			return err
		}
		size := int64(1)
		for i := range changes {
			size += int64(len(changes[i].JSON))
		}
		step = int(max(min(s.cfg.Memory/16*int64(limit)/size, 4*int64(limit)), 1))
		if err := s.process(ctx, l, changes); err != nil {
			return err
		}
	}
	// The next job must not take the versions that this one replaced for live.
	if _, err := r.ledger.Flush(ctx); err != nil {
		return err
	}
	if j.done() {
		return kv.Put(ctx, s.pending, key, nil)
	}
	return kv.PutJSON(ctx, s.pending, key, j)
}

func (s *session) nextSwept(ctx context.Context, r *route, j *job, limit int) (changes []Change, err error) {
	var docs []ledger.Entry
	if docs, j.From, err = r.ledger.Range(ctx, j.From, j.Below, limit); err != nil {
		return nil, err
	}
	for _, e := range docs {
		if j.Collection != "" && !strings.EqualFold(j.Collection, e.Collection) || containsFold(j.Keep, e.Collection) {
			continue
		}
		op := OpDelete
		if j.Kind == jobWithdraw || !r.wants(e.Collection) || !s.cfg.Shard.Owns(e.ID) {
			op = opWithdraw
		}
		changes = append(changes, Change{Op: op, Document: Document{ID: e.ID, Collection: e.Collection, Modified: s.cfg.Clock.Now()}})
	}
	return changes, nil
}

func (s *session) nextRefreshed(ctx context.Context, r *route, j *job, limit int, taken map[uint64]bool) ([]Change, error) {
	var ids []string
	for len(ids) < limit && !j.done() {
		if j.From >= j.Below {
			j.From, j.Prints = 0, j.Prints[1:]
		}
		var docs []ledger.Entry
		var err error
		if j.Kind == jobRefresh {
			docs, j.From, err = r.ledger.Dependants(ctx, j.Prints[0], j.From, j.Below, limit-len(ids))
		} else {
			docs, j.From, err = r.ledger.Range(ctx, j.From, j.Below, limit-len(ids))
		}
		if err != nil {
			return nil, err
		}
		for _, e := range docs {
			if !taken[e.Ordinal] && r.wants(e.Collection) {
				taken[e.Ordinal] = true
				ids = append(ids, e.ID)
			}
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	ctx = hook.WithOwnIDs(ctx)
	docs, err := s.cache.lookup(ctx, ids)
	if errors.Is(err, ErrBadLookup) {
		docs, err = make([]*Document, len(ids)), nil
		for i := range ids {
			one, err := s.cache.lookup(ctx, ids[i:i+1])
			if err == nil {
				docs[i] = one[0]
			} else if !errors.Is(err, ErrBadLookup) {
				return nil, err
			}
		}
	}
	var changes []Change
	for i, doc := range docs {
		// If the document has gone or moved meanwhile, the feed will say so.
		if doc != nil && doc.ID == ids[i] && r.wants(doc.Collection) {
			changes = append(changes, Change{Document: *doc})
		}
	}
	return changes, err
}

// process runs changes through the workers and applies them, ahead of the feed's chunks under way.
func (s *session) process(ctx context.Context, l *lane, changes []Change) error {
	n := 0
	for part := range slices.Chunk(changes, max(len(changes)/s.window(), 31)+1) {
		if n == len(s.spare) {
			s.spare = append(s.spare, newChunk())
		}
		c := s.spare[n]
		c.lane, c.changes = l, append(c.changes, part...)
		s.work <- c
		n++
	}
	for _, c := range s.spare[:n] {
		select {
		case <-c.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		if c.err != nil {
			return c.err
		}
		if err := s.apply(ctx, c); err != nil {
			return err
		}
		c.reset()
	}
	return nil
}

// forget drops the state of a removed transform whose documents are all swept.
func (s *session) forget(ctx context.Context, r *route) (err error) {
	delete(s.state.Transforms, r.name)
	for _, prefix := range []string{ledgerPrefix, parkedPrefix} {
		if err := kv.Clear(ctx, s.pending, kv.Key(prefix, r.Number)); err != nil {
			return err
		}
	}
	r.ledger, err = ledger.Open(ctx, new(kv.Buffer))
	return err
}
