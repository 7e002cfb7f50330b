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

// Fate says what becomes of a version before the feed catches up.
type Fate uint8

// The fates.
const (
	Stands Fate = iota
	Replaced
	// Deleted is the fate of a document's last version. It may have moved the
	// document into a collection that is then swept, so it cannot just be passed over.
	Deleted
)

// Superseded holds the versions that do not stand. Their failures do not count, and do not reach a current sink.
type Superseded map[Version]Fate

// LookAhead finds out whether the documents of a refused batch have been mended
// further on in the feed than the batch could reach. The task tells it of those
// documents, and then of every change from the last commit to the feed's end,
// without transforming any. It remembers only the failing documents.
type LookAhead struct {
	collection string              // the one that was refused
	documents  map[uint64]*failing // by the hash of the id
	superseded Superseded
	limit      int
}

type failing struct {
	failed, latest Version
	moved          bool // the latest version is in another collection
	deleted        bool
}

// NewLookAhead returns one for a refused collection. It adds up to about limit versions to known, which may be nil.
func NewLookAhead(collection string, known Superseded, limit int) *LookAhead {
	superseded := Superseded{}
	maps.Copy(superseded, known)
	return &LookAhead{collection: collection, documents: map[uint64]*failing{}, superseded: superseded, limit: len(known) + limit}
}

// Failing notes a document of the refused batch, unless its version was known to be superseded already.
func (a *LookAhead) Failing(id string, version Version) {
	if a.superseded[version] == Stands {
		a.documents[xxh3.HashString(id)] = &failing{failed: version, latest: version}
	}
}

// Watches reports whether a document is one of those.
func (a *LookAhead) Watches(id string) bool { return a.documents[xxh3.HashString(id)] != nil }

// Put notes a version of a document that it Watches.
func (a *LookAhead) Put(id, collection string, version Version) {
	document := a.documents[xxh3.HashString(id)]
	if len(a.superseded) < a.limit {
		a.superseded[document.latest] = Replaced
	}
	document.latest, document.deleted = version, false
	document.moved = !strings.EqualFold(collection, a.collection)
}

// Delete notes the end of a document that it Watches.
func (a *LookAhead) Delete(id string) { a.documents[xxh3.HashString(id)].deleted = true }

// Mark notes that a collection, or all if its name is empty, is listed anew. Its documents will be replaced or deleted.
func (a *LookAhead) Mark(collection string) {
	if collection != "" && !strings.EqualFold(collection, a.collection) {
		return
	}
	for _, document := range a.documents {
		if collection == "" || !document.moved {
			document.deleted = true
		}
	}
}

// Result returns the superseded versions, and how many failing documents have a later one.
func (a *LookAhead) Result() (superseded Superseded, changed int) {
	for _, document := range a.documents {
		a.superseded[document.failed] = Replaced
		if document.deleted {
			a.superseded[document.latest] = Deleted
		} else {
			delete(a.superseded, document.latest)
		}
		if a.superseded[document.failed] != Stands {
			changed++
		}
	}
	return a.superseded, changed
}
