package lookup_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/etl/etl/internal/docindex"
	"github.com/etl/etl/internal/lookup"
	"github.com/etl/etl/internal/tape"
)

var errBad = errors.New("bad id")

// source answers every id with its present body, and records the calls.
type source struct {
	body   string
	calls  [][]string
	during func() // runs after the answer is made and before it is given
	cache  *lookup.Cache
	view   lookup.View[string]
}

func newSource(bytes int) *source {
	s := &source{body: `{"v":1}`, during: func() {}}
	s.cache = lookup.NewCache(lookup.Config{Fetch: s.fetch, ErrBadID: errBad, Parse: (*tape.Parser).Parse, Bytes: bytes, Workers: 1})
	s.view.Init(s.cache, func(d *lookup.Document) string { return d.Root.Raw() })
	return s
}

func (s *source) fetch(_ context.Context, ids []string) (docs []*lookup.Document, err error) {
	s.calls = append(s.calls, slices.Clone(ids))
	if slices.Contains(ids, "users/13") {
		return nil, errBad
	}
	for _, id := range ids {
		docs = append(docs, &lookup.Document{ID: id, JSON: []byte(s.body)})
	}
	s.during()
	return docs, nil
}

func (s *source) load(t *testing.T, id string) string {
	t.Helper()
	doc, err := s.view.Load(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	return *doc
}

func TestAChangeThatOvertakesTheAnswerIsNotLost(t *testing.T) {
	s := newSource(1 << 20)
	var changes []lookup.Change
	s.during = func() {
		s.body, s.during = `{"v":2}`, func() {}
		changes = s.cache.Invalidate(nil, &lookup.Document{ID: "USERS/1", JSON: []byte(s.body)})
		changes = s.cache.Invalidate(changes, &lookup.Document{ID: "never loaded"})
	}
	s.view.Begin(tape.Node{})
	first, again := s.load(t, "users/1"), s.load(t, "users/1")
	s.view.End()
	if first != `{"v":1}` || again != first || len(s.view.Loads) != 1 {
		t.Errorf("within one document: %s, then %s", first, again)
	}
	for range 2 {
		s.view.Begin(tape.Node{})
		if got := s.load(t, "users/1"); got != `{"v":2}` || len(s.calls) != 2 {
			t.Errorf("%s after %d calls", got, len(s.calls))
		}
	}
	latest := lookup.Latest(s.cache.Invalidate(changes, &lookup.Document{ID: "USERS/1"}))
	if len(latest) != 1 || latest[0].Content != docindex.ContentHash("USERS/1", nil) {
		t.Error(latest)
	}
}

func TestAFullCacheForgets(t *testing.T) {
	s := newSource(10_000)
	for range 2 {
		for i := range 100 {
			s.view.Begin(tape.Node{})
			s.load(t, fmt.Sprint("p", i))
		}
	}
	if len(s.calls) < 170 {
		t.Errorf("only %d calls", len(s.calls))
	}
}

// loadAll has the documents {"User": from} to {"User": below-1} each load its user.
func (s *source) loadAll(t *testing.T, from, below int) (failed []int) {
	for i := from; i < below; i++ {
		s.view.Prefetch.Upcoming = func(yield func([]byte, tape.Node) bool) {
			for j := i; j < below; j++ {
				yield(fmt.Appendf(nil, `{"User":%d}`, j), tape.Node{})
			}
		}
		root, _ := new(tape.Parser).Parse(fmt.Appendf(nil, `{"User":%d}`, i))
		s.view.Begin(root)
		if _, err := s.view.Load(t.Context(), fmt.Sprint("users/", i)); err != nil {
			failed = append(failed, i)
		}
		if s.view.Failure != nil {
			t.Fatal(s.view.Failure)
		}
	}
	return failed
}

func TestMissesAreFetchedAhead(t *testing.T) {
	s := newSource(1 << 20)
	if failed := s.loadAll(t, 100, 200); len(failed) > 0 || len(s.calls) != 3 || len(s.calls[2]) != 98 {
		t.Error(failed, s.calls)
	}
}

func TestABadIDFailsAlone(t *testing.T) {
	s := newSource(1 << 20)
	if failed := s.loadAll(t, 1, 20); !slices.Equal(failed, []int{13}) {
		t.Error(failed)
	}
	docs, err := s.cache.Refetch(t.Context(), []string{"a", "users/13", "b"})
	if err != nil || len(docs) != 3 || docs[0].ID != "a" || docs[1] != nil || docs[2].ID != "b" {
		t.Error(docs, err)
	}
}
