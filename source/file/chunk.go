package file

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// piece is a block in its file.
type piece struct {
	file  *file
	block block
	index int // among the file's blocks
	// picked says which records the feed carries. Nil means all that are new.
	picked []bool
	// gone means that the block is no longer there, and its picked records become deletes.
	gone bool
	// owners has, by their start, the collections of deletes that name none.
	owners map[int]string
}

// chunk is a piece on its way to becoming a batch. Its memory is reused.
type chunk struct {
	piece
	data    []byte
	buffer  *buffer // what data lies in
	records []record
	blob    []byte // the stored form of records
	changes []etl.Change
	parser  tape.Parser
	// catalogued means that the block has a serial number, and its records are settled.
	catalogued bool
	ready      chan struct{} // receives when the work on it is finished
	recycle    func()
}

func (f *feed) newChunk(file *file) *chunk {
	var k *chunk
	select {
	case k = <-f.free:
	default:
		k = &chunk{parser: tape.Parser{MaxDepth: f.MaxDepth}, ready: make(chan struct{}, 1)}
		k.recycle = func() {
			clear(k.records)
			clear(k.changes)
			k.parser.Reset()
			if f.reuseDocuments {
				k.buffer.release()
			}
			k.buffer = nil
			k.piece, k.data, k.catalogued = piece{}, nil, false
			k.records, k.changes = k.records[:0], k.changes[:0]
			if k.parser.Size() <= 16*blockBytes {
				select {
				case f.free <- k:
				default:
				}
			}
		}
	}
	k.file = file
	return k
}

func (k *chunk) batch() etl.Batch {
	return etl.Batch{Changes: k.changes, Done: k.recycle}
}

// parse reads the i-th record, and fills in what it says about itself.
func (k *chunk) parse(i, maxBytes int) (root tape.Node, modified time.Time, err error) {
	r := &k.records[i]
	text := k.data[r.start:r.end]
	switch {
	case r.is(isDamage):
		return root, modified, errors.New(r.label)
	case k.block.Refused:
		return root, modified, tooLarge(k.block.Size, maxBytes)
	case len(text) > maxBytes:
		r.flags &^= isTombstone
		r.glance(text, &k.parser)
		return root, modified, tooLarge(int64(len(text)), maxBytes)
	}
	root, end, err := k.parser.ParsePrefix(text)
	if err == nil && end < len(text) {
		if r = k.split(i, end); r.end-r.start > end {
			root, err = k.parser.Parse(text)
		}
	}
	switch {
	case r.is(isTombstone) && err == nil:
		r.identifyTombstone(root)
	case r.is(isTombstone):
		r.flags &^= isTombstone
	case err != nil:
		r.glance(text, &k.parser)
	case root.Kind() != tape.Object:
		err = errNotObject
	default:
		if modified = r.identify(root); r.id == "" {
			err = errNoID
		}
	}
	return root, modified, err
}

func tooLarge(size int64, limit int) error {
	return fmt.Errorf("the document has %d bytes, and the limit is %d", size, limit)
}

// split parts two documents that were appended with no newline between them.
func (k *chunk) split(i, size int) *record {
	r := &k.records[i]
	rest := bytes.TrimPrefix(k.data[r.start+size:r.end], []byte{'\r'})
	if k.catalogued || len(rest) == 0 || rest[0] != '{' || k.data[r.start] != '{' || len(k.records) >= 1<<ordinalBits {
		return r
	}
	next := record{start: r.end - len(rest), end: r.end, line: r.line, flags: sharesLine}
	r.end = r.start + size
	k.records = slices.Insert(k.records, i+1, next)
	return &k.records[i]
}

// catalogue describes the records of a new block, and parses as little as it can.
func (k *chunk) catalogue(maxBytes int) {
	for i := 0; i < len(k.records); i++ {
		k.parser.Reset()
		r := &k.records[i]
		if r.is(isTombstone) || !r.glance(k.data[r.start:r.end], &k.parser) {
			_, _, _ = k.parse(i, maxBytes) // the failure is met again on delivery
		}
		k.hash(i)
	}
	k.seal()
}

