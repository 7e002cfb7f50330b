package etl_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

// fill puts documents <collection>/<from> to <collection>/<below-1>, all with one name. The name "!" fails.
func (r *rig) fill(collection string, from, below int, name string) {
	for i := from; i < below; i++ {
		r.src.Put(collection, fmt.Sprint(collection, "/", i), body(name, ""))
	}
}

// ends runs a new task, and checks its error, and how many rows and dead letters there are afterwards.
func (r *rig) ends(want error, rows, letters int) {
	r.Helper()
	task := r.task()
	_, err := task.RunOnce(r.Context())
	if gotRows, gotLetters := len(r.sink.rows(r.T)), r.status(task).DeadLetters; !errors.Is(err, want) || gotRows != rows || gotLetters != letters {
		r.Fatalf("the run left %d rows and %d letters, and gave %v; want %d, %d and %v", gotRows, gotLetters, err, rows, letters, want)
	}
}

func failing(collection string) etl.Transformer {
	return transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		if doc.Collection == collection {
			return errInjected
		}
		return named(ctx, doc, out)
	})
}

func TestASmallCollectionIsJudgedByItself(t *testing.T) {
	for _, name := range []string{"", "a"} {
		r := newRig(t)
		r.cfg.Transforms[0].Collections = []string{"orders", "returns"}
		r.fill("returns", 0, 3, "x")
		r.fill("orders", 0, 500, "x")
		r.ends(nil, 503, 0)
		r.cfg.Transforms[0].Transformer = failing("returns")
		check(t, r.task().Reset(t.Context(), name))
		r.ends(etl.ErrTooManyFailures, 503, 0)
		r.cfg.Transforms[0].Transformer = named
		r.ends(nil, 503, 0)
	}
}

func TestFailingUpdatesLeaveASmallTableAsItWas(t *testing.T) {
	for _, batchSize := range []int{0, 7} {
		r := newRig(t)
		r.cfg.BatchSize = batchSize
		r.fill("orders", 0, 99, "x")
		r.ends(nil, 99, 0)
		r.fill("orders", 0, 99, "!")
		r.ends(etl.ErrTooManyFailures, 99, 0)
		r.fill("orders", 0, 1, "y")
		r.ends(etl.ErrDeadLetters, 1, 98)
	}
}

func TestFailuresAcrossRunsSpareTheLastRow(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 3, "x")
	r.ends(nil, 3, 0)
	r.fill("orders", 0, 2, "!")
	r.ends(etl.ErrDeadLetters, 1, 2)
	r.fill("orders", 2, 3, "!")
	r.ends(etl.ErrTooManyFailures, 1, 2)
	r.src.Delete("orders/2") // A delete may empty a table.
	r.ends(nil, 0, 2)
}

func TestFailuresAreCountedAcrossRuns(t *testing.T) {
	r := newRig(t)
	r.sink.traits.Current = false
	r.fill("orders", 0, 500, "x")
	r.ends(nil, 500, 0)
	r.fill("orders", 500, 560, "!")
	r.ends(etl.ErrDeadLetters, 500, 60)
	r.fill("orders", 500, 560, "!") // These do no new harm.
	r.ends(etl.ErrDeadLetters, 500, 60)
	r.fill("orders", 560, 600, "!")
	r.ends(etl.ErrTooManyFailures, 500, 60)
	r.fill("orders", 0, 100, "y")
	r.ends(etl.ErrDeadLetters, 500, 100)
	r.fill("orders", 600, 660, "!") // The successes have ended the streak.
	r.ends(etl.ErrDeadLetters, 500, 160)
}

func TestDocumentsWithoutRowsDoNotVouchForATable(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 5, "x")
	r.fill("orders", 5, 300, "~")
	r.ends(nil, 5, 0)
	r.fill("orders", 0, 5, "!")
	r.fill("orders", 5, 300, "~~")
	r.ends(etl.ErrTooManyFailures, 5, 0)
}

func TestFailuresDoNotEmptyOneOfACollectionsTables(t *testing.T) {
	r := newRig(t)
	broken := false
	r.cfg.Transforms[0].Transformer = transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		table := doc.Get("Name").Text()
		if broken && table == "Rare" {
			return errInjected
		}
		out.Write(table, nil)
		return nil
	})
	r.fill("orders", 0, 2, "Rare")
	r.fill("orders", 2, 50, "Common")
	r.ends(nil, 50, 0)
	broken = true
	check(t, r.task().Reset(t.Context(), ""))
	if _, err := r.task().RunOnce(t.Context()); !errors.Is(err, etl.ErrTooManyFailures) || !strings.Contains(err.Error(), "Rare would be left without") {
		t.Error(err)
	}
}

