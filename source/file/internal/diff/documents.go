package diff

import (
	"slices"
	"strings"

	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// Documents adds to a plan the puts and deletes that make the task's documents those of in.After.
func Documents(plan *Plan, in Input) error {
	m, c := newMarker(plan, &in), compare(&in)
	defer m.finish()
	return c.eachGroup(func(before, after []identity.History) { m.documents(c, before, after) })
}

func (m *marker) documents(c *comparison, before, after []identity.History) {
	for i := range after {
		if now := &after[i]; !now.LookupOnly() {
			m.update(c, counterpart(now, before), now, before)
		}
	}
	for i := range before {
		if old := &before[i]; !old.LookupOnly() && counterpart(old, after) == nil {
			m.remove(old.Live())
		}
	}
}

// update plans the changes of one document. old is nil if the document had no history before.
func (m *marker) update(c *comparison, old, now *identity.History, before []identity.History) {
	var was *identity.Version
	if old != nil {
		was = old.Live()
	}
	is := now.Live()
	if is != nil && is.Has(record.Held) {
		return // its rows stay as they are
	}
	oldHasGone := old != nil && c.hasGone(old.Last(), now)
	first, matched := firstUnseen(now, was, oldHasGone)
	switch {
	case oldHasGone && !matched:
		// The document was edited, so its versions on the way are not news.
	case first < len(now.Steps):
		for _, v := range now.Steps[first:] {
			m.send(v, now)
		}
		return
	case !oldHasGone && !now.Last().Has(record.Tombstone):
		m.noteOverridden(now)
	}
	switch {
	case sameText(was, is):
	case is == nil:
		m.remove(was)
	case was != nil || !wasLookupOnly(is, before):
		m.send(is, now)
		m.plan.Rewrites = true
	}
}

// hasGone reports whether a record of Before has left its place. One whose block was only cut again has not.
func (c *comparison) hasGone(old *identity.Version, now *identity.History) bool {
	return !c.keptBefore[old.Block] && !slices.ContainsFunc(now.Steps, func(v *identity.Version) bool {
		return !v.New && c.inBefore[v.Block] < 0 && v.Hash == old.Hash
	})
}

// firstUnseen returns the first of the steps at the end that are new lines. If
// the text that held the document has gone, a step that leaves the document as it
// was is taken for that text in a new place; matched says whether there is one.
func firstUnseen(now *identity.History, was *identity.Version, oldHasGone bool) (first int, matched bool) {
	for i, v := range now.Steps {
		removes := v.IsDelete() || v.Has(record.Tombstone)
		moved := oldHasGone && (removes && was == nil || !removes && sameText(v, was))
		if moved || !v.New || v.Has(record.Tombstone|record.Held) {
			first, matched = i+1, matched || moved
		}
	}
	return first, matched
}

// wasLookupOnly reports whether the task has only now begun to read a version's collection. A rescan lists such documents.
func wasLookupOnly(v *identity.Version, before []identity.History) bool {
	return slices.ContainsFunc(before, func(h identity.History) bool { return h.LookupOnly() && sameText(h.Live(), v) })
}

func (m *marker) send(v *identity.Version, h *identity.History) {
	if v.Qualifier() == h.Qualifier() {
		m.mark(v, Send)
		return
	}
	marks := m.mark(v, 0)
	if marks.Others == nil {
		marks.Others = map[int][]Document{}
	}
	other := Document{ID: strings.Clone(h.ID()), Collection: h.Qualifier()}
	if other.Collection != "" {
		other.ID = other.Collection + "/" + other.ID
	}
	marks.Others[int(v.Index)] = append(marks.Others[int(v.Index)], other)
}

func (m *marker) remove(was *identity.Version) {
	if was != nil {
		m.markGone(was, Send)
		m.plan.Rewrites = true
	}
}

func (m *marker) noteOverridden(h *identity.History) {
	for _, v := range h.Steps {
		if v.New && v.File != h.Last().File {
			m.plan.Overridden++
			m.plan.Example = [2]string{v.File.Name, h.Last().File.Name}
		}
	}
}
