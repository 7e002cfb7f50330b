package parquet_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
)

// manyItems returns enough documents in partition p that a few updates do not get their file compacted.
// Their ids are the prefix and a number, and so is their v.
func manyItems(prefix, p string) []etl.Result {
	results := make([]etl.Result, 2000)
	for i := range results {
		results[i] = put(fmt.Sprint(prefix, i), item(p, int64(i)))
	}
	return results
}

func (b *bucket) filesNamed(part string) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(b.snapshot())), func(path string) bool { return !strings.Contains(path, part) })
}

// wantValues checks the number of rows, the type of v in every file, and v in some documents, where "" stands for no row.
func (r *rig) wantValues(rows int, arrowType string, values map[string]string) {
	r.t.Helper()
	all, got := r.rows(), map[string]string{}
	for _, row := range all {
		got[row.Values["_id"].Text()] += row.Values["v"].String()
		if row.Types["v"] != arrowType {
			r.t.Fatalf("%s has v as %s, want %s", row.File, row.Types["v"], arrowType)
		}
	}
	for id, want := range values {
		if got[id] != want {
			r.t.Fatalf("%s has v = %q, want %q", id, got[id], want)
		}
	}
	if len(all) != rows {
		r.t.Fatalf("%d rows, want %d", len(all), rows)
	}
}

func TestVectorsCanBeTurnedOnAndOff(t *testing.T) {
	r := newRig(t, parquet.Config{Delta: true})
	r.commit(manyItems("a", "a")...)
	first := r.out.filesNamed("T/p=a/")[0]
	marked := func() int {
		if f, ok := parquettest.DeltaFiles(t, r.out.snapshot())[first]; ok {
			return int(f.Deleted.GetCardinality())
		}
		return -1
	}

	r.cfg.DeletionVectors = true
	r.stop()
	r.commit(put("a1", item("a", -1)))
	r.commit(del("a2"), put("a3", item("b", -3)))
	r.wantValues(1999, "int64", map[string]string{"a1": "-1", "a2": "", "a3": "-3"})
	if marked() != 3 {
		t.Fatalf("the first file has %d marked rows", marked())
	}

	r.cfg.DeletionVectors = false
	r.stop()
	r.commit(del("a4"))
	r.wantValues(1998, "int64", map[string]string{"a1": "-1", "a2": "", "a3": "-3", "a4": ""})
	if marked() != -1 {
		t.Errorf("the first file is still there, with %d marked rows", marked())
	}
}

func TestReplacedVectorsAreDeleted(t *testing.T) {
	clock := etltest.NewClock(time.Now())
	r := newRig(t, parquet.Config{Delta: true, DeletionVectors: true, Retention: time.Hour})
	r.env.Clock = clock
	r.commit(manyItems("a", "a")...)
	for i := range 3 {
		r.commit(del(fmt.Sprint("a", i)))
	}
	for _, want := range []int{3, 1} {
		clock.Advance(40 * time.Minute)
		r.commit()
		if vectors := r.out.filesNamed("deletion_vector_"); len(vectors) != want {
			t.Fatalf("the table has %q, want %d", vectors, want)
		}
	}
	r.wantValues(1997, "int64", map[string]string{"a2": "", "a3": "3"})
}

func valued(p string, v etl.Value) etl.Row { return row("T", keys(p), etl.F("v", v)) }

func TestWideningConvertsOtherTasksFiles(t *testing.T) {
	for _, vectors := range []bool{false, true} {
		t.Run(fmt.Sprint("vectors=", vectors), func(t *testing.T) {
			clock := etltest.NewClock(time.Now())
			a, b := shards(t, parquet.Config{Delta: true, DeletionVectors: vectors, Retention: time.Hour})
			a.env.Clock, b.env.Clock = clock, clock
			a.commit(put("a", item("x", 1)))
			b.commit(manyItems("b", "x")...)
			b.commit(del("b1"))

			// The other task has decided a commit with the old type, and knows nothing of the copies.
			must(t, b.decide(put("b2", item("y", -2))))
			a.commit(put("a", valued("x", etl.Float(1.5))))
			a.wantValues(2000, "float64", map[string]string{"a": "1.5", "b1": "", "b2": "2"})
			must(t, b.writer.Commit(t.Context()))
			a.wantValues(2000, "float64", map[string]string{"a": "1.5", "b1": "", "b2": "-2"})

			// Another program merges the copies, and the result is converted in its turn.
			a.out.optimize(t)
			a.commit(put("c", valued("z", etl.String("text"))))
			a.wantValues(2001, "utf8", map[string]string{"a": "1.5", "b2": "-2", "b3": "3", "c": "text"})
			b.stop()
			b.commit(del("b3"))
			a.wantValues(2000, "utf8", map[string]string{"a": "1.5", "b1": "", "b2": "-2", "b3": ""})

			// The copies go when their time is over. The other program's removals keep theirs, by its own clock.
			before := len(a.out.filesNamed("-copy-"))
			clock.Advance(2 * time.Hour)
			for i := range 10 {
				a.commit(put("c", item("z", int64(i))))
			}
			if after := len(a.out.filesNamed("-copy-")); after >= before {
				t.Errorf("%d copies of %d are left", after, before)
			}
			a.wantValues(2000, "utf8", map[string]string{"c": "9"})
		})
	}
}

func TestTaskJoinsAnOptimizedTable(t *testing.T) {
	a, b := shards(t, parquet.Config{Delta: true})
	a.commit(put("1", item("a", 1)))
	a.out.optimize(t)
	a.out.vacuum(t, "T")

	// One that has lost its state would write the same rows again.
	lost := newRig(t, a.cfg)
	lost.env.Shard = a.env.Shard
	wantPermanent(t, lost.try(put("1", item("a", 1))), "state does not know")

	b.commit(put("2", item("a", 2)))
	a.want("T/other/p=a _id=1 v=1", "T/p=a _id=2 v=2")
}
