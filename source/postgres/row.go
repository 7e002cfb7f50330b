package postgres

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// row holds the text of each column, and nil for NULL.
type row [][]byte

func (r row) size() (n int) {
	for _, value := range r {
		n += len(value)
	}
	return n
}

func (r row) clone() row {
	buf, copied := make([]byte, 0, r.size()), make(row, len(r))
	for i, value := range r {
		if value != nil {
			buf = append(buf, value...)
			copied[i] = buf[len(buf)-len(value):]
		}
	}
	return copied
}

// layout says how rows with certain columns become documents of a table.
type layout struct {
	table  *table
	names  []string
	codecs []codec
	// labels holds `{"name":` or `,"name":` for each column, and "" for one that is left out.
	labels []string
	key    []int
	// overhead is the size of a document, its id and its revision, apart from the values.
	overhead int
}

func (db *database) newLayout(ctx context.Context, t *table, key, names []string, types []uint32) (*layout, error) {
	codecs, err := db.codecs(ctx, types)
	if err != nil {
		return nil, err
	}
	l := &layout{table: t, names: names, codecs: codecs, labels: make([]string, len(names)), overhead: len(t.Name) + 64}
	opening := "{"
	for i, name := range names {
		if !slices.Contains(t.Omitted, name) {
			l.labels[i], opening = opening+string(tape.AppendQuoted(nil, name))+":", ","
			l.overhead += len(l.labels[i]) + len("false")
		}
	}
	for _, name := range key {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("table %s no longer has its key column %q", t.Name, name)
		}
		l.key = append(l.key, i)
	}
	return l, nil
}

// resultLayout is newLayout for the result of SELECT *.
func (db *database) resultLayout(ctx context.Context, t *table, fields []pgconn.FieldDescription) (*layout, error) {
	names, types := make([]string, len(fields)), make([]uint32, len(fields))
	for i, field := range fields {
		names[i], types[i] = field.Name, field.DataTypeOID
	}
	return db.newLayout(ctx, t, t.Key, names, types)
}

// appendID appends "<table>/<key>". The parts of a composite key are joined by
// slashes, and have their own slashes and percent signs escaped.
func (l *layout) appendID(dst []byte, r row) []byte {
	dst = append(dst, l.table.Name...)
	for _, i := range l.key {
		dst = append(dst, '/')
		start := len(dst)
		dst = l.codecs[i].appendKey(dst, r[i])
		if part := view(dst[start:]); len(l.key) > 1 && strings.ContainsAny(part, "%/") {
			dst = append(dst[:start], strings.ReplaceAll(strings.ReplaceAll(part, "%", "%25"), "/", "%2F")...)
		}
	}
	return dst
}

// splitKey undoes appendID for what follows the table's name. It returns nil if there are not n parts.
func splitKey(key string, n int) []string {
	if n == 1 {
		return []string{key}
	}
	parts := strings.Split(key, "/")
	if len(parts) != n {
		return nil
	}
	for i, part := range parts {
		parts[i] = strings.ReplaceAll(strings.ReplaceAll(part, "%2F", "/"), "%25", "%")
	}
	return parts
}

// digestSize is the length of the digest of its JSON that a document's revision starts with.
const digestSize = 16

func appendDigest(dst, body []byte) []byte {
	var digest [digestSize / 2]byte
	binary.BigEndian.PutUint64(digest[:], xxh3.Hash(body))
	return hex.AppendEncode(dst, digest[:])
}

// appendDocument fills in doc, with bytes that it appends to dst. stamp ends the revision.
func (l *layout) appendDocument(dst []byte, doc *etl.Document, r row, stamp []byte) []byte {
	start := len(dst)
	for i, label := range l.labels {
		if label != "" {
			dst = l.codecs[i].append(append(dst, label...), r[i])
		}
	}
	dst = append(dst, '}')
	idStart := len(dst)
	dst = l.appendID(dst, r)
	revisionStart := len(dst)
	dst = append(appendDigest(dst, dst[start:idStart]), stamp...)
	doc.ID, doc.Collection, doc.Revision = view(dst[idStart:revisionStart]), l.table.Name, view(dst[revisionStart:])
	doc.JSON = dst[start:idStart:idStart]
	return dst
}

// document returns a document that shares its memory with no other.
func (l *layout) document(r row, modified time.Time) *etl.Document {
	doc := &etl.Document{Modified: modified}
	l.appendDocument(make([]byte, 0, l.overhead+r.size()), doc, r, nil)
	return doc
}

// The size at which a batch is full.
const (
	batchChanges = 512
	batchBytes   = 256 << 10
)

// builder gathers the changes of a batch. Their bytes are carved from large
// buffers, which are written once and never reused.
type builder struct {
	changes []etl.Change
	bytes   int
	buf     []byte
	spare   chan []etl.Change
}

func newBuilder() builder { return builder{spare: make(chan []etl.Change, 32)} }

// filled reports whether the batch has n times the size of a full one.
func (b *builder) filled(n int) bool {
	return len(b.changes) >= n*batchChanges || b.bytes >= n*batchBytes
}

// add appends a change, to be filled in before the next.
func (b *builder) add(op etl.Op, collection string, modified time.Time) *etl.Change {
	b.changes = append(b.changes, etl.Change{})
	c := &b.changes[len(b.changes)-1]
	c.Op, c.Collection, c.Modified = op, collection, modified
	return c
}

// reserve makes it unlikely that appending about n bytes moves the buffer.
func (b *builder) reserve(n int) {
	b.bytes += n
	if n += n / 4; cap(b.buf)-len(b.buf) < n {
		b.buf = make([]byte, 0, max(n, 128<<10))
	}
}

func (b *builder) fill(c *etl.Change, l *layout, r row, stamp []byte) {
	b.reserve(l.overhead + r.size())
	b.buf = l.appendDocument(b.buf, &c.Document, r, stamp)
}

func (b *builder) delete(l *layout, id, stamp []byte, modified time.Time) {
	b.reserve(len(id) + len(stamp))
	b.buf = append(append(b.buf, id...), stamp...)
	both := view(b.buf[len(b.buf)-len(id)-len(stamp):])
	c := b.add(etl.OpDelete, l.table.Name, modified)
	c.ID, c.Revision = both[:len(id)], both[len(id):]
}

// take hands over the changes.
func (b *builder) take() etl.Batch {
	changes, spare := b.changes, b.spare
	if len(changes) == 0 {
		return etl.Batch{}
	}
	select {
	case b.changes = <-spare:
	default:
		b.changes = make([]etl.Change, 0, len(changes))
	}
	b.bytes = 0
	return etl.Batch{Changes: changes, Done: func() {
		clear(changes)
		select {
		case spare <- changes[:0]:
		default:
		}
	}}
}
