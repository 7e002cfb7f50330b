package limit

import (
	"reflect"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

const (
	// maxNesting bounds built-ins that call each other, as toString does for nested
	// arrays. goja counts only the calls that scripts make.
	maxNesting = 5000
	// longSequence is the length from which an iterator pays as it goes, and not in advance.
	longSequence = 1 << 14
	// itemBytes is about what an item of an array takes.
	itemBytes = 24
)

// Guards wraps the built-in functions of one VM, so that they keep to a Budget.
type Guards struct {
	vm     *engine.VM
	budget *Budget
	// Regexps serves the helpers and rewritten calls that take a pattern.
	Regexps *Regexps
	// nesting counts the wrapped calls that have not returned.
	nesting int

	// relay stands in for the callback that callback describes.
	relay    [1]goja.Value
	callback callback
}

// A callback is a script's function whose results a built-in gathers.
type callback struct {
	fn engine.Func
	// joined means that the built-in joins the results as text, and characters is how much that is so far.
	joined     bool
	characters int
}

// Install wraps the built-in functions. It must come before any script runs.
func Install(vm *engine.VM, budget *Budget) *Guards {
	g := &Guards{vm: vm, budget: budget}
	g.relay[0] = vm.Function("", g.relayCall)
	(&arrayGuards{Guards: g}).install()
	stringGuards{g}.install()
	g.Regexps = newRegexps(g)
	g.guardIterators()
	g.guardObjects()
	g.guardFunctions()
	return g
}

// guard wraps methods of the built-in at path, so that before sees each call. before may be nil.
func (g *Guards) guard(path, names string, before func(goja.FunctionCall)) {
	g.vm.Wrap(g.builtin(path), names, func(original engine.Func) engine.Func {
		return func(c goja.FunctionCall) goja.Value {
			defer g.leave(g.enter())
			if before != nil {
				before(c)
			}
			result := original(c)
			g.paidFor(result)
			return result
		}
	})
}

// replace wraps methods of the built-in at path with f, which pays for them.
func (g *Guards) replace(path, names string, f func(c goja.FunctionCall, original engine.Func) goja.Value) {
	g.vm.Wrap(g.builtin(path), names, func(original engine.Func) engine.Func {
		return func(c goja.FunctionCall) goja.Value {
			defer g.leave(g.enter())
			return f(c, original)
		}
	})
}

// builtin also knows TypedArray, the common parent of Uint8Array and the rest, which is no global.
func (g *Guards) builtin(path string) *goja.Object {
	if path == "TypedArray.prototype" {
		return g.vm.Builtin("Uint8Array.prototype").Prototype()
	}
	return g.vm.Builtin(path)
}

// enter notes a nested call, and returns what leave needs.
func (g *Guards) enter() int {
	if g.nesting >= maxNesting {
		g.vm.Abort(engine.ErrRecursion)
	}
	g.nesting++
	return g.nesting - 1
}

func (g *Guards) leave(nesting int) { g.nesting = nesting }

// paidFor pays for a result that is a new string.
func (g *Guards) paidFor(result goja.Value) {
	if s, ok := result.(goja.String); ok {
		length := s.Length()
		g.budget.Spend(length, WorkPerCharacter)
		g.budget.checkString(int64(length))
	}
}

// relayed calls original with g.relay in place of the callback in c.Arguments[at].
// Built-ins such as map keep the results where measuring cannot see them.
func (g *Guards) relayed(original engine.Func, c goja.FunctionCall, at int, with callback) goja.Value {
	outer, held := g.callback, len(g.budget.held)
	defer func() {
		clear(g.budget.held[held:])
		g.callback, g.budget.held = outer, g.budget.held[:held]
	}()
	g.callback = with
	if len(c.Arguments) == 1 && at == 0 {
		c.Arguments = g.relay[:] // the usual call allocates nothing
	} else {
		c.Arguments = []goja.Value{c.Argument(0), c.Argument(1), c.Argument(2)}
		c.Arguments[at] = g.relay[0]
	}
	return original(c)
}

func (g *Guards) relayCall(c goja.FunctionCall) goja.Value {
	result := engine.OrUndefined(g.callback.fn(c))
	if g.callback.joined {
		text := g.vm.AsString(result)
		g.budget.Append(&g.callback.characters, text.Length())
		return text
	}
	if _, isNumber := g.vm.Float(result); !isNumber {
		g.budget.Hold(result)
	}
	return result
}

// guardIterators covers for-of, spread, destructuring and every built-in that takes an iterable.
func (g *Guards) guardIterators() {
	mapIterator := engine.Callable(g.vm.Builtin("Iterator.prototype").Get("map"))
	pay := g.vm.Function("", func(c goja.FunctionCall) goja.Value {
		g.budget.Spend(1, WorkPerStep/2)
		return c.Argument(0)
	})
	paying := func(length func(goja.FunctionCall) int) func(goja.FunctionCall, engine.Func) goja.Value {
		return func(c goja.FunctionCall, original engine.Func) goja.Value {
			count := length(c)
			if count >= longSequence {
				return engine.Call(mapIterator, original(c), pay)
			}
			g.budget.Spend(count, WorkPerItem)
			return original(c)
		}
	}
	const iterators = "@iterator entries keys values"
	for _, path := range []string{"Array.prototype", "TypedArray.prototype", "String.prototype"} {
		g.replace(path, iterators, paying(func(c goja.FunctionCall) int { return engine.Length(c.This) }))
	}
	g.replace("RegExp.prototype", "@matchAll", paying(func(c goja.FunctionCall) int { return engine.Length(c.Argument(0)) }))
	for _, path := range []string{"Map.prototype", "Set.prototype"} {
		g.replace(path, iterators, paying(func(c goja.FunctionCall) int { return size(c.This) }))
		g.guard(path, "forEach difference intersection symmetricDifference union", func(c goja.FunctionCall) {
			g.budget.Spend(size(c.This)+size(c.Argument(0)), WorkPerItem)
		})
		g.vm.Wrap(g.builtin(path), "add set", engine.Before(func(c goja.FunctionCall) {
			g.budget.filling = c.This
			g.budget.Spend(1, WorkPerProperty)
		}))
	}
	// These gather all that an iterator gives, so Array.from does it for them, in sight of the budget.
	array := g.vm.Builtin("Array")
	from := engine.Callable(array.Get("from"))
	for _, path := range []string{"Object", "Map"} {
		g.replace(path, "fromEntries groupBy", func(c goja.FunctionCall, original engine.Func) goja.Value {
			items := c.Argument(0)
			o := engine.OfClass(items, "Array")
			if o == nil && isIterable(items) {
				items = engine.Call(from, array, items)
			}
			g.budget.Reserve(engine.Length(items), propertyBytes/2)
			return engine.Call(original, c.This, items, c.Argument(1))
		})
	}
	g.replace("Iterator.prototype", "toArray", func(c goja.FunctionCall, _ engine.Func) goja.Value {
		return engine.Call(from, array, c.This)
	})
}

func isIterable(v goja.Value) bool {
	o, ok := v.(*goja.Object)
	return goja.IsString(v) || ok && !engine.Absent(o.GetSymbol(goja.SymIterator))
}

// size returns that of a Map or Set.
func size(v goja.Value) int {
	if o, ok := v.(*goja.Object); ok {
		return engine.Count(o.Get("size"))
	}
	return 0
}

func (g *Guards) guardObjects() {
	listing := func(c goja.FunctionCall, original engine.Func) goja.Value {
		o := engine.OfClass(c.Argument(0), "Object")
		if o == nil || o.ExportType().Kind() == reflect.Slice {
			g.budget.Enumerate(c.Argument(0)) // an array or a string, whose items take less memory than their names will
		}
		result := original(c)
		g.budget.Spend(engine.Length(result), WorkPerProperty)
		return result
	}
	g.replace("Object", "keys values entries getOwnPropertyNames", listing)
	g.replace("Reflect", "ownKeys", listing)
	g.guard("Object", "assign getOwnPropertyDescriptors", func(c goja.FunctionCall) {
		for i, source := range c.Arguments {
			if i > 0 || len(c.Arguments) == 1 {
				g.budget.Enumerate(source)
			}
		}
	})
	// An error that is its own message, or an object whose toString is toLocaleString, recurses without end.
	g.guard("Error.prototype", "toString", nil)
	g.guard("Object.prototype", "toLocaleString", nil)
	g.guard("ArrayBuffer.prototype", "slice transfer transferToFixedLength", func(c goja.FunctionCall) {
		bytes := max(engine.Count(c.This.ToObject(g.vm.Runtime).Get("byteLength")), engine.Count(c.Argument(0)))
		g.allocate(bytes, 1)
	})
	g.guard("BigInt", "asIntN asUintN", func(c goja.FunctionCall) { g.budget.checkBigInt(c.Argument(0).ToFloat()) })
	g.guard("BigInt.prototype", "toString toLocaleString", func(c goja.FunctionCall) { g.budget.Result(c.This) })
}

func (g *Guards) guardFunctions() {
	argumentsAt := func(i int) func(goja.FunctionCall) {
		return func(c goja.FunctionCall) { g.copyItems(engine.Length(c.Argument(i))) }
	}
	g.guard("Function.prototype", "apply", argumentsAt(1))
	g.guard("Reflect", "construct", argumentsAt(1))
	g.guard("Reflect", "apply", argumentsAt(2))
	// Each of these wraps a function or an iterator in another, and a long chain would overflow Go's stack.
	chain := func(goja.FunctionCall) { g.budget.Spend(1, 8*WorkPerStep) }
	g.guard("Function.prototype", "bind", chain)
	g.guard("Iterator.prototype", "map filter take drop flatMap", chain)
}

// copyItems pays for a new array of count items.
func (g *Guards) copyItems(count int) {
	g.budget.Spend(count, WorkPerItem)
	g.budget.Reserve(count, itemBytes)
}

// allocate pays for a typed array or buffer of count items, each width bytes wide.
func (g *Guards) allocate(count, width int) {
	g.budget.Reserve(count, width)
	g.budget.Spend(count/8, width)
}

// Construct pays for a call of a typed array's constructor, of ArrayBuffer or of
// BigInt, which the prelude wraps. It takes the constructor and its first argument.
func (g *Guards) Construct(c goja.FunctionCall) goja.Value {
	constructor, first := c.Argument(0).(*goja.Object), c.Argument(1)
	if !strings.Contains(constructor.Get("name").String(), "Array") {
		const bitsPerDigit = 3.3
		g.budget.checkBigInt(bitsPerDigit * float64(engine.Length(first)))
		return nil
	}
	count := engine.Length(first)
	if _, isObject := first.(*goja.Object); !isObject {
		count = engine.Count(first)
	}
	g.allocate(count, max(1, engine.Count(constructor.Get("BYTES_PER_ELEMENT"))))
	return nil
}
