package guard

import (
	"maps"
	"strings"

	"github.com/zeebo/xxh3"
)

// Version identifies one version of one document.
type Version uint64

// VersionOf hashes a version. The body counts too, since a source's revisions may all be empty.
func VersionOf(id, revision string, body []byte) Version {
	return Version(xxh3.HashSeed(body, xxh3.HashStringSeed(revision, xxh3.HashString(id))))
}

// Superseded is a set of versions that the feed is known to replace before it
// catches up. Their failures do not count, and do not reach a current sink.
type Superseded map[Version]bool

// LookAhead finds out whether the documents of a refused batch have been mended
// further on in the feed than the batch could reach. The task tells it of those
// documents, and then of every change from the last commit to the feed's end,
// without transforming any. It remembers only the failing documents.
type LookAhead struct {
	documents  map[uint64]*failing // by the hash of the id
	superseded Superseded
	limit      int
}

type failing struct {
	failed, latest Version
}

// gone is the latest version of a document that has been deleted.
const gone Version = 0

// NewLookAhead returns one that adds up to about limit versions to known, which may be nil.
func NewLookAhead(known Superseded, limit int) *LookAhead {
	superseded := Superseded{}
	maps.Copy(superseded, known)
	return &LookAhead{documents: map[uint64]*failing{}, superseded: superseded, limit: len(known) + limit}
}

// Failing notes a document of the refused batch, unless its version was known to be superseded already.
func (a *LookAhead) Failing(id string, version Version) {
	if !a.superseded[version] {
		a.documents[xxh3.HashString(id)] = &failing{failed: version, latest: version}
	}
}

// Watches reports whether a document is one of those.
func (a *LookAhead) Watches(id string) bool { return a.documents[xxh3.HashString(id)] != nil }

// Put notes a version of a document that it Watches.
func (a *LookAhead) Put(id string, version Version) {
	a.replace(a.documents[xxh3.HashString(id)], version)
}

// Delete notes the end of a document that it Watches.
func (a *LookAhead) Delete(id string) { a.Put(id, gone) }

// Mark notes that a collection is listed anew, so that the documents of the refused one are replaced or deleted.
func (a *LookAhead) Mark(listed, refused string) {
	if listed == "" || strings.EqualFold(listed, refused) {
		for _, document := range a.documents {
			a.replace(document, gone)
		}
	}
}

func (a *LookAhead) replace(document *failing, version Version) {
	if document.latest != gone && len(a.superseded) < a.limit {
		a.superseded[document.latest] = true
	}
	document.latest = version
}

// Result returns the superseded versions, and how many failing documents have a later one.
func (a *LookAhead) Result() (superseded Superseded, mended int) {
	for _, document := range a.documents {
		if document.latest != document.failed {
			a.superseded[document.failed] = true
			mended++
		}
		delete(a.superseded, document.latest)
	}
	return a.superseded, mended
}
