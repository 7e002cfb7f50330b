package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/text/encoding/charmap"
)

// The messages of pgoutput are decoded here and not by pglogrepl, which allocates for every column of every row.

var errMalformed = errors.New("the server sent a malformed replication message")

// reader takes a message apart. Reading past its end gives zeros and sets bad.
type reader struct {
	rest []byte
	bad  bool
	// charset is nil if the message's text is in UTF-8.
	charset *charmap.Charmap
}

func (r *reader) bytes(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.rest, r.bad = nil, true
		return make([]byte, 8)
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte     { return r.bytes(1)[0] }
func (r *reader) uint16() uint16 { return binary.BigEndian.Uint16(r.bytes(2)) }
func (r *reader) uint32() uint32 { return binary.BigEndian.Uint32(r.bytes(4)) }
func (r *reader) uint64() uint64 { return binary.BigEndian.Uint64(r.bytes(8)) }

// text reads n bytes of text, as UTF-8.
func (r *reader) text(n int) []byte {
	if r.charset != nil {
		return toUTF8(r.charset, r.bytes(n))
	}
	return r.bytes(n)
}

func (r *reader) string() string {
	b := r.text(bytes.IndexByte(r.rest, 0))
	r.byte()
	return string(b)
}

func (r *reader) time() time.Time {
	const year2000 = 946_684_800_000_000
	return time.UnixMicro(year2000 + int64(r.uint64())).UTC()
}

// tuple is a row of the stream. Its values point into the message.
type tuple struct {
	row row
	// unsent are the columns whose values are stored apart (TOAST), did not change, and so were left out.
	unsent []int
}

// tuple reads a row of n columns into t.
func (r *reader) tuple(t *tuple, n int) {
	t.row, t.unsent = t.row[:0], t.unsent[:0]
	if int(r.uint16()) != n {
		r.bad = true
	}
	for i := 0; i < n && !r.bad; i++ {
		var value []byte
		switch r.byte() {
		case 't':
			value = r.text(int(r.uint32()))
		case 'u':
			t.unsent = append(t.unsent, i)
		case 'n':
		default:
			r.bad = true
		}
		t.row = append(t.row, value)
	}
}

// relation is a table as it was when a change was made.
type relation struct {
	oid          uint32
	schema, name string
	fields       []field
	// identity are the columns that a delete names, and full means that these are all of them.
	identity []string
	full     bool
}

func (r *reader) relation() (rel relation) {
	rel.oid, rel.schema, rel.name = r.uint32(), r.string(), r.string()
	rel.full = r.byte() == 'f'
	for n := r.uint16(); n > 0 && !r.bad; n-- {
		flags, name := r.byte(), r.string()
		rel.fields = append(rel.fields, field{name: name, typeOID: r.uint32(), modifier: int32(r.uint32())})
		if flags&1 != 0 {
			rel.identity = append(rel.identity, name)
		}
	}
	return rel
}
