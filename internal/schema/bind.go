package schema

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/etl/etl"
)

// Binding says where one column of a shape goes.
type Binding struct {
	// Column is the place in the schema, or -1 for a Repeat that has never differed.
	Column int32
	// Declared is the type that the transform or the settings gave, or nil.
	Declared *etl.Column
	// Nested comes from the shape or the settings.
	Nested bool
	// Repeat marks a column with the name of the id column or of a partition key. Its value is
	// mostly the same, and then not stored again. Others go to a column whose name has a suffix.
	Repeat bool

	name string // in the table
	key  int    // the place of the repeated partition key, or -1 for the id
	// filled is Declared, filled in from source, which was the last value's source type.
	source, filled *etl.Column
}

// opens reports whether objects and arrays are asked to be structs and lists.
func (b *Binding) opens() bool { return b.Nested || b.Declared != nil }

// stated returns the type that counts for a value with the given source type.
func (b *Binding) stated(source *etl.Column) *etl.Column {
	switch {
	case b.Declared == nil:
		return source
	case source == nil || len(b.Declared.Fields) == 0:
		return b.Declared
	case source != b.source:
		b.source, b.filled = source, new(fillIn(*b.Declared, source))
	}
	return b.filled
}

// fillIn gives the members that a declaration leaves open the types that a source, which may be nil, has for them.
func fillIn(declared etl.Column, source *etl.Column) etl.Column {
	if source == nil {
		return declared
	}
	if declared.Kind == etl.KindNull {
		filled := *source
		filled.Name = declared.Name
		return filled
	}
	declared.Fields = slices.Clone(declared.Fields)
	for i, field := range declared.Fields {
		declared.Fields[i] = fillIn(field, statedMember(source, field.Name))
	}
	return declared
}

// Bind matches a shape's columns with the table's. It returns a schema that has
// them all, which is s itself if that does. s is nil for a table that has no schema yet.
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
	if bindings, err = next.name(shape, settings); err != nil {
		return nil, nil, err
	}
	for i := range bindings {
		b := &bindings[i]
		declared, err := declaration(settings.override(b.name, shape.Columns[i]))
		if err != nil {
			return nil, nil, err
		}
		if declared.Kind != etl.KindNull {
			b.Declared = &declared
		}
		if _, exists := next.Place(b.name); exists || !b.Repeat {
			if b.Column, err = next.bindColumn(b); err != nil {
				return nil, nil, err
			}
		}
	}
	return s.unlessChanged(next), bindings, nil
}

// name returns a binding with a name of its own for each of a shape's columns.
func (s *Schema) name(shape *etl.Shape, settings Settings) (bindings []Binding, _ error) {
	if len(shape.Columns) > maxColumns {
		return nil, fmt.Errorf("the row has %d columns, over the limit of %d", len(shape.Columns), maxColumns)
	}
	names := slices.Clone(s.Keys)
	for i := range settings.Automatic() {
		names = append(names, s.Columns[i].Name)
	}
	reserved := len(names)
	for _, c := range shape.Columns {
		names = append(names, legalName(c.Name))
	}
	for i, name := range distinct(names)[reserved:] {
		b, own := Binding{Column: -1, Nested: shape.Nested || settings.Nested, name: legalName(name)}, names[reserved+i]
		if name != own {
			clash := slices.IndexFunc(names[:reserved], func(r string) bool { return Fold(r) == Fold(own) })
			switch automatic := clash - len(s.Keys); {
			case clash < 0 || automatic == ModifiedColumn:
			case automatic > ModifiedColumn:
				return nil, fmt.Errorf("a history table has a column %q of its own. Rename the field %q in a script, "+
					"leave it out with Config.Exclude (--exclude), or write the table without history", names[clash], own)
			case automatic == IDColumn:
				b.Repeat, b.key = true, -1
			default:
				b.Repeat, b.key = true, clash
			}
		}
		bindings = append(bindings, b)
	}
	return bindings, nil
}

// legalName returns a name that passes [CheckName]. A long one is cut, and ends in a hash that tells it from others.
func legalName(name string) string {
	legal := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '_'
		}
		return r
	}, cmp.Or(name, "_"))
	if len(legal) <= maxNameBytes {
		return legal
	}
	hash := fmt.Sprintf("_%08x", crc32.ChecksumIEEE([]byte(Fold(name))))
	return strings.ToValidUTF8(legal[:maxNameBytes-len(hash)], "") + hash
}

