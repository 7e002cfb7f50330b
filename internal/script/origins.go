package script

// A field that a script copies unchanged must reach its row as the cell that the
// document holds, with the source's type and a number's own digits. An object or array
// is a view, which knows its node. Any other value gets a note with its cell when it
// is read (see [engine.Notes]), and the note is looked for when a row is written.
// A value that has nothing to remember gets no note, so most untyped documents have none.

import (
	"reflect"
	"unsafe"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/script/engine"
	"github.com/etl/etl/internal/tape"
)

// An origin is what is known of a value that was read from data.
type origin struct {
	cell etl.Value
	// isTypeField means that the data has the value under the name Type, so it declares nothing.
	isTypeField bool
}

// origins keeps those of the current run.
type origins struct {
	engine.Notes[origin]
	// enabled is false in an index, whose entries have no types.
	enabled bool
	// declares means that the script may write {Value, Type}.
	declares bool
	// typed means that the run has opened a document with a schema.
	typed bool
	// byText has the values that were read once the notes were crowded, by the address of their
	// JSON. With it, a loop that reads the same fields again and again takes no more memory.
	byText map[*byte]goja.Value
}

func (o *origins) release(recycle bool) {
	o.Release(recycle)
	o.typed, o.byText = false, nil
}

// wanted reports whether the value of a node needs a note.
func (o *origins) wanted(n tape.Node) bool {
	return o.enabled && (n.InTypedContainer() || n.Respelled() || o.isTypeField(n))
}

func (o *origins) isTypeField(n tape.Node) bool {
	return o.declares && n.Kind() == tape.String && n.Key() == typeField
}

// computing wraps String or toString. They return a string as it is, and the result must not pass for a copy.
func (o *origins) computing(convert engine.Func) engine.Func {
	return func(c goja.FunctionCall) goja.Value {
		text := convert(c)
		if o.Find(text) != nil {
			return engine.Detached(text)
		}
		return text
	}
}

// scalar returns the value of a node that is no object or array, with its origin.
func (s *views) scalar(n tape.Node) goja.Value {
	// The commonest case saves itself two calls.
	if n.Kind() == tape.String && !n.InTypedContainer() && !s.origins.declares {
		return s.vm.String(n.Text())
	}
	switch {
	case !s.origins.wanted(n):
		return s.bareScalar(n)
	case s.origins.Crowded():
		return s.sharedScalar(n)
	default:
		return s.notedScalar(n)
	}
}

// sharedScalar is notedScalar, with one note for all reads of a node.
func (s *views) sharedScalar(n tape.Node) goja.Value {
	address := unsafe.StringData(n.Raw())
	v := s.origins.byText[address]
	if v == nil {
		if s.origins.byText == nil {
			s.origins.byText = map[*byte]goja.Value{}
		}
		s.budget.Grant(2 * grantPerItem)
		v = s.notedScalar(n)
		s.origins.byText[address] = v
	}
	return v
}

func (s *views) notedScalar(n tape.Node) goja.Value {
	cell := nodeCell(n)
	if n.Lossy() {
		return s.long.number(n, cell.SourceType())
	}
	return s.note(s.bareScalar(n), origin{cell, s.origins.isTypeField(n)})
}

// note returns v with its origin.
func (s *views) note(v goja.Value, from origin) goja.Value {
	if reflect.TypeOf(v).Kind() == reflect.Pointer {
		// Detaching foreign text means converting it. That is spared where the source's
		// type is text, which is what the values would decide for it anyway.
		source := from.cell.SourceType()
		isText := source == nil || source.Kind == etl.KindString
		if !isText || engine.IsASCII(from.cell.Text()) {
			v = engine.Detached(v)
		}
	}
	return s.origins.Attach(v, from)
}

// parsedScalar is scalar for the result of JSON.parse, which is data but has no source.
func (s *views) parsedScalar(n tape.Node) goja.Value {
	v := s.bareScalar(n)
	if s.origins.enabled && s.origins.isTypeField(n) {
		return s.note(v, origin{nodeCell(n), true})
	}
	return v
}
