package limit

import (
	"slices"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

// maxDenseItems is more items than the base memory holds. A longer array is a
// document's, or has mostly holes, as after a[1e9] = 1. Built-ins visit each hole.
const maxDenseItems = baseMemory / 16

type arrayGuards struct {
	*Guards
	// joining are the arrays whose join has not returned.
	joining []*goja.Object
}

func (g *arrayGuards) install() {
	const array, typed = "Array.prototype", "TypedArray.prototype"
	for _, path := range []string{array, typed} {
		// A callback takes steps of its own, and moving items is quick, so these pay little.
		g.guard(path, "every some forEach filter find findIndex findLast findLastIndex reduce reduceRight shift unshift splice copyWithin",
			func(c goja.FunctionCall) { g.visit(engine.Length(c.This), 0) })
		g.guard(path, "includes indexOf lastIndexOf reverse", func(c goja.FunctionCall) { g.visit(engine.Length(c.This), 1) })
		g.replace(path, "sort toSorted", g.sort)
		g.replace(path, "join", func(c goja.FunctionCall, _ engine.Func) goja.Value { return g.join(c.This, c.Argument(0), nil) })
		g.replace(path, "toLocaleString", func(c goja.FunctionCall, _ engine.Func) goja.Value {
			return g.join(c.This, goja.Undefined(), g.localeString)
		})
	}
	g.guard(array, "toString", nil)
	g.guard(array, "with toReversed toSpliced", func(c goja.FunctionCall) { g.copyItems(engine.Length(c.This)) })
	g.guard(array, "slice", func(c goja.FunctionCall) {
		count := span(c, 0)
		g.budget.Spend(count, WorkPerProperty) // goja defines each item as a property
		g.budget.Reserve(count, itemBytes)
	})
	g.guard(array, "fill", func(c goja.FunctionCall) { g.copyItems(span(c, 1)) })
	g.guard(array, "concat", func(c goja.FunctionCall) {
		count := int64(engine.Length(c.This))
		for _, v := range c.Arguments {
			count += int64(flatLength(v))
		}
		g.budget.Reserve(clamp(count), 2*itemBytes) // goja lets the result grow, and does not size it first
		g.budget.Spend(clamp(count), WorkPerItem)
	})
	g.guard(array, "flat", func(c goja.FunctionCall) {
		depth := 1
		if !goja.IsUndefined(c.Argument(0)) {
			depth = engine.Count(c.Argument(0))
		}
		g.copyItems(clamp(g.countFlat(c.This.ToObject(g.vm.Runtime), depth)))
	})
	g.replace(array, "map", g.mapItems)
	mapItems, flat := engine.Callable(g.builtin(array).Get("map")), engine.Callable(g.builtin(array).Get("flat"))
	g.replace(array, "flatMap", func(c goja.FunctionCall, _ engine.Func) goja.Value { return engine.Call(flat, mapItems(c)) })
	g.replace("Array", "from", g.from)

	g.guard(typed, "fill map set slice with toReversed", func(c goja.FunctionCall) { g.budget.Spend(engine.Length(c.This), 1) })
	g.guard("Uint8Array.prototype", "toBase64 toHex", func(c goja.FunctionCall) { g.budget.checkString(int64(engine.Length(c.This))) })
}

func clamp(count int64) int { return int(min(count, 1<<31-1)) }

// visit pays for passing over an array without copying it.
func (g *arrayGuards) visit(length, workPerItem int) {
	if length > maxDenseItems {
		workPerItem = 2 * WorkPerItem
	}
	g.budget.Spend(length, workPerItem)
	g.budget.Spend(length/8, 1)
}

// span returns how many items of c.This lie between the start and end that stand at c.Arguments[at].
func span(c goja.FunctionCall, at int) int {
	length := int64(engine.Length(c.This))
	position := func(v goja.Value, otherwise int64) int64 {
		if !goja.IsNumber(v) {
			return otherwise
		}
		i := v.ToInteger()
		if i < 0 {
			return max(length+i, 0)
		}
		return min(v.ToInteger(), length)
	}
	return int(max(position(c.Argument(at+1), length)-position(c.Argument(at), 0), 0))
}

// flatLength returns how many items v adds to an array that it is spread into.
func flatLength(v goja.Value) int {
	if list := engine.OfClass(v, "Array"); list != nil {
		return engine.Length(list)
	}
	return 1
}

// countFlat returns the length of list.flat(depth).
func (g *arrayGuards) countFlat(list *goja.Object, depth int) (count int64) {
	length := engine.Length(list)
	g.visit(length, WorkPerItem)
	if depth == 0 {
		return int64(length)
	}
	defer g.leave(g.enter())
	g.budget.Spend(1, WorkPerProperty)
	for i := range int64(length) {
		if inner := engine.OfClass(list.GetIdx(i), "Array"); inner != nil {
			count += g.countFlat(inner, depth-1)
		} else {
			count++
		}
	}
	return count
}

func (g *arrayGuards) mapItems(c goja.FunctionCall, original engine.Func) goja.Value {
	g.copyItems(engine.Length(c.This))
	fn := engine.Callable(c.Argument(0))
	if fn == nil {
		return original(c)
	}
	return g.relayed(original, c, 0, callback{fn: fn})
}

func (g *arrayGuards) from(c goja.FunctionCall, original engine.Func) goja.Value {
	items := c.Argument(0)
	if engine.OfClass(items, "Object") != nil && !isIterable(items) {
		g.budget.Steps(engine.Length(items)) // like Array(n)
	}
	g.copyItems(engine.Length(items))
	fn := engine.Callable(c.Argument(1))
	if goja.IsUndefined(c.Argument(1)) && engine.OfClass(items, "Array") == nil {
		fn = func(c goja.FunctionCall) goja.Value { return c.Argument(0) }
	}
	if fn == nil {
		return original(c)
	}
	return g.relayed(original, c, 1, callback{fn: fn})
}

// sort gives a long sort without a function of the script's a comparison that pays as it goes.
func (g *arrayGuards) sort(c goja.FunctionCall, original engine.Func) goja.Value {
	length := engine.Length(c.This)
	g.copyItems(length)
	if length < 256 || !goja.IsUndefined(c.Argument(0)) {
		return original(c)
	}
	if engine.OfClass(c.This, "Array") == nil {
		const comparisonsPerItem = 20
		g.budget.Spend(length, comparisonsPerItem*WorkPerItem)
		return original(c)
	}
	return engine.Call(original, c.This, g.vm.Function("", func(c goja.FunctionCall) goja.Value {
		g.budget.Spend(1, WorkPerProperty)
		return g.vm.ToValue(g.vm.AsString(c.Argument(0)).CompareTo(g.vm.AsString(c.Argument(1))))
	}))
}

// join takes the place of goja's, which cannot be stopped when its result grows too long. convert may be nil.
func (g *arrayGuards) join(this, separator goja.Value, convert func(goja.Value) goja.Value) goja.Value {
	list := this.ToObject(g.vm.Runtime)
	if slices.Contains(g.joining, list) {
		return g.vm.String("") // as in every engine, for an array that contains itself
	}
	g.joining = append(g.joining, list)
	defer func() { g.joining = g.joining[:len(g.joining)-1] }()

	if goja.IsUndefined(separator) {
		separator = g.vm.String(",")
	}
	between, length := g.vm.AsString(separator), engine.Length(list)
	g.visit(length, WorkPerItem)
	characters := 0
	g.budget.Append(&characters, clamp(int64(max(length-1, 0))*int64(between.Length())))
	var joined goja.StringBuilder
	for i := range int64(length) {
		if i > 0 {
			joined.WriteString(between)
		}
		item := list.GetIdx(i)
		if engine.Absent(item) {
			continue
		}
		if convert != nil {
			item = convert(item)
		}
		text := g.vm.AsString(item)
		g.budget.Append(&characters, text.Length())
		joined.WriteString(text)
	}
	g.budget.Spend(1, WorkPerProperty)
	return joined.String()
}

func (g *arrayGuards) localeString(item goja.Value) goja.Value {
	method := engine.Callable(item.ToObject(g.vm.Runtime).Get("toLocaleString"))
	if method == nil {
		g.vm.Throw("%s has no toLocaleString", engine.TypeName(item))
	}
	return engine.Call(method, item)
}
