package delta

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// plan returns the actions that apply c to s, or says why the two conflict. The files that c removes must be in the table.
func (s *snapshot) plan(c Commit, retention time.Duration, now int64) ([]action, error) {
	var actions []action
	if s.version < 0 {
		actions = append(actions, action{Protocol: &protocol{Reader: readerVersion, Writer: writerVersion}})
	}

	files := make([]action, 0, len(c.Add)+len(c.Remove))
	named := make(map[string]bool, cap(files))
	for _, f := range c.Remove {
		if strings.EqualFold(s.metadata.property("delta.appendOnly"), "true") && !f.Moved {
			return nil, errors.New("the table has delta.appendOnly set, and its rows cannot be replaced until that is unset")
		}
		named[f.Path] = true
		live := s.files[f.Path]
		files = append(files, action{Remove: &remove{Path: live.Path, Deleted: now, DataChange: !f.Moved, PartitionValues: live.PartitionValues}})
	}
	added := make([]*add, len(c.Add))
	for i, f := range c.Add {
		if s.files[f.Path] != nil || named[f.Path] {
			return nil, fmt.Errorf("%s is in the table already", f.Path)
		}
		named[f.Path] = true
		values, err := partitionValues(f.Path, c.Schema.Keys)
		if err != nil {
			return nil, err
		}
		added[i] = &add{Path: encodePath(f.Path), PartitionValues: values, Size: f.Size, Modified: now, DataChange: !f.Moved}
		if f.Stats != "" {
			added[i].Stats = &f.Stats
		}
		files = append(files, action{Add: added[i]})
	}

	remaining := func(yield func(*add) bool) {
		for path, a := range s.files {
			if !named[path] && !yield(a) {
				return
			}
		}
	}
	metadata, err := evolve(s.metadata, c.Schema, remaining, added, now)
	if err != nil {
		return nil, err
	}
	metadata = withRetention(metadata, retention)
	if metadata != s.metadata {
		actions = append(actions, action{Metadata: metadata})
	}
	return slices.Concat(actions, []action{{Txn: &txn{c.AppID, c.AppVersion}}}, files), nil
}

func describe(actions []action, now int64) commitInfo {
	info := commitInfo{Timestamp: now, Operation: "WRITE", Parameters: textMap{}, Engine: "etl"}
	for _, a := range actions {
		switch {
		case a.Remove != nil && a.Remove.DataChange:
			info.Operation = "MERGE"
			return info
		case a.Remove != nil:
			info.Operation = "OPTIMIZE"
		case a.Add != nil && a.Add.DataChange:
			info.Operation = "WRITE"
			return info
		}
	}
	return info
}
