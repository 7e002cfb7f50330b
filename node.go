package etl

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

// Node is a read-only view of one JSON value in a document. Reading a field
// that is absent gives the zero Node, and reading that gives zero values, so
// doc.Get("ShipTo").Get("City").Text() never fails.
type Node tape.Node

// Exists reports whether the value is present, even as null.
func (n Node) Exists() bool { return tape.Node(n).Kind() != tape.Missing }

// IsNull reports whether the value is null or absent.
func (n Node) IsNull() bool { return tape.Node(n).Kind() <= tape.Null }

// Get returns a field of an object.
func (n Node) Get(name string) Node { return Node(tape.Node(n).Get(name)) }

// Len returns the number of items in an array or fields in an object.
func (n Node) Len() int { return tape.Node(n).Len() }

// Items yields the items of an array.
func (n Node) Items() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		if tape.Node(n).Kind() != tape.Array {
			return
		}
		c := tape.Node(n).Children()
		for c.Next() {
			if !yield(Node(c.Node)) {
				return
			}
		}
	}
}

// Fields yields the fields of an object, in the document's order.
func (n Node) Fields() iter.Seq2[string, Node] {
	return func(yield func(string, Node) bool) {
		if tape.Node(n).Kind() != tape.Object {
			return
		}
		c := tape.Node(n).Children()
		for c.Next() {
			if !yield(c.Key(), Node(c.Node)) {
				return
			}
		}
	}
}

// Text returns a string's content, and "" for anything else.
func (n Node) Text() string { return tape.Node(n).Text() }

// Bool reports whether the value is true.
func (n Node) Bool() bool { return tape.Node(n).Kind() == tape.True }

// Float returns the float64 nearest to a number, and 0 for anything else.
func (n Node) Float() float64 { return tape.Node(n).Float() }

// Int returns a whole number that fits an int64.
func (n Node) Int() (v int64, ok bool) { return tape.Node(n).Int() }

// Time returns an ISO 8601 date-time string in UTC. One without a zone is UTC already.
func (n Node) Time() (t time.Time, ok bool) { return isotime.Parse(n.Text()) }

// Raw returns the value's JSON text as it was written, and "" if it is absent.
func (n Node) Raw() string { return tape.Node(n).Raw() }

// MarshalJSON implements json.Marshaler. An absent value is null.
func (n Node) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(n.Raw(), "null")), nil }

// Value returns the node as a cell, losing nothing: a whole number is an int64,
// a number that fits neither int64 nor float64 is a decimal, and an object or
// array is JSON text. A float64 that was printed with spare digits, such as
// 0.10000000000000001, keeps them when it becomes text or a decimal.
func (n Node) Value() Value {
	t := tape.Node(n)
	switch t.Kind() {
	case tape.String:
		return String(t.Text())
	case tape.Number:
		if i, ok := t.Int(); ok {
			return Int(i)
		}
		if !t.Lossy() {
			return Float(t.Float())
		}
		if t.Long() || len(t.Raw()) > math.MaxUint8 {
			return Decimal(t.Raw())
		}
		return spelledFloat(t.Float(), t.Raw())
	case tape.True, tape.False:
		return Bool(n.Bool())
	case tape.Array, tape.Object:
		return JSON(string(t.AppendCompact(make([]byte, 0, len(t.Raw())))))
	default:
		return Value{}
	}
}
