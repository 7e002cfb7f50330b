package delta

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/table"
)

// snapshot is the table's state at one version.
type snapshot struct {
	version int64 // -1 before the first commit
	// checkpointed is the newest version that is known to have a checkpoint.
	checkpointed int64
	protocol     *protocol
	metadata     *metaData
	txns         map[string]int64
	// files and tombstones are keyed by the decoded path.
	files      map[string]*add
	tombstones map[string]*remove
}

func newSnapshot() *snapshot {
	return &snapshot{version: -1, txns: map[string]int64{}, files: map[string]*add{}, tombstones: map[string]*remove{}}
}

func (s *snapshot) apply(a action) {
	switch {
	case a.Add != nil:
		path := decodePath(a.Add.Path)
		s.files[path] = a.Add
		delete(s.tombstones, path)
	case a.Remove != nil:
		path := decodePath(a.Remove.Path)
		// A commit that gives a file a deletion vector adds and removes the same path, in either order.
		if live := s.files[path]; live == nil || reflect.DeepEqual(live.DeletionVector, a.Remove.DeletionVector) {
			s.tombstones[path] = a.Remove
			delete(s.files, path)
		}
	case a.Txn != nil:
		s.txns[a.Txn.AppID] = a.Txn.Version
	case a.Metadata != nil:
		s.metadata = a.Metadata
	case a.Protocol != nil:
		s.protocol = a.Protocol
		// Reading a checkpoint does not tell an empty list from none, and other programs do.
		if s.protocol.Reader >= featureReaderVersion {
			s.protocol.ReaderFeatures = cmp.Or(s.protocol.ReaderFeatures, &[]string{})
		}
		if s.protocol.Writer >= featureWriterVersion {
			s.protocol.WriterFeatures = cmp.Or(s.protocol.WriterFeatures, &[]string{})
		}
	}
}

func (s *snapshot) advance(actions []action) {
	for _, a := range actions {
		s.apply(a)
	}
	s.version++
}

// Has implements [table.Snapshot].
func (s *snapshot) Has(path string) bool {
	return s.files[path] != nil && s.files[path].DeletionVector == nil
}

// Partition implements [table.Snapshot].
func (s *snapshot) Partition(file string) (files []table.File, _ error) {
	partition := s.partitionOf(encodePath(file), nil)
	for path, a := range s.files {
		if s.partitionOf(a.Path, a.PartitionValues) != partition {
			continue
		}
		if a.DeletionVector != nil {
			return nil, etl.Permanent(fmt.Errorf("another program has deleted rows of %s with a deletion vector. "+
				"Run REORG TABLE with APPLY (PURGE), or %s", path, lake.RebuildRemedy))
		}
		files = append(files, table.File{Path: path, Size: a.Size})
	}
	slices.SortFunc(files, func(a, b table.File) int { return cmp.Compare(a.Path, b.Path) })
	return files, nil
}

// valuesOf returns a file's partition values. An action that removes a file need not state them.
func (s *snapshot) valuesOf(uri string, stated textMap) textMap {
	if len(stated) > 0 {
		return stated
	}
	// The error means that there are no folders to read them from.
	values, _ := partitionValues(decodePath(uri), s.metadata.PartitionColumns)
	return maps.Collect(maps.All(values))
}

// partitionOf returns a text that is the same for the files of one partition. Their
// folders need not be, since every program has its own way to name those.
func (s *snapshot) partitionOf(uri string, stated textMap) string {
	values := s.valuesOf(uri, stated)
	var text []byte
	for _, key := range s.metadata.PartitionColumns {
		text = strconv.AppendQuote(text, *cmp.Or(values[key], new("")))
	}
	return string(text)
}

// expire forgets the files that were removed before a time in Unix milliseconds.
func (s *snapshot) expire(before int64) {
	maps.DeleteFunc(s.tombstones, func(_ string, r *remove) bool { return r.Deleted < before })
}

// actions lists what a checkpoint holds.
func (s *snapshot) actions() []action {
	all := []action{{Protocol: s.protocol}, {Metadata: s.metadata}}
	for _, id := range slices.Sorted(maps.Keys(s.txns)) {
		all = append(all, action{Txn: &txn{id, s.txns[id]}})
	}
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		s.files[path].DataChange = false
		all = append(all, action{Add: s.files[path]})
	}
	for _, r := range s.tombstones {
		r.DataChange = false
		all = append(all, action{Remove: r})
	}
	return all
}

// checkpointDue spaces checkpoints by their size, so that their cost per commit
// stays level as the table grows, up to a limit on what a reader must replay.
func (s *snapshot) checkpointDue() bool {
	const least, most, rowsPerCommit = 10, 1000, 100
	interval := min(max((len(s.files)+len(s.tombstones))/rowsPerCommit, least), most)
	return s.version-s.checkpointed >= int64(interval)
}