// distinct returns names in which each that repeats an earlier one, ignoring case, has a suffix: _2, or the next that is free.
func distinct(names []string) []string {
	// A name's count is 0 until the loop below has come to it, and then its last suffix.
	counts := make(map[string]int, len(names))
	for _, name := range names {
		counts[Fold(name)] = 0
	}
	names = slices.Clone(names)
	for i, name := range names {
		folded := Fold(name)
		counts[folded]++
		for counts[folded] > 1 {
			names[i] = name + "_" + strconv.Itoa(counts[folded])
			if _, taken := counts[Fold(names[i])]; !taken {
				break
			}
			counts[folded]++
		}
	}
	return names
}

// bindColumn finds or adds a binding's column, and tells it the declaration.
func (s *Schema) bindColumn(b *Binding) (int32, error) {
	i, ok := s.Place(b.name)
	if !ok {
		i = len(s.Columns)
		if err := s.add(newColumn(b.name, emptySummary())); err != nil {
			return 0, err
		}
	}
	if b.Declared != nil {
		s.Columns[i] = s.Columns[i].withDeclaration(b.Declared)
	}
	return int32(i), nil
}

// AddRepeat adds the column for a Repeat whose value differs for the first time. s must not be in use yet.
func (s *Schema) AddRepeat(b *Binding) error {
	_, err := s.bindColumn(b)
	return err
}

// BindSource is Bind for a table without rows, whose shape has the source's types and no declarations.
func (s *Schema) BindSource(shape *etl.Shape, settings Settings) (*Schema, error) {
	untyped := *shape
	untyped.Columns = nil
	for _, c := range shape.Columns {
		untyped.Columns = append(untyped.Columns, etl.Column{Name: c.Name})
		if s == nil && c.Name == defaultID {
			settings = settings.yieldID()
		}
	}
	next, bindings, err := s.Bind(&untyped, settings)
	if err != nil {
		return nil, err
	}
	next = next.Clone()
	for i, b := range bindings {
		if b.Repeat || b.Declared != nil || next.Columns[b.Column].legacy {
			continue
		}
		c := &next.Columns[b.Column]
		*c = newColumn(c.Name, c.seen.withSourceType(&shape.Columns[i], b.Nested))
	}
	return s.unlessChanged(next), nil
}

// override returns the settings' declaration of a column if there is one, and else c.
func (s Settings) override(name string, c etl.Column) etl.Column {
	for _, declared := range s.Columns {
		if Fold(declared.Name) == Fold(name) && declared.Kind != etl.KindNull {
			return declared
		}
	}
	return c
}

// ForFirstRow returns the settings with which a row starts its table. If the row has its
// source's key in a field _id, as one from MongoDB has, that is what other tables refer
// to. So the field keeps the name, and the id column gets another.
func (s Settings) ForFirstRow(row *etl.Row, id string) Settings {
	i := slices.IndexFunc(row.Shape.Columns, func(c etl.Column) bool { return c.Name == defaultID })
	if i < 0 || i >= len(row.Values) || spellsID(row.Values[i], id) {
		return s
	}
	if v := row.Values[i]; v.SourceType() != nil || strings.HasSuffix(id, "/"+v.Written()) {
		return s.yieldID()
	}
	return s
}

func (s Settings) yieldID() Settings {
	if s.IDColumn == "" {
		s.IDColumn = yieldedID
	}
	return s
}

// Repeats reports whether the value of a Repeat says nothing that the id or the partition does not.
func (b *Binding) Repeats(v etl.Value, id string, keys []etl.Value) bool {
	switch {
	case v.IsNull():
		return true
	case b.key < 0:
		return spellsID(v, id)
	case v.Kind() == etl.KindTimestamp, IsFloat(v.Kind()) && math.IsNaN(v.Float()):
		// A folder's name has a timestamp only to the minute, and NaN as null.
		return false
	}
	return v.Equal(keys[b.key])
}

// spellsID reports whether a value is the id as a document may hold it: as text, a number or MongoDB's ObjectId.
func spellsID(v etl.Value, id string) bool {
	if v.Kind() == etl.KindJSON {
		return v.Text() == `{"$oid":"`+id+`"}`
	}
	return (v.Kind() == etl.KindString || v.Kind() == etl.KindInt64) && v.String() == id
}
