package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/etl/etl"
)

// The limits of what is stored as lists and structs. Beyond them, a subtree is JSON.
const (
	// maxKeys is the most that a struct has, if they are names and not data.
	maxKeys = 128
	// maxDepth counts the levels of lists and structs.
	maxDepth = 24
)

// maxLeaves bounds the columns that a subtree takes in a file. It is lower further
// down, so that a subtree that keeps growing becomes JSON before its parent does.
func maxLeaves(depth int) int { return max(maxColumns>>depth, maxKeys) }

// summary is all that matters about a column's values for choosing its type.
//
// Every value has a summary of its own, and a column's is the join of those: the union of
// their marks and fields, and the maximum of their digits. A join gives the same in any
// order and however often a value comes. That is why the type depends neither on the
// order of documents nor on which of a table's writers has met which value.
//
// A summary never changes. The methods that add to one return it as it is if it already covers what they add.
type summary struct {
	traits
	// members has a list's item, or a struct's fields in the type's order.
	members []member
	// These follow from the rest. The type has no name.
	typ    etl.Column
	leaves int
	usual  Shortcut
}

type member struct {
	name string
	// rank is a declared field's place, counted from 1. Those come first, and the others by name.
	rank int
	*summary
}

// newSummary takes members over. depth is the number of lists and structs around the values.
func newSummary(t traits, members []member, depth int) *summary {
	if !t.marks.has(containerMarks) {
		return &summary{traits: t, typ: t.columnType(), leaves: 1, usual: t.shortcut()}
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(uint(a.rank-1), uint(b.rank-1)), strings.Compare(Fold(a.name), Fold(b.name)))
	})
	s := &summary{traits: t, members: members, typ: t.columnType()}
	var keys, leaves int // of the members that are not declared
	var hasData bool
	for _, m := range members {
		field := m.typ
		field.Name = m.name
		s.typ.Fields = append(s.typ.Fields, field)
		s.leaves += m.leaves
		if m.rank == 0 && s.typ.Kind == etl.KindStruct {
			keys, leaves = keys+1, leaves+m.leaves
			hasData = hasData || isData(m.name)
		}
	}
	if hasData || keys > maxKeys || leaves > maxLeaves(depth) || depth >= maxDepth {
		return newSummary(traits{marks: shapeless}, nil, depth)
	}
	if len(members) == 0 {
		// Readers have no type for a struct without fields.
		s.typ, s.leaves = etl.Column{Kind: etl.KindJSON}, 1
	}
	return s
}

func emptySummary() *summary { return newSummary(traits{}, nil, 0) }

// isData reports whether a key looks like a value, such as a date, an id or an address, and not like a name.
func isData(key string) bool {
	if CheckName("field", key) != nil || !strings.ContainsFunc(key, unicode.IsLetter) || strings.ContainsAny(key[1:], "/@") {
		return true
	}
	numerals := 0
	for _, r := range key {
		if unicode.IsDigit(r) {
			numerals++
		}
	}
	return numerals > 6
}

// with adds traits.
func (s *summary) with(t traits, depth int) *summary {
	joined := s.join(t)
	if joined == s.traits {
		return s
	}
	if joined.marks.has(markOf(etl.KindList)) {
		return newSummary(joined, []member{{summary: emptySummary()}}, depth)
	}
	return newSummary(joined, nil, depth)
}

func (s *summary) is(kind etl.Kind) bool { return s.marks == markOf(kind) }

// edit gathers the changes to a summary's members, and copies them only if there are any.
type edit struct {
	*summary
	edited []member
}

// member returns the member with this name, ignoring case, and its place. For a new one, that is -1.
func (e *edit) member(name string) (member, int) {
	members := e.members
	if e.edited != nil {
		members = e.edited
	}
	i := slices.IndexFunc(members, func(m member) bool { return m.name == name })
	if i < 0 {
		folded := Fold(name)
		i = slices.IndexFunc(members, func(m member) bool { return Fold(m.name) == folded })
	}
	if i < 0 {
		return member{name: strings.Clone(name), summary: emptySummary()}, i
	}
	return members[i], i
}

func (e *edit) set(i int, m member) {
	if e.edited == nil && i >= 0 && e.members[i] == m {
		return
	}
	if e.edited == nil {
		e.edited = slices.Clone(e.members)
	}
	if i < 0 {
		e.edited = append(e.edited, m)
	} else {
		e.edited[i] = m
	}
}

func (e *edit) done(depth int) *summary {
	if e.edited == nil {
		return e.summary
	}
	return newSummary(e.traits, e.edited, depth)
}

// withType adds a type that a declaration or a source states.
func (s *summary) withType(t *etl.Column, declared bool, depth int) *summary {
	s = s.with(traitsOfType(t), depth)
	if !s.is(t.Kind) || !s.marks.has(containerMarks) {
		return s
	}
	if len(t.Fields) > maxKeys && !declared {
		return s.with(traits{marks: shapeless}, depth)
	}
	e := edit{summary: s}
	for i := range t.Fields {
		name := t.Fields[i].Name
		if t.Kind == etl.KindList {
			name = ""
		}
		m, place := e.member(name)
		m.summary = m.withType(&t.Fields[i], declared, depth+1)
		if declared {
			m.rank = max(m.rank, i+1)
		}
		e.set(place, m)
	}
	return e.done(depth)
}

// merge adds what another writer has seen. It fails if the two spell a field differently, since files have one of the spellings.
func (s *summary) merge(other *summary, depth int) (*summary, error) {
	s = s.with(other.traits, depth)
	if !s.marks.has(containerMarks) {
		return s, nil
	}
	e := edit{summary: s}
	for _, theirs := range other.members {
		m, place := e.member(theirs.name)
		if m.name != theirs.name {
			return nil, fmt.Errorf("the field %q is also spelt %q", m.name, theirs.name)
		}
		merged, err := m.merge(theirs.summary, depth+1)
		if err != nil {
			return nil, err
		}
		e.set(place, member{m.name, max(m.rank, theirs.rank), merged})
	}
	return e.done(depth), nil
}
