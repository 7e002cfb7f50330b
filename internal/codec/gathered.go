package codec

// A transform may build an object or array from fields that it copies. The source types of
// those are gathered into a column of KindNull with Fields: the values decide its shape, and
// the Fields say what is known of its members. An array has one without a name, for all items.

import (
	"slices"

	"github.com/etl/etl"
)

// SameType reports whether a and b differ at most in their names.
func SameType(a, b etl.Column) bool {
	b.Name = a.Name
	return a.Equal(b)
}

// CommonType returns what the types of two items of an array agree on, under the name of a.
func CommonType(a, b etl.Column) etl.Column {
	// With more fields than this, the names are data, and comparing them all would be slow.
	const maxFields = 512
	hasMembers := func(c etl.Column) bool { return c.Fields != nil && c.Kind != etl.KindList }
	switch {
	case SameType(a, b):
		return a
	case a.Kind == b.Kind && a.Fields == nil && b.Fields == nil:
		return etl.Column{Name: a.Name, Kind: a.Kind} // such as decimals of two sizes
	case !hasMembers(a) || !hasMembers(b) || len(a.Fields)+len(b.Fields) > maxFields:
		return etl.Column{Name: a.Name}
	}
	fields := slices.Clone(a.Fields)
	for _, field := range b.Fields {
		i := slices.IndexFunc(fields, func(f etl.Column) bool { return f.Name == field.Name })
		if i < 0 {
			fields = append(fields, field)
		} else {
			fields[i] = CommonType(fields[i], field)
		}
	}
	return etl.Column{Name: a.Name, Fields: fields}
}

// HasSourceType reports whether any part of a gathered type comes from the source.
func HasSourceType(c etl.Column) bool {
	return c.Kind != etl.KindNull || slices.ContainsFunc(c.Fields, HasSourceType)
}
