package etltest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

var errNegative = errors.New("negative")

func copyN(_ context.Context, doc *etl.Document, out *etl.Output) error {
	out.Log("saw " + doc.ID)
	out.Write("T", []etl.Field{etl.F("year", etl.Int(int64(doc.Modified.Year())))}, etl.F("n", doc.Get("n").Value()))
	if doc.Get("n").Float() < 0 {
		return errNegative
	}
	return nil
}

func TestRunGivesRowsLogAndErrors(t *testing.T) {
	results, err := etltest.Run(t.Context(), transform.Func(copyN), etltest.Input{
		Collections: []string{"docs"},
		Documents: []etltest.Doc{
			{Body: `{"n":1}`},
			{ID: "bad", Body: map[string]int{"n": -1}},
			{Collection: "Other", Body: `{"n":3}`},
			{ID: "broken", Body: `{"n":`},
			{ID: "Docs/1", Body: []byte(`{"n":5}`), Modified: time.Date(1997, 1, 1, 0, 0, 0, 0, time.UTC)},
		},
		Lookups: []etltest.Doc{{Body: `{"n":6}`}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(results.Rows("T")), `[T/year=2000 {"n":1} T/year=1997 {"n":5}]`; got != want {
		t.Errorf("rows are %s, want %s", got, want)
	}
	if rows := results.Current().Rows(""); len(rows) != 1 || rows[0].ID != "Docs/1" || rows[0].Key("year").Int() != 1997 || !rows[0].Key("day").IsNull() {
		t.Errorf("current rows are %v", rows)
	}
	if got := results.Log(); !slices.Equal(got, []string{"saw Docs/1", "saw bad", "saw Docs/1"}) {
		t.Errorf("the log is %q", got)
	}
	if err := results.Err(); !errors.Is(err, errNegative) || !strings.Contains(err.Error(), "bad: ") || !strings.Contains(err.Error(), "broken: ") {
		t.Errorf("Err is %v", err)
	}
}

func TestRunKeepsResultsIntactAndOutlastsFailures(t *testing.T) {
	var in etltest.Input
	for n := range 5000 {
		in.Documents = append(in.Documents, etltest.Doc{Body: fmt.Sprintf(`{"n":%d}`, n-3000)})
	}
	results, err := etltest.Run(t.Context(), transform.Func(copyN), in)
	if err != nil || len(results) != 5000 {
		t.Fatalf("got %d results and %v", len(results), err)
	}
	for n, r := range results[3000:] {
		if r.Rows[0].Get("n").Int() != int64(n) || r.Doc.Get("n").Float() != float64(n) || r.Log[0] != "saw "+r.Doc.ID {
			t.Fatalf("result %d has changed: %+v", n, r)
		}
	}
}

func TestRunStreamsFromASource(t *testing.T) {
	source := memory.New()
	for _, id := range []string{"a", "b", "c"} {
		source.Put("Docs", id, `{}`)
	}
	var ids string
	enough := errors.New("enough")
	results, err := etltest.Run(t.Context(), transform.Func(copyN), etltest.Input{Source: source, Each: func(r etl.Result) error {
		if ids += r.Doc.ID; len(ids) == 2 {
			return enough
		}
		return nil
	}})
	if !errors.Is(err, enough) || ids != "ab" || len(results) != 0 {
		t.Errorf("saw %q, and got %d results and %v", ids, len(results), err)
	}
}

func TestRunRefusesBadInput(t *testing.T) {
	for want, in := range map[string]etltest.Input{
		"Input.Source":   {Source: memory.New(), Lookups: []etltest.Doc{{}}},
		"Docs/1: encode": {Documents: []etltest.Doc{{Body: make(chan int)}}},
	} {
		if _, err := etltest.Run(t.Context(), transform.Func(copyN), in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestClockFiresTimersWhenDue(t *testing.T) {
	start := time.Unix(1000, 0)
	clock := etltest.NewClock(start)
	late, soon := clock.After(time.Hour), clock.After(time.Minute)
	if len(clock.After(0)) != 1 || !slices.Equal(clock.Pending(), []time.Time{start.Add(time.Minute), start.Add(time.Hour)}) {
		t.Errorf("pending: %v", clock.Pending())
	}
	clock.Advance(time.Minute)
	if len(late) != 0 || len(soon) != 1 || !clock.Now().Equal(<-soon) || len(clock.Pending()) != 1 {
		t.Errorf("at %v, pending: %v", clock.Now(), clock.Pending())
	}
}

func TestClockDrivesASchedule(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	source, sink, clock := memory.New(), new(etltest.Sink), etltest.NewClock(start)
	task, err := etl.NewTask(etl.Config{
		Source: source, Transforms: []etl.Transform{{Transformer: transform.Func(copyN)}}, Sink: sink,
		State: etltest.NewStore(), Clock: clock, Schedule: etl.Every(time.Hour),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer task.Close()
	go func() { _ = task.Run(t.Context()) }()
	testenv.Eventually(t, "the task to wait for its tick", func() bool {
		return slices.ContainsFunc(clock.Pending(), func(due time.Time) bool { return due.Sub(start) >= time.Minute })
	})
	source.Put("Docs", "a", `{"n":1}`)
	clock.Advance(time.Hour)
	testenv.Eventually(t, "the commit", func() bool { return sink.Commits() == 1 })
	if rows := sink.Results().Rows("T"); len(rows) != 1 {
		t.Errorf("rows: %v", rows)
	}
}
