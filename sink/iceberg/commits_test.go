package iceberg_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/parquet"
)

// watched is a folder that calls a function around the creation of each metadata version.
type watched struct {
	parquet.Destination
	around func(create func() error) error
}

func (w *watched) Create(ctx context.Context, owner parquet.Owner, path string, data []byte) error {
	create := func() error { return w.Destination.Create(ctx, owner, path, data) }
	if around := w.around; around != nil && strings.HasSuffix(path, ".metadata.json") {
		w.around = nil
		return around(create)
	}
	return create()
}

func watch(r *rig) *watched {
	w := &watched{Destination: parquet.Dir(r.dir)}
	r.cfg.To = []parquet.Destination{w}
	return w
}

func TestKillBetweenVersionAndHint(t *testing.T) {
	t.Parallel()
	r := newRig(t, t.TempDir(), iceberg.Config{History: true})
	w := watch(r)
	r.commit(put("1", "a", v(1)))
	w.around = func(create func() error) error { return errors.Join(create(), errors.New("killed")) }
	wantError(t, r.try(put("2", "a", v(2))), "killed")
	must(t, r.restart())
	r.want("T/p=a _deleted=false _id=1 _version=1 v=1", "T/p=a _deleted=false _id=2 _version=2 v=2")
}

// The node stalls just before it creates a version. Its successor goes on until that version has been deleted.
func TestStalledNodeChangesNothing(t *testing.T) {
	t.Parallel()
	for _, later := range []int{0, 20} {
		stalled, m := newRig(t, t.TempDir(), iceberg.Config{}), model{}
		w := watch(stalled)
		stalled.commit(m.fill("a")...)
		next := newRig(t, stalled.dir, iceberg.Config{})
		w.around = func(create func() error) error {
			next.saved, next.env.StateID, next.env.Epoch, next.version = stalled.saved, stalled.env.StateID, 10, 1000
			must(t, next.restart())
			for i := range later {
				next.clock.Advance(time.Hour)
				next.commit(m.put("a1", i))
			}
			return create()
		}
		must(t, stalled.decide(etl.Checkpoint{}, m.put("a1", -1)))
		must(t, stalled.writer.Commit(t.Context()))
		next.want(m.lines()...)
		next.commit(m.put("a2", -2))
		next.want(m.lines()...)
		if sequence := next.table().LastSequenceNumber(); sequence != int64(3+later) {
			t.Errorf("%d commits made %d snapshots", 3+later, sequence)
		}
	}
}

func TestShardsRace(t *testing.T) {
	t.Parallel()
	shards := newShards(t, t.TempDir(), iceberg.Config{}, 3)
	models := []model{{}, {}, {}}
	must(t, lake.Parallel(len(shards), len(shards), func(i int) error {
		err := shards[i].try(models[i].fill(fmt.Sprint("a", i, "-"))...)
		for n := 0; n < 5 && err == nil; n++ {
			err = shards[i].try(models[i].put(fmt.Sprint("a", i, "-", n), -n), models[i].put(fmt.Sprint("b", i), n))
		}
		return err
	}))
	var want []string
	for _, m := range models {
		want = append(want, m.lines()...)
	}
	shards[0].want(want...)
}

func TestSharedColumnWidens(t *testing.T) {
	t.Parallel()
	shards := newShards(t, t.TempDir(), iceberg.Config{}, 2)
	one, other, m := shards[0], shards[1], model{}
	one.commit(m.fill("a")...)
	one.commit(m.del("a1"))
	// This commit is decided with the old type, and arrives after the new one.
	must(t, one.decide(etl.Checkpoint{}, m.put("a2", -2)))
	before := model{}
	before.fill("a")
	before.del("a1")
	other.commit(put("text", "a", etl.F("v", etl.String("text"))))
	const text = "T/p=a _id=text v=text"
	wantColumns(t, one, "v string, p string")
	one.want(append(before.lines(), text)...)
	must(t, one.finish())
	wantColumns(t, one, "v string, p string")
	one.want(append(m.lines(), text)...)

	for i := range 3 {
		// The snapshots that use the copies expire with the files that this task has replaced.
		one.clock.Advance(8 * 24 * time.Hour)
		one.commit(m.put("a3", -i))
		one.commit(m.put("a4", -i))
		one.want(append(m.lines(), text)...)
	}
	if copies, _ := filepath.Glob(filepath.Join(one.dir, "T/metadata/etl-copy-*/*/*.parquet")); len(copies) > 0 {
		t.Errorf("%q are left", copies)
	}
}

