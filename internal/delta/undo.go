package delta

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/etl/etl/internal/lake"
)

// bringBack returns the next version on the way to having missing files in the table again.
func (l *Log) bringBack(ctx context.Context, missing []fileID, now int64) ([]action, error) {
	actions, err := l.undo(ctx, missing, now)
	if err != nil {
		return nil, err
	}
	columns, err := l.state.metadata.columns()
	if err != nil {
		return nil, err
	}
	// A column may have changed its type while the files were away.
	outdated, err := l.outdated(ctx, addsIn(actions), columns)
	if err != nil || len(outdated) == 0 {
		return actions, err
	}
	return l.retype(ctx, actions, now)
}

// mayNeedUndo reports whether the table remembers a removal by another program.
func (s *snapshot) mayNeedUndo() bool {
	for _, r := range s.tombstones {
		if !r.isOurs() {
			return true
		}
	}
	return false
}

// undo returns actions that bring missing files back into the table, or a step towards that.
//
// Any program may rearrange a table's rows, in a commit that removes files and adds
// others with dataChange false. If that hits files which a decided commit of ours
// removes or marks, ours no longer applies. But the rearrangement changed no rows and moved none
// between partitions, so it can be reversed in just the partitions concerned, whoever's
// rows they hold. That needs the old files, which stay until a VACUUM after the retention.
func (l *Log) undo(ctx context.Context, missing []fileID, now int64) ([]action, error) {
	s := l.state
	rearrangement, err := l.findRemoval(ctx, missing[0])
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{}
	for _, id := range missing {
		wanted[originalOf(id.path)] = true
	}
	partitions := map[string]bool{}
	for _, a := range rearrangement {
		if s.isLastRemoval(a) && wanted[originalOf(a.Remove.id().path)] {
			partitions[s.partitionOf(a.Remove.Path, a.Remove.PartitionValues)] = true
		}
	}
	var actions []action
	var rearrangedAgain []fileID
	var removed []*remove
	for _, a := range rearrangement {
		switch {
		case a.Add != nil && partitions[s.partitionOf(a.Add.Path, a.Add.PartitionValues)]:
			if id := a.Add.id(); s.has(id) {
				actions = append(actions, s.files[originalOf(id.path)].removal(now, false))
			} else {
				rearrangedAgain = append(rearrangedAgain, id)
			}
		case a.Remove != nil && partitions[s.partitionOf(a.Remove.Path, a.Remove.PartitionValues)]:
			removed = append(removed, a.Remove)
		}
	}
	if len(rearrangedAgain) > 0 {
		return l.undo(ctx, rearrangedAgain, now)
	}
	for _, r := range removed {
		restored, err := l.restore(ctx, r, now)
		if err != nil {
			return nil, err
		}
		actions = append(actions, action{Add: restored})
	}
	return actions, nil
}

// isLastRemoval reports whether a removes a file that has not been brought back since.
func (s *snapshot) isLastRemoval(a action) bool {
	if a.Remove == nil {
		return false
	}
	tombstone := s.tombstones[a.Remove.id()]
	return tombstone != nil && tombstone.Deleted == a.Remove.Deleted
}

// lastTombstone returns the tombstone of a file or, if that was converted, of its last copy. It may be nil.
func (s *snapshot) lastTombstone(file fileID) (last *remove) {
	for id, r := range s.tombstones {
		sameRows := originalOf(id.path) == originalOf(file.path) && id.vector == file.vector
		if sameRows && (last == nil || copyVersion(id.path) > copyVersion(last.id().path)) {
			last = r
		}
	}
	return last
}

// findRemoval returns the actions of the commit that last removed a file, if that changed no rows.
func (l *Log) findRemoval(ctx context.Context, id fileID) ([]action, error) {
	tombstone, file := l.state.lastTombstone(id), id.path
	if tombstone == nil {
		return nil, conflict(fmt.Errorf("%s is not in the table as this task wrote it", file))
	}
	versions, err := l.list(ctx)
	if err != nil {
		return nil, err
	}
	// The log may be very long, and the commit was made at about the time of the removal.
	distance := func(f logFile) int64 {
		return max(f.Modified.UnixMilli()-tombstone.Deleted, tombstone.Deleted-f.Modified.UnixMilli())
	}
	versions = slices.DeleteFunc(versions, func(f logFile) bool { return f.suffix != commitSuffix || f.version > l.state.version })
	slices.Reverse(versions)
	slices.SortStableFunc(versions, func(a, b logFile) int { return cmp.Compare(distance(a), distance(b)) })
	for _, f := range versions {
		actions, err := l.read(ctx, f.version)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(actions, func(a action) bool { return l.state.isLastRemoval(a) && a.Remove.id() == tombstone.id() }) {
			continue
		}
		if slices.ContainsFunc(actions, func(a action) bool { return a.Add != nil && a.Add.DataChange || a.Remove != nil && a.Remove.DataChange }) {
			return nil, conflict(fmt.Errorf("in version %d another program changed the rows of %s, which this task has to replace", f.version, file))
		}
		return actions, nil
	}
	return nil, conflict(fmt.Errorf("%s is not in the table, and the version that removed it is gone", file))
}

// restore returns the action that adds a removed file again, with the vector that it had.
func (l *Log) restore(ctx context.Context, r *remove, now int64) (*add, error) {
	name := decodePath(r.Path)
	file, err := l.openFile(ctx, name, r.Size)
	if err == nil && r.DeletionVector != nil {
		_, err = l.readFile(ctx, r.DeletionVector.file())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, conflict(fmt.Errorf("another program has rewritten %s, and it cannot be brought back", name))
	}
	if err != nil {
		return nil, err
	}
	restored := &add{Path: r.Path, PartitionValues: l.state.valuesOf(r.Path, r.PartitionValues), Size: file.Size, Modified: now}
	stats := fileStats{Rows: file.Rows}.encode()
	// statsOf knows only the types that this module writes.
	if lake.IsOurs(originalOf(name)) {
		stats = statsOf(&file.Footer)
	}
	restored.Stats = &stats
	restored.setVector(r.DeletionVector)
	return restored, nil
}
