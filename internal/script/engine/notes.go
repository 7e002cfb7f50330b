package engine

// A string, a number, a boolean or null has no identity in JavaScript, but in Go it has
// one: the interface value points to a box. goja copies that pointer whenever a script
// moves the value, through variables, calls, objects and arrays, and makes a new box
// for whatever it computes. So a value that is given a box of its own can be recognised
// when it comes back, and an equal value that was computed cannot be taken for it.
// Scripts see no difference, since Go compares interfaces by what their boxes hold.
//
// This rests on Go's layout of an interface, and not on which types goja uses.

import (
	"reflect"
	"unsafe"

	"github.com/dop251/goja"
)

// Notes attaches a T to primitive values. The zero Notes is ready to use.
type Notes[T any] struct {
	// slab has the boxes of the first values, each beside its note, so that an address gives the note.
	slab []noted[T]
	// others has the notes of the remaining values, by the address of their boxes.
	others map[unsafe.Pointer]*T
}

type noted[T any] struct {
	text string
	bits uint64
	note T
}

// Attach returns a value that equals v, and for which Find gives note.
func (n *Notes[T]) Attach(v goja.Value, note T) goja.Value {
	if n.slab == nil {
		n.slab = make([]noted[T], 0, slabSize)
	}
	var box *noted[T]
	crowded := n.Crowded()
	if crowded {
		box = new(noted[T])
	} else {
		n.slab = n.slab[:len(n.slab)+1]
		box = &n.slab[len(n.slab)-1]
	}
	box.note = note
	value, inBox := open(v), true
	switch t := reflect.TypeOf(v); {
	case t.Kind() == reflect.String:
		box.text = *(*string)(value.data)
		value.data = unsafe.Pointer(&box.text)
	case t.Kind() == reflect.Int64, t.Kind() == reflect.Float64:
		box.bits = *(*uint64)(value.data)
		value.data = unsafe.Pointer(&box.bits)
	case t.Kind() == reflect.Bool:
		*(*bool)(unsafe.Pointer(&box.bits)) = *(*bool)(value.data)
		value.data = unsafe.Pointer(&box.bits)
	case t.Size() == 0:
		value.data = unsafe.Pointer(&box.bits)
	default:
		inBox = false // It has memory of its own already.
	}
	if crowded || !inBox {
		if n.others == nil {
			n.others = map[unsafe.Pointer]*T{}
		}
		n.others[value.data] = &box.note
	}
	return value.value()
}

// Crowded reports whether each further note takes memory until Release.
func (n *Notes[T]) Crowded() bool { return n.slab != nil && len(n.slab) == cap(n.slab) }

// Find returns the note of v, or nil.
func (n *Notes[T]) Find(v goja.Value) *T {
	if len(n.slab) == 0 {
		return nil
	}
	return n.find(open(v).data)
}

func (n *Notes[T]) find(box unsafe.Pointer) *T {
	i := (uintptr(box) - uintptr(unsafe.Pointer(&n.slab[0]))) / unsafe.Sizeof(n.slab[0])
	if i < uintptr(len(n.slab)) {
		return &n.slab[i].note
	}
	if len(n.others) == 0 {
		return nil
	}
	return n.others[box]
}

// Release forgets all notes. If recycle is set, their values must not be used again.
func (n *Notes[T]) Release(recycle bool) {
	switch {
	case len(n.slab) == 0:
		return
	case recycle:
		clear(n.slab)
		n.slab = n.slab[:0]
	case cap(n.slab)-len(n.slab) < slabSize/4:
		n.slab = nil
	default:
		n.slab = n.slab[len(n.slab):]
	}
	if len(n.others) > slabSize {
		n.others = nil
	}
	clear(n.others)
}

// Detached returns an equal string in a new box. goja keeps a long or foreign text behind
// a pointer, which its functions return as it is if they change nothing. The result is not kept so.
func Detached(s goja.Value) goja.Value {
	text := s.(goja.String)
	return text.Substring(0, text.Length())
}
