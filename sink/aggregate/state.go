package aggregate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/reducetree"
)

// The state, format 1. All but the meta record lies under "g" and the number of
// the definition's generation, so a rebuild starts empty at once and clears the
// old data away a piece at a time.
const (
	formatVersion = 1

	metaKey          = "m"
	generationPrefix = "g"

	resultPrefix  = "r" // + key: a record
	failurePrefix = "f" // + key: the record again, if reduce failed
	logPrefix     = "l" // + number: a page of the change log
	treePrefix    = "t" // package reducetree
	ownerPrefix   = "o" // a multimap from an owner's hash to the leaves that hold its entries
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
	// Transforms numbers the transforms. An entry's owner is that number as a uvarint, and a document's id.
	Transforms []string
	// The log holds the pages after LogTrimmed up to LogHead, in about LogBytes.
	LogTrimmed, LogHead uint64
	LogBytes            int64
	// Position is the source's, at the last commit that was Settled, if there was one.
	Position etl.Position
	Settled  bool
	// Rebuilding is set from a change of the definition until the task has caught up.
	Rebuilding bool
	// Garbage means that earlier generations may have keys left.
	Garbage bool
}

// view is one generation of the index, in the saved or the working state.
type view struct {
	root       etl.Store
	data       etl.Store
	trees      etl.Store
	generation uint64
}

func newView(root etl.Store, generation uint64) *view {
	prefix := kv.Key(generationPrefix, generation)
	return &view{root, kv.Prefix(root, prefix), kv.Prefix(root, prefix+treePrefix), generation}
}

// meta reads the meta record. Before the generation's first commit it describes an empty index.
func (v *view) meta(ctx context.Context) (meta, error) {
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
func (v *view) record(ctx context.Context, key string) (record, error) {
	stored, err := v.data.Get(ctx, resultPrefix+key)
	if stored == nil || err != nil {
		return record{}, err
	}
	return decodeRecord(stored)
}

// records visits the records from <= key < to under a prefix, as of one instant.
// visit must call keep on those that it keeps.
func (v *view) records(ctx context.Context, prefix, from, to string, visit func(key string, r record) bool) error {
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

func (r record) keep() record {
	r.Value = bytes.Clone(r.Value)
	return r
}
