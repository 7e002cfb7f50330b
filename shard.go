package etl

import (
	"crypto/sha256"
	"encoding/binary"
)

// Shard is one of Count parts of a task, split by document id. The zero value is the whole task.
type Shard struct {
	Index, Count int
}

// Owns reports whether the shard transforms the document. The task applies it
// to every change; a source may apply it sooner, to documents that nothing loads.
//
// The shard of an id is the first four bytes of its SHA-256, big-endian, modulo
// Count, which a database can compute too.
func (s Shard) Owns(id string) bool {
	if s.Count <= 1 {
		return true
	}
	sum := sha256.Sum256([]byte(id))
	return binary.BigEndian.Uint32(sum[:])%uint32(s.Count) == uint32(s.Index)
}
