package parquet_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/parquet"
)

func shards(t *testing.T, cfg parquet.Config) (a, b *rig) {
	a = newRig(t, cfg)
	b = newRig(t, a.cfg)
	a.env.Shard, b.env.Shard = etl.Shard{Index: 0, Count: 2}, etl.Shard{Index: 1, Count: 2}
	return a, b
}

func TestUnknownOutputIsRefused(t *testing.T) {
	for _, delta := range []bool{false, true} {
		first := newRig(t, parquet.Config{Delta: delta})
		first.commit(put("1", item("a", 1)))
		before := first.out.snapshot()

		lost := newRig(t, first.cfg)
		wantPermanent(t, lost.try(put("1", item("b", 1))), `"T"`, "state does not know")
		wantPermanent(t, lost.try(put("1", row("t", keys("b")))), "state does not know")
		shard := newRig(t, first.cfg)
		shard.env.Shard = etl.Shard{Index: 1, Count: 2}
		wantPermanent(t, shard.try(put("1", item("b", 1))), "state does not know")
		if files := changed(before, first.out.snapshot()); len(files) > 0 {
			t.Errorf("changed %q", files)
		}

		// Another table is free, and so is this one once its folder is deleted.
		lost.commit(put("1", row("U", nil)))
		maps.DeleteFunc(first.out.files, func(path string, _ []byte) bool { return strings.HasPrefix(path, "T/") })
		lost.commit(put("2", row("T", nil, etl.F("v", etl.String("new")))))
		lost.want("U _id=1", "T _id=2 v=new")
		wantPermanent(t, first.try(put("3", item("a", 1))), `"T"`)
	}
}

func TestOlderStateIsRefused(t *testing.T) {
	r, backup := newRig(t, parquet.Config{}), etltest.NewStore()
	r.commit(put("1", item("a", 1)))
	must(t, r.saved.Scan(t.Context(), "", "", func(key string, value []byte) bool {
		return backup.Apply(t.Context(), map[string][]byte{key: slices.Clone(value)}) == nil
	}))
	r.commit(put("2", item("b", 2)))
	r.saved = backup
	wantError(t, r.restart(), "state is older")
}

func TestForeignFilesAreRefused(t *testing.T) {
	for _, path := range []string{"T/p=a/part-0.parquet", "T/-.parquet", "T/_delta_log/00000000000000000000.json"} {
		r := newRig(t, parquet.Config{})
		r.out.files[path] = []byte("someone else's")
		wantPermanent(t, r.try(put("1", item("a", 1))), path)
	}
}

func TestNewTasksRaceForATable(t *testing.T) {
	a := newRig(t, parquet.Config{})
	b := newRig(t, a.cfg)
	must(t, b.write(put("1", item("a", 2))))
	a.commit(put("1", item("a", 1)))
	wantPermanent(t, b.try(), "another writer")
	a.want("T/p=a _id=1 v=1")
}

func TestCustomPartitionValuesShareATable(t *testing.T) {
	for _, delta := range []bool{false, true} {
		a := newRig(t, parquet.Config{Delta: delta})
		b := newRig(t, a.cfg)
		a.env.CustomPartitionValue, b.env.CustomPartitionValue = "oslo", "bergen"
		must(t, a.decide(put("1", item("same", 1))))
		b.commit(put("1", item("same", 2)))
		must(t, a.restart())
		a.want("T/p=same _id=1 v=1", "T/p=same _id=1 v=2")
		b.commit(del("1"))
		a.want("T/p=same _id=1 v=1")
	}
}

func TestASharedColumnWidens(t *testing.T) {
	a := newRig(t, parquet.Config{})
	b := newRig(t, a.cfg)
	a.env.CustomPartitionValue, b.env.CustomPartitionValue = "oslo", "bergen"
	// b does not know at first that it has company.
	b.commit(put("1", item("b", 1)))
	a.commit(put("2", item("a", 2)))
	b.commit(put("3", row("T", keys("b"), etl.F("v", etl.Float(1.5)))))
	a.commit()
	a.want("T/p=b _id=1 v=1", "T/p=a _id=2 v=2", "T/p=b _id=3 v=1.5")

	// Neither a float64 nor an int64 holds what the two have seen together.
	must(t, b.write(put("4", item("b", 4))))
	a.commit(put("5", item("a", 1<<53+1)))
	b.commit()
	const zeros = "00000000000000000"
	a.want("T/p=b _id=1 v=1.0"+zeros, "T/p=a _id=2 v=2.0"+zeros, "T/p=b _id=3 v=1.5"+zeros, "T/p=b _id=4 v=4.0"+zeros, "T/p=a _id=5 v=9007199254740993.0"+zeros)
}

