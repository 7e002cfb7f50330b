package etl

import "github.com/zeebo/xxh3"

// Shard is one of Count parts of a task, split by document id. The zero value is the whole task.
type Shard struct {
	Index, Count int
}

// Owns reports whether the shard transforms the document. The task applies it
// to every change; a source may apply it sooner, to documents that nothing loads.
func (s Shard) Owns(id string) bool {
	return s.Count <= 1 || xxh3.HashString(id)%uint64(s.Count) == uint64(s.Index)
}
