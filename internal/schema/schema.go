// Package schema decides the columns and types of a table, for any sink that writes tables.
//
// A [Schema] starts with the automatic columns and those that the user declared.
// [Schema.Bind] matches the shape of some rows with it, and adds the columns that
// are new. [Caster.Accept] then takes each value, and [Caster.Cell] gives it the
// form of its column's type.
//
// A value counts as being of its declared type, else of its source's type, and else of
// what it looks like. A declared value is fitted to its type first, or refused
// (declared.go). No other value is refused: it is added to a summary of the column's values,
// and the column has the narrowest type that holds them all (summary.go, traits.go).
// When that type changes, the sink converts what it has stored (widening.go).
//
// A schema that is in use never changes. Each change makes a new one, in which the
// old columns keep their places, so a sink undoes a change by keeping the old pointer.
// Writers that share a table combine what they have seen with [Schema.Merge].
package schema

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/etl/etl"
)

const maxColumns, maxNameBytes = 4096, 200

// The id column has the second name in a table that leaves the first to a field; see [Settings.ForFirstRow].
const defaultID, yieldedID = "_id", "_documentId"

// The places of the automatic columns. Only history tables have the last two.
const (
	IDColumn = iota
	ModifiedColumn
	VersionColumn
	DeletedColumn
)

// Fold maps names that some reader or file system would confuse to the same string.
func Fold(name string) string { return strings.ToLower(name) }

// CheckName applies the rule that all names share. what is "table", "column" or "field".
func CheckName(what, name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%.40q cannot name a %s: it must be 1 to %d bytes of UTF-8 without control characters", name, what, maxNameBytes)
	}
	return nil
}

// Settings is what the user has said about a table.
type Settings struct {
	// IDColumn defaults to _id.
	IDColumn string
	// Columns override what a transform declares.
	Columns []etl.Column
	History bool
	// Nested does for all shapes what [etl.Shape.Nested] does for one.
	Nested bool
}

// Automatic returns the columns that the sink fills in, which come first in the table.
func (s Settings) Automatic() []etl.Column {
	columns := []etl.Column{
		{Name: cmp.Or(s.IDColumn, defaultID), Kind: etl.KindString},
		{Name: "_lastModifiedTime", Kind: etl.KindInt64},
		{Name: "_version", Kind: etl.KindInt64},
		{Name: "_deleted", Kind: etl.KindBool},
	}
	if !s.History {
		return columns[:VersionColumn]
	}
	return columns
}

// Schema is a table's name, partition keys and columns. Its JSON form is stored.
// It is not safe for concurrent use.
type Schema struct {
	Name    string
	Keys    []string
	Columns []Column

	places map[string]int // by folded name, made on demand
}

