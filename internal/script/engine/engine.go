// Package engine is goja as the rest of the script packages use it: calling in
// both directions, replacing built-in functions, and failing past a script's catch.
//
// All of it rests on goja's documented API, except for internals.go and notes.go.
package engine

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/dop251/goja"
)

// MaxFrames is how deeply a script's calls may nest.
const MaxFrames = 1000

// Func is a function as goja calls it, and as Go calls one of goja's. It throws by panicking.
type Func = func(goja.FunctionCall) goja.Value

// VM is a goja runtime. It serves one goroutine.
type VM struct {
	*goja.Runtime
	Boxes
}

// New returns a VM. If portable is set, or if goja fails the check in internals.go,
// it makes its values through goja's documented API alone, which is slower.
func New(portable bool) *VM {
	vm := &VM{Runtime: goja.New()}
	vm.SetMaxCallStackSize(MaxFrames)
	vm.Boxes = newBoxes(vm.Runtime, portable)
	return vm
}

// Function makes f callable by scripts.
func (vm *VM) Function(name string, f Func) *goja.Object {
	o := vm.ToValue(f).(*goja.Object)
	vm.Check(o.DefineDataProperty("name", vm.ToValue(name), goja.FLAG_FALSE, goja.FLAG_TRUE, goja.FLAG_FALSE))
	return o
}

// Define adds functions to owner, in the way that built-in methods are defined.
func (vm *VM) Define(owner *goja.Object, functions map[string]Func) {
	for name, f := range functions {
		vm.Check(owner.DefineDataProperty(name, vm.Function(name, f), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE))
	}
}

// Builtin returns the object at a path from the global object, such as "Array.prototype".
func (vm *VM) Builtin(path string) *goja.Object {
	o := vm.GlobalObject()
	for name := range strings.SplitSeq(path, ".") {
		o = o.Get(name).(*goja.Object)
	}
	return o
}

// A Wrapper returns the function that is to take the place of original.
type Wrapper func(original Func) Func

// Wrap replaces those of owner's methods that goja has. Spaces separate the
// names, and "@iterator" stands for Symbol.iterator.
func (vm *VM) Wrap(owner *goja.Object, names string, wrap Wrapper) {
	for name := range strings.FieldsSeq(names) {
		var symbol *goja.Symbol
		value := owner.Get(name)
		if wellKnown, ok := strings.CutPrefix(name, "@"); ok {
			symbol = vm.Builtin("Symbol").Get(wellKnown).(*goja.Symbol)
			value = owner.GetSymbol(symbol)
		}
		method, ok := value.(*goja.Object)
		if !ok {
			continue
		}
		wrapper := vm.Function(name, wrap(Callable(method)))
		vm.Check(wrapper.DefineDataProperty("length", method.Get("length"), goja.FLAG_FALSE, goja.FLAG_TRUE, goja.FLAG_FALSE))
		if symbol != nil {
			vm.Check(owner.SetSymbol(symbol, wrapper))
		} else {
			vm.Check(owner.Set(name, wrapper))
		}
	}
}

// Before returns a Wrapper that shows each call to check first.
func Before(check func(goja.FunctionCall)) Wrapper {
	return func(original Func) Func {
		return func(c goja.FunctionCall) goja.Value {
			check(c)
			return original(c)
		}
	}
}

// Failure is an error that ended a script, with the script's stack at that moment.
type Failure struct {
	Stack []goja.StackFrame
	// Thrown is what the script threw. If it is nil, Err says why the script was
	// aborted, and the VM must not run again: its stacks may be half unwound.
	Thrown goja.Value
	Err    error
}

// ErrRecursion means that a script's calls, or those that built-ins make for it, nest too deeply.
var ErrRecursion = errors.New("calls are nested too deeply: is there an endless recursion, or a value that contains itself?")

