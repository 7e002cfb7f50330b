package main

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/etl/etl"
)

// visibility times transactions, from when they are sent to the database until the sink
// has committed them. Transactions are numbered from 1 in a column "tick". They arrive in
// order and a commit never splits one, so it shows all up to the highest number that it has.
type visibility struct {
	mu   sync.Mutex
	sent []transaction
	// shown is the number of transactions that are visible.
	shown int
}

type transaction struct {
	sent    time.Time
	updates int
	delay   time.Duration
}

func (v *visibility) send(updates int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sent = append(v.sent, transaction{sent: time.Now(), updates: updates})
}

func (v *visibility) show(tick int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for ; v.shown < tick; v.shown++ {
		v.sent[v.shown].delay = time.Since(v.sent[v.shown].sent)
	}
}

// waiting returns the age of the oldest transaction that is not visible, or 0 if there is none.
func (v *visibility) waiting() time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.shown == len(v.sent) {
		return 0
	}
	return time.Since(v.sent[v.shown].sent)
}

// since returns the visible transactions after the first n.
func (v *visibility) since(n int) delays {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.SortedFunc(slices.Values(v.sent[n:v.shown]), func(a, b transaction) int { return cmp.Compare(a.delay, b.delay) })
}

// delays holds transactions of one size, the quickest first.
type delays []transaction

func (d delays) updates() (n int) {
	for _, t := range d {
		n += t.updates
	}
	return n
}

func (d delays) shareWithin(limit time.Duration) float64 {
	late := slices.IndexFunc(d, func(t transaction) bool { return t.delay > limit })
	if late < 0 {
		late = len(d)
	}
	return float64(late) / float64(max(len(d), 1))
}

func (d delays) percentile(share float64) time.Duration {
	if len(d) == 0 {
		return 0
	}
	return d[min(int(share*float64(len(d))), len(d)-1)].delay
}

// watch returns a sink that tells v of its commits.
func (v *visibility) watch(sink etl.Sink) etl.Sink { return watchedSink{sink, v} }

type watchedSink struct {
	etl.Sink
	visibility *visibility
}

func (s watchedSink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	w, err := s.Sink.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	return &watchedWriter{Writer: w, visibility: s.visibility}, nil
}

type watchedWriter struct {
	etl.Writer
	visibility *visibility
	tick       int
}

func (w *watchedWriter) Write(ctx context.Context, results []etl.Result) error {
	if len(results) > 0 {
		for _, row := range results[len(results)-1].Rows {
			w.tick = max(w.tick, int(row.Get("tick").Int()))
		}
	}
	return w.Writer.Write(ctx, results)
}

func (w *watchedWriter) Commit(ctx context.Context) error {
	err := w.Writer.Commit(ctx)
	if err == nil {
		w.visibility.show(w.tick)
	}
	return err
}