// New returns the schema of a table that has no rows yet.
func New(name string, keys []string, settings Settings) (*Schema, error) {
	s := &Schema{Name: strings.Clone(name)}
	for i, key := range keys {
		if slices.ContainsFunc(keys[:i], func(k string) bool { return Fold(k) == Fold(key) }) {
			return nil, fmt.Errorf("the partition key %q appears twice, ignoring case", key)
		}
		s.Keys = append(s.Keys, strings.Clone(key))
	}
	for _, c := range append(settings.Automatic(), settings.Columns...) {
		declared, err := declaration(c)
		if err != nil {
			return nil, err
		}
		isKey := slices.ContainsFunc(keys, func(key string) bool { return Fold(key) == Fold(c.Name) })
		if isKey && len(s.Columns) >= len(settings.Automatic()) {
			continue // The folders have its values.
		}
		if err := s.add(newColumn(c.Name, emptySummary().withType(&declared, true, 0))); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Configure returns a stored schema with the columns that the settings declare. It fails
// if they contradict it. shared says that the table has other writers.
func (s *Schema) Configure(settings Settings, shared bool) (*Schema, error) {
	stored := s.Columns[IDColumn].Name
	if stored == yieldedID {
		settings = settings.yieldID()
	}
	if id := settings.Automatic()[IDColumn].Name; id != stored {
		return nil, fmt.Errorf("its id column is both %q and %q", stored, id)
	}
	configured, err := New(s.Name, s.Keys, settings)
	if err != nil {
		return nil, err
	}
	next := s.Clone()
	for _, c := range configured.Columns[len(settings.Automatic()):] {
		b := Binding{name: c.Name}
		if declared, _ := declaration(settings.override(c.Name, etl.Column{})); declared.Kind != etl.KindNull {
			b.Declared = &declared
		}
		i, err := next.bindColumn(&b)
		if err != nil {
			return nil, err
		}
		if b.Declared != nil && int(i) < len(s.Columns) && !s.Columns[i].mayBeDeclared(b.Declared, shared) {
			return nil, fmt.Errorf("column %q is both %s and %s", c.Name, s.Columns[i].Type(), b.Declared.Type())
		}
	}
	return s.unlessChanged(next), nil
}

// unlessChanged returns s, which may be nil, if next is an unchanged clone of it.
func (s *Schema) unlessChanged(next *Schema) *Schema {
	if s != nil && slices.EqualFunc(s.Columns, next.Columns, func(a, b Column) bool { return a.same(&b) }) {
		return s
	}
	return next
}

// Place finds a column, ignoring case.
func (s *Schema) Place(name string) (int, bool) {
	if s.places == nil {
		s.places = make(map[string]int, len(s.Columns))
		for i, c := range s.Columns {
			s.places[Fold(c.Name)] = i
		}
	}
	i, ok := s.places[Fold(name)]
	return i, ok
}

// SameColumns reports whether s, which may be nil, has the columns of other with the same types, in any order.
func (s *Schema) SameColumns(other *Schema) bool {
	differs := func(c Column) bool {
		i, ok := other.Place(c.Name)
		return !ok || !c.Equal(other.Columns[i].Column)
	}
	return s != nil && len(s.Columns) == len(other.Columns) && !slices.ContainsFunc(s.Columns, differs)
}

// Clone returns a schema whose columns' types may be changed until it is put to use.
func (s *Schema) Clone() *Schema {
	return &Schema{Name: s.Name, Keys: s.Keys, Columns: slices.Clone(s.Columns), places: maps.Clone(s.places)}
}

func (s *Schema) add(c Column) error {
	if err := CheckName("column", c.Name); err != nil {
		return err
	}
	if i, ok := s.Place(c.Name); ok {
		return fmt.Errorf("column %q clashes with column %q; readers ignore case", c.Name, s.Columns[i].Name)
	}
	for _, key := range s.Keys {
		if Fold(key) == Fold(c.Name) {
			return fmt.Errorf("column %q clashes with the partition key %q; readers ignore case", c.Name, key)
		}
	}
	if len(s.Columns) == maxColumns {
		return fmt.Errorf("column %q is one more than the limit of %d", c.Name, maxColumns)
	}
	c.Name = strings.Clone(c.Name)
	s.places[Fold(c.Name)] = len(s.Columns)
	s.Columns = append(s.Columns, c)
	return nil
}

// Shape describes the table in public terms.
func (s *Schema) Shape() etl.Shape {
	shape := etl.Shape{Table: s.Name, Keys: s.Keys}
	for _, c := range s.Columns {
		shape.Columns = append(shape.Columns, c.Column)
	}
	return shape
}

// Merge returns a schema that holds the values of both, which is s itself if that does. s may be nil.
// Types never clash, but the two must agree on how each name is spelt.
func (s *Schema) Merge(other *Schema) (*Schema, error) {
	switch {
	case s == nil:
		return other.Clone(), nil
	case s.Name != other.Name:
		return nil, fmt.Errorf("its name is also spelt %q", other.Name)
	case !slices.Equal(s.Keys, other.Keys):
		return nil, fmt.Errorf("its partition keys are both %q and %q", s.Keys, other.Keys)
	case s.Columns[IDColumn].Name != other.Columns[IDColumn].Name:
		return nil, fmt.Errorf("its id column is both %q and %q", s.Columns[IDColumn].Name, other.Columns[IDColumn].Name)
	}
	merged := s.Clone()
	for _, c := range other.Columns {
		var err error
		if i, ok := merged.Place(c.Name); ok {
			merged.Columns[i], err = merged.Columns[i].merge(c)
		} else {
			err = merged.add(c)
		}
		if err != nil {
			return nil, err
		}
	}
	return s.unlessChanged(merged), nil
}

// Covers reports whether s, which may be nil, already says all that other does.
func (s *Schema) Covers(other *Schema) bool {
	if s == other {
		return true
	}
	merged, err := s.Merge(other)
	return err == nil && merged == s
}