func (k *chunk) hash(i int) {
	if r := &k.records[i]; !k.block.Refused {
		r.hash = xxh3.Hash(k.data[r.start:r.end])
	}
}

// seal completes a new block.
func (k *chunk) seal() {
	b := &k.block
	if b.Count = len(k.records); !b.Refused {
		b.Hash = xxh3.Hash(k.data)
	}
	b.describe(k.records)
	if k.blob = encodeRecords(k.blob[:0], k.records); b.Local {
		k.blob = append(k.blob, k.file.collection...)
	}
	b.sum = xxh3.Hash(k.blob)
}

func (b *block) describe(records []record) {
	var plain, labelled, named bool
	for i := range records {
		r := &records[i]
		b.loose = b.loose || r.flags&(isLocal|isDelete) != isLocal && isBare(r.id)
		plain, labelled, named = plain || r.flags&(isLocal|isDelete) == isLocal, labelled || r.label != "", named || r.id != ""
		b.Local, b.Tombstones = b.Local || r.is(isLocal), b.Tombstones || r.is(isTombstone)
	}
	b.Plain, b.Anonymous = plain && !labelled, !named
}

// carries reports whether the i-th record has a change.
func (k *chunk) carries(i int) bool {
	if k.picked != nil {
		return k.picked[i]
	}
	return k.file.isNew(&k.block, &k.records[i])
}

// deliver makes the changes. A new block is catalogued by the same parse.
func (k *chunk) deliver(maxBytes int) {
	f := k.file
	revisions := newRevisions(f, &k.block, len(k.records))
	fileTime, collection := f.modified(), ""
	k.changes = slices.Grow(k.changes, len(k.records))
	for i := 0; i < len(k.records); i++ {
		if k.catalogued && !k.carries(i) {
			continue
		}
		var (
			root     tape.Node
			modified time.Time
			err      error
		)
		if !k.gone {
			root, modified, err = k.parse(i, maxBytes)
		}
		if !k.catalogued {
			if k.hash(i); !k.carries(i) {
				continue
			}
		}
		r := &k.records[i]
		k.changes = append(k.changes, etl.Change{})
		c := &k.changes[len(k.changes)-1]
		if name := r.collection(f); name != collection {
			collection = strings.Clone(name)
		}
		c.ID, c.Collection, c.Revision, c.Modified = revisions.keep(r.id), collection, revisions.of(r), modified
		c.Place, c.Line = r.place(f, &k.block), r.line
		if modified.IsZero() {
			c.Modified = fileTime
		}
		switch {
		case k.gone, r.is(isDelete) && err == nil:
			c.Op, c.Collection = etl.OpDelete, cmp.Or(c.Collection, k.owners[r.start])
		case err != nil:
			c.Err = err
		default:
			c.JSON, c.Root = k.data[r.start:r.end:r.end], etl.Node(root)
		}
	}
	if !k.catalogued {
		k.seal()
	}
}

// revisions makes the revisions of one block's records, and copies their ids, in about one allocation.
type revisions struct {
	seed uint64
	text []byte
}

func newRevisions(f *file, b *block, count int) revisions {
	return revisions{xxh3.HashStringSeed(f.name, b.Era) + uint64(b.Offset), make([]byte, 0, 32*count)}
}

func (v *revisions) keep(id string) string {
	v.text = append(v.text, id...)
	return frozen(v.text[len(v.text)-len(id):])
}

// of hashes a record's text, its place, and the era, which tells a text that came back from its first time.
func (v *revisions) of(r *record) string {
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], r.hash^(v.seed+uint64(r.start))*0x9e3779b97f4a7c15)
	v.text = hex.AppendEncode(v.text, sum[:])
	return frozen(v.text[len(v.text)-16:])
}
