package diff

import (
	"slices"
	"strings"

	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// Aliases adds to a plan a notice for each name whose lookup gives another answer
// in in.After, unless it is a document's id in the feed, whose change says as much.
func Aliases(plan *Plan, in Input) error {
	in.After = withoutNewLines(in.After)
	m, c := newMarker(plan, &in), compare(&in)
	defer m.finish()
	// Where each id has a slash and is in the feed, no document has another name.
	hasAliases := func(b Block) bool {
		return b.Contents.Has(record.BareIDs) || !b.File.Read && b.Contents.Has(record.LocalDocuments)
	}
	if !slices.ContainsFunc(in.Before, hasAliases) && !slices.ContainsFunc(in.After, hasAliases) {
		return nil
	}
	return c.eachGroup(func(before, after []identity.History) {
		for i := range before {
			if was := before[i].Answer(); was != nil && !hasAnswer(after, was, sameAnswer) {
				m.announceGone(was, before, after)
			}
		}
		for i := range after {
			if is := after[i].Answer(); is != nil && !is.Has(record.Held) && !hasAnswer(before, is, sameAnswer) {
				m.announce(is, before, after)
			}
		}
	})
}

func (m *marker) announce(is *identity.Version, before, after []identity.History) {
	if record.IsBare(is.ID) && is.Qualifier() == "" {
		m.mark(is, AliasQualified)
	}
	if !m.recheckShared(is.ID, before, after) && hasOtherID(is) {
		m.mark(is, AliasID)
	}
}

func (m *marker) announceGone(was *identity.Version, before, after []identity.History) {
	sameCollection := func(a, b *identity.Version) bool { return strings.EqualFold(a.Collection(), b.Collection()) }
	if record.IsBare(was.ID) && was.Qualifier() == "" && !hasAnswer(after, was, sameCollection) {
		m.markGone(was, AliasQualified)
	}
	if !m.recheckShared(was.ID, before, after) && hasOtherID(was) && countAnswers(after, was.ID) == 0 {
		m.markGone(was, AliasID)
	}
}

// recheckShared reports whether several collections have or had a bare id. A put
// or delete under that id may then say nothing true about its lookup, so the
// notice goes with the id's last record, where it comes after all of them.
func (m *marker) recheckShared(id string, before, after []identity.History) bool {
	var last *identity.Version
	documents := 0
	for i := range after {
		if after[i].ID() != id {
			continue
		}
		documents++
		if v := after[i].Last(); last == nil || identity.Compare(*v, *last) > 0 {
			last = v
		}
	}
	had := countAnswers(before, id)
	if !record.IsBare(id) || last == nil || max(documents, had) < 2 {
		return false
	}
	if had < 2 || countAnswers(after, id) < 2 { // or else it fails as it did
		m.mark(last, Recheck)
	}
	return true
}

// hasOtherID reports whether the feed does not carry a version under its own id.
func hasOtherID(v *identity.Version) bool { return v.LookupOnly() || v.Qualifier() != "" }

func sameAnswer(a, b *identity.Version) bool { return sameText(a, b) && a.Qualifier() == b.Qualifier() }

// hasAnswer reports whether lookups find a document with v's id that is like v.
func hasAnswer(histories []identity.History, v *identity.Version, like func(a, b *identity.Version) bool) bool {
	return slices.ContainsFunc(histories, func(h identity.History) bool {
		other := h.Answer()
		return other != nil && other.ID == v.ID && like(other, v)
	})
}

func countAnswers(histories []identity.History, id string) (count int) {
	for i := range histories {
		if histories[i].ID() == id && histories[i].Answer() != nil {
			count++
		}
	}
	return count
}
