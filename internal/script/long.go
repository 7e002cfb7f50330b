package script

// JavaScript has only float64, which would change the digits of 9007199254740993 or
// 98765432109876.57. A script gets such a long number as a Number object, whose text
// is kept beside it. Within a run, equal texts share one object, so that they are
// equal as keys of a Map, too. Converting it to a string gives its text, and
// converting it to a number gives the nearest float64.
//
// For the object to pass for a number, typeof, ===, + and other operators must be
// rewritten, which slows them down. So a worker starts with a runtime that keeps no
// long numbers. The first one that it meets aborts the run with errLongNumber, and
// the worker starts the document again in a runtime that does keep them.

import (
	"errors"
	"math/big"
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/codec"
	"github.com/etl/etl/internal/script/engine"
	"github.com/etl/etl/internal/tape"
)

var errLongNumber = errors.New("the runtime keeps no long numbers")

// longNumbers holds those of the current run.
type longNumbers struct {
	vm      *engine.VM
	enabled bool
	// typed points to origins.typed.
	typed   *bool
	nodes   map[*goja.Object]tape.Node
	objects map[string]*goja.Object
	// sources has the source types of the fields that each was read from. nil stands for any other way to come by it.
	sources map[*goja.Object][]*etl.Column
	// minus is the operator, from the prelude.
	minus engine.Func
}

func (l *longNumbers) release() {
	const maxKept = 256
	if len(l.nodes) > maxKept {
		l.nodes, l.objects, l.sources = nil, nil, nil
	} else if len(l.nodes) > 0 {
		clear(l.nodes)
		clear(l.objects)
		clear(l.sources)
	}
}

// number returns any JSON number as a JavaScript value. source is the type of its field, or nil.
func (l *longNumbers) number(n tape.Node, source *etl.Column) goja.Value {
	if !n.Lossy() {
		return l.vm.Number(n.Float())
	}
	if !l.enabled {
		l.vm.Abort(errLongNumber)
	}
	o := l.objects[n.Raw()]
	if o == nil {
		if l.nodes == nil {
			l.nodes, l.objects = map[*goja.Object]tape.Node{}, map[string]*goja.Object{}
		}
		o = l.vm.Number(n.Float()).ToObject(l.vm.Runtime)
		l.nodes[o], l.objects[n.Raw()] = n, o
	}
	l.noteSource(o, source)
	return o
}

func (l *longNumbers) noteSource(o *goja.Object, source *etl.Column) {
	if !*l.typed || slices.Contains(l.sources[o], source) {
		return
	}
	if l.sources == nil {
		l.sources = map[*goja.Object][]*etl.Column{}
	}
	l.sources[o] = append(l.sources[o], source)
}

// sourceType returns that of a long number which is written under a name, or nil. Equal
// numbers share an object, so if the run came by one in several ways, only the name tells which.
func (l *longNumbers) sourceType(o *goja.Object, name string) *etl.Column {
	sources := l.sources[o]
	if i := slices.IndexFunc(sources, func(c *etl.Column) bool { return c != nil && c.Name == name }); i >= 0 {
		return sources[i]
	}
	differs := func(c *etl.Column) bool { return c == nil || !codec.SameType(*c, *sources[0]) }
	if len(sources) == 0 || slices.ContainsFunc(sources, differs) {
		return nil
	}
	return sources[0]
}

// parse is number for a number's text.
func (l *longNumbers) parse(text string) goja.Value {
	n, err := new(tape.Parser).Parse([]byte(text))
	l.vm.Check(err)
	return l.number(n, nil)
}

// find returns the JSON of v, if v is a long number.
func (l *longNumbers) find(v goja.Value) (n tape.Node, ok bool) {
	if o, isObject := v.(*goja.Object); isObject && len(l.nodes) > 0 {
		n, ok = l.nodes[o]
	}
	return n, ok
}

func (l *longNumbers) is(v goja.Value) bool {
	_, ok := l.find(v)
	return ok
}

// exact returns the value of a long number, or nil for any other value. A number
// whose exponent would take long to expand counts as any other.
func (l *longNumbers) exact(v goja.Value) *big.Rat {
	n, ok := l.find(v)
	if !ok {
		return nil
	}
	value, _ := tape.Exact(n.Raw())
	return value
}

func (l *longNumbers) asFloat(v goja.Value) goja.Value {
	if n, ok := l.find(v); ok {
		return l.vm.Number(n.Float())
	}
	return v
}

// unlessLong gives 0.10000000000000001 as the float64 0.1 that it spells, and any other value as it is.
func (l *longNumbers) unlessLong(v goja.Value) goja.Value {
	if n, ok := l.find(v); ok && !n.Long() {
		return l.vm.Number(n.Float())
	}
	return v
}

// keeping returns a function like convert, which leaves a long number as it is.
func (l *longNumbers) keeping(convert engine.Func) engine.Func {
	return func(c goja.FunctionCall) goja.Value {
		if n, ok := l.find(c.Argument(0)); ok {
			return l.number(n, nil)
		}
		return convert(c)
	}
}

func (l *longNumbers) negate(v goja.Value) goja.Value {
	n, ok := l.find(v)
	if !ok {
		return engine.Call(l.minus, nil, v)
	}
	if positive, wasNegative := strings.CutPrefix(n.Raw(), "-"); wasNegative {
		return l.parse(positive)
	}
	return l.parse("-" + n.Raw())
}

// addends returns the operands of +, with a long number as its text if they are to be joined as text.
func (l *longNumbers) addends(a, b goja.Value) (goja.Value, goja.Value) {
	// Any object but a Number is taken for text, as an array or a Date is.
	isText := func(v goja.Value) bool {
		o, isObject := v.(*goja.Object)
		return goja.IsString(v) || isObject && o.ClassName() != "Number"
	}
	if n, ok := l.find(a); ok && isText(b) {
		return l.vm.String(n.Raw()), b
	}
	if n, ok := l.find(b); ok && isText(a) {
		return a, l.vm.String(n.Raw())
	}
	return a, b
}

// comparands returns two values that JavaScript compares as a and b compare by their digits.
func (l *longNumbers) comparands(a, b goja.Value, strict bool) (goja.Value, goja.Value) {
	if !l.is(a) && !l.is(b) {
		return a, b
	}
	// The digits matter only where the floats cannot decide.
	isComparable := func(v goja.Value) bool {
		return l.is(v) || goja.IsNumber(v) || !strict && (goja.IsString(v) || goja.IsBigInt(v))
	}
	if a != b && isComparable(a) && isComparable(b) && nearestFloat(a) == nearestFloat(b) {
		left, right := a, b
		if goja.IsNumber(a) || goja.IsNumber(b) {
			left, right = l.unlessLong(a), l.unlessLong(b)
		}
		x, leftOK := tape.Exact(left.String())
		y, rightOK := tape.Exact(right.String())
		if leftOK && rightOK {
			return l.vm.Number(float64(x.Cmp(y))), l.vm.Number(0)
		}
	}
	return l.asFloat(a), l.asFloat(b)
}

func nearestFloat(v goja.Value) float64 {
	if goja.IsBigInt(v) {
		f, _ := v.Export().(*big.Int).Float64()
		return f
	}
	return v.ToFloat()
}

// less reports whether a < b, for two numbers of either sort.
func (l *longNumbers) less(a, b goja.Value) bool {
	a, b = l.comparands(a, b, true)
	return a.ToFloat() < b.ToFloat()
}
