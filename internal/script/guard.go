package script

import (
	"reflect"

	"github.com/dop251/goja"
)

// guards undoes a script's changes to built-in objects. Every write, in the
// script's code or in a built-in function, first shows its target to guard.
// Freezing the built-ins would be simpler, but would break scripts that add a
// method to String.prototype or give an error a name.
type guards struct {
	// builtins maps each object that outlasts a run to its restorer, once it has one.
	builtins map[*goja.Object]native
	touched  map[write]native

	// These come from the prelude.
	listBuiltins, snapshot, primitive native
}

// A write is a change to a property of a built-in, or with no key to any part of it.
type write struct {
	target *goja.Object
	key    string
}

func (r *realm) guard(v goja.Value) { r.guardKey(v, goja.Undefined()) }

func (r *realm) guardKey(v, key goja.Value) {
	o, ok := v.(*goja.Object)
	if !ok || o.ExportType() == reflect.TypeFor[*object]() {
		return
	}
	if o.ClassName() == "Date" {
		r.datePool = pool[date]{} // it may be a pooled one
	}
	if r.builtins == nil {
		// Listing makes goja build every built-in, so it waits for the first write.
		r.builtins, r.touched = map[*goja.Object]native{}, map[write]native{}
		list := invoke(r.listBuiltins, goja.Undefined()).(*goja.Object)
		for i := range list.Get("length").ToInteger() {
			r.builtins[list.GetIdx(i).(*goja.Object)] = nil
		}
	}
	restore, builtin := r.builtins[o]
	if !builtin {
		return
	}
	if restore == nil {
		restore = r.callable(invoke(r.snapshot, goja.Undefined(), o))
		r.builtins[o] = restore
	}
	name, _ := r.text(key)
	r.touched[write{o, name}] = restore
}

// reparent runs before v gets a new prototype. goja does not check pooled objects for
// cycles, which would overflow Go's stack, and they must not keep the prototype.
func (r *realm) reparent(v, prototype goja.Value) {
	r.guard(v)
	o, _ := v.(*goja.Object)
	for p, _ := prototype.(*goja.Object); p != nil; p = p.Prototype() {
		if p == o {
			r.throw("an object cannot be its own prototype")
		}
	}
	r.objectPool, r.arrayPool = pool[object]{}, pool[array]{}
}

func (r *realm) guardArgument(c goja.FunctionCall) goja.Value {
	r.guardKey(c.Arguments[0], c.Argument(1))
	return c.Arguments[0]
}

func (r *realm) restoreBuiltins() {
	if len(r.touched) == 0 || r.spoilt {
		return
	}
	for w, restore := range r.touched {
		restored := false
		err := r.protect(func() { restored = invoke(restore, goja.Undefined(), r.string(w.key)).ToBoolean() })
		r.spoilt = r.spoilt || err != nil || !restored
	}
	clear(r.touched)
}

// before makes the named methods of owner call check first.
func (r *realm) before(owner *goja.Object, check func(goja.FunctionCall), names ...string) {
	for _, name := range names {
		r.around(owner, name, func(c goja.FunctionCall, original native) goja.Value {
			check(c)
			return original(c)
		})
	}
}

// around replaces a method of owner, if goja has it.
func (r *realm) around(owner *goja.Object, name string, f func(c goja.FunctionCall, original native) goja.Value) {
	method, ok := owner.Get(name).(*goja.Object)
	if !ok {
		return
	}
	original := r.callable(method)
	wrapper := r.function(name, func(c goja.FunctionCall) goja.Value { return f(c, original) }).(*goja.Object)
	r.check(wrapper.DefineDataProperty("length", method.Get("length"), goja.FLAG_FALSE, goja.FLAG_TRUE, goja.FLAG_FALSE))
	r.check(owner.Set(name, wrapper))
}

func (r *realm) builtin(path ...string) *goja.Object {
	o := r.rt.GlobalObject()
	for _, name := range path {
		o = o.Get(name).(*goja.Object)
	}
	return o
}

// guardBuiltins covers the built-in functions that write to an object, and
// those whose work depends on a number more than on the size of their input.
func (r *realm) guardBuiltins() {
	this := func(c goja.FunctionCall) { r.guard(c.This) }
	first := func(c goja.FunctionCall) { r.guard(c.Argument(0)) }
	r.before(r.builtin("Object"), first, "assign", "defineProperty", "defineProperties", "freeze", "seal", "preventExtensions")
	r.before(r.builtin("Reflect"), first, "set", "defineProperty", "deleteProperty", "preventExtensions")
	r.before(r.builtin("Reflect"), func(c goja.FunctionCall) { r.guard(c.Argument(3)) }, "set")
	r.before(r.builtin("Error"), first, "captureStackTrace")
	r.before(r.objectPrototype, this, "__defineGetter__", "__defineSetter__")
	r.before(r.arrayPrototype, this, "push", "pop", "shift", "unshift", "splice", "sort", "reverse", "fill", "copyWithin")

	reparent := func(c goja.FunctionCall) { r.reparent(c.Argument(0), c.Argument(1)) }
	r.before(r.builtin("Object"), reparent, "setPrototypeOf")
	r.before(r.builtin("Reflect"), reparent, "setPrototypeOf")
	setProto := r.callable(invoke(r.callable(r.objectPrototype.Get("__lookupSetter__")), r.objectPrototype, r.string("__proto__")))
	r.check(r.objectPrototype.DefineAccessorProperty("__proto__", nil, r.function("__proto__", func(c goja.FunctionCall) goja.Value {
		r.reparent(c.This, c.Argument(0))
		return setProto(c)
	}), goja.FLAG_TRUE, goja.FLAG_FALSE))

	r.before(r.builtin("Array"), func(c goja.FunctionCall) {
		if o, ok := c.Argument(0).(*goja.Object); ok && o.ClassName() == "Object" {
			invoke(r.spendArgument, nil, orUndefined(o.Get("length")))
		}
	}, "from")
	// A step takes about as long as writing this many characters.
	const charactersPerStep = 16
	text := r.builtin("String", "prototype")
	r.before(text, func(c goja.FunctionCall) { r.spendOn(c.Argument(0).ToFloat() / charactersPerStep) }, "padStart", "padEnd")
	r.before(text, func(c goja.FunctionCall) {
		if s, ok := c.This.(goja.String); ok {
			r.spendOn(float64(s.Length()) * c.Argument(0).ToFloat() / charactersPerStep)
		}
	}, "repeat")
}

func orUndefined(v goja.Value) goja.Value {
	if v == nil {
		return goja.Undefined()
	}
	return v
}
