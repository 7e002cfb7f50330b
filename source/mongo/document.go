package mongo

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/zeebo/xxh3"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bsonjson"
)

// A revision is a hash of the document's BSON, since MongoDB keeps no version
// number. For a change in the stream, a dash and a hash of the resume token follow,
// because a document may return to an earlier content.

func appendContentHash(dst, doc []byte) []byte {
	sum := xxh3.Hash128(doc).Bytes()
	return hex.AppendEncode(dst, sum[:])
}

// contentHashOf returns the part of a revision that depends on the content alone.
func contentHashOf(revision string) string {
	hash, _, _ := strings.Cut(revision, "-")
	return hash
}

// The functions below append a change's text to a block of memory, and point the
// change at it. That spares an allocation for each. The block must never be overwritten.

// view returns b as a string, without a copy.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// encodedSize estimates what setID and setBody append.
func encodedSize(id bson.RawValue, doc []byte) int {
	return len(id.Value) + len(doc) + len(doc)/4 + 128
}

// setID sets the ID of a change that has its Collection. prefix is that collection's [idPrefix].
func setID(block []byte, c *etl.Change, prefix string, id bson.RawValue) []byte {
	if id.IsZero() {
		c.Place, c.Err = c.Collection, errors.New("the document has no _id")
		return block
	}
	if len(id.Value) >= maxKeyBytes {
		c.Err = fmt.Errorf("the _id is over %d KiB", maxKeyBytes>>10)
	}
	start := len(block)
	block = appendKey(append(block, prefix...), id)
	c.ID = view(block[start:])
	return block
}

// setBody sets the Revision, JSON and Schema of a change. doc is nil for a delete, and token is empty outside the stream.
func setBody(block []byte, c *etl.Change, encoder *bsonjson.Encoder, doc []byte, token string) []byte {
	start := len(block)
	if doc != nil {
		block = appendContentHash(block, doc)
	}
	if token != "" {
		var sum [8]byte
		binary.BigEndian.PutUint64(sum[:], xxh3.HashString(token))
		block = hex.AppendEncode(append(block, '-'), sum[:])
	}
	c.Revision = view(block[start:])
	if doc == nil || c.Err != nil {
		return block
	}
	start = len(block)
	block, c.Schema, c.Err = encoder.AppendDocument(block, doc)
	if c.Err == nil {
		c.JSON = block[start:len(block):len(block)]
	}
	return block
}
