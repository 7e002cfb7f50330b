package deadletter

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/state"
)

// Listed is a letter, without its document's body, and the name of its transform.
type Listed struct {
	Letter
	Transform string
}

// openAll returns a task's logs by the transform's name. That of the records which reached no transform has none.
func openAll(ctx context.Context, store kv.Store, st *state.Task) (map[string]*Log, error) {
	numbers := map[string]uint64{"": 0}
	for name, t := range st.Transforms {
		numbers[name] = t.Number
	}
	logs := map[string]*Log{}
	for name, number := range numbers {
		log, err := Open(ctx, store, number)
		if err != nil {
			return nil, err
		}
		logs[name] = log
	}
	return logs, nil
}

// listLength is about how many letters List reads of each log.
const listLength = 2048

// List returns the oldest of a task's letters with a version above the one given.
// It returns none only if there are none.
func List(ctx context.Context, store kv.Store, after uint64) ([]Listed, error) {
	st, err := state.Load(ctx, store)
	if err != nil {
		return nil, err
	}
	logs, err := openAll(ctx, store, st)
	if err != nil {
		return nil, err
	}
	var list []Listed
	complete := uint64(math.MaxUint64) // every log has been read up to this version
	for name, log := range logs {
		first := len(list)
		for letter, err := range log.After(ctx, after) {
			if err != nil {
				return nil, err
			}
			letter.Change.JSON = nil
			list = append(list, Listed{*letter, name})
			if len(list)-first == listLength {
				complete = min(complete, letter.Version)
				break
			}
		}
	}
	list = slices.DeleteFunc(list, func(l Listed) bool { return l.Version > complete })
	slices.SortFunc(list, func(a, b Listed) int { return cmp.Compare(a.Version, b.Version) })
	return list, nil
}

// Discard ends a task's letters with these ids, or all if none are given.
func Discard(ctx context.Context, pending kv.Store, st *state.Task, ids []string) error {
	for _, t := range st.Transforms {
		t.Guard.Streaks = nil // The user has accepted the failures.
	}
	st.DeadLetters = 0
	if len(ids) == 0 {
		return kv.Clear(ctx, pending, state.LetterPrefix)
	}
	logs, err := openAll(ctx, pending, st)
	if err != nil {
		return err
	}
	for _, log := range logs {
		for _, id := range ids {
			log.Clear(id, st.Version)
		}
		if err := log.Flush(ctx); err != nil {
			return err
		}
	}
	if slices.Contains(ids, "") {
		err = logs[""].RemoveWhere(ctx, func(l *Letter) bool { return l.Change.ID == "" })
	}
	for _, log := range logs {
		st.DeadLetters += log.Count()
	}
	return err
}
