package script

import (
	"context"
	"slices"
	"strings"
	"unsafe"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	hooks "github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/tape"
)

// A memo is what is kept with a loaded document. It holds nothing that a script
// can change: each run gets a view of its own, which takes that run's changes.
// Nor does it point to a realm or a slab, which it would keep alive.
type memo struct {
	// place is where the current run's view stands in realm.loaded, if it has one.
	place int
	// bytes holds the scalars' text while there is room, so that one fetch from memory brings both.
	bytes [47]byte
	used  uint8
	// scalars are the first top-level values that were read. Finding them here
	// saves two cache misses, on the tape and on the JSON.
	scalars [3]struct {
		name  string
		value goja.Value
		text  string // the box of value, if that is ASCII
	}
	// tables holds those of the document's large objects, by address; nil if one has few members.
	tables map[*byte]*table
}

func memoOf(ctx context.Context, doc *etl.Document) *memo {
	slot := hooks.Memo(ctx, tape.Node(doc.Root))
	if slot == nil {
		return new(memo)
	}
	m, _ := (*slot).(*memo)
	if m == nil {
		m = new(memo)
		*slot = m
	}
	return m
}

func (m *memo) scalar(name string) goja.Value {
	for i := range m.scalars {
		if s := &m.scalars[i]; s.name == name {
			return s.value
		}
	}
	return nil
}

func (m *memo) keepScalar(r *realm, name string, n tape.Node) {
	for i := range m.scalars {
		s := &m.scalars[i]
		switch {
		case s.value != nil:
			continue
		case n.Kind() == tape.String:
			if s.text = m.hold(n.Text()); len(s.text) <= maxScanned && isASCII(s.text) {
				s.value = iface{r.asciiType, unsafe.Pointer(&s.text)}.value()
			} else {
				s.value = r.rt.ToValue(s.text)
			}
		case n.Kind() == tape.Number && !n.Long():
			s.value = r.rt.ToValue(n.Float())
		default:
			return
		}
		s.name = r.intern(name)
		return
	}
}

func (m *memo) hold(text string) string {
	room := m.bytes[m.used:]
	if text == "" || len(text) > len(room) {
		return text
	}
	m.used += uint8(copy(room, text))
	return unsafe.String(&room[0], len(text))
}

// intern lets all memos share one copy of a name, which then stays in the processor's cache.
func (r *realm) intern(name string) string {
	if i := slices.Index(r.interned, name); i >= 0 {
		return r.interned[i]
	}
	name = strings.Clone(name)
	if len(r.interned) < 4*maxLinear {
		r.interned = append(r.interned, name)
	}
	return name
}

// table returns that of a wide object of the document, and nil for one that is quick to scan.
func (m *memo) table(o *object) *table {
	address := unsafe.StringData(o.node.Raw())
	t, known := m.tables[address]
	if known {
		return t
	}
	if o.node.Len() > maxLinear {
		lasting := *o.realm.members(o)
		lasting.nodes = slices.Clone(lasting.nodes)
		t = &lasting
	}
	if m.tables == nil {
		m.tables = map[*byte]*table{}
	}
	m.tables[address] = t
	return t
}
