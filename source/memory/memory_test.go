package memory_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/leakcheck"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func TestMain(m *testing.M) { leakcheck.Main(m) }

func TestConformance(t *testing.T) {
	etltest.TestSource(t, func(*testing.T) etltest.SourceHarness {
		s := memory.New()
		return etltest.SourceHarness{
			Source: s, Collection: "Items", Documents: 600,
			Put: func(key int, value string) string {
				s.Put("Items", fmt.Sprint(key), map[string]string{"value": value})
				return fmt.Sprint(key)
			},
			Delete: func(key int) { s.Delete(fmt.Sprint(key)) },
		}
	})
}

func newTask(t *testing.T, s *memory.Source, sink *etltest.Sink, state etl.Store) *etl.Task {
	t.Helper()
	nothing := transform.Func(func(context.Context, *etl.Document, *etl.Output) error { return nil })
	task, err := etl.NewTask(etl.Config{Source: s, Transforms: []etl.Transform{{Transformer: nothing}}, Sink: sink, State: state, BatchTime: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = task.Close() })
	return task
}

func bodies(sink *etltest.Sink) map[string]string {
	all := map[string]string{}
	for _, r := range sink.Results().Current() {
		all[r.Doc.ID] = string(r.Doc.JSON)
	}
	return all
}

func TestTasksThatJoinAtAnyTimeAgree(t *testing.T) {
	s, random, want := memory.New(), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	var sinks []*etltest.Sink
	for i := range 3000 {
		if i%700 == 0 {
			sink := &etltest.Sink{Mirror: true}
			task := newTask(t, s, sink, etltest.NewStore())
			go func() { _ = task.Run(t.Context()) }()
			sinks = append(sinks, sink)
		}
		collection := string(rune('a' + random.IntN(2)))
		switch id, n := fmt.Sprint(collection, random.IntN(300)), random.IntN(500); {
		case n == 0:
			s.Truncate(strings.ToUpper(collection))
			maps.DeleteFunc(want, func(id, _ string) bool { return strings.HasPrefix(id, collection) })
		case n < 100:
			s.Delete(id)
			delete(want, id)
		default:
			want[id] = fmt.Sprintf(`{"i":%d}`, i)
			s.Put(collection, id, want[id])
		}
	}
	if s.Len() != len(want) {
		t.Errorf("Len is %d, want %d", s.Len(), len(want))
	}
	for _, sink := range sinks {
		testenv.Eventually(t, "a task to equal the source", func() bool { return maps.Equal(bodies(sink), want) })
	}
}

func TestStateFromAnotherSourceIsRefusedUntilReset(t *testing.T) {
	sink, state := &etltest.Sink{Mirror: true}, etltest.NewStore()
	first, second := memory.New(), memory.New()
	first.Put("Docs", "old", `{}`)
	second.Put("Docs", "new", `{}`)
	if _, err := newTask(t, first, sink, state).RunOnce(t.Context()); err != nil {
		t.Fatal(err)
	}
	task := newTask(t, second, sink, state)
	if _, err := task.RunOnce(t.Context()); !errors.Is(err, etl.ErrHistoryLost) {
		t.Fatalf("got %v, want ErrHistoryLost", err)
	}
	if err := task.Reset(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	if _, err := task.RunOnce(t.Context()); err != nil || !maps.Equal(bodies(sink), map[string]string{"new": "{}"}) {
		t.Errorf("after a reset: %v, %v", bodies(sink), err)
	}
}

func TestBadBodiesAreDeadLetters(t *testing.T) {
	s, sink := memory.New(), new(etltest.Sink)
	body := []byte(`{"a":1}`)
	s.Put("Docs", "good", body)
	clear(body)
	s.Put("Docs", "text", "{")
	s.Put("Docs", "value", func() {})
	if _, err := newTask(t, s, sink, etltest.NewStore()).RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
		t.Fatalf("got %v, want ErrDeadLetters", err)
	}
	if r := sink.Results(); len(r) != 3 || r[0].Err != nil || r[1].Err == nil || !strings.Contains(fmt.Sprint(r[2].Err), "unsupported type") {
		t.Errorf("errors: %v", r.Err())
	}
}

func TestDocumentRecoversWhenTheBadBodyThatItLoadsIsDeleted(t *testing.T) {
	s := memory.New()
	s.Put("Docs", "order", "{}")
	s.Put("Users", "user", func() {})
	load := transform.Func(func(ctx context.Context, _ *etl.Document, out *etl.Output) error {
		_, err := out.Load(ctx, "user")
		return err
	})
	task, err := etl.NewTask(etl.Config{
		Source: s, Sink: new(etltest.Sink), State: etltest.NewStore(),
		Transforms: []etl.Transform{{Collections: []string{"Docs"}, Transformer: load, Refresh: etl.RefreshOn}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = task.Close() })
	if _, err := task.RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
		t.Fatalf("got %v, want ErrDeadLetters", err)
	}
	s.Delete("user")
	if _, err := task.RunOnce(t.Context()); err != nil {
		t.Fatal(err)
	}
	for letter, err := range task.DeadLetters(t.Context()) {
		t.Errorf("%v is left, error %v", letter, err)
	}
}

func TestOpenRefusesASourceThatNewDidNotMake(t *testing.T) {
	if _, err := new(memory.Source).Open(t.Context(), etl.Request{}); !etl.IsPermanent(err) {
		t.Errorf("got %v", err)
	}
}

func TestATransactionHasNoPositionInside(t *testing.T) {
	s := memory.New()
	start := s.Apply()
	changes := make([]etl.Change, 1000)
	for i := range changes {
		changes[i].Document = etl.Document{ID: fmt.Sprint(i), JSON: []byte(`{}`), Modified: time.Unix(int64(i), 0)}
	}
	end := s.Apply(changes...)
	feed, err := s.Open(t.Context(), etl.Request{From: start})
	if err != nil {
		t.Fatal(err)
	}
	for read := 0; read < len(changes); {
		if lag := feed.(etl.Lagger).Lag().Time; lag != time.Duration(999-read)*time.Second {
			t.Errorf("after %d changes, the lag is %v", read, lag)
		}
		b, err := feed.Next(t.Context())
		if read += len(b.Changes); err != nil || read < len(changes) && b.Position != nil || read == len(changes) && !bytes.Equal(b.Position, end) {
			t.Fatalf("after %d changes: position %q, %v", read, b.Position, err)
		}
	}
}

func TestRescanListsDocumentsAsTheyWere(t *testing.T) {
	s := memory.New()
	s.Put("Other", "x", `{}`)
	until := s.Put("Docs", "a", `{"v":1}`)
	s.Put("Docs", "a", `{"v":2}`)
	feed, err := s.Open(t.Context(), etl.Request{Rescan: true, Until: until, Collections: []string{"docs"}})
	if err != nil {
		t.Fatal(err)
	}
	if b, err := feed.Next(t.Context()); err != nil || !b.CaughtUp || len(b.Changes) != 1 || string(b.Changes[0].JSON) != `{"v":1}` {
		t.Errorf("got %+v, %v", b, err)
	}
}
