package diff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// Overlap is how the ids that collections share differ between two listings.
// Two collections share an id if the task reads both, and a document of one
// would replace a document of the other, though neither names its collection.
type Overlap struct {
	// Gained are the collections, in lower case, that share a bare id which they did not before.
	Gained map[string]bool
	// Lost means that some bare id is no longer shared as it was.
	Lost bool
	// Clash describes an id with a slash that is newly shared, or is nil.
	Clash error
}

// Overlaps compares listings in which no collection is qualified. With an empty Before it finds all that is shared.
func Overlaps(in Input) (Overlap, error) {
	in.Before = slices.DeleteFunc(slices.Clone(in.Before), Block.LookupOnly)
	in.After = slices.DeleteFunc(withoutNewLines(in.After), Block.LookupOnly)
	found := Overlap{Gained: map[string]bool{}}
	var old, now []replacement
	err := compare(&in).eachGroup(func(before, after []identity.History) {
		old, now = replacements(old[:0], before), replacements(now[:0], after)
		for _, r := range old {
			found.Lost = found.Lost || record.IsBare(r.id) && !slices.Contains(now, r)
		}
		for _, r := range now {
			switch {
			case slices.Contains(old, r):
			case record.IsBare(r.id):
				found.Gained[r.collection], found.Gained[r.byCollection] = true, true
			case found.Clash == nil:
				found.Clash = fmt.Errorf("%s and %s both have the id %q, so one document would replace the other; "+
					"read each collection in a task of its own, or make ids unique across collections", r.file, r.byFile, r.id)
			}
		}
	})
	return found, err
}

// replacement is a document that takes the place of another collection's.
type replacement struct {
	id, file, byFile         string
	collection, byCollection string
}

func replacements(dst []replacement, histories []identity.History) []replacement {
	isLocal := func(v *identity.Version) bool { return v.Has(record.Local) && !v.Has(record.Deleted) }
	for i := range histories {
		h := &histories[i]
		for j := 1; j < len(h.Steps) && !h.LookupOnly() && h.ID() != ""; j++ {
			if a, b := h.Steps[j-1].File, h.Steps[j].File; isLocal(h.Steps[j-1]) && isLocal(h.Steps[j]) && !strings.EqualFold(a.Collection, b.Collection) {
				dst = append(dst, replacement{h.ID(), a.Name, b.Name, strings.ToLower(a.Collection), strings.ToLower(b.Collection)})
			}
		}
	}
	return dst
}

// CheckQualified returns a permanent error if a record in the feed has an id that a qualified collection could give to another.
func CheckQualified(in Input) (err error) {
	c := compare(&in)
	var records []record.Record
	for i, b := range in.After {
		if c.inBefore[i] >= 0 || len(b.File.Rules.Qualified) == 0 || !b.Contents.Has(record.SlashIDs) {
			continue
		}
		if records, err = in.Records(records[:0], b.Block); err != nil {
			return err
		}
		for j := range records {
			v := b.File.Version(&records[j])
			collection, bare, ok := identity.Split(v.ID)
			if ok && b.File.Rules.Qualifier(collection) == collection && !v.LookupOnly() && !v.Has(record.Tombstone) {
				return etl.Permanent(fmt.Errorf("%s has the id %q, which also stands for %q of %s, since that collection shares ids with another; "+
					"write the id in one way, or read each collection in a task of its own", b.File.Name, v.ID, bare, collection))
			}
		}
	}
	return nil
}