func TestMetadataStaysBounded(t *testing.T) {
	t.Parallel()
	r, m := newRig(t, t.TempDir(), iceberg.Config{Retention: 24 * time.Hour}), model{}
	r.commit(m.fill("a")...)
	folder := filepath.Join(r.dir, "T", "metadata")
	orphan := filepath.Join(folder, "etl-manifest-of-a-killed-writer.avro")
	foreign := filepath.Join(folder, "of-a-running-compaction.avro")
	must(t, errors.Join(os.WriteFile(orphan, nil, 0o600), os.WriteFile(foreign, nil, 0o600)))

	// A query that starts at some commit can read on for 15 minutes.
	const commits, queryCommits = 130, 7
	query, queried := r.table(), m.lines()
	for i := range commits {
		r.clock.Advance(2 * time.Minute)
		r.commit(m.put(fmt.Sprint("a", i%50), -i))
		if i%queryCommits == queryCommits-1 {
			wantLines(t, linesOf(query), queried)
			query, queried = r.table(), m.lines()
		}
	}
	r.want(m.lines()...)
	table := r.table()
	if len(table.Snapshots()) != 100 || len(table.Manifests()) > 8 {
		t.Errorf("%d snapshots, of which the last has %d manifests", len(table.Snapshots()), len(table.Manifests()))
	}
	for _, s := range table.Snapshots() {
		if _, err := os.Stat(strings.TrimPrefix(s.ManifestList, "file://")); err != nil {
			t.Error(err)
		}
	}
	lists, _ := filepath.Glob(filepath.Join(folder, "etl-list-*"))
	versions, _ := filepath.Glob(filepath.Join(folder, "*.metadata.json"))
	// A file waits for two sweeps at most.
	if waiting := 2 * (queryCommits + 1); len(lists) > len(table.Snapshots())+waiting || len(versions) > 11+waiting {
		t.Errorf("%d manifest lists and %d versions for %d snapshots", len(lists), len(versions), len(table.Snapshots()))
	}
	if _, err := os.Stat(orphan); err == nil {
		t.Error("the orphan is still there")
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Error(err)
	}
}

func TestShortRunsSweepEverything(t *testing.T) {
	t.Parallel()
	r := newRig(t, t.TempDir(), iceberg.Config{})
	r.commit(put("1", "a", v(0)))
	orphans := filepath.Join(r.dir, "T", "metadata", "etl-orphan-")
	for i := range 200 {
		must(t, os.WriteFile(fmt.Sprint(orphans, i), nil, 0o600))
	}
	for i := range 2 {
		r.stop()
		r.clock.Advance(time.Hour)
		r.commit(put("1", "a", v(1+i)))
	}
	if left, _ := filepath.Glob(orphans + "*"); len(left) > 0 {
		t.Errorf("%d orphans are left", len(left))
	}
}

func TestLostMetadataIsNotStartedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, t.TempDir(), iceberg.Config{})
	r.commit(put("1", "a", v(1)))
	must(t, r.decide(etl.Checkpoint{}, put("2", "b", v(2))))
	r.stop()
	must(t, os.RemoveAll(filepath.Join(r.dir, "T", "metadata")))
	wantError(t, r.restart(), "metadata is gone")
}

// BenchmarkCommit reports the metadata of a commit of 1,000 scattered updates to 24 partitions.
func BenchmarkCommit(b *testing.B) {
	const documents = 240_000
	r := newRig(b, b.TempDir(), iceberg.Config{})
	commit := func(first, step, count int) {
		results := make([]etl.Result, count)
		for i := range results {
			id := (first + i*step) % documents
			results[i] = put(fmt.Sprint(id), fmt.Sprint("month", id%24), v(first), etl.F("name", etl.String(fmt.Sprint("name ", id))))
		}
		r.commit(results...)
	}
	commit(0, 1, documents)
	commits := 0
	for b.Loop() {
		commits++
		commit(commits*7919, 239, 1000)
	}
	files, err := os.ReadDir(filepath.Join(r.dir, "T", "metadata"))
	must(b, err)
	var size int64
	for _, f := range files {
		info, err := f.Info()
		must(b, err)
		size += info.Size()
	}
	b.ReportMetric(float64(size)/float64(commits), "metadata-B/op")
}
