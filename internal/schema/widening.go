package schema

import (
	"github.com/etl/etl"
)

// Widening is a change of type, of a column or of something inside it.
type Widening struct {
	// Path is the column's name, followed by .field or [] for each step inside.
	Path     string
	From, To etl.Column
	// Respells says that values which are converted from the old type may differ from those
	// that come straight from their documents. A number has lost its spare digits, a
	// timestamp its offset, a struct the order of its keys, and a string whether it was one.
	Respells bool
}

// Widenings lists the changes from an earlier schema of the table. Either may be nil.
// A new column or field is none, and neither is the first type of one that was only null.
func (s *Schema) Widenings(earlier *Schema) (all []Widening) {
	if s == nil || earlier == nil || earlier == s {
		return nil
	}
	for _, c := range earlier.Columns {
		i, ok := s.Place(c.Name)
		if !ok || s.Columns[i].seen == c.seen {
			continue
		}
		for _, w := range appendChanges(nil, c.Name, c.Column, s.Columns[i].Column) {
			if isInteger(c.Kind) && !c.seen.marks.has(respelt) {
				w.Respells = false
			}
			if w.From.Kind != etl.KindNull {
				all = append(all, w)
			}
		}
	}
	return all
}

func appendChanges(all []Widening, path string, from, to etl.Column) []Widening {
	switch {
	case from.Kind != to.Kind || from.Precision != to.Precision || from.Scale != to.Scale:
		return append(all, Widening{path, from, to, respells(from.Kind, to.Kind)})
	case from.Kind == etl.KindList:
		return appendChanges(all, path+"[]", from.Fields[0], to.Fields[0])
	}
	for _, field := range from.Fields {
		if i := fieldNamed(to.Fields, field.Name); i >= 0 {
			all = appendChanges(all, path+"."+field.Name, field, to.Fields[i])
		}
	}
	return all
}

func respells(from, to etl.Kind) bool {
	switch from {
	case etl.KindBool, etl.KindDate, etl.KindBinary:
		return false
	case etl.KindFloat32, etl.KindFloat64:
		return true
	default:
		return to == etl.KindString || to == etl.KindJSON
	}
}

// Retyped reports whether files that have a column as written must be rewritten before a
// table can state its later type. New fields do not count, nor does the first type of
// a column that was only null, which such files leave out.
func Retyped(written, later etl.Column) bool {
	return written.Kind != etl.KindNull && appendChanges(nil, "", written, later) != nil
}