func TestUnreadableRecordsDoNotEmptyATable(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 2, "x")
	r.ends(nil, 2, 0)
	unreadable := etl.Change{Document: etl.Document{Collection: "orders"}, Place: "orders.jsonl", Line: 1, Err: errInjected}
	r.src.Delete("orders/0")
	r.src.Delete("orders/1")
	r.src.Apply(unreadable)
	r.ends(etl.ErrTooManyFailures, 2, 0)
	r.src.Apply(etl.Change{Op: etl.OpDelete, Place: "orders.jsonl", Line: 1})
	r.ends(nil, 0, 0)
}

func TestAReloadThatFailsThroughoutEmptiesNothing(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 5, "x")
	r.ends(nil, 5, 0)
	r.src.Truncate("orders")
	r.fill("orders", 10, 15, "!")
	r.ends(etl.ErrTooManyFailures, 5, 0)
}

func TestAFailingLookupDoesNotEmptyATable(t *testing.T) {
	r := newRig(t)
	r.cfg.BatchSize = 4
	for i := range 30 {
		r.src.Put("orders", fmt.Sprint("o", i), body("x", "p1"))
	}
	r.ends(nil, 30, 0)
	r.src.Put("products", "p1", body("!", ""))
	r.ends(etl.ErrTooManyFailures, 30, 0)
	r.src.Put("products", "p1", body("p", ""))
	r.ends(nil, 30, 0)
}

func TestOneFailureInARebuildIsADeadLetter(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 600, "x")
	r.fill("returns", 0, 1, "!")
	r.ends(nil, 600, 0)
	r.cfg.Transforms[0].Collections = []string{"orders", "returns"}
	r.ends(etl.ErrDeadLetters, 600, 1)

	// A reset resumes after an error, and all that is left of it fails.
	r.cfg.BatchSize, r.cfg.Retry.Attempts = 1, 1
	r.cfg.Transforms[0].Transformer = transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		if doc.ID == "orders/599" || doc.ID == "orders/99" {
			return errInjected
		}
		return named(ctx, doc, out)
	})
	check(t, r.task().Reset(t.Context(), ""))
	r.sink.fault = func(step string) error {
		if step == "commit" {
			return etl.Permanent(errInjected)
		}
		return nil
	}
	for range 20 {
		if _, err := r.task().RunOnce(t.Context()); !errors.Is(err, errInjected) || errors.Is(err, etl.ErrTooManyFailures) {
			t.Fatal(err)
		}
	}
	r.sink.fault = nil
	r.ends(nil, 598, 3)
}

func TestMendedDataLetsTheTaskGoOn(t *testing.T) {
	mends := map[string]func(r *rig, from, below int) (rows int){
		"updated": func(r *rig, from, below int) int {
			r.fill("orders", from, below, "y")
			return below
		},
		"deleted": func(r *rig, from, below int) int {
			for i := from; i < below; i++ {
				r.src.Delete(fmt.Sprint("orders/", i))
			}
			return from
		},
		"truncated": func(r *rig, _, _ int) int {
			r.src.Truncate("orders")
			return 0
		},
	}
	// With a budget of 1 MiB, 5,000 failures are more than one batch can hold.
	for _, bad := range []int{120, 5000} {
		for name, mend := range mends {
			for _, current := range []bool{true, false} {
				t.Run(fmt.Sprint(bad, name, current), func(t *testing.T) {
					r := newRig(t)
					r.cfg.Memory, r.sink.traits.Current = 1<<20, current
					r.fill("orders", 0, 1000, "x")
					r.ends(nil, 1000, 0)
					r.fill("orders", 1000, 1000+bad, "!")
					r.ends(etl.ErrTooManyFailures, 1000, 0)
					r.fill("orders", 1000, 1000+bad, "!!")
					r.ends(etl.ErrTooManyFailures, 1000, 0)
					r.ends(nil, mend(r, 1000, 1000+bad), 0)
				})
			}
		}
	}
}

func TestAMendReachesADisabledTransform(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 3, "x")
	r.ends(nil, 3, 0)
	check(t, r.task().SetEnabled(t.Context(), "a", false))
	r.fill("orders", 0, 3, "!")
	r.ends(nil, 3, 0)
	check(t, r.task().SetEnabled(t.Context(), "a", true))
	r.ends(etl.ErrTooManyFailures, 3, 0)
	r.fill("orders", 0, 3, "y") // This is in the main feed, behind the changes that fail.
	r.ends(nil, 3, 0)
}

