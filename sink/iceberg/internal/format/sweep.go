package format

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	icetable "github.com/apache/iceberg-go/table"

	"github.com/etl/etl/internal/lake"
)

// sweeper deletes the files in the folder metadata that the table no longer uses: those of
// expired snapshots and old versions, and those that a killed or outrun writer left behind.
// It does the same in the folder data, where other programs put the files that they compact.
// Those programs could not find them again, once the snapshots have expired here.
//
// A sweep lists the unused files, and notes them in the folder. The next sweep, a grace period
// later, deletes those that are still unused. So a reader in mid-query keeps its files. A
// writer in mid-commit does too: the table has moved on since, so that commit has either
// succeeded and uses them, or will fail. Each commit deletes a few, and none waits for long.
type sweeper struct {
	grace time.Duration
	// next is when a sweep is due.
	next time.Time
	// doomed lists the files that are yet to be deleted, old versions first and in order.
	doomed []string
}

// unusedFiles is what a sweep notes for the next.
type unusedFiles struct {
	Time time.Time
	// Sequence is the table's last sequence number after the listing.
	Sequence int64
	Files    []string
}

const (
	unusedFile = "metadata/unused-files.json"
	// removalsPerCommit is many times what a commit adds.
	removalsPerCommit = 64
	// foreignGrace is how long another program's file may wait for its commit. Iceberg's own tools assume the same.
	foreignGrace = 3 * 24 * time.Hour
)

// tidy does a commit's share of the sweeping.
func (l *log) tidy(ctx context.Context) error {
	s := &l.sweeper
	limit := removalsPerCommit
	if s.next.IsZero() {
		// This is the writer's first commit to the table, and in a scheduled run it may be the last.
		limit = math.MaxInt
	}
	if now := l.format.now(); len(s.doomed) == 0 && !now.Before(s.next) {
		// After a failure, the next try waits too.
		s.next = now.Add(s.grace)
		if err := l.sweep(ctx, now); err != nil {
			return err
		}
	}
	some := s.doomed[:min(len(s.doomed), limit)]
	if len(some) == 0 {
		return nil
	}
	if err := l.remove(ctx, some...); err != nil {
		return err
	}
	s.doomed = s.doomed[len(some):]
	return nil
}

func (l *log) sweep(ctx context.Context, now time.Time) error {
	s := &l.sweeper
	data, err := l.readIfExists(ctx, unusedFile)
	if err != nil {
		return err
	}
	var noted unusedFiles
	if json.Unmarshal(data, &noted) != nil {
		noted = unusedFiles{}
	}
	if due := noted.Time.Add(s.grace); now.Before(due) && !now.Before(noted.Time) {
		s.next = due
		return nil
	}
	files, err := l.list(ctx, "metadata")
	if err != nil {
		return err
	}
	foreign, err := l.list(ctx, "data")
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(append(files, foreign...), func(f lake.File) bool { return !mayDelete(f, now) })
	if err := l.refresh(ctx); err != nil || l.version == nil {
		return err
	}
	if l.version.LastSequenceNumber() <= noted.Sequence {
		return nil
	}
	files = slices.DeleteFunc(files, func(f lake.File) bool {
		live := l.contents.byName[originalOf(f.Path)]
		return live != nil && strings.HasSuffix(live.location(), "/"+f.Path)
	})
	used, err := l.usedFiles(ctx, slices.ContainsFunc(files, func(f lake.File) bool { return strings.HasSuffix(f.Path, ".parquet") }))
	if err != nil {
		return err
	}
	wasUnused := map[string]bool{}
	for _, file := range noted.Files {
		wasUnused[file] = now.After(noted.Time)
	}
	next := unusedFiles{Time: now, Sequence: l.version.LastSequenceNumber()}
	var doomed []string
	for _, f := range files {
		switch {
		case used[f.Path]:
		case wasUnused[f.Path]:
			doomed = append(doomed, f.Path)
		default:
			next.Files = append(next.Files, f.Path)
		}
	}
	slices.SortFunc(doomed, func(a, b string) int { return cmp.Compare(versionNumber(a), versionNumber(b)) })
	s.doomed = doomed
	// The doomed files stay on the list, for the case that this writer ends before they are gone.
	next.Files = append(next.Files, doomed...)
	if err := l.writeUnused(ctx, next); err != nil {
		return err
	}
	return l.dropUnusedSchemas(ctx)
}

func mayDelete(f lake.File, now time.Time) bool {
	if strings.HasPrefix(f.Path, ourPrefix) || strings.HasSuffix(f.Path, ".metadata.json") {
		return true
	}
	isManifest := strings.HasPrefix(f.Path, "metadata/") && strings.HasSuffix(f.Path, ".avro")
	return (isManifest || strings.HasSuffix(f.Path, ".parquet")) && now.Sub(f.Modified) > foreignGrace
}

func (l *log) writeUnused(ctx context.Context, unused unusedFiles) error {
	data, err := json.Marshal(unused)
	if err != nil {
		return err
	}
	staged, err := l.store.Stage(ctx, l.inStore(unusedFile), data)
	if err != nil {
		return err
	}
	return l.store.Publish(ctx, []lake.Staged{staged}, nil)
}

// usedFiles returns the files that the current version refers to. With deep, that includes data files and delete files.
func (l *log) usedFiles(ctx context.Context, deep bool) (map[string]bool, error) {
	var mu sync.Mutex
	used := map[string]bool{}
	// use reports whether the file is new to the set.
	use := func(location string) bool {
		file, _ := l.relative(location)
		mu.Lock()
		defer mu.Unlock()
		isNew := !used[file]
		used[file] = true
		return isNew
	}
	use(l.version.file)
	for previous := range l.version.PreviousFiles() {
		use(previous.MetadataFile)
	}
	snapshots := l.version.Snapshots()
	return used, lake.Parallel(len(snapshots), lake.Requests, func(i int) error {
		use(snapshots[i].ManifestList)
		files, err := l.readList(ctx, snapshots[i].ManifestList)
		if err != nil {
			return err
		}
		for _, file := range files {
			if !use(file.FilePath()) || !deep {
				continue
			}
			m, err := l.readManifest(ctx, l.version, file)
			if err != nil {
				return err
			}
			for _, e := range m.entries {
				use(e.location())
			}
		}
		return nil
	})
}

// dropUnusedSchemas keeps a table that often gains columns from piling up schemas. It is a
// commit of its own, because older REST catalogs refuse it, and the table does well without.
func (l *log) dropUnusedSchemas(ctx context.Context) error {
	const tolerated = 10
	current := l.version.CurrentSchema()
	used := map[int]bool{current.ID: true}
	for _, s := range l.version.Snapshots() {
		if s.SchemaID != nil {
			used[*s.SchemaID] = true
		}
	}
	var unused []int
	for _, s := range l.version.Schemas() {
		// A later schema may register the ids of a commit that is under way.
		if !used[s.ID] && s.ID < current.ID {
			unused = append(unused, s.ID)
		}
	}
	if len(unused) <= tolerated {
		return nil
	}
	next, err := l.pointer.commit(ctx, l.version, []icetable.Update{icetable.NewRemoveSchemasUpdate(unused)})
	l.version = next
	return err
}
