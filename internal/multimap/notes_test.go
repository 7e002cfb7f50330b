package multimap_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/multimap"
)

func TestNotesAgreeWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	store, model := etltest.NewStore(), map[multimap.Pair]string{}
	keys := make([]uint64, 500)
	for i := range keys {
		keys[i] = uint64(i) << 55
	}
	compare := func(a, b multimap.Pair) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value)) }
	for round := range 80 {
		notes, err := multimap.OpenNotes(t.Context(), store)
		if err != nil {
			t.Fatal(err)
		}
		batch := map[multimap.Pair]string{}
		for range 200 {
			batch[multimap.Pair{keys[random.IntN(len(keys))], random.Uint64N(3)}] = strings.Repeat(string(rune('0'+round)), random.IntN(4)*50)
		}
		err = notes.Put(t.Context(), func(yield func(multimap.Pair, []byte) bool) {
			for _, pair := range slices.SortedFunc(maps.Keys(batch), compare) {
				yield(pair, []byte(batch[pair]))
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		maps.Copy(model, batch)
		maps.DeleteFunc(model, func(_ multimap.Pair, note string) bool { return note == "" })
		found, err := notes.Find(t.Context(), keys)
		if err != nil || len(found) != len(model) || slices.ContainsFunc(found, func(n multimap.Noted) bool { return model[n.Pair] != string(n.Note) }) {
			t.Fatalf("round %d: found %d of %d notes, or a wrong one: %v", round, len(found), len(model), err)
		}
	}
}
