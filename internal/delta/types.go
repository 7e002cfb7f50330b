package delta

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
)

// fileOptions keeps data files to the types that Delta has. What has only been null counts as text.
func fileOptions() pqfile.Options {
	return pqfile.Options{Signed: true, JSONAsString: true, NullAs: etl.KindString}
}

// layoutOf leaves out the columns that have only been null, so that no file stands in the way when they get their type.
func layoutOf(columns []etl.Column) (*pqfile.Layout, error) {
	return fileOptions().Layout(slices.DeleteFunc(slices.Clone(columns), isUntyped))
}

// isUntyped reports whether a column has only been null.
func isUntyped(c etl.Column) bool { return c.Kind == etl.KindNull }

// dataType is a type in a table's schema. A primitive one has only a Name.
type dataType struct {
	Name         string    `json:"type"`
	Fields       fields    `json:"fields,omitempty"`
	Element      *dataType `json:"elementType,omitempty"`
	ContainsNull bool      `json:"containsNull,omitempty"`
	// stated is the type as the log has it. It keeps what only other programs write, such as maps and comments.
	stated json.RawMessage
}

const structType, arrayType = "struct", "array"

type field struct {
	Name     string          `json:"name"`
	Type     dataType        `json:"type"`
	Nullable bool            `json:"nullable"`
	Metadata json.RawMessage `json:"metadata"`
}

type fields []field

// nestedType is a dataType with the default JSON form.
type nestedType dataType

// MarshalJSON implements [json.Marshaler].
func (t dataType) MarshalJSON() ([]byte, error) {
	switch {
	case t.stated != nil:
		return t.stated, nil
	case t.Name == structType || t.Name == arrayType:
		return json.Marshal(nestedType(t))
	}
	return json.Marshal(t.Name)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (t *dataType) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &t.Name)
	}
	t.stated = bytes.Clone(data)
	return json.Unmarshal(data, (*nestedType)(t))
}

func newField(name string, t dataType) field { return field{name, t, true, json.RawMessage("{}")} }

func fieldOf(c etl.Column) field { return newField(c.Name, typeOf(c)) }

// typeOf returns a column's Delta type.
func typeOf(c etl.Column) dataType {
	c = fileOptions().Stored(c)
	switch c.Kind {
	case etl.KindList:
		return dataType{Name: arrayType, Element: new(typeOf(c.Fields[0])), ContainsNull: true}
	case etl.KindStruct:
		t := dataType{Name: structType}
		for _, member := range c.Fields {
			t.Fields = append(t.Fields, fieldOf(member))
		}
		return t
	default:
		return dataType{Name: primitiveName(c)}
	}
}

func primitiveName(c etl.Column) string {
	switch c.Kind {
	case etl.KindBool:
		return "boolean"
	case etl.KindInt8:
		return "byte"
	case etl.KindInt16:
		return "short"
	case etl.KindInt32:
		return "integer"
	case etl.KindInt64:
		return "long"
	case etl.KindFloat32:
		return "float"
	case etl.KindFloat64:
		return "double"
	case etl.KindDecimal:
		if c.Precision == 0 {
			return "decimal(38,18)"
		}
		return fmt.Sprintf("decimal(%d,%d)", c.Precision, c.Scale)
	case etl.KindLocalTimestamp:
		return "timestamp_ntz"
	case etl.KindTimestamp, etl.KindDate, etl.KindBinary:
		return c.Kind.String()
	default:
		return "string"
	}
}

func hasLocalTimestamp(c etl.Column) bool {
	return c.Kind == etl.KindLocalTimestamp || slices.ContainsFunc(c.Fields, hasLocalTimestamp)
}

// reads reports whether a table with this field can have files in which it was written
// as the other. That takes the same name and type, but the files may lack fields of
// structs. Not so inside a list, where deltalake fails on a missing field.
func (f field) reads(written field) bool { return f.Name == written.Name && f.Type.reads(written.Type) }

func (t dataType) reads(written dataType) bool {
	if t.Name != written.Name {
		return false
	}
	if t.Element != nil && written.Element != nil {
		return t.Element.reads(*written.Element) && written.Element.reads(*t.Element)
	}
	return !slices.ContainsFunc(written.Fields, func(w field) bool {
		f := t.Fields.find(w.Name)
		return f == nil || !f.reads(w)
	})
}

func (f field) equal(other field) bool { return f.reads(other) && other.reads(f) }
