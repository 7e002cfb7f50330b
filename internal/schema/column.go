package schema

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etl/etl"
)

// Column is a column as it is stored. Its type follows from the summary of its
// values. It is KindNull for as long as there has been neither a value nor a stated type.
type Column struct {
	etl.Column
	seen   *summary
	legacy bool // see legacy.go
}

func newColumn(name string, seen *summary) Column {
	c := Column{Column: seen.typ, seen: seen}
	c.Name = name
	return c
}

// same reports whether two states of one column are alike. It may miss that for two that were made apart.
func (c *Column) same(other *Column) bool {
	if c.legacy && other.legacy {
		return c.seen.traits == other.seen.traits
	}
	return c.seen == other.seen
}

// withDeclaration returns the column once it knows a type that was declared for some of its values.
func (c Column) withDeclaration(t *etl.Column) Column {
	switch {
	case !c.legacy || c.Kind == etl.KindNull:
		return newColumn(c.Name, c.seen.withType(t, true, 0))
	case c.Kind == etl.KindInt64 && t.Kind == etl.KindFloat64 && !c.seen.marks.has(wide):
		return legacyColumn(etl.Column{Name: c.Name, Kind: t.Kind}, false)
	}
	return c
}

// mayBeDeclared reports whether the settings can declare a type for a stored column.
// They may give it its first type or make an int64 column float64, but change no other.
func (c Column) mayBeDeclared(t *etl.Column, shared bool) bool {
	next := c.withDeclaration(t)
	switch {
	case c.legacy && c.Kind == etl.KindString && t.Kind == etl.KindJSON:
		return true // This is how JSON used to be stored.
	case shared && !c.legacy && next.same(&c):
		return true // It has had the declaration, and a writer without one has widened it.
	}
	for _, w := range appendChanges(nil, "", *t, next.Column) {
		leftOpen := w.From.Kind == etl.KindNull || w.From.Kind == etl.KindStruct && len(w.From.Fields) == 0
		if !leftOpen {
			return false
		}
	}
	return !slices.ContainsFunc(appendChanges(nil, "", c.Column, next.Column), func(w Widening) bool {
		return w.From.Kind != etl.KindNull && (w.From.Kind != etl.KindInt64 || w.To.Kind != etl.KindFloat64)
	})
}

// merge returns a column that holds the values of both.
func (c Column) merge(other Column) (Column, error) {
	if c.Name != other.Name {
		return c, fmt.Errorf("column %q is also spelt %q", c.Name, other.Name)
	}
	switch {
	case c.legacy && c.Kind == etl.KindNull:
		return other, nil
	case other.legacy && other.Kind == etl.KindNull:
		return c, nil
	}
	seen, err := c.seen.merge(other.seen, 0)
	switch {
	case err != nil:
		return c, fmt.Errorf("column %q: %w", c.Name, err)
	case seen == c.seen:
		return c, nil
	case c.legacy || other.legacy:
		return widenedLegacy(c.Name, seen), nil
	}
	return newColumn(c.Name, seen), nil
}

// storedColumn has its type by name, since the numbers of kinds are not stable. Only a legacy column lacks Seen.
type storedColumn struct {
	Name, Type       string
	Precision, Scale int            `json:",omitempty"`
	Wide             bool           `json:",omitempty"`
	Seen             *storedSummary `json:",omitempty"`
}

type storedSummary struct {
	Name           string          `json:",omitempty"`
	Rank           int             `json:",omitempty"`
	Marks          []string        `json:",omitempty"`
	Needed, Stated digits          `json:",omitzero"`
	Members        []storedSummary `json:",omitempty"`
}

// markNames returns the name of each bit of marks, or "" for one that has no meaning.
func markNames() (names [32]string) {
	for kind := etl.KindBool; kind <= etl.KindStruct; kind++ {
		names[kind] = kind.String()
	}
	copy(names[firstFact:], []string{"wide", "long", "no decimal", "unsized", "respelt", "distant", "shapeless"})
	return names
}

func (m member) stored() storedSummary {
	s := storedSummary{Name: m.name, Rank: m.rank, Needed: m.needed, Stated: m.stated}
	for bit, name := range markNames() {
		if m.marks.has(1 << bit) {
			s.Marks = append(s.Marks, name)
		}
	}
	for _, inner := range m.members {
		s.Members = append(s.Members, inner.stored())
	}
	return s
}

func (s storedSummary) restore(depth int) (member, bool) {
	t, names := traits{needed: s.Needed, stated: s.Stated}, markNames()
	for _, name := range s.Marks {
		bit := slices.Index(names[:], name)
		if bit <= 0 {
			return member{}, false
		}
		t.marks |= 1 << bit
	}
	var members []member
	for _, inner := range s.Members {
		m, ok := inner.restore(depth + 1)
		if !ok {
			return m, false
		}
		members = append(members, m)
	}
	whole := !t.marks.has(markOf(etl.KindList)) || len(members) == 1
	return member{s.Name, s.Rank, newSummary(t, members, depth)}, whole
}

// MarshalJSON implements [json.Marshaler].
func (c Column) MarshalJSON() ([]byte, error) {
	s := storedColumn{Name: c.Name, Type: c.Kind.String(), Precision: c.Precision, Scale: c.Scale}
	if c.legacy {
		s.Wide = c.Kind == etl.KindInt64 && c.seen.marks.has(wide)
	} else {
		s.Seen = new(member{summary: c.seen}.stored())
	}
	return json.Marshal(s)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Column) UnmarshalJSON(data []byte) error {
	var s storedColumn
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	if s.Seen != nil {
		m, ok := s.Seen.restore(0)
		if !ok || m.typ.Kind.String() != s.Type {
			return fmt.Errorf("column %q has a summary that does not give its type %q", s.Name, s.Type)
		}
		*c = newColumn(s.Name, m.summary)
		return nil
	}
	for kind := range etl.KindJSON {
		if kind.String() == s.Type {
			*c = legacyColumn(etl.Column{Name: s.Name, Kind: kind, Precision: s.Precision, Scale: s.Scale}, s.Wide)
			return nil
		}
	}
	return fmt.Errorf("column %q has the unknown type %q", s.Name, s.Type)
}
