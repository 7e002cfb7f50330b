package decode

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/csvjson"
	"github.com/etl/etl/source/file/internal/record"
)

// MaxRecords bounds the records of a block, even where lines turn out to hold several.
const MaxRecords = 1 << 20

// Chunk is a block in memory, with its text and its records.
type Chunk struct {
	Block   record.Block
	Records []record.Record

	// Reading and Format are those of the block's file.
	Reading *Reading
	Format  Format

	data   []byte
	buffer *buffer // what data lies in
	Parser
	pool *Pool
}

// Size returns the size of the text that the chunk holds.
func (k *Chunk) Size() int { return len(k.data) }

// Text returns the text of the i-th record. It is never nil.
func (k *Chunk) Text(i int) []byte {
	if k.data == nil {
		return []byte{}
	}
	r := &k.Records[i]
	return k.data[r.Start:r.End:r.End]
}

// Release ends the use of the chunk. reuseText promises that nothing points into its text any more.
func (k *Chunk) Release(reuseText bool) {
	if reuseText {
		k.buffer.release()
	}
	clear(k.Records)
	k.parser.Reset()
	*k = Chunk{Records: k.Records[:0], Parser: k.Parser, pool: k.pool}
	if k.parser.Size() <= 16*blockBytes {
		k.pool.chunks.Put(k)
	}
}

// isNew reports whether the records have yet to be described and stored.
func (k *Chunk) isNew() bool { return k.Block.Serial == 0 }

// Parse reads the i-th record. In a new chunk it fills in what the record says about
// itself, and may insert a record after that one, if the line holds two documents.
func (k *Chunk) Parse(i int) (Document, error) {
	doc, err := k.parse(i)
	k.hash(i)
	if err == nil && k.pool.Unmatched != nil {
		k.pool.Unmatched.noteDocument(cmp.Or(k.Records[i].Label, k.Reading.collection), doc.Root)
	}
	if err == nil && k.Format != Export {
		k.unwrap(&doc)
	}
	return doc, err
}

func (k *Chunk) parse(i int) (Document, error) {
	r, text, g := &k.Records[i], k.Text(i), k.Reading
	switch {
	case r.Has(record.Damage):
		return Document{}, errors.New(r.Label)
	case k.Block.Refused:
		return Document{}, k.tooLarge(k.Block.Size)
	case len(text) > k.pool.MaxBytes:
		r.Flags &^= record.Tombstone
		g.glance(r, text, &k.parser)
		return Document{}, k.tooLarge(int64(len(text)))
	case g.csv && text[0] == csvjson.ProblemMark:
		r.Flags |= record.Local
		return Document{}, errors.New(string(text[1:]))
	}
	root, end, err := k.parser.ParsePrefix(text)
	if err == nil && end < len(text) {
		if k.split(i, end) {
			r, text = &k.Records[i], k.Text(i)
		} else {
			root, err = k.parser.Parse(text)
		}
	}
	doc := Document{JSON: text, Root: root}
	if err != nil && g.export {
		doc, err = k.parseMended(text, err)
	}
	switch {
	case r.Has(record.Tombstone) && err == nil:
		identifyTombstone(r, doc.Root)
	case r.Has(record.Tombstone):
		r.Flags &^= record.Tombstone
	case err != nil:
		g.glance(r, text, &k.parser)
	case doc.Root.Kind() != tape.Object:
		err = errNotObject
	case k.isNew():
		doc.Modified = g.identify(r, doc.Root)
	default:
		doc.Modified = readMetadata(new(record.Record), doc.Root.Get("@metadata"))
	}
	if err == nil && r.ID == "" {
		err = g.errNoID()
	} else if err != nil && k.Format == Lines {
		err = explain(err, text, -1, r.Line)
	} else if err != nil {
		err = explain(err, text, k.Block.Offset+int64(r.Start), r.Line)
	}
	return doc, err
}

func (k *Chunk) tooLarge(size int64) error {
	const advice = "if it wraps the records, say where they are in Records (--records)"
	return fmt.Errorf("the document has %d bytes, and the limit is %d; %s", size, k.pool.MaxBytes, advice)
}

// split ends a record after size bytes, if another document follows with no newline between them.
func (k *Chunk) split(i, size int) bool {
	r := &k.Records[i]
	rest := bytes.TrimPrefix(k.data[r.Start+size:r.End], []byte{'\r'})
	if !k.isNew() || len(rest) == 0 || rest[0] != '{' || k.data[r.Start] != '{' || len(k.Records) >= MaxRecords {
		return false
	}
	next := record.Record{Start: r.End - len(rest), End: r.End, Line: r.Line, Flags: record.SharesLine}
	r.End = r.Start + size
	k.Records = slices.Insert(k.Records, i+1, next)
	return true
}

func (k *Chunk) hash(i int) {
	if k.isNew() && !k.Block.Refused {
		k.Records[i].Hash = xxh3.Hash(k.Text(i))
	}
}

// Identify fills in the records of a new chunk as Parse would, and parses as little as it can.
func (k *Chunk) Identify() {
	for i := 0; i < len(k.Records); i++ {
		k.parser.Reset()
		if r := &k.Records[i]; r.Has(record.Tombstone) || !k.Reading.glance(r, k.Text(i), &k.parser) {
			_, _ = k.parse(i) // the failure is met again on delivery
		}
		k.hash(i)
	}
}

// Seal completes the block of a new chunk, once each record is parsed or identified.
func (k *Chunk) Seal() {
	k.Block.Count, k.Block.Contents = len(k.Records), record.ContentsOf(k.Records)
	if !k.Block.Refused {
		k.Block.Hash = xxh3.Hash(k.data)
	}
}
