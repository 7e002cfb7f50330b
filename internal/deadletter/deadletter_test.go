package deadletter_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl/internal/deadletter"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/state"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func letter(version uint64, id string, size int) deadletter.Letter {
	return deadletter.Letter{Version: version, Change: state.Change{ID: id, JSON: []byte(strings.Repeat(id, size))}}
}

func TestALogEqualsAMapOfEachIDsLatestLetter(t *testing.T) {
	for seed := range uint64(12) {
		rng, store, ctx := rand.New(rand.NewPCG(seed, 0)), new(kv.Buffer), t.Context()
		ids := []int{3, 400}[seed%2]
		want, version, standing := map[string]uint64{}, uint64(0), 0
		for range 12 {
			log, err := deadletter.Open(ctx, store, 1)
			check(t, err)
			log.OnRemove = func(*deadletter.Letter) { standing-- }
			clearOneIn := 1 + rng.IntN(3)
			for range rng.IntN(2 * ids) {
				id := fmt.Sprint("d", rng.IntN(ids))
				version++
				if rng.IntN(clearOneIn) == 0 {
					log.Clear(id, version)
					delete(want, id)
					continue
				}
				check(t, log.Add(ctx, letter(version, id, 1+rng.IntN(2)*rng.IntN(2000))))
				want[id] = version
				standing++
			}
			if rng.IntN(4) == 0 {
				check(t, log.RemoveWhere(ctx, func(l *deadletter.Letter) bool { return l.Version%3 == 0 }))
				maps.DeleteFunc(want, func(_ string, version uint64) bool { return version%3 == 0 })
			}
			check(t, log.Flush(ctx))

			var got []uint64
			for l, err := range log.After(ctx, 0) {
				check(t, err)
				if want[l.Change.ID] != l.Version || !strings.HasPrefix(string(l.Change.JSON), l.Change.ID) {
					t.Fatalf("seed %d: %s has the letter %d, want %d", seed, l.Change.ID, l.Version, want[l.Change.ID])
				}
				got = append(got, l.Version)
			}
			found, err := log.Find(ctx, []string{"d2", "d0", "d2"})
			check(t, err)
			if !slices.IsSorted(got) || len(got) != len(want) || log.Count() != len(want) || standing != len(want) ||
				!slices.Equal(found, []uint64{want["d2"], want["d0"], want["d2"]}) {
				t.Fatalf("seed %d: %d letters, counted as %d and %d, want %d; found %v", seed, len(got), log.Count(), standing, len(want), found)
			}
			if keys, _ := state.HasKeys(ctx, store, ""); keys != (len(want) > 0) {
				t.Fatalf("seed %d: an empty log has keys", seed)
			}
		}
	}
}

func TestListMergesTheLogsByVersion(t *testing.T) {
	store, st, ctx := kv.NewBuffer(new(kv.Buffer)), state.New(), t.Context()
	st.Register(state.Config{Transforms: []state.TransformConfig{{Name: "a"}}})
	st.Version = 9000
	for number := range uint64(2) {
		log, err := deadletter.Open(ctx, store, number)
		check(t, err)
		for version := uint64(1); version <= st.Version; version++ {
			if min(version%3, 1) == number {
				check(t, log.Add(ctx, letter(version, fmt.Sprint("d", version), 1)))
			}
		}
		check(t, log.Flush(ctx))
	}
	check(t, deadletter.Discard(ctx, store, st, []string{"d8999", "d9000"}))
	check(t, st.Save(ctx, store))
	last := uint64(0)
	for more := true; more; {
		letters, err := deadletter.List(ctx, store, last)
		check(t, err)
		for _, l := range letters {
			last++
			if l.Version != last || (l.Transform == "") != (last%3 == 0) {
				t.Fatalf("letter %d: %+v", last, l)
			}
		}
		more = len(letters) > 0
	}
	if last != 8998 || st.DeadLetters != 8998 {
		t.Errorf("listed %d of %d", last, st.DeadLetters)
	}
}

func TestADamagedPageIsAnError(t *testing.T) {
	store, ctx := new(kv.Buffer), t.Context()
	check(t, kv.Put(ctx, store, kv.Key(state.LetterPrefix, 1)+kv.Key("p", 5), []byte("\x05junk")))
	log, err := deadletter.Open(ctx, store, 1)
	check(t, err)
	if err := log.RemoveWhere(ctx, func(*deadletter.Letter) bool { return true }); !errors.Is(err, kv.ErrDamaged) {
		t.Error(err)
	}
}
