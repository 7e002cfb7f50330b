package schema

import (
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// Caster takes values into columns, for one goroutine. The zero value is ready.
type Caster struct {
	parser tape.Parser
	// root is the value that Accept has just parsed, until Walk has used it.
	root tape.Node
	// slots is a stack with the members of the objects that are being walked.
	slots []tape.Node
	// These hold the text of the last cell.
	unscaled unscaled
	binary   []byte
}

// Accept takes a value for a column. If the column has to change to hold it, if only
// in its summary, Accept returns what it becomes. It also returns the value to store,
// for [Caster.Cell] or [Caster.Walk]. It fails only for a value that does not fit its declaration.
func (k *Caster) Accept(c *Column, b *Binding, v etl.Value) (changed *Column, _ etl.Value, err error) {
	k.root = tape.Node{}
	stated := b.stated(v.SourceType())
	if v.IsNull() && !c.legacy && hasJSONNull(v.SourceType()) && stated.Kind == etl.KindJSON {
		v = etl.JSON("null")
	}
	// A column that was declared as JSON used to be a string column, with no quotes around its strings.
	if b.Declared != nil && (!c.legacy || b.Declared.Kind != etl.KindJSON) {
		if v, err = k.fit(b.Declared, v); err != nil {
			return nil, v, err
		}
	}
	if c.legacy {
		changed, v = c.acceptLegacy(v)
		return changed, v, nil
	}
	seen := k.observe(c.seen, v, stated, b.opens())
	if seen == c.seen {
		return nil, v, nil
	}
	next := newColumn(c.Name, seen)
	return &next, v, nil
}

func hasJSONNull(source *etl.Column) bool {
	return source != nil && source.Kind == etl.KindJSON && source.NotNull
}

// opens reports whether a value of the stated type, which may be nil, is taken apart if it is an object or an array.
func opens(stated *etl.Column, nested bool) bool {
	switch {
	case stated == nil:
		return nested
	case stated.Kind == etl.KindJSON || stated.Kind == etl.KindString:
		return false
	case stated.Kind == etl.KindList && len(stated.Fields) == 1 && !nested:
		item := stated.Fields[0].Kind
		return item != etl.KindNull && !isContainer(item)
	}
	return nested
}

func isContainer(k etl.Kind) bool { return k == etl.KindList || k == etl.KindStruct }

// withSourceType adds a column's type as the source states it.
func (s *summary) withSourceType(t *etl.Column, nested bool) *summary {
	if isContainer(t.Kind) && !opens(t, nested) {
		return s.with(traits{marks: markOf(etl.KindJSON)}, 0)
	}
	return s.withType(t, false, 0)
}

// observe adds a column's value to its summary.
func (k *Caster) observe(s *summary, v etl.Value, stated *etl.Column, nested bool) *summary {
	switch {
	case s.marks == shapeless, v.IsNull() && stated == nil:
		return s
	case v.IsNull():
		return s.withSourceType(stated, nested)
	case v.Kind() != etl.KindJSON || !opens(stated, nested):
		return s.with(traitsOf(v, stated), 0)
	}
	n, err := k.parse(v.Text())
	if err != nil || n.Kind() != tape.Array && n.Kind() != tape.Object {
		return s.with(traits{marks: shapeless}, 0)
	}
	k.root = n
	return k.observeNode(s, n, stated, 0)
}

// parse invalidates the nodes of the last text.
func (k *Caster) parse(text string) (tape.Node, error) {
	k.parser.Reset()
	return k.parser.Parse(bytesOf(text))
}

func (k *Caster) observeNode(s *summary, n tape.Node, stated *etl.Column, depth int) *summary {
	switch kind := n.Kind(); {
	case s.marks == shapeless, kind == tape.Null && stated == nil:
		return s
	case kind == tape.Null:
		return s.withType(stated, false, depth)
	case kind != tape.Array && kind != tape.Object:
		if s.is(etl.KindString) {
			return s
		}
		v := etl.Node(n).Value()
		if s.usual.recognizes(&v) && (stated == nil || s.knowsAsIs(stated)) {
			return s
		}
		return s.with(traitsOf(v, stated), depth)
	case !opens(stated, true):
		return s.with(traitsOfType(stated), depth)
	case kind == tape.Array:
		return k.observeList(s, n, stated, depth)
	default:
		return k.observeStruct(s, n, stated, depth)
	}
}

// statedMember returns the stated type of a field, or with no name that of a list's items.
// A type of KindNull may have Fields too: it leaves the shape to the values, and states only those members.
func statedMember(stated *etl.Column, name string) *etl.Column {
	if stated == nil {
		return nil
	}
	for i := range stated.Fields {
		if stated.Fields[i].Name == name || name == "" && stated.Kind == etl.KindList {
			return &stated.Fields[i]
		}
	}
	return nil
}

func (k *Caster) observeList(s *summary, n tape.Node, stated *etl.Column, depth int) *summary {
	s = s.with(traits{marks: markOf(etl.KindList)}, depth)
	if !s.is(etl.KindList) {
		return s
	}
	item, statedItem := s.members[0], statedMember(stated, "")
	items, empty := n.Children(), true
	for items.Next() {
		item.summary = k.observeNode(item.summary, items.Node, statedItem, depth+1)
		empty = false
	}
	if empty && statedItem != nil {
		item.summary = item.withType(statedItem, false, depth+1)
	}
	e := edit{summary: s}
	e.set(0, item)
	return e.done(depth)
}

func (k *Caster) observeStruct(s *summary, n tape.Node, stated *etl.Column, depth int) *summary {
	s = s.with(traits{marks: markOf(etl.KindStruct)}, depth)
	if !s.is(etl.KindStruct) {
		return s
	}
	base := len(k.slots)
	defer k.pop(base)
	unknown := k.match(s.typ.Fields, n)
	if len(unknown) > maxKeys {
		return s.with(traits{marks: shapeless}, depth)
	}
	e := edit{summary: s}
	observe := func(place int, m member, value tape.Node) {
		m.summary = k.observeNode(m.summary, value, statedMember(stated, value.Key()), depth+1)
		e.set(place, m)
	}
	for i, m := range s.members {
		if value := k.slots[base+i]; value.Kind() != tape.Missing {
			observe(i, m, value)
		}
	}
	for _, u := range unknown {
		m, place := e.member(u.name)
		observe(place, m, u.value)
	}
	return e.done(depth)
}

type namedNode struct {
	name  string
	value tape.Node
}

// match pushes a slot for each field, with the object's member of that name if it
// has one, and returns the members that have no field. The caller pops the slots.
func (k *Caster) match(fields []etl.Column, object tape.Node) (unknown []namedNode) {
	base := len(k.slots)
	k.slots = append(k.slots, make([]tape.Node, len(fields))...)
	slots := k.slots[base:]
	members := object.Children()
	for members.Next() {
		key, i := members.Key(), 0
		for i < len(fields) && fields[i].Name != key {
			i++
		}
		if i == len(fields) || slots[i].Kind() != tape.Missing {
			clear(slots)
			return matchIgnoringCase(fields, object, slots)
		}
		slots[i] = members.Node
	}
	return nil
}

// matchIgnoringCase is the slow half of match.
func matchIgnoringCase(fields []etl.Column, object tape.Node, slots []tape.Node) (unknown []namedNode) {
	var names []string
	var values []tape.Node
	for name, value := range etl.Node(object).Fields() {
		names, values = append(names, name), append(values, tape.Node(value))
	}
	for j, name := range distinct(names) {
		i := fieldNamed(fields, name)
		if i < 0 {
			unknown = append(unknown, namedNode{name, values[j]})
		} else {
			slots[i] = values[j]
		}
		if len(unknown) > maxKeys {
			break
		}
	}
	return unknown
}

// fieldNamed finds a field, ignoring case, or returns -1.
func fieldNamed(fields []etl.Column, name string) int {
	folded := Fold(name)
	return slices.IndexFunc(fields, func(f etl.Column) bool { return Fold(f.Name) == folded })
}

func (k *Caster) pop(base int) { k.slots = k.slots[:base] }
