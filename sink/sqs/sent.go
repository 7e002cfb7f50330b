package sqs

import (
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/state"
)

// lastSent keeps a lookup refresh from repeating a document's last events. For each
// document of a transform with refresh, the state has the hashes of those events.
//
// The hashes are saved with the commit, but events leave before it. After a crash in
// between, consumers may have seen newer events than the hashes stand for, and a refresh
// back to the old content must reach them. So before a refresh sends, a mark is saved at
// once, which the commit removes. A writer that finds the mark holds nothing back until
// the task has caught up.
//
// The state's format: "sent/" and the digest of transform and document id, to the hashes end to end.
type lastSent struct {
	// state is saved with the commit, and saved at once.
	state, saved kv.Store
	// inUse means that the state may have hashes.
	inUse bool
	// marked means that the mark is saved, and doubtful that an earlier writer left it.
	marked, doubtful bool
}

const sentPrefix, markKey = "sent/", "refreshing"

// eventHash stands for an event's queue, attributes and data.
type eventHash [16]byte

func hashEvent(b []byte) eventHash { return xxh3.Hash128(b).Bytes() }

func openLastSent(ctx context.Context, env etl.Env) (*lastSent, error) {
	if env.State == nil {
		return new(lastSent), nil // Outside a task nothing is refreshed.
	}
	mark, err := env.State.Get(ctx, markKey)
	if err != nil {
		return nil, err
	}
	s := &lastSent{state: env.State, saved: hook.From(ctx).Saved, marked: mark != nil, doubtful: mark != nil}
	s.inUse, err = state.HasKeys(ctx, env.State, sentPrefix)
	return s, err
}

func sentKey(r *etl.Result) string { return sentPrefix + documentDigest(r) }

// forget drops a document's hashes, so that its next result sends all events.
func (s *lastSent) forget(ctx context.Context, r *etl.Result) error {
	if !s.inUse {
		return nil
	}
	return kv.Put(ctx, s.state, sentKey(r), nil)
}

// replace notes a result's messages as the document's last, and sets isRepeat on those that are not to be sent.
func (s *lastSent) replace(ctx context.Context, r *etl.Result, messages []message) error {
	refreshed, refreshable := r.Refresh()
	if !refreshable {
		return s.forget(ctx, r)
	}
	var hashes []byte
	for i := range messages {
		hashes = append(hashes, messages[i].content[:]...)
	}
	key := sentKey(r)
	if refreshed && !s.doubtful {
		last, err := s.state.Get(ctx, key)
		if err != nil {
			return err
		}
		if findRepeats(messages, last) < len(messages) {
			if err := s.mark(ctx); err != nil {
				return err
			}
		}
		if slices.Equal(hashes, last) {
			return nil
		}
	}
	s.inUse = true
	return kv.Put(ctx, s.state, key, hashes)
}

// findRepeats sets isRepeat on as many messages as last has of each hash, and counts them.
func findRepeats(messages []message, last []byte) (count int) {
	const size = len(eventHash{})
	unmatched := map[eventHash]int{}
	for ; len(last) >= size; last = last[size:] {
		unmatched[eventHash(last)]++
	}
	for i := range messages {
		m := &messages[i]
		if unmatched[m.content] > 0 {
			unmatched[m.content]--
			m.isRepeat = true
			count++
		}
	}
	return count
}

func (s *lastSent) mark(ctx context.Context) error {
	if s.marked {
		return nil
	}
	s.marked = true
	return kv.Put(ctx, s.saved, markKey, []byte{1})
}

// prepare has the commit remove the mark, unless events from before a crash may still need to be made good.
func (s *lastSent) prepare(ctx context.Context, at etl.Checkpoint) error {
	s.doubtful = s.doubtful && !at.CaughtUp
	if !s.marked || s.doubtful {
		return nil
	}
	s.marked = false
	return kv.Put(ctx, s.state, markKey, nil)
}
