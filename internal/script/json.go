package script

import (
	"reflect"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
	"github.com/etl/etl/internal/script/limit"
	"github.com/etl/etl/internal/tape"
)

// jsonLibrary makes JSON.parse and JSON.stringify keep long numbers, and keep to the budget.
type jsonLibrary struct {
	vm     *engine.VM
	budget *limit.Budget
	views  *views
	long   *longNumbers

	rawJSON engine.Func
	// replacer is the one that stringify always gives goja. It works on writing.
	replacer goja.Value
	writing  *stringification
}

// A stringification is one call of JSON.stringify.
type stringification struct {
	// replace is the script's own replacer if that is a function, and names if it is a list.
	replace engine.Func
	names   []string
	// open are the objects and arrays that have been begun and not ended.
	open               []goja.Value
	indent, characters int
}

// install replaces the two functions. revive comes from the prelude.
func (j *jsonLibrary) install(revive engine.Func) {
	json := j.vm.Builtin("JSON")
	j.rawJSON = engine.Callable(json.Get("rawJSON"))
	j.replacer = j.vm.Function("", j.replace)
	j.vm.Wrap(json, "stringify", func(original engine.Func) engine.Func {
		return func(c goja.FunctionCall) goja.Value { return j.stringify(c, original) }
	})
	j.vm.Wrap(json, "parse", func(engine.Func) engine.Func {
		return func(c goja.FunctionCall) goja.Value {
			value := j.parse(j.vm.AsString(c.Argument(0)).String())
			if engine.Callable(c.Argument(1)) != nil {
				return engine.Call(revive, goja.Undefined(), value, c.Argument(1))
			}
			return value
		}
	})
}

func (j *jsonLibrary) parse(text string) goja.Value {
	const containerBytes, itemBytes = 256, 48
	j.budget.Spend(len(text), limit.WorkPerItem)
	j.budget.Reserve(containerBytes/itemBytes*(strings.Count(text, "{")+strings.Count(text, "["))+strings.Count(text, ","), itemBytes)
	parser := tape.Parser{MaxDepth: maxNesting}
	root, err := parser.Parse([]byte(text))
	if err != nil {
		thrown, err := j.vm.New(j.vm.Builtin("SyntaxError"), j.vm.ToValue(err.Error()))
		j.vm.Check(err)
		panic(thrown)
	}
	return j.build(root)
}

// build makes ordinary objects and arrays, which unlike views have no restrictions.
func (j *jsonLibrary) build(n tape.Node) goja.Value {
	c := n.Children()
	switch n.Kind() {
	case tape.Array:
		items := make([]any, 0, n.Len())
		for c.Next() {
			items = append(items, j.build(c.Node))
		}
		return j.vm.NewArray(items...)
	case tape.Object:
		o := j.vm.NewObject()
		for c.Next() {
			j.vm.Check(o.DefineDataProperty(c.Key(), j.build(c.Node), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_TRUE))
		}
		return o
	default:
		return j.views.parsedScalar(n)
	}
}

func (j *jsonLibrary) stringify(c goja.FunctionCall, original engine.Func) goja.Value {
	outer := j.writing
	defer func() { j.writing = outer }()
	const maxIndent = 10
	w := &stringification{replace: engine.Callable(c.Argument(1))}
	if !engine.Absent(c.Argument(2)) {
		w.indent = min(max(engine.Count(c.Argument(2)), engine.Length(c.Argument(2))), maxIndent)
	}
	if list := engine.OfClass(c.Argument(1), "Array"); list != nil {
		w.names = []string{}
		for name := range elements(j.budget, list) {
			w.names = append(w.names, name.String())
		}
	}
	j.writing = w
	return engine.Call(original, c.This, c.Argument(0), j.replacer, c.Argument(2))
}

// replace is called for each value, with the object or array that holds it as this.
func (j *jsonLibrary) replace(c goja.FunctionCall) goja.Value {
	w, v := j.writing, c.Argument(1)
	if w.replace != nil {
		v = engine.OrUndefined(w.replace(c))
	}
	for len(w.open) > 0 && w.open[len(w.open)-1] != c.This {
		w.open = w.open[:len(w.open)-1]
	}
	characters := 1 + engine.Length(c.Argument(0)) + w.indent*len(w.open)
	if s, ok := v.(goja.String); ok {
		characters += s.Length()
	}
	j.budget.Step()
	j.budget.Append(&w.characters, characters)

	if n, ok := j.long.find(v); ok {
		return engine.Call(j.rawJSON, nil, j.vm.String(n.Raw()))
	}
	o, ok := v.(*goja.Object)
	if !ok {
		return v
	}
	if o.ClassName() == "Object" && w.names != nil {
		o = j.pick(o, w.names)
	} else if o.ExportType().Kind() == reflect.Slice && o.ClassName() == "Object" {
		j.budget.Enumerate(o) // a typed array
	}
	if len(w.open) >= maxNesting {
		j.vm.Throw("JSON.stringify was given a value that is circular, or nested too deeply")
	}
	w.open = append(w.open, o)
	return o
}

// pick returns an object with just those properties of o, in that order.
func (j *jsonLibrary) pick(o *goja.Object, names []string) *goja.Object {
	j.budget.Spend(len(names), limit.WorkPerProperty)
	picked := j.views.newObject()
	for _, name := range names {
		picked.put(name, engine.OrUndefined(o.Get(name)))
	}
	picked.unsorted = false
	return picked.js
}
