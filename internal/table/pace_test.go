package table

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
)

// replaced returns the sizes of the files that are in the table's folder but not in its log, and the table's own size.
func (r *rig) replaced() (files map[string]int64, table int64) {
	files = map[string]int64{}
	for path, data := range r.store.below("T") {
		files[path] = int64(len(data))
	}
	for path, f := range r.live() {
		table += f.Size
		delete(files, path)
		for _, d := range f.Deletes {
			delete(files, "T/"+d.Path)
		}
	}
	return files, table
}

func TestReplacedFilesStayAsLongAsThereIsRoom(t *testing.T) {
	r := newRig(t, "rewriting", false)
	var order []string
	for range 14 {
		r.commit(put(1, row(0, noise(20_000))))
		for path := range r.live() {
			order = append(order, path)
		}
		r.clock.Advance(time.Second)
	}
	wantKept := func(from int) {
		t.Helper()
		r.stop()
		r.commit()
		files, _ := r.replaced()
		if len(files) != len(order)-1-from || len(files) > 0 && files[order[from]] == 0 {
			t.Fatalf("%d files remain, want those from number %d on", len(files), from)
		}
	}
	r.clock.Advance(MinRetention - 14*time.Second)
	wantKept(0)
	r.clock.Advance(time.Second)
	wantKept(1)
	r.clock.Advance(r.woken.Sub(r.clock.Now()))
	// Sizes differ by a few bytes, so ten files may be just too many.
	r.commit()
	kept, _ := r.replaced()
	if len(kept) != 9 && len(kept) != 10 {
		t.Fatalf("%d files remain", len(kept))
	}
	r.clock.Advance(DefaultRetention - time.Hour)
	wantKept(13 - len(kept))
	r.clock.Advance(r.woken.Sub(r.clock.Now()))
	if wantKept(13); !r.woken.IsZero() {
		t.Errorf("a commit is wanted at %v", r.woken)
	}
}

func TestASetRetentionHoldsWhateverTheSize(t *testing.T) {
	r := newRig(t, "marking", false)
	r.cfg.Retention = time.Hour
	r.commit(fill(0, 100, 4000)...)
	for id := range 15 {
		r.commit(put(id))
	}
	r.commit(deletes(15, 100)...)
	r.clock.Advance(59 * time.Minute)
	r.commit()
	// These are the data file and its delete files.
	if files, _ := r.replaced(); len(files) != 16 {
		t.Errorf("%d files remain", len(files))
	}
	r.clock.Advance(time.Minute)
	r.commit()
	if files := r.store.below("T"); len(files) != 0 {
		t.Errorf("%d files remain", len(files))
	}
}

func TestAFilesTimeCountsFromWhenItLeftTheLog(t *testing.T) {
	r := newRig(t, "rewriting", false)
	r.cfg.Retention = time.Hour
	r.commit(put(1, row(0, etl.Int(1))))
	r.decide(put(1, row(0, etl.Int(2))))
	r.stop()
	r.clock.Advance(24 * time.Hour)
	r.commit()
	if files, _ := r.replaced(); len(files) != 1 {
		t.Errorf("%d files remain", len(files))
	}
}

func TestPacingKeepsReplacedFilesWithinTenTimesTheTable(t *testing.T) {
	r := newRig(t, "rewriting", false)
	r.follows = true
	r.commit(fill(0, 20, 100_000)...)
	start, left := r.clock.Now(), map[string]time.Time{}
	const commits = 32
	for commit := range commits {
		r.commit(put(1, row(0, noise(100_000))))
		now := r.clock.Now()
		files, table := r.replaced()
		var size int64
		for path, bytes := range files {
			size += bytes
			if left[path].IsZero() {
				left[path] = now
			}
		}
		for path, at := range left {
			if files[path] == 0 && now.Sub(at) < MinRetention {
				t.Fatalf("%s was deleted after %v", path, now.Sub(at))
			}
		}
		if size > retainedTables*table {
			t.Fatalf("after commit %d, a table of %d bytes has %d in replaced files", commit, table, size)
		}
		wait := r.paced.Sub(now)
		if commit < 3 && wait > 0 || wait > 5*time.Minute {
			t.Fatalf("after commit %d, the next waits for %v", commit, wait)
		}
		r.write(put(100))
		r.clock.Advance(max(wait, time.Second))
		if commit%10 == 9 {
			r.stop()
		}
	}
	if took := r.clock.Now().Sub(start); took > commits*MinRetention/8 {
		t.Errorf("%d commits took %v", commits, took)
	}
	if log := r.log.String(); !strings.Contains(log, "10 times the table's size") || !strings.Contains(log, "table_bytes=2") {
		t.Errorf("the log has %q", log)
	}
}

func TestRewritingTakesAFifthOfTheTime(t *testing.T) {
	for _, format := range allFormats {
		r := newRig(t, format, false)
		r.cfg.Retention, r.follows = time.Hour, format == "plain" || format == "rewriting"
		r.commit(fill(0, 10, 150_000)...)
		r.store.setOnRead(func(_ context.Context, path string) error {
			if len(r.store.below("T")[path]) > cheapMerge {
				r.clock.Advance(2 * time.Second)
			}
			return nil
		})
		rewrites := r.cfg.Format.Marker() == nil
		for range 3 {
			r.commit(put(1, row(0, noise(150_000))))
			wait := r.paced.Sub(r.clock.Now())
			if rewrites && (wait < 7900*time.Millisecond || wait > 8*time.Second) || !rewrites && !r.paced.IsZero() {
				t.Fatalf("%s: the next commit waits for %v", format, wait)
			}
			r.write(put(100))
			r.clock.Advance(max(wait, 0))
		}
		if r.commit(put(200, row(1, noise(1)))); !r.paced.IsZero() {
			t.Errorf("%s: a cheap commit holds up the next", format)
		}
		log := r.log.String()
		explained := strings.Count(log, "\n") == 1 && strings.Contains(log, "Iceberg") && strings.Contains(log, "commit_time=2s")
		if rewrites && !explained || !rewrites && log != "" {
			t.Errorf("%s: the log has %q", format, log)
		}
	}
}

func TestAStoreThatHangsCausesNoPause(t *testing.T) {
	r := newRig(t, "plain", false)
	r.commit(fill(0, 20, 10)...)
	r.store.setOnRead(func(context.Context, string) error {
		r.clock.Advance(time.Minute)
		return nil
	})
	r.commit(put(1))
	if !r.paced.IsZero() {
		t.Errorf("the next commit waits for %v", r.paced.Sub(r.clock.Now()))
	}
}
