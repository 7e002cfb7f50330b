package delta

import (
	"maps"
	"slices"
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
		s.tombstones[path] = a.Remove
		delete(s.files, path)
	case a.Txn != nil:
		s.txns[a.Txn.AppID] = a.Txn.Version
	case a.Metadata != nil:
		s.metadata = a.Metadata
	case a.Protocol != nil:
		s.protocol = a.Protocol
	}
}

func (s *snapshot) advance(actions []action) {
	for _, a := range actions {
		s.apply(a)
	}
	s.version++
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
