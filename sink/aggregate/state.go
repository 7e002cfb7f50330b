package aggregate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/sink/aggregate/internal/reducetree"
)

// This is the index's layout in the sink's state. Each change of the definition
// starts a new generation. All keys but the meta record's begin with "g" and the
// generation's number, so a rebuild starts empty at once, and can delete the old
// keys a few at a time.
//
// The owner of an entry is the document and the transform that emitted it: the
// transform's index in meta.Transforms as a uvarint, then the document's id.
const (
	formatVersion = 1

	metaKey          = "m"
	generationPrefix = "g"

	resultPrefix    = "r" // + key: a record
	failurePrefix   = "f" // + key: the record again, if reduce failed
	logPrefix       = "l" // + number: a page of the change log
	treePrefix      = "t" // package reducetree
	leafIndexPrefix = "o" // leafIndex
)

// meta is the index's one record that is not about a group.
type meta struct {
	Format      int
	Fingerprint string
	Generation  uint64
	// Seed is random. It keys the hash of owners, and tells this state's positions from another's.
	Seed uint64
	// Groups is the last number given to a tree.
	Groups uint64
	// Transforms lists the names of the transforms that have written.
	Transforms []string
	// The log holds the pages after LogTrimmed up to LogHead, in about LogBytes.
	LogTrimmed, LogHead uint64
	LogBytes            int64
	// Position is the source's position up to which the results are complete, if Settled is set.
	Position etl.Position
	Settled  bool
	// Rebuilding is set from a change of the definition until the task has caught up.
	Rebuilding bool
	// Garbage means that earlier generations may have keys left.
	Garbage bool
}

// storage is one generation of the index, in the saved state or in the task's unsaved one.
type storage struct {
	root       etl.Store // the sink's whole state
	data       etl.Store // this generation's keys
	trees      etl.Store // the part of data under treePrefix
	generation uint64
}

func newStorage(root etl.Store, generation uint64) *storage {
	prefix := kv.Key(generationPrefix, generation)
	return &storage{root, kv.Prefix(root, prefix), kv.Prefix(root, prefix+treePrefix), generation}
}

// meta reads the meta record. Before the generation's first commit it describes an empty index.
func (v *storage) meta(ctx context.Context) (meta, error) {
	var m meta
	found, err := kv.GetJSON(ctx, v.root, metaKey, &m)
	if m.Generation != v.generation {
		m = meta{Rebuilding: found}
	}
	return m, err
}

// record is a group's result. It is stored as two uvarints and the root.
type record struct {
	// page is the log page that has the result's last change, at modified (Unix microseconds).
	page, modified uint64
	reducetree.Root
}

func (r record) encode() []byte {
	b := make([]byte, 0, len(r.Value)+32)
	return r.Append(binary.AppendUvarint(binary.AppendUvarint(b, r.page), r.modified))
}

func (r record) time() time.Time { return time.UnixMicro(int64(r.modified)).UTC() }

func decodeRecord(stored []byte) (record, error) {
	in := reducetree.Reader{Rest: stored}
	r := record{in.Uint(), in.Uint(), in.Root()}
	return r, in.Err
}

// record reads a group's record, which has no entries if there is no such group.
func (v *storage) record(ctx context.Context, key string) (record, error) {
	stored, err := v.data.Get(ctx, resultPrefix+key)
	if stored == nil || err != nil {
		return record{}, err
	}
	return decodeRecord(stored)
}

// records visits the records from <= key < to under a prefix, as of one instant.
// visit must clone those that it keeps.
func (v *storage) records(ctx context.Context, prefix, from, to string, visit func(key string, r record) bool) error {
	end := prefix + to
	if to == "" {
		end = kv.End(prefix)
	}
	var damage error
	err := v.data.Scan(ctx, prefix+from, end, func(key string, stored []byte) bool {
		var r record
		r, damage = decodeRecord(stored)
		return damage == nil && visit(key[len(prefix):], r)
	})
	return cmp.Or(err, damage)
}

func (r record) clone() record {
	r.Value = bytes.Clone(r.Value)
	return r
}
