package delta

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// plan returns the actions that apply c to s, or says why the two conflict.
func (s *snapshot) plan(c Commit, now int64) ([]action, error) {
	var actions []action
	switch p := s.protocol; {
	case s.version < 0:
		actions = append(actions, action{Protocol: &protocol{readerVersion, writerVersion}})
	case p == nil || s.metadata == nil:
		return nil, errors.New("the log has no protocol or no metadata")
	case p.Reader > readerVersion || p.Writer > writerVersion:
		return nil, fmt.Errorf("another program upgraded the table to reader version %d and writer version %d; only %d and %d can be written",
			p.Reader, p.Writer, readerVersion, writerVersion)
	}

	files := make([]action, 0, len(c.Add)+len(c.Remove))
	named := make(map[string]bool, cap(files))
	for _, f := range c.Remove {
		if s.files[f.Path] == nil || named[f.Path] {
			return nil, fmt.Errorf("%s is not in the table; another program may have rewritten it", f.Path)
		}
		if only := s.metadata.Configuration["delta.appendOnly"]; only != nil && strings.EqualFold(*only, "true") && !f.Moved {
			return nil, errors.New("the table has delta.appendOnly set, so its rows cannot be replaced")
		}
		named[f.Path] = true
		files = append(files, action{Remove: &remove{s.files[f.Path].Path, now, !f.Moved}})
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