func TestShardsAgreeOnOneSchema(t *testing.T) {
	a, b := shards(t, parquet.Config{To: []parquet.Destination{newBucket("one"), newBucket("two")}})
	// Both start before either has committed, and their schemas can be merged.
	must(t, a.write(put("1", row("T", nil, etl.F("v", etl.Int(1)), etl.F("a", etl.Bool(true))))))
	b.commit(put("2", row("T", nil, etl.F("b", etl.Bool(true)), etl.F("v", etl.Float(1.5)))))
	a.commit()
	b.commit()
	a.want("T _id=1 a=true v=1", "T _id=2 b=true v=1.5")

	// Two types of one column can be merged, but not two spellings. The loser's next attempt takes the winner's.
	late := put("3", row("T", nil, etl.F("C", etl.String("x"))))
	must(t, a.write(late))
	b.commit(put("4", row("T", nil, etl.F("c", etl.Int(4)))))
	err := a.try()
	if wantError(t, err, `column "C"`); etl.IsPermanent(err) {
		t.Fatal("a lost race must be retried")
	}
	a.commit(late)
	b.commit()
	a.want("T _id=1 a=true v=1", "T _id=2 b=true v=1.5", "T _id=3 c=x", "T _id=4 c=4")
	if files := changed(a.out.snapshot(), a.cfg.To[1].(*bucket).snapshot()); len(files) > 0 {
		t.Errorf("the destinations differ in %q", files)
	}
}

func TestShardCountChanges(t *testing.T) {
	a, b := shards(t, parquet.Config{})
	a.commit(put("1", item("a", 1)))
	b.commit(put("2", item("a", 2)))
	added := newRig(t, a.cfg)
	added.env.Shard = etl.Shard{Index: 2, Count: 3}
	wantPermanent(t, added.try(put("2", item("a", 2))), "state does not know")

	b.stop()
	b.env.Shard.Count = 3
	b.commit(put("2"))
	added.commit(put("2", item("a", 2)))
	a.want("T/p=a _id=1 v=1", "T/p=a _id=2 v=2")
	if a.counts["schema_changes"] != 1 || b.counts["schema_changes"]+added.counts["schema_changes"] != 0 {
		t.Errorf("counted %v, %v and %v", a.counts, b.counts, added.counts)
	}

	lost := newRig(t, a.cfg)
	lost.env.Shard = etl.Shard{Index: 0, Count: 3}
	wantPermanent(t, lost.try(put("1", item("a", 1))), "state does not know")
}

func TestModeCannotChange(t *testing.T) {
	r := newRig(t, parquet.Config{})
	r.commit(put("1", item("a", 1)))
	r.cfg.History = true
	wantPermanent(t, r.restart(), "History: false")
	r.cfg.History, r.cfg.Delta = false, true
	wantPermanent(t, r.restart(), "Delta: false")
}

func TestChangingDestinations(t *testing.T) {
	r := newRig(t, parquet.Config{})
	first, second := r.out, newBucket("second")
	r.commit(put("1", item("a", 1)))

	r.cfg.To = []parquet.Destination{first, second}
	wantPermanent(t, r.restart(), "second", "Copy")
	second.files = first.snapshot()
	r.commit(put("2", item("a", 2)))

	// A destination that was left out for a while has fallen behind.
	r.cfg.To = []parquet.Destination{first}
	r.stop()
	r.commit(del("2"))
	r.cfg.To = []parquet.Destination{second, first}
	wantPermanent(t, r.restart(), "second", "not up to date")

	// One may move, even in the middle of a commit.
	second.files = first.snapshot()
	must(t, r.decide(put("3", item("b", 3))))
	first.name = "moved"
	slices.Reverse(r.cfg.To)
	must(t, r.restart())
	r.want("T/p=a _id=1 v=1", "T/p=b _id=3 v=3")
	if files := changed(first.snapshot(), second.snapshot()); len(files) > 0 {
		t.Errorf("the destinations differ in %q", files)
	}
}
