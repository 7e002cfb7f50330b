// Package reducetree keeps each group's entries in a tree of partial results,
// so that a change re-reduces one leaf and its ancestors.
//
// A tree is positional: node i of one level has the nodes from i*Fanout on as its
// children. New entries go to the first leaf with room, so a tree is never larger
// than its group once was, and nothing is ever rebalanced. Empty nodes are absent.
//
// Format 1, where a field is a uvarint length and that many bytes:
//
//	group(8) level(1) index(4)  a Partial: flags, uvarint entries, value
//	group(8) 0xff     index(4)  a leaf: the group's key as a field, then S2 of the
//	                            entries, each an owner field and a value field
//
// A tree of one leaf stores no Partial; the caller keeps every tree's [Root].
package reducetree

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"

	"github.com/klauspost/compress/s2"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// ErrDamaged means that a stored record cannot be read.
var ErrDamaged = etl.Permanent(kv.Damaged("a record of an aggregate is missing or cannot be read"))

// Layout gives the size of nodes. Stored trees depend on Fanout.
type Layout struct{ LeafEntries, Fanout int }

// DefaultLayout holds two million entries in three levels.
func DefaultLayout() Layout { return Layout{LeafEntries: 128, Fanout: 128} }

const (
	leafBytes = 64 << 10
	leafBits  = 24
	leafLevel = 0xff
)

// LeafID names a leaf among all trees. It fits a multimap value.
type LeafID uint64

// Group returns the number of the leaf's tree.
func (id LeafID) Group() uint64 { return uint64(id >> leafBits) }

func (id LeafID) index() int { return int(id & (1<<leafBits - 1)) }

func groupPrefix(group uint64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 0, 13), group)
}

func nodeKey(group uint64, level, index int) string {
	return string(binary.BigEndian.AppendUint32(append(groupPrefix(group), byte(level)), uint32(index)))
}

func parseNodeKey(key string) (level, index int) {
	return int(key[8]), int(binary.BigEndian.Uint32([]byte(key[9:])))
}

// Partial is the reduction of a subtree. The zero Partial is an absent node.
type Partial struct {
	Entries int64
	// Failed means that Value is an error's text and not JSON.
	Failed bool
	Value  []byte
	// full means that no leaf below the node has room.
	full bool
}

const (
	flagFailed = 1 << iota
	flagFull
)

// SameResult reports whether p and q are both absent, or have the same outcome.
func (p Partial) SameResult(q Partial) bool {
	return p.Failed == q.Failed && bytes.Equal(p.Value, q.Value)
}

func (p Partial) equal(q Partial) bool {
	return p.Entries == q.Entries && p.full == q.full && p.SameResult(q)
}

// Append appends the stored form of p, which runs to the end of its record.
func (p Partial) Append(dst []byte) []byte {
	var flags uint64
	if p.Failed {
		flags |= flagFailed
	}
	if p.full {
		flags |= flagFull
	}
	return append(binary.AppendUvarint(binary.AppendUvarint(dst, flags), uint64(p.Entries)), p.Value...)
}

// Root is what finds a group's tree, with its result.
type Root struct {
	Group  uint64
	Height int
	Partial
}

// Equal reports whether r and s describe a tree in the same state.
func (r Root) Equal(s Root) bool { return r.Height == s.Height && r.equal(s.Partial) }

// Append appends the stored form of r, which runs to the end of its record.
func (r Root) Append(dst []byte) []byte {
	return r.Partial.Append(binary.AppendUvarint(binary.AppendUvarint(dst, r.Group), uint64(r.Height)))
}

// AppendField appends b with its length.
func AppendField[T string | []byte](dst []byte, b T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// Reader takes a record apart. Once it has set Err, it gives zero values.
// What it returns points into Rest.
type Reader struct {
	Rest []byte
	Err  error
}

// Uint reads a uvarint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.Rest)
	if n <= 0 {
		*r = Reader{Err: ErrDamaged}
		return 0
	}
	r.Rest = r.Rest[n:]
	return v
}

// Float reads the bits of a float64, as Fixed does.
func (r *Reader) Float() float64 { return math.Float64frombits(r.Fixed()) }

// Fixed reads eight little-endian bytes.
func (r *Reader) Fixed() uint64 {
	if len(r.Rest) < 8 {
		*r = Reader{Err: ErrDamaged}
		return 0
	}
	v := binary.LittleEndian.Uint64(r.Rest)
	r.Rest = r.Rest[8:]
	return v
}

// Field reads what [AppendField] wrote.
func (r *Reader) Field() []byte {
	b := r.Rest
	if len(b) > 0 && b[0] < 0x80 && int(b[0]) < len(b) { // Most lengths take one byte.
		end := 1 + int(b[0])
		r.Rest = b[end:]
		return b[1:end:end]
	}
	n := r.Uint()
	if n > uint64(len(r.Rest)) {
		*r = Reader{Err: ErrDamaged}
		return nil
	}
	field := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return field
}

// Partial reads what [Partial.Append] wrote.
func (r *Reader) Partial() Partial {
	flags, entries := r.Uint(), r.Uint()
	return Partial{Entries: int64(entries), Failed: flags&flagFailed != 0, full: flags&flagFull != 0, Value: r.Rest}
}

// Root reads what [Root.Append] wrote.
func (r *Reader) Root() Root {
	group, height := r.Uint(), r.Uint()
	return Root{group, int(height), r.Partial()}
}

// Entry is one mapped value, and the document that it came from.
type Entry struct{ Owner, Value []byte }

// AppendEntry appends an entry in the form that leaves hold.
func AppendEntry(dst, owner, value []byte) []byte {
	return AppendField(AppendField(dst, owner), value)
}

// Entry reads what [AppendEntry] wrote, and also returns those bytes.
func (r *Reader) Entry() (_ Entry, stored []byte) {
	all := r.Rest
	e := Entry{r.Field(), r.Field()}
	return e, all[:len(all)-len(r.Rest)]
}

// unpack returns the entries of a leaf's record, in buf if they fit.
func unpack(buf, record []byte) ([]byte, error) {
	r := Reader{Rest: record}
	r.Field()
	entries, err := s2.Decode(buf[:cap(buf)], r.Rest)
	if err != nil {
		return nil, ErrDamaged
	}
	return entries, nil
}

// KeyAt returns the key of the group that a leaf belongs to.
func KeyAt(ctx context.Context, store etl.Store, id LeafID) (string, error) {
	record, err := store.Get(ctx, nodeKey(id.Group(), leafLevel, id.index()))
	if err != nil {
		return "", err
	}
	r := Reader{Rest: record}
	key := r.Field()
	return string(key), r.Err
}