// Protect calls f, and returns nil if nothing is thrown or aborted in it.
func (vm *VM) Protect(f func()) (failure *Failure) {
	defer func() {
		switch x := recover().(type) {
		case nil:
		case *Failure:
			failure = x
		case *goja.StackOverflowError:
			failure = &Failure{Stack: x.Stack(), Err: ErrRecursion}
		default:
			failure = &Failure{Err: fmt.Errorf("the script engine failed: %v", x)}
		}
	}()
	if thrown := vm.Try(f); thrown != nil {
		return &Failure{Stack: thrown.Stack(), Thrown: thrown.Value()}
	}
	return nil
}

// Abort ends the script, past any catch and finally.
func (vm *VM) Abort(err error) { panic(&Failure{Stack: vm.CaptureCallStack(0, nil), Err: err}) }

// Check aborts if err is not nil.
func (vm *VM) Check(err error) {
	if err != nil {
		vm.Abort(err)
	}
}

// Throw raises a TypeError, which the script may catch.
func (vm *VM) Throw(format string, args ...any) {
	panic(vm.NewTypeError("%s", fmt.Sprintf(format, args...)))
}

// AsString converts v as a template does.
func (vm *VM) AsString(v goja.Value) goja.String {
	if o, ok := v.(*goja.Object); ok {
		v = o.ToString()
	}
	switch v := v.(type) {
	case goja.String:
		return v
	case *goja.Symbol:
		vm.Throw("Cannot convert a Symbol value to a string")
	}
	return vm.String(v.String()).(goja.String)
}

// Callable returns a function's entry point, or nil for any other value. Unlike
// goja.AssertFunction, it keeps the runtime's stack from one call to the next.
func Callable(v goja.Value) Func {
	if o, ok := v.(*goja.Object); ok && o.ExportType() == reflect.TypeFor[Func]() {
		f, _ := o.Export().(Func)
		return f
	}
	return nil
}

// Call calls f with this and args.
func Call(f Func, this goja.Value, args ...goja.Value) goja.Value {
	return f(goja.FunctionCall{This: this, Arguments: args})
}

// Absent reports whether v is null or undefined, for which goja also uses nil.
func Absent(v goja.Value) bool { return v == nil || goja.IsUndefined(v) || goja.IsNull(v) }

// OrUndefined returns undefined in place of nil.
func OrUndefined(v goja.Value) goja.Value {
	if v == nil {
		return goja.Undefined()
	}
	return v
}

// OfClass returns v if it is an object of that class, such as "Array" or "Date", and otherwise nil.
func OfClass(v goja.Value, class string) *goja.Object {
	if o, ok := v.(*goja.Object); ok && o.ClassName() == class {
		return o
	}
	return nil
}

// Count converts v to a whole number between 0 and the largest int32, which is beyond every limit.
func Count(v goja.Value) int {
	if v == nil {
		return 0
	}
	return int(min(max(v.ToInteger(), 0), math.MaxInt32))
}

// Length returns the length of a string, an array or an object that poses as one, and 0 for anything else.
func Length(v goja.Value) int {
	switch v := v.(type) {
	case *goja.Object:
		return Count(v.Get("length"))
	case goja.String:
		return v.Length()
	}
	return 0
}

// TypeName names the type of v in an error message.
func TypeName(v goja.Value) string {
	o, isObject := v.(*goja.Object)
	switch {
	case OfClass(v, "Array") != nil:
		return "an array"
	case OfClass(v, "Object") != nil:
		return "an object"
	case OfClass(v, "Number") != nil, goja.IsNumber(v), goja.IsBigInt(v):
		return "a number"
	case isObject:
		return "a " + o.ClassName()
	case Absent(v):
		return OrUndefined(v).String()
	case goja.IsString(v):
		return "a string"
	case v.ExportType() == reflect.TypeFor[bool]():
		return "a boolean"
	}
	return "a symbol"
}

// ReadOnly completes a goja.DynamicObject that has only a Get method.
type ReadOnly struct{}

// Set implements goja.DynamicObject.
func (ReadOnly) Set(string, goja.Value) bool { return false }

// Has implements goja.DynamicObject.
func (ReadOnly) Has(string) bool { return false }

// Delete implements goja.DynamicObject.
func (ReadOnly) Delete(string) bool { return false }

// Keys implements goja.DynamicObject.
func (ReadOnly) Keys() []string { return nil }
