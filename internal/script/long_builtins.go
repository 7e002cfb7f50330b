package script

import (
	"math/big"
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

// installLongNumbers teaches the built-in functions about long numbers.
func installLongNumbers(l *longNumbers) {
	vm := l.vm
	wrap := func(path, names string, f func(c goja.FunctionCall, original engine.Func) goja.Value) {
		vm.Wrap(vm.Builtin(path), names, func(original engine.Func) engine.Func {
			return func(c goja.FunctionCall) goja.Value { return f(c, original) }
		})
	}
	installLongText(l, wrap)

	// A long number is an object, which these would take for no number at all.
	wrap("Number", "isFinite isInteger isNaN isSafeInteger", func(c goja.FunctionCall, original engine.Func) goja.Value {
		x := l.exact(c.Argument(0))
		if x != nil && !x.IsInt() {
			return engine.Call(original, c.This, vm.Number(0.5)) // its float may be whole
		}
		return engine.Call(original, c.This, l.asFloat(c.Argument(0)))
	})
	// A search for 0.10000000000000001 must find 0.1.
	for _, path := range []string{"Array.prototype", "Set.prototype", "Map.prototype"} {
		wrap(path, "includes indexOf lastIndexOf has get", func(c goja.FunctionCall, original engine.Func) goja.Value {
			result := engine.OrUndefined(original(c))
			missed := goja.IsUndefined(result) || result == vm.Bool(false) || path == "Array.prototype" && result.ToInteger() < 0
			if !missed || !l.is(c.Argument(0)) {
				return result
			}
			return engine.Call(original, c.This, slices.Concat([]goja.Value{l.unlessLong(c.Arguments[0])}, c.Arguments[1:])...)
		})
	}

	// These return their argument, or part of it.
	for _, path := range []string{"globalThis", "Number"} {
		vm.Wrap(vm.Builtin(path), "parseFloat", l.keeping)
	}
	keepWhole := func(c goja.FunctionCall, original engine.Func) goja.Value {
		decimal := engine.Absent(c.Argument(1)) || c.Argument(1).ToInteger() == 10
		x := l.exact(c.Argument(0))
		if x != nil && x.IsInt() && decimal {
			return c.Argument(0)
		}
		return original(c)
	}
	wrap("globalThis", "parseInt", keepWhole)
	wrap("Number", "parseInt", keepWhole)
	for _, name := range []string{"floor", "ceil", "round", "trunc"} {
		wrap("Math", name, func(c goja.FunctionCall, original engine.Func) goja.Value {
			if x := l.exact(c.Argument(0)); x != nil {
				return l.parse(roundExactly(x, name).String())
			}
			return original(c)
		})
	}
	wrap("Math", "abs", func(c goja.FunctionCall, original engine.Func) goja.Value {
		if n, ok := l.find(c.Argument(0)); ok {
			return l.parse(strings.TrimPrefix(n.Raw(), "-"))
		}
		return original(c)
	})
	for _, name := range []string{"min", "max"} {
		wrap("Math", name, func(c goja.FunctionCall, original engine.Func) goja.Value {
			nearest := original(c)
			var best goja.Value
			for _, v := range c.Arguments {
				if l.asFloat(v).StrictEquals(nearest) && (best == nil || l.less(v, best) == (name == "min")) {
					best = v
				}
			}
			if l.is(best) {
				return best
			}
			return nearest
		})
	}
}

// installLongText covers the ways from a long number to a string.
func installLongText(l *longNumbers, wrap func(path, names string, f func(goja.FunctionCall, engine.Func) goja.Value)) {
	vm, prototype := l.vm, l.vm.Builtin("Number.prototype")
	valueOf := engine.Callable(prototype.Get("valueOf"))
	toPrimitive := vm.Function("[Symbol.toPrimitive]", func(c goja.FunctionCall) goja.Value {
		if n, ok := l.find(c.This); ok && c.Argument(0).String() == "string" {
			return vm.String(n.Raw())
		}
		return valueOf(c)
	})
	vm.Check(prototype.DefineDataPropertySymbol(goja.SymToPrimitive, toPrimitive, goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE))

	wrap("Number.prototype", "toString toLocaleString", func(c goja.FunctionCall, original engine.Func) goja.Value {
		n, ok := l.find(c.This)
		if !ok {
			return original(c)
		}
		radix := engine.Count(c.Argument(0))
		if radix == 0 || radix == 10 {
			return vm.String(n.Raw())
		}
		x := l.exact(c.This)
		if x != nil && x.IsInt() && 2 <= radix && radix <= 36 {
			return vm.String(x.Num().Text(radix))
		}
		return original(c)
	})
	wrap("Number.prototype", "toFixed", func(c goja.FunctionCall, original engine.Func) goja.Value {
		rounded := original(c) // which checks the argument
		if x := l.exact(l.unlessLong(c.This)); x != nil {
			return vm.String(x.FloatString(engine.Count(c.Argument(0))))
		}
		return rounded
	})
}

// roundExactly rounds x as the function of Math with that name does.
func roundExactly(x *big.Rat, name string) *big.Int {
	floor := func(x *big.Rat) *big.Int { return new(big.Int).Div(x.Num(), x.Denom()) }
	switch {
	case name == "round":
		return floor(new(big.Rat).Add(x, big.NewRat(1, 2)))
	case x.IsInt() || name == "floor" || name == "trunc" && x.Sign() > 0:
		return floor(x)
	default:
		return new(big.Int).Add(floor(x), big.NewInt(1))
	}
}
