package postgres

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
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
	// unchecked means that the server does not promise that values are UTF-8.
	unchecked bool
}

func (db *database) newLayout(ctx context.Context, t *table, key, names []string, types []uint32) (*layout, error) {
	codecs, err := db.codecs(ctx, types)
	if err != nil {
		return nil, err
	}
	l := &layout{table: t, names: names, codecs: codecs, labels: make([]string, len(names)), overhead: len(t.Name) + 64}
	l.unchecked = db.encoding() == noEncoding || incompleteCharset(db.encoding()) != nil
	opening := "{"
	for i, name := range names {
		if !slices.Contains(t.Omitted, name) {
			l.labels[i] = opening + string(tape.AppendQuoted(nil, name)) + ":"
			opening = ","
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
// slashes, and have their own slashes and percent signs escaped. A part that is
// not UTF-8 is quoted, so that its dead letter has an id that can be stored.
func (l *layout) appendID(dst []byte, r row) []byte {
	dst = append(dst, l.table.Name...)
	for _, i := range l.key {
		dst = append(dst, '/')
		start := len(dst)
		dst = l.codecs[i].appendKey(dst, r[i])
		if l.unchecked && !utf8.Valid(dst[start:]) {
			dst = strconv.AppendQuote(dst[:start], string(dst[start:]))
		}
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

// appendDigest appends the digest of its JSON that a document's revision starts with.
func appendDigest(dst, body []byte) []byte {
	var digest [8]byte
	binary.BigEndian.PutUint64(digest[:], xxh3.Hash(body))
	return hex.AppendEncode(dst, digest[:])
}

// digestOf returns the digest that a revision starts with.
func digestOf(revision string) string {
	digest, _, _ := strings.Cut(revision, "-")
	return digest
}

// appendDocument fills in a put, with bytes that it appends to dst. stamp ends the
// revision. In the stream it is a dash and the place of the change; elsewhere it is empty.
func (l *layout) appendDocument(dst []byte, put *etl.Change, r row, stamp []byte) []byte {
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
	put.ID, put.Collection, put.Revision = view(dst[idStart:revisionStart]), l.table.Name, view(dst[revisionStart:])
	if l.unchecked {
		put.Err = l.checkText(r)
	}
	if put.Err == nil {
		put.JSON = dst[start:idStart:idStart]
	}
	return dst
}

// fill fills in a put of out.
func (l *layout) fill(out *cdc.Buffer, put *etl.Change, r row, stamp []byte) {
	out.Reserve(l.overhead + r.size())
	out.Block = l.appendDocument(out.Block, put, r, stamp)
}
