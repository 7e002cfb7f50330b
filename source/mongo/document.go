package mongo

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
)

// A revision is a hash of the document's BSON, which Delete compares. For a
// change in the stream, a dash and a hash of the resume token follow, since a
// document may return to an earlier content.

func appendContentHash(dst, doc []byte) []byte {
	sum := xxh3.Hash128(doc).Bytes()
	return hex.AppendEncode(dst, sum[:])
}

func hasContent(revision string, doc []byte) bool {
	return strings.HasPrefix(revision, string(appendContentHash(nil, doc)))
}

// encoder carves ids, revisions and bodies from blocks that it never reuses.
type encoder struct {
	blockSize int
	block     []byte
	start     int // of the piece being written

	collection, prefix string
}

// reserve makes it unlikely that the next n bytes need the block to grow, which would copy it.
func (e *encoder) reserve(n int) {
	if cap(e.block)-len(e.block) < n {
		e.block, e.start = make([]byte, 0, max(n, e.blockSize)), 0
	}
}

// cut returns what was appended since the last cut.
func (e *encoder) cut() []byte {
	piece := e.block[e.start:len(e.block):len(e.block)]
	e.start = len(e.block)
	return piece
}

// identify fills in ID and Collection.
func (e *encoder) identify(c *etl.Change, collection string, id bson.RawValue) {
	if collection != e.collection {
		e.collection = strings.Clone(collection)
		e.prefix = idPrefix(e.collection)
	}
	e.reserve(len(e.prefix) + len(id.Value) + 128)
	e.block = appendKey(append(e.block, e.prefix...), id)
	c.ID, c.Collection = view(e.cut()), e.collection
	if id.IsZero() {
		c.ID, c.Place, c.Err = "", e.collection, errors.New("the document has no _id")
	} else if len(id.Value) >= maxKeyBytes {
		c.Err = fmt.Errorf("the _id is over %d KiB", maxKeyBytes>>10)
	}
}

// fill sets the revision, time and body. doc is nil for a delete, and token is empty outside the stream.
func (e *encoder) fill(c *etl.Change, doc []byte, token string, modified time.Time) {
	e.reserve(len(doc) + len(doc)/2 + 128)
	if doc != nil {
		e.block = appendContentHash(e.block, doc)
	}
	if token != "" {
		var sum [8]byte
		binary.BigEndian.PutUint64(sum[:], xxh3.HashString(token))
		e.block = hex.AppendEncode(append(e.block, '-'), sum[:])
	}
	c.Revision, c.Modified = view(e.cut()), modified
	if doc == nil || c.Err != nil {
		return
	}
	e.block, c.Err = appendNested(e.block, false, doc, 1)
	if body := e.cut(); c.Err == nil {
		c.JSON = body
	}
}
