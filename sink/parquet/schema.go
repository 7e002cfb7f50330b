package parquet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/etl/etl"
)

const (
	// metaFolder holds the bookkeeping in a destination. No table may have this name.
	metaFolder = "_etl"

	maxColumns   = 4096
	maxNameBytes = 200
)

// fold maps names that some reader or file system would confuse to the same string.
func fold(name string) string { return strings.ToLower(name) }

// column is a column as it is stored. Its Kind is never KindJSON.
type column struct {
	etl.Column
	// Wide says that an int64 column has held a value that float64 would change.
	Wide bool
}

type storedColumn struct {
	Name, Type       string
	Precision, Scale int  `json:",omitempty"`
	Wide             bool `json:",omitempty"`
}

func (c column) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedColumn{c.Name, c.Kind.String(), c.Precision, c.Scale, c.Wide})
}

func (c *column) UnmarshalJSON(data []byte) error {
	var s storedColumn
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	for kind := range etl.KindJSON {
		if kind.String() == s.Type {
			*c = column{etl.Column{Name: s.Name, Kind: kind, Precision: s.Precision, Scale: s.Scale}, s.Wide}
			return nil
		}
	}
	return fmt.Errorf("column %q has the unknown type %q", s.Name, s.Type)
}

func (c column) typeName() string {
	if c.Kind == etl.KindDecimal {
		return fmt.Sprintf("decimal(%d, %d)", c.Precision, c.Scale)
	}
	return c.Kind.String()
}

// schema is a table's name, partition keys and columns. A change makes a new
// schema, in which the old columns keep their places.
type schema struct {
	Name    string
	Keys    []string
	Columns []column

	places map[string]int // by folded name, made on demand
}

// The places of the automatic columns. Only history tables have the last two.
const (
	idColumn = iota
	modifiedColumn
	versionColumn
	deletedColumn
)

func automaticColumns(t Table, history bool) []column {
	columns := []column{
		{Column: etl.Column{Name: cmp.Or(t.IDColumn, "_id"), Kind: etl.KindString}},
		{Column: etl.Column{Name: "_lastModifiedTime", Kind: etl.KindInt64}},
		{Column: etl.Column{Name: "_version", Kind: etl.KindInt64}},
		{Column: etl.Column{Name: "_deleted", Kind: etl.KindBool}},
	}
	if !history {
		return columns[:versionColumn]
	}
	return columns
}

func newSchema(name string, keys []string, t Table, history bool) (*schema, error) {
	if err := checkTableName(name); err != nil {
		return nil, err
	}
	s := &schema{Name: strings.Clone(name)}
	for i, key := range keys {
		if slices.ContainsFunc(keys[:i], func(k string) bool { return fold(k) == fold(key) }) {
			return nil, fmt.Errorf("the partition key %q appears twice, ignoring case", key)
		}
		s.Keys = append(s.Keys, strings.Clone(key))
	}
	columns := automaticColumns(t, history)
	for _, c := range t.Columns {
		declared, err := declaration(c)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column{Column: declared})
	}
	for _, c := range columns {
		if err := s.add(c); err != nil {
			return nil, err
		}
	}
	return s, nil
}

var deviceName = regexp.MustCompile(`(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)`)

// checkTableName admits the names that are a plain folder's on every system, and to every reader.
func checkTableName(name string) error {
	const special = `"*/:<=>?\|`
	switch {
	case !isName(name):
		return fmt.Errorf("%.40q cannot name a table: it must be 1 to %d bytes of UTF-8 without control characters", name, maxNameBytes)
	case strings.ContainsAny(name, special) || strings.Trim(name, ". ") != name:
		return fmt.Errorf("%q cannot name a table: it must not start or end with a dot or space, or hold any of %s", name, special)
	case fold(name) == metaFolder || strings.HasSuffix(fold(name), ".parquet") || deviceName.MatchString(name):
		return fmt.Errorf("%q cannot name a table: the name is reserved", name)
	}
	return nil
}

