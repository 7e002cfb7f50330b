package guard_test

import (
	"context"
	"maps"
	"testing"

	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/kv"
)

// judge commits a row in table T for each letter of before, and judges a batch in
// which the documents named by the letters of failing and passing do so. The limit is 4.
func judge(t *testing.T, current bool, before, failing, passing string) guard.Verdict {
	t.Helper()
	ctx, saved := t.Context(), new(kv.Buffer)
	pending := kv.NewBuffer(saved)
	index, err := docindex.Open(ctx, pending)
	put := func(ids string, outcome docindex.Outcome) {
		for _, id := range ids {
			index.Put(string(id), &outcome, nil)
		}
		if err == nil {
			_, err = index.Flush(ctx)
		}
	}
	good := docindex.Outcome{Collection: "Orders", Tables: []string{"T"}}
	put(before, good)
	if err != nil || pending.Flush(ctx) != nil {
		t.Fatal(err)
	}
	g := guard.New(guard.Config{
		Limit: 4, Current: current, State: new(guard.State), Index: index,
		OpenSaved: func(ctx context.Context) (*docindex.Index, error) { return docindex.Open(ctx, saved) },
	}, 0)
	put(failing, docindex.Outcome{Collection: "Orders", Failed: true})
	for range failing {
		g.Failed("Orders")
	}
	put(passing, good)
	verdict, judgeErr := g.Judge(ctx)
	if err != nil || judgeErr != nil {
		t.Fatal(err, judgeErr)
	}
	return verdict
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		current                  bool
		before, failing, passing string
		level                    guard.Level
		excess                   int
	}{
		{true, "", "abc", "", guard.Sound, 0},
		{true, "", "abcd", "", guard.Refused, 1},
		{true, "", "abcd", "wxyz", guard.Sound, 0},
		{true, "", "abcdef", "wxyzz", guard.Refused, 2}, // z counts once
		{true, "ab", "ab", "", guard.Refused, 1},
		{false, "ab", "ab", "", guard.Sound, 0},
		{true, "abc", "ab", "", guard.Doubtful, 0},
		{true, "ab", "ab", "yz", guard.Sound, 0},
		{true, "ab", "yz", "", guard.Sound, 0}, // no rows are lost
	} {
		if v := judge(t, c.current, c.before, c.failing, c.passing); v.Level != c.level || v.Excess != c.excess {
			t.Errorf("%+v: %+v", c, v)
		}
	}
}

func TestLookAhead(t *testing.T) {
	a := guard.NewLookAhead("orders", guard.Superseded{99: guard.Replaced}, 100)
	for id, version := range map[string]guard.Version{"same": 10, "mended": 20, "deleted": 30, "moved": 40, "known": 99} {
		a.Failing(id, version)
	}
	a.Put("same", "Orders", 9) // an earlier version, since the feed is read from the last commit
	a.Put("mended", "Orders", 20)
	a.Put("moved", "Returns", 41)
	a.Mark("Returns")
	a.Mark("Orders")
	a.Put("same", "Orders", 10)
	a.Put("mended", "Orders", 21)
	superseded, mended := a.Result()
	want := guard.Superseded{9: guard.Replaced, 20: guard.Replaced, 30: guard.Deleted, 40: guard.Replaced, 99: guard.Replaced}
	if mended != 3 || !maps.Equal(superseded, want) || a.Watches("known") {
		t.Error(mended, superseded)
	}
}
