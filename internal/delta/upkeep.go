package delta

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etl/etl/internal/lake"
)

// upkeep writes a checkpoint when one is due, and now and then cleans the log.
func (l *Log) upkeep(ctx context.Context) error {
	s := l.state
	if !s.checkpointDue() {
		return nil
	}
	now := l.now()
	s.expire(now.Add(-l.Retention).UnixMilli())
	actions := s.actions()
	data, err := writeCheckpoint(actions)
	if err != nil {
		return err
	}
	if err := l.store.Create(ctx, l.path(s.version, checkpointSuffix), data); errors.Is(err, fs.ErrExist) {
		// Its writer's clock may have expired other tombstones, so the size here could be wrong.
		s.checkpointed = s.version
		return nil
	} else if err != nil {
		return err
	}
	if hint, err := l.hint(ctx); err != nil || hint > s.version {
		return err
	}
	if data, err = json.Marshal(lastCheckpoint{s.version, len(actions)}); err != nil {
		return err
	}
	staged, err := l.store.Stage(ctx, l.folder+hintName, data)
	if err != nil {
		return err
	}
	if err := l.store.Publish(ctx, []lake.Staged{staged}, nil); err != nil {
		return err
	}
	s.checkpointed = s.version

	// Cleaning lists the whole log, so it is done only a few times in each period.
	keep := max(l.Retention, time.Hour)
	if now.Sub(l.cleaned) < keep/8 {
		return nil
	}
	l.cleaned = now
	return l.clean(ctx, keep)
}

// clean removes what lies before the newest checkpoint that is older than keep,
// which leaves every version of that period readable. It measures age by the
// store's clock alone, and never passes the checkpoint that the hint names.
func (l *Log) clean(ctx context.Context, keep time.Duration) error {
	files, err := l.list(ctx)
	if err != nil || len(files) == 0 {
		return err
	}
	cutoff, oldest := files[len(files)-1].Modified.Add(-keep), int64(0)
	for _, f := range files {
		if f.suffix == checkpointSuffix && f.version <= l.state.checkpointed && f.Modified.Before(cutoff) {
			oldest = f.version
		}
	}
	var expired []string
	for _, f := range files {
		if f.version < oldest {
			expired = append(expired, f.Path)
		}
	}
	if len(expired) == 0 {
		return nil
	}
	return l.store.Publish(ctx, nil, expired)
}

// logFile is a file of the log whose name starts with a version.
type logFile struct {
	lake.File
	version int64
	suffix  string
}

// list returns the log's files, oldest version first.
func (l *Log) list(ctx context.Context) ([]logFile, error) {
	const digits = 20
	var files []logFile
	for e, err := range l.store.List(ctx, l.folder) {
		if err != nil {
			return nil, err
		}
		if name := strings.TrimPrefix(e.Path, l.folder+"/"); len(name) > digits && name[digits] == '.' {
			if version, err := strconv.ParseUint(name[:digits], 10, 63); err == nil {
				files = append(files, logFile{e, int64(version), name[digits:]})
			}
		}
	}
	slices.SortFunc(files, func(a, b logFile) int { return cmp.Compare(a.version, b.version) })
	return files, nil
}
