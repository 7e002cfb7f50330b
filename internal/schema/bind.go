package schema

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etl/etl"
)

// Binding says where one column of a shape goes.
type Binding struct {
	// Column is the place in the schema. It is -1 for a column that only repeats
	// the document's id or a partition key, and is not stored; see CheckRepeat.
	Column int32
	// Declared is the kind that the transform or the settings gave, or KindNull.
	Declared etl.Kind
	// key is the place of the repeated partition key, or -1 for the id.
	key int32
}

// Bind matches a shape's columns with the table's. It returns a schema that has
// them all, which is s itself if that does. s is nil for a table without rows.
func (s *Schema) Bind(shape *etl.Shape, settings Settings) (next *Schema, bindings []Binding, err error) {
	switch {
	case s == nil:
		if next, err = New(shape.Table, shape.Keys, settings); err != nil {
			return nil, nil, err
		}
	case s.Name != shape.Table:
		return nil, nil, fmt.Errorf("the name clashes with table %q; readers ignore case", s.Name)
	case !slices.Equal(s.Keys, shape.Keys):
		return nil, nil, fmt.Errorf("its partition keys are %q, and this row has %q", s.Keys, shape.Keys)
	default:
		next = s.Clone()
	}
	taken := make([]bool, len(next.Columns)+len(shape.Columns))
	for i := range settings.Automatic() {
		taken[i] = true
	}
	for _, c := range shape.Columns {
		key := slices.Index(next.Keys, c.Name)
		if key >= 0 || c.Name == next.Columns[IDColumn].Name {
			bindings = append(bindings, Binding{Column: -1, key: int32(key)})
			continue
		}
		if c, err = declaration(settings.override(c)); err != nil {
			return nil, nil, err
		}
		i, ok := next.Place(c.Name)
		if !ok || taken[i] || next.Columns[i].Name != c.Name {
			// If the name is in use, add explains the clash.
			if err := next.add(Column{Column: c}); err != nil {
				return nil, nil, err
			}
			i = len(next.Columns) - 1
		}
		taken[i] = true
		if stored := &next.Columns[i]; stored.CanBecome(c.Kind) {
			stored.Kind, stored.Precision, stored.Scale = c.Kind, c.Precision, c.Scale
		}
		bindings = append(bindings, Binding{Column: int32(i), Declared: c.Kind})
	}
	if s != nil && slices.EqualFunc(s.Columns, next.Columns, Column.Equal) {
		return s, bindings, nil
	}
	return next, bindings, nil
}

// override returns the settings' declaration of a column if there is one, and else c.
func (s Settings) override(c etl.Column) etl.Column {
	for _, declared := range s.Columns {
		if declared.Name == c.Name && declared.Kind != etl.KindNull {
			return declared
		}
	}
	return c
}

// CheckRepeat is for a column that is not stored. It refuses a value that leaving it out would lose.
func (b Binding) CheckRepeat(v etl.Value, id string, keys []etl.Value) error {
	switch {
	case b.key < 0 && !spellsID(v, id):
		return errors.New("the name is taken by the document's id; rename the column, or give the table another id column")
	case b.key >= 0 && (!v.Equal(keys[b.key]) || v.Kind() == etl.KindTimestamp):
		// A partition key keeps a timestamp only to the minute.
		return errors.New("the name is taken by a partition key with another value")
	}
	return nil
}

// spellsID reports whether a value is the id as a document may hold it: as text, a number or MongoDB's ObjectId.
func spellsID(v etl.Value, id string) bool {
	if v.Kind() == etl.KindJSON {
		return v.Text() == `{"$oid":"`+id+`"}`
	}
	return (v.Kind() == etl.KindString || v.Kind() == etl.KindInt64) && v.String() == id
}
