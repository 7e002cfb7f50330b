package delta

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/pqfile"
)

// undo returns actions that bring missing files back into the table, or a step towards that.
//
// Any program may rearrange a table's rows, in a commit that removes files and adds
// others with dataChange false. If that hits files which a decided commit of ours
// removes, ours no longer applies. But the rearrangement changed no rows and moved none
// between partitions, so it can be reversed in just the partitions concerned, whoever's
// rows they hold. That needs the old files, which stay until a VACUUM after the retention.
func (l *Log) undo(ctx context.Context, missing []string, now int64) ([]action, error) {
	s := l.state
	rearrangement, err := l.findRemoval(ctx, missing[0])
	if err != nil {
		return nil, err
	}
	partitions := map[string]bool{}
	for _, a := range rearrangement {
		if s.isLastRemoval(a) && slices.Contains(missing, decodePath(a.Remove.Path)) {
			partitions[s.partitionOf(a.Remove.Path, a.Remove.PartitionValues)] = true
		}
	}
	var actions []action
	var rearrangedAgain []string
	var removed []*remove
	for _, a := range rearrangement {
		switch {
		case a.Add != nil && partitions[s.partitionOf(a.Add.Path, a.Add.PartitionValues)]:
			if !s.Has(decodePath(a.Add.Path)) {
				rearrangedAgain = append(rearrangedAgain, decodePath(a.Add.Path))
			}
			actions = append(actions, action{Remove: &remove{Path: a.Add.Path, Deleted: now, PartitionValues: a.Add.PartitionValues}})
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
	tombstone := s.tombstones[decodePath(a.Remove.Path)]
	return tombstone != nil && tombstone.Deleted == a.Remove.Deleted
}

// findRemoval returns the actions of the commit that last removed a file, if that changed no rows.
func (l *Log) findRemoval(ctx context.Context, file string) ([]action, error) {
	tombstone := l.state.tombstones[file]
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
		if !slices.ContainsFunc(actions, func(a action) bool { return l.state.isLastRemoval(a) && decodePath(a.Remove.Path) == file }) {
			continue
		}
		if slices.ContainsFunc(actions, func(a action) bool { return a.Add != nil && a.Add.DataChange || a.Remove != nil && a.Remove.DataChange }) {
			return nil, conflict(fmt.Errorf("in version %d another program changed the rows of %s, which this task has to replace", f.version, file))
		}
		return actions, nil
	}
	return nil, conflict(fmt.Errorf("%s is not in the table, and the version that removed it is gone", file))
}

// restore returns the action that adds a removed file again.
func (l *Log) restore(ctx context.Context, r *remove, now int64) (*add, error) {
	file := decodePath(r.Path)
	data, err := l.store.Read(ctx, path.Join(l.table, file))
	if errors.Is(err, fs.ErrNotExist) || !fs.ValidPath(file) || r.DeletionVector != nil {
		return nil, conflict(fmt.Errorf("another program has rewritten %s, and it cannot be brought back", file))
	}
	if err != nil {
		return nil, err
	}
	restored := &add{Path: r.Path, PartitionValues: l.state.valuesOf(r.Path, r.PartitionValues), Size: int64(len(data)), Modified: now}
	// Statistics are optional, and statsOf knows only the types that this module writes.
	if lake.IsOurs(file) {
		opened, err := pqfile.Open(data)
		if err != nil {
			return nil, err
		}
		stats, err := statsOf(&opened.Footer)
		restored.Stats = &stats
		return restored, err
	}
	return restored, nil
}
