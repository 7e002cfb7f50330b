// Package deadletter keeps the documents that failed, until they are mended.
//
// Each transform has a [Log] of letters in the order of their versions. Letters
// are stored many to a compressed page, since mass failures are much alike, and a
// multimap leads from a document's id to its letter. Nothing is held in memory
// for a standing letter, so a million of them cost a run nothing until it touches one.
//
// Every good result must clear its document's letter, and nearly all have none.
// So Add and Clear only take notes, and Flush settles them in one sorted pass.
//
// In the store:
//
//	h            the header
//	p<version>   a page of letters, under the last version that it was written with
//	i...         multimap: hash of an id -> the version of its letter
package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/etl/etl/internal/guard"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/state"
)

// Letter is one failure.
type Letter struct {
	Version uint64
	// Change is the document as it failed, for a retry.
	Change state.Change
	// Hash identifies that version, even if its body is not kept.
	Hash       guard.Version
	Cause      string
	ScriptLine int
	Time       time.Time
}

// PlaceName stands in for the id of a record that has none.
func PlaceName(place string, line int) string { return fmt.Sprintf("\x00%s:%d", place, line) }

// name is what a later letter or a Clear must have to end this one.
func (l *Letter) name() string {
	switch {
	case l.Change.ID != "":
		return l.Change.ID
	case l.Change.Place != "":
		return PlaceName(l.Change.Place, l.Change.Line)
	}
	return fmt.Sprintf("\x00%d", l.Version)
}

// Cause returns an error's text, cut to a length that is worth keeping.
func Cause(err error) string {
	const maxBytes = 2000
	cause := err.Error()
	if len(cause) > maxBytes {
		return strings.ToValidUTF8(cause[:maxBytes], "") + "…"
	}
	return cause
}

type header struct {
	Seed  uint64
	Count int
}

// Log is one transform's letters. It is not safe for concurrent use. To be written
// to, its store must be a buffer that is saved as a whole, after Flush.
type Log struct {
	// OnRemove, if set, hears of each letter that is cleared or replaced.
	OnRemove func(*Letter)

	store    kv.Store
	head     header
	versions *multimap.Map

	// These wait for the next Flush.
	page           []Letter
	pageBytes      int
	added, cleared []multimap.Pair
}

// Open reads the log of the transform with a number.
func Open(ctx context.Context, store kv.Store, transform uint64) (*Log, error) {
	l := &Log{store: kv.Prefix(store, kv.Key(state.LetterPrefix, transform)), head: header{Seed: rand.Uint64()}}
	_, err := kv.GetJSON(ctx, l.store, "h", &l.head)
	if err != nil {
		return nil, err
	}
	l.versions, err = multimap.Open(ctx, kv.Prefix(l.store, "i"))
	return l, err
}

// Count returns the number of letters that stood at the last Flush.
func (l *Log) Count() int { return l.head.Count }

func (l *Log) empty() bool { return l.head.Count == 0 && len(l.added) == 0 }

// Add records a letter, whose version must be above all earlier ones. It replaces
// the one that its document has. The log keeps nothing that the letter points to.
func (l *Log) Add(ctx context.Context, letter Letter) error {
	l.added = append(l.added, multimap.Named(letter.name(), l.head.Seed, letter.Version))
	l.pageBytes += letter.size()
	if l.pageBytes >= maxPageBytes {
		l.page = append(l.page, letter)
		return l.finishPage(ctx)
	}
	l.page = append(l.page, letter.clone())
	return nil
}

// Clear ends the letter of a document, or of a PlaceName, unless that is later than version.
func (l *Log) Clear(name string, version uint64) {
	if !l.empty() {
		l.cleared = append(l.cleared, multimap.Named(name, l.head.Seed, version))
	}
}

// Flush carries out what Add and Clear have noted.
func (l *Log) Flush(ctx context.Context) error {
	if len(l.added)+len(l.cleared) == 0 {
		return nil
	}
	if err := l.finishPage(ctx); err != nil {
		return err
	}
	added, cleared := l.added, l.cleared
	l.added, l.cleared = nil, nil
	letters, err := l.versions.FindPairs(ctx, slices.Concat(added, cleared))
	if err != nil {
		return err
	}
	letters = append(letters, added...)
	multimap.Sort(letters)
	multimap.Sort(cleared)

	var latest, ended []multimap.Pair
	for letter, newest := range multimap.Matches(letters, letters) {
		if letter == newest {
			latest = append(latest, letter)
		} else {
			ended = append(ended, letter)
		}
	}
	for letter, last := range multimap.Matches(latest, cleared) {
		if letter.Number() <= last.Number() {
			ended = append(ended, letter)
		}
	}
	return l.settle(ctx, added, ended)
}

// settle brings the pages, the multimap and the header in line with the letters that were added and have ended.
func (l *Log) settle(ctx context.Context, added, ended []multimap.Pair) error {
	if len(added)+len(ended) == 0 {
		return nil
	}
	slices.SortFunc(ended, func(a, b multimap.Pair) int { return cmp.Compare(a.Number(), b.Number()) })
	if err := l.removeFromPages(ctx, ended); err != nil {
		return err
	}
	l.head.Count += len(added) - len(ended)
	if l.head.Count == 0 {
		return l.forget(ctx)
	}
	// Both lists are now in order of version. A letter that has come and gone need not be entered.
	var remove []multimap.Pair
	standing := added[:0]
	for _, e := range ended {
		for len(added) > 0 && added[0].Number() < e.Number() {
			standing = append(standing, added[0])
			added = added[1:]
		}
		if len(added) > 0 && added[0] == e {
			added = added[1:]
		} else {
			remove = append(remove, e)
		}
	}
	if err := l.versions.Update(ctx, append(standing, added...), remove); err != nil {
		return err
	}
	return kv.PutJSON(ctx, l.store, "h", l.head)
}

// forget leaves nothing of an empty log in the store.
func (l *Log) forget(ctx context.Context) (err error) {
	if err := kv.Clear(ctx, l.store, ""); err != nil {
		return err
	}
	l.versions, err = multimap.Open(ctx, kv.Prefix(l.store, "i"))
	return err
}

// RemoveWhere ends the letters that match. It reads them all.
func (l *Log) RemoveWhere(ctx context.Context, match func(*Letter) bool) error {
	if err := l.Flush(ctx); err != nil {
		return err
	}
	var ended []multimap.Pair
	for letter, err := range l.After(ctx, 0) {
		if err != nil {
			return err
		}
		if match(letter) {
			ended = append(ended, multimap.Named(letter.name(), l.head.Seed, letter.Version))
		}
	}
	return l.settle(ctx, nil, ended)
}

// Find returns, for each id, the version of its flushed letter, or 0.
func (l *Log) Find(ctx context.Context, ids []string) ([]uint64, error) {
	versions := make([]uint64, len(ids))
	if l.head.Count == 0 {
		return versions, nil
	}
	wanted := make([]multimap.Pair, len(ids))
	for i, id := range ids {
		wanted[i] = multimap.Named(id, l.head.Seed, uint64(i))
	}
	letters, err := l.versions.FindPairs(ctx, wanted)
	for id, letter := range multimap.Matches(wanted, letters) {
		versions[id.Number()] = letter.Number()
	}
	return versions, err
}
