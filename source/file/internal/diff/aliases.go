package diff

import (
	"cmp"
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
			if was := before[i].Answer(); was != nil && !hasAnswer(after, was) {
				m.announceGone(&before[i], before, after)
			}
		}
		for i := range after {
			if is := after[i].Answer(); is != nil && !is.Has(record.Held) && !hasAnswer(before, is) {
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

// announceGone withdraws the names of an old version, unless the document's next version takes them over.
func (m *marker) announceGone(old *identity.History, before, after []identity.History) {
	was := old.Answer()
	var is *identity.Version
	if now := counterpart(old, after); now != nil {
		is = now.Answer()
	}
	if record.IsBare(was.ID) && was.Qualifier() == "" && (is == nil || !strings.EqualFold(is.Collection(), was.Collection())) {
		m.markGone(was, AliasQualified)
	}
	if !m.recheckShared(was.ID, before, after) && hasOtherID(was) && is == nil {
		m.markGone(was, AliasID)
	}
}

// recheckShared reports whether several documents have or had a bare id. A put
// or delete under that id may then say nothing true about its lookup, so the
// notice goes with the id's last record, where it comes after all of them.
func (m *marker) recheckShared(id string, before, after []identity.History) bool {
	_, had, wasAmbiguous := sharers(before, id)
	last, has, isAmbiguous := sharers(after, id)
	if !record.IsBare(id) || last == nil || max(had, has) < 2 {
		return false
	}
	if !wasAmbiguous || !isAmbiguous { // or else it fails as it did
		m.mark(last, Recheck)
	}
	return true
}

// sharers returns the last record of the documents with an id, their number, and whether lookups find it in two collections.
func sharers(histories []identity.History, id string) (last *identity.Version, count int, ambiguous bool) {
	var first *identity.Version
	for i := range histories {
		h := &histories[i]
		if h.ID() != id {
			continue
		}
		count++
		if last == nil || identity.Compare(*h.Last(), *last) > 0 {
			last = h.Last()
		}
		if v := h.Answer(); v != nil {
			first = cmp.Or(first, v)
			ambiguous = ambiguous || !strings.EqualFold(first.Collection(), v.Collection())
		}
	}
	return last, count, ambiguous
}

// hasOtherID reports whether the feed does not carry a version under its own id.
func hasOtherID(v *identity.Version) bool { return v.LookupOnly() || v.Qualifier() != "" }

// hasAnswer reports whether lookups find a version just like v.
func hasAnswer(histories []identity.History, v *identity.Version) bool {
	return slices.ContainsFunc(histories, func(h identity.History) bool {
		other := h.Answer()
		return sameText(other, v) && other.ID == v.ID && other.Qualifier() == v.Qualifier()
	})
}
