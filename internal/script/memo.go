package script

// Many documents load the same few others, and read the same one or two fields of
// them. What is slow there is waiting for memory: for the tape, and then for the
// JSON. So the task keeps a small memo with each loaded document, which holds the
// first values that were read, ready to be used.

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/tape"
)

// A memo holds nothing that a script can change: each run gets a view of its own,
// which takes that run's changes. Nor does it point into a runtime, which it would keep alive.
type memo struct {
	// place is where the current run's view stands in documents.loaded, if it has one.
	place int
	// bytes holds the scalars' text while there is room, so that one fetch from memory brings both.
	bytes   [47]byte
	used    uint8
	scalars [3]memoScalar
	// origins is set if one of the scalars needs a note.
	origins *[3]origin
	// lists has the member lists of the document's large objects. It has nil for one with few members.
	// The key is the address of the object's text.
	lists map[*byte]*memberList
}

type memoScalar struct {
	name  string
	value goja.Value
	// text is the content of a string value, which points at it.
	text string
}

func (m *memo) scalar(owner *views, name string) goja.Value {
	for i := range m.scalars {
		s := &m.scalars[i]
		if s.name != name {
			continue
		}
		if m.origins == nil || m.origins[i].cell.IsNull() {
			return s.value
		}
		if owner.origins.Crowded() {
			return nil
		}
		return owner.note(s.value, m.origins[i])
	}
	return nil
}

// keepScalar keeps a top-level value, if there is room.
func (m *memo) keepScalar(owner *views, name string, n tape.Node) {
	i := slices.IndexFunc(m.scalars[:], func(s memoScalar) bool { return s.value == nil })
	if i < 0 || owner.origins.Crowded() {
		return
	}
	s := &m.scalars[i]
	switch {
	case n.Kind() == tape.String:
		s.text = m.hold(n.Text())
		s.value = owner.vm.StringAt(&s.text)
	case n.Kind() == tape.Number && !n.Lossy():
		s.value = owner.vm.ToValue(n.Float())
	default:
		return
	}
	s.name = owner.intern(name)
	if owner.origins.wanted(n) {
		if m.origins == nil {
			m.origins = new([3]origin)
		}
		m.origins[i] = origin{nodeCell(n), owner.origins.isTypeField(n)}
	}
}

// hold returns a copy of text inside the memo if it fits, and otherwise text itself.
func (m *memo) hold(text string) string {
	room := m.bytes[m.used:]
	if text == "" || len(text) > len(room) {
		return text
	}
	m.used += uint8(copy(room, text))
	return unsafe.String(&room[0], len(text))
}

// intern lets all memos share one copy of a name, which then stays in the processor's cache.
func (s *views) intern(name string) string {
	const maxInterned = 64
	i := slices.Index(s.interned, name)
	if i >= 0 {
		return s.interned[i]
	}
	name = strings.Clone(name)
	if len(s.interned) < maxInterned {
		s.interned = append(s.interned, name)
	}
	return name
}

// members returns the lasting list of a wide object of the document, and nil for one that is quick to scan.
func (m *memo) members(o *object) *memberList {
	address := unsafe.StringData(o.node.Raw())
	list, known := m.lists[address]
	if known {
		return list
	}
	if o.node.Len() > maxLinear {
		list = &memberList{o.members().layout, slices.Clone(o.members().nodes)}
	}
	if m.lists == nil {
		m.lists = map[*byte]*memberList{}
	}
	m.lists[address] = list
	return list
}
