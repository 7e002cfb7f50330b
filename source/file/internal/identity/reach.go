package identity

import (
	"slices"
	"strings"
	"unicode"

	"github.com/etl/etl/source/file/internal/record"
)

// Reach says which documents a file's deletes can remove, where they name no collection. Its values are stored.
type Reach uint8

const (
	// ReachAll is any document in the feed. It is for a file whose name is not that of a collection.
	ReachAll Reach = iota
	// ReachLabelled is the file's own collection, and documents with @collection, whose ids are unique in the folder.
	ReachLabelled
	// ReachOwn is the file's own collection.
	ReachOwn
)

// Summary adds up the kinds of record in a folder, by the names of its files.
type Summary struct {
	byName        map[string]record.Contents
	all           record.Contents
	unreadDeletes bool
}

// Add notes that a file has some kinds of record.
func (s *Summary) Add(f *File, contents record.Contents) {
	if s.byName == nil {
		s.byName = map[string]record.Contents{}
	}
	s.byName[strings.ToLower(f.Collection)] |= contents
	s.all |= contents
	s.unreadDeletes = s.unreadDeletes || !f.Read && contents.Has(record.LocalDeletes)
}

// Of returns the kinds of record in the files that are named after a collection.
func (s *Summary) Of(collection string) record.Contents { return s.byName[strings.ToLower(collection)] }

// DeletesMayStray reports whether a delete could meet a document that it must
// leave alone. As long as none can, deletes go to the feed as they are written.
func (s *Summary) DeletesMayStray() bool {
	several := len(s.byName) > 1 || s.all.Has(record.Labels)
	return s.all.Has(record.LocalDocuments) && (several && s.all.Has(record.BareDeletes) || s.unreadDeletes)
}

// Reach returns the reach of the files that are named after a collection.
func (s *Summary) Reach(collection string) Reach {
	contents := s.Of(collection)
	local, labels := contents.Has(record.LocalDocuments), contents.Has(record.Labels)
	switch {
	case !s.DeletesMayStray(), !local && (labels || namesDeletes(collection)):
		return ReachAll
	case labels || !local:
		return ReachLabelled
	}
	return ReachOwn
}

// namesDeletes reports whether a file's name, such as deletes-2026, says that it is a list of deletes and not a collection.
func namesDeletes(name string) bool {
	word := strings.TrimFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	return slices.Contains([]string{"delete", "deletes", "deleted", "deletions", "removed", "removals", "tombstones"}, word)
}

// removes reports whether a delete ends a document that has the same bare id.
func (v *Version) removes(doc *Version) bool {
	switch {
	case strings.EqualFold(v.Collection(), doc.Collection()):
		return true
	case doc.LookupOnly():
		return false
	case !doc.Has(record.Local) && doc.Qualifier() == "":
		return !v.Has(record.Local) || v.File.Reach != ReachOwn
	}
	return v.Has(record.Local) && v.File.Reach == ReachAll
}
