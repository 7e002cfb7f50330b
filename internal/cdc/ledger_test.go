package cdc

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
)

// Wherever a feed is cut short, the ledger that the next one opens is the one of its position.
func TestLedgerMatchesThePosition(t *testing.T) {
	ctx, random := t.Context(), rand.New(rand.NewPCG(1, 2))
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	req := &etl.Request{Env: etl.Env{State: etltest.NewStore()}}
	stored := func(prefix string) map[string]string {
		entries := map[string]string{}
		must(req.State.Scan(ctx, prefix, prefix+"\xff\xff\xff\xff\xff\xff\xff\xff\xff", func(key string, value []byte) bool {
			entries[key[len(prefix):]] = string(value)
			return true
		}))
		return entries
	}

	committed, atCommit := uint64(0), map[string]string{}
	for range 200 {
		l := NewLedger(req)
		must(l.rewind(ctx, committed))
		if got := stored(entryPrefix); !maps.Equal(got, atCommit) {
			t.Fatalf("at position %d the ledger has %v, want %v", committed, got, atCommit)
		}
		serial, model := committed, maps.Clone(atCommit)
		must(l.saveBefore(ctx, serial+1))
		for range random.IntN(40) {
			key := fmt.Sprint(random.IntN(30))
			old, err := l.Get(ctx, key)
			must(err)
			if string(old) != model[key] {
				t.Fatalf("%s is %q, want %q", key, old, model[key])
			}
			switch random.IntN(8) {
			case 0:
				must(l.Clear(ctx, key[:1]))
				maps.DeleteFunc(model, func(other, _ string) bool { return strings.HasPrefix(other, key[:1]) })
			case 1:
				must(l.Replace(ctx, key, old, nil))
				delete(model, key)
			case 2, 3:
				serial++
				must(l.saveBefore(ctx, serial+1))
				if random.IntN(3) == 0 {
					must(l.forget(ctx, committed)) // An acknowledgement may lag behind.
					committed, atCommit = serial, maps.Clone(model)
				}
			default:
				model[key] = fmt.Sprint(random.Int())
				must(l.Replace(ctx, key, old, []byte(model[key])))
			}
		}
	}
	l := NewLedger(req)
	must(l.rewind(ctx, committed))
	must(l.forget(ctx, committed))
	if left := stored(undoPrefix); len(left) > 0 || committed == 0 {
		t.Fatalf("%d undo records are left at position %d", len(left), committed)
	}
}
