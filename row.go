package etl

// Column describes one column of a table.
type Column struct {
	Name string
	// Kind declares the type. If it is KindNull, the values decide, and a string
	// in ISO 8601 date-time form counts as a timestamp.
	Kind Kind
	// Precision and Scale apply to KindDecimal. Both zero means decimal(38, 18).
	Precision, Scale int
}

// Shape is what rows written by one statement of a transform have in common.
// It never changes once a row uses it, so sinks key their plans on its address.
// Make each shape once and reuse it.
type Shape struct {
	// Table names a table, a queue or an index.
	Table   string
	Columns []Column
	// Keys names a table row's partition keys, outermost first, or an event's attributes.
	Keys []string
	// Event is set on rows written as events, like a script's loadToQueue(data, attributes).
	Event bool
}

// Row is one row or event. Values and Keys line up with the shape's Columns and Keys.
type Row struct {
	Shape  *Shape
	Keys   []Value
	Values []Value
}

// Get returns the value in the named column, or null if the row has no such column.
func (r Row) Get(column string) Value {
	for i, c := range r.Shape.Columns {
		if c.Name == column {
			return r.Values[i]
		}
	}
	return Value{}
}

// AppendJSON appends the row's columns as a JSON object.
func (r Row) AppendJSON(dst []byte) []byte {
	dst = append(dst, '{')
	for i, c := range r.Shape.Columns {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = r.Values[i].AppendJSON(append(String(c.Name).AppendJSON(dst), ':'))
	}
	return append(dst, '}')
}

// Field is a named value: a column, a partition key or an event attribute.
type Field struct {
	Name  string
	Value Value
}

// F returns a Field.
func F(name string, v Value) Field { return Field{name, v} }