func isName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// declaration checks a column that a user described, and fills in its defaults.
func declaration(c etl.Column) (etl.Column, error) {
	switch {
	case c.Kind > etl.KindJSON:
		return c, fmt.Errorf("column %q has the unknown type %s", c.Name, c.Kind)
	case c.Kind == etl.KindJSON:
		return etl.Column{Name: c.Name, Kind: etl.KindString}, nil
	case c.Kind != etl.KindDecimal:
		return etl.Column{Name: c.Name, Kind: c.Kind}, nil
	case c.Precision == 0 && c.Scale == 0:
		c.Precision, c.Scale = maxPrecision, defaultScale
	case c.Precision < 1 || c.Precision > maxPrecision || c.Scale < 0 || c.Scale > c.Precision:
		return c, fmt.Errorf("column %q: decimal(%d, %d) needs a precision of 1 to %d and a scale within it", c.Name, c.Precision, c.Scale, maxPrecision)
	}
	return c, nil
}

// place finds a column, ignoring case.
func (s *schema) place(name string) (int, bool) {
	if s.places == nil {
		s.places = make(map[string]int, len(s.Columns))
		for i, c := range s.Columns {
			s.places[fold(c.Name)] = i
		}
	}
	i, ok := s.places[fold(name)]
	return i, ok
}

// clone returns a schema that may be changed until it is put to use.
func (s *schema) clone() *schema {
	return &schema{Name: s.Name, Keys: s.Keys, Columns: slices.Clone(s.Columns), places: maps.Clone(s.places)}
}

func (s *schema) add(c column) error {
	if !isName(c.Name) {
		return fmt.Errorf("%.40q cannot name a column: it must be 1 to %d bytes of UTF-8 without control characters", c.Name, maxNameBytes)
	}
	if i, ok := s.place(c.Name); ok {
		return fmt.Errorf("column %q clashes with column %q; readers ignore case", c.Name, s.Columns[i].Name)
	}
	for _, key := range s.Keys {
		if fold(key) == fold(c.Name) {
			return fmt.Errorf("column %q clashes with the partition key %q; readers ignore case", c.Name, key)
		}
	}
	if len(s.Columns) == maxColumns {
		return fmt.Errorf("column %q is one more than the limit of %d", c.Name, maxColumns)
	}
	c.Name = strings.Clone(c.Name)
	s.places[fold(c.Name)] = len(s.Columns)
	s.Columns = append(s.Columns, c)
	return nil
}

// shape returns the columns that files have. Delta has no type for a column that has only been null.
func (s *schema) shape(delta bool) etl.Shape {
	shape := etl.Shape{Table: s.Name, Keys: s.Keys}
	for _, c := range s.Columns {
		if !delta || c.Kind != etl.KindNull {
			shape.Columns = append(shape.Columns, c.Column)
		}
	}
	return shape
}

// merge returns a schema that holds the values of both, which is s itself if that does.
func (s *schema) merge(other *schema) (*schema, error) {
	switch {
	case s == nil:
		return other.clone(), nil
	case s.Name != other.Name:
		return nil, fmt.Errorf("its name is also spelt %q", other.Name)
	case !slices.Equal(s.Keys, other.Keys):
		return nil, fmt.Errorf("its partition keys are both %q and %q", s.Keys, other.Keys)
	case s.Columns[idColumn] != other.Columns[idColumn]:
		return nil, fmt.Errorf("its id column is both %q and %q", s.Columns[idColumn].Name, other.Columns[idColumn].Name)
	}
	merged := s.clone()
	for _, c := range other.Columns {
		var err error
		if i, ok := merged.place(c.Name); ok && merged.Columns[i].Name == c.Name {
			merged.Columns[i], err = merged.Columns[i].merge(c)
		} else {
			err = merged.add(c)
		}
		if err != nil {
			return nil, err
		}
	}
	if slices.Equal(merged.Columns, s.Columns) {
		return s, nil
	}
	return merged, nil
}

// covers reports whether s already says all that other does.
func (s *schema) covers(other *schema) bool {
	merged, err := s.merge(other)
	return err == nil && merged == s
}

func (c column) merge(other column) (column, error) {
	switch {
	case c.Column == other.Column:
		return column{c.Column, c.Wide || other.Wide}, nil
	case c.canBecome(other.Kind):
		return other, nil
	case other.canBecome(c.Kind):
		return c, nil
	}
	return c, fmt.Errorf("column %q is both %s and %s", c.Name, c.typeName(), other.typeName())
}

// canBecome reports whether the column may change to another kind, with its stored values unchanged.
func (c column) canBecome(kind etl.Kind) bool {
	return c.Kind == etl.KindNull || c.Kind == etl.KindInt64 && kind == etl.KindFloat64 && !c.Wide
}
