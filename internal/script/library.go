package script

import (
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
)

// installLibrary defines the globals of a script: those written in Go here, and
// the rest by calling the prelude.
func (r *realm) installLibrary(prelude native, env etl.Env) {
	global := r.rt.GlobalObject()
	define := func(owner *goja.Object, functions map[string]native) {
		for name, f := range functions {
			r.check(owner.DefineDataProperty(name, r.function(name, f), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE))
		}
	}
	define(global, map[string]native{
		"load": r.load, "id": r.id, "getMetadata": r.getMetadata, "lastModified": r.lastModified,
		"partitionBy": r.partitionBy, "noPartition": r.noPartition, "output": r.print,
		"startsWith": r.affix("startsWith", strings.HasPrefix), "endsWith": r.affix("endsWith", strings.HasSuffix),
		"regex": r.regex,
	})
	for _, table := range r.tables {
		define(global, map[string]native{"loadTo" + table: r.loadTo(table)})
	}
	if r.isIndex {
		define(global, map[string]native{"map": r.defineMap, "groupBy": r.defineGroups})
	}
	custom := goja.Undefined()
	if env.CustomPartitionValue != "" {
		custom = r.rt.ToValue(env.CustomPartitionValue)
	}
	r.check(global.Set("$customPartitionValue", custom))

	r.findDates()
	r.keepLongNumbers()
	host := r.rt.NewObject()
	define(host, map[string]native{
		"timeValue": r.timeValue,
		"parseTime": func(c goja.FunctionCall) goja.Value { return r.parseTime(c.Argument(0).String()) },
		"document":  func(goja.FunctionCall) goja.Value { return r.currentDocument() },
	})
	exports := invoke(prelude, goja.Undefined(), host).(*goja.Object)
	r.listBuiltins, r.snapshot = r.callable(exports.Get("listBuiltins")), r.callable(exports.Get("snapshot"))
	r.primitive, r.patterns.backtracking = r.callable(exports.Get("primitive")), r.callable(exports.Get("test"))
	r.guardBuiltins()
}

func (r *realm) currentDocument() goja.Value {
	if r.this == nil {
		return goja.Undefined()
	}
	return r.this.js
}

// keepLongNumbers makes toString and JSON.stringify write a long number's own digits.
func (r *realm) keepLongNumbers() {
	r.around(r.builtin("Number", "prototype"), "toString", func(c goja.FunctionCall, original native) goja.Value {
		if n, ok := r.longNumber(c.This); ok && (absent(c.Argument(0)) || c.Argument(0).ToInteger() == 10) {
			return r.string(n.Raw())
		}
		return original(c)
	})
	json := r.builtin("JSON")
	raw := r.callable(json.Get("rawJSON"))
	replacer := r.function("", func(c goja.FunctionCall) goja.Value {
		r.spend(1)
		if n, ok := r.longNumber(c.Argument(1)); ok {
			return invoke(raw, json, r.string(n.Raw()))
		}
		return c.Argument(1)
	})
	r.around(json, "stringify", func(c goja.FunctionCall, original native) goja.Value {
		if absent(c.Argument(1)) {
			return invoke(original, c.This, c.Argument(0), replacer, c.Argument(2))
		}
		return original(c)
	})
}

func (r *realm) print(c goja.FunctionCall) goja.Value {
	if r.out == nil || !r.out.Logging() {
		return nil
	}
	parts := make([]string, len(c.Arguments))
	for i, v := range c.Arguments {
		parts[i] = r.describe(v)
	}
	line := strings.Join(parts, " ")
	r.produce(len(line) + 32)
	r.out.Log(line)
	return nil
}

// texts returns a helper's two strings. ok is false if one is null or undefined.
func (r *realm) texts(helper string, c goja.FunctionCall) (a, b string, ok bool) {
	if absent(c.Argument(0)) || absent(c.Argument(1)) {
		return "", "", false
	}
	a, isText := r.text(c.Argument(0))
	if b, ok = r.text(c.Argument(1)); !ok || !isText {
		r.throw("%s needs two strings, not %s and %s", helper, typeName(c.Argument(0)), typeName(c.Argument(1)))
	}
	return a, b, true
}

func (r *realm) affix(helper string, has func(s, affix string) bool) native {
	return func(c goja.FunctionCall) goja.Value {
		s, affix, ok := r.texts(helper, c)
		return r.bool(ok && has(strings.ToUpper(s), strings.ToUpper(affix)))
	}
}