func TestBadDocumentsThatLieTogetherDoNotStopAFirstLoad(t *testing.T) {
	for _, bad := range [][2]int{{0, 150}, {1850, 2000}} {
		r := newRig(t)
		r.cfg.BatchSize = 100
		for i := range 2000 {
			name := "x"
			if bad[0] <= i && i < bad[1] {
				name = "!"
			}
			r.src.Put("orders", fmt.Sprintf("o%04d", i), body(name, ""))
		}
		r.ends(etl.ErrDeadLetters, 1850, 150)
	}
}

func TestAMisspeltCollectionEndsNoRows(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 0, 3, "x")
	r.ends(nil, 3, 0)
	r.cfg.Transforms[0].Collections = []string{"ordrs"}
	r.ends(etl.ErrNotFound, 3, 0)
	check(t, r.task().Reset(t.Context(), ""))
	r.ends(etl.ErrNotFound, 3, 0)
	// The remedy that the error names, for a collection that really is empty.
	r.cfg.Transforms[0].Collections = []string{"orders", "ordrs"}
	r.ends(nil, 3, 0)
	r.cfg.Transforms[0].Collections = []string{"ordrs"}
	r.ends(nil, 0, 0)
}

// guardModel adds mass failures and their mending to the random model, with the guard on.
type guardModel struct{ *model }

// documents returns the ids of a collection's documents, and of those that fail.
func (m guardModel) documents(collection string) (all, failing []string) {
	for i := range m.docs {
		doc := m.src.Get(fmt.Sprint("d", i))
		if doc == nil || doc.Collection != collection {
			continue
		}
		all = append(all, doc.ID)
		if _, _, err := chain(doc, func(id string) (*etl.Document, error) { return m.src.Get(id), nil }, plainField); err != nil {
			failing = append(failing, doc.ID)
		}
	}
	return all, failing
}

func (m guardModel) run() (*etl.Task, error) {
	task := m.task()
	_, err := task.RunOnce(m.Context())
	if errors.Is(err, etl.ErrDeadLetters) {
		err = nil
	}
	return task, err
}

// settle runs the task, and mends the data if the guard asks for that.
func (m guardModel) settle() {
	task, err := m.run()
	if errors.Is(err, etl.ErrTooManyFailures) {
		mended := 0
		for _, collection := range []string{"Orders", "Products"} {
			_, failing := m.documents(collection)
			for _, id := range failing {
				if m.rng.IntN(3) == 0 {
					m.src.Delete(id)
				} else {
					m.src.Put(collection, id, body("m", ""))
				}
			}
			mended += len(failing)
		}
		if mended == 0 {
			m.Fatalf("no document fails, yet: %v", err)
		}
		task, err = m.run()
	}
	check(m.T, err)
	if diff := m.difference(task); diff != "" {
		m.Fatal(diff)
	}
}

// breakAll makes every document of a collection fail. Its rows must not all go.
func (m guardModel) breakAll(collection string) {
	ids, _ := m.documents(collection)
	hasRows := func() bool {
		rows := m.sink.rows(m.T)
		return slices.ContainsFunc(ids, func(id string) bool { return rows["b "+id] != "" })
	}
	hadRows := hasRows()
	for _, id := range ids {
		m.src.Put(collection, id, body("!", ""))
	}
	if _, err := m.run(); hadRows && (!errors.Is(err, etl.ErrTooManyFailures) || !hasRows()) {
		m.Fatalf("%v, with the rows %v", err, slices.Sorted(maps.Keys(m.sink.rows(m.T))))
	}
}

func TestRandomHistoriesWithMassFailures(t *testing.T) {
	for seed := range uint64(*seeds / 2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := guardModel{newModel(t, seed)}
			m.rng = rand.New(rand.NewPCG(seed, 2))
			m.cfg.MaxFailures, m.cfg.Memory = []int{3, 100}[m.rng.IntN(2)], 1<<20
			for range 8 {
				m.write()
				if op := m.rng.IntN(8); op < 2 {
					m.persist(func() error { return m.task().Reset(t.Context(), []string{"", "b"}[op]) })
				}
				m.settle()
				m.breakAll([]string{"Orders", "Products"}[m.rng.IntN(2)])
				for range m.rng.IntN(8) {
					m.write() // The mend may be further on than a batch can reach.
				}
				m.settle()
			}
		})
	}
}
