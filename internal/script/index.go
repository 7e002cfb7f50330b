package script

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

// Index is a compiled map-reduce definition: calls of map(collection, fn), one
// groupBy(fn).aggregate(fn), and any helpers. It is the [etl.Transformer] that runs the maps.
//
// The whole file runs again for each document and each reduction, which is why
// its top-level variables carry nothing over.
type Index struct {
	*program
	collections []string
	key         *layout
	paths       [][]string
	compound    bool
	// groupBy is where that call stands, and maps where those calls do.
	groupBy int
	maps    []int
}

// A definition is what one run of an index file declared.
type definition struct {
	maps    []mapping
	reduces []goja.Value
	// sites, if not nil, collects the offsets of the map calls.
	sites *[]int

	groups goja.Value
	shapes recentShapes
}

type mapping struct {
	collection string
	fn         goja.Value
}

// CompileIndex checks and compiles an index file. Its errors are [etl.ScriptError].
func CompileIndex(name, code string) (*Index, error) {
	x := &Index{program: &program{name: name, source: code, isIndex: true}}
	if _, err := compile(x.program, x.findKey); err != nil {
		return nil, err
	}
	h, err := newHost(x.program, etl.Env{})
	if err != nil {
		return nil, err
	}
	h.realm.index.sites = &x.maps
	err = h.run(context.Background(), nil, 0, func(r *realm) {
		for _, m := range x.define(r).maps {
			if !slices.ContainsFunc(x.collections, func(c string) bool { return strings.EqualFold(c, m.collection) }) {
				x.collections = append(x.collections, m.collection)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return x, nil
}

// Collections returns those that the index maps, each once.
func (x *Index) Collections() []string { return slices.Clone(x.collections) }

// Key returns the names of the group key's fields. A key that is one path, such
// as r => r.A.B, has the one field "A.B" and is not compound.
func (x *Index) Key() (fields []string, compound bool) { return slices.Clone(x.key.names), x.compound }

// findKey reads the groupBy function, which is never called.
func (x *Index) findKey(p *program, body []ast.Statement) error {
	var call *ast.CallExpression
	find := walker{leave: func(n ast.Node) ast.Node { return n }, enter: func(n ast.Node) {
		if c, ok := n.(*ast.CallExpression); ok && isName(c.Callee, "groupBy") && call == nil {
			call = c
		}
	}}
	for _, statement := range body {
		if _, ok := statement.(*ast.ExpressionStatement); ok {
			find.walk(statement)
		}
	}
	if call == nil {
		return p.errorAt(0, errors.New("an index needs groupBy(...).aggregate(...)"))
	}
	x.groupBy = offset(call.Idx0())
	refusal := p.errorAt(x.groupBy, errors.New("groupBy needs a function that returns a field, such as r => r.Day, "+
		"or an object of fields, such as r => ({ Day: r.Day, Depot: r.Depot }); compute keys in the map"))
	if len(call.ArgumentList) != 1 {
		return refusal
	}
	parameter, result := simpleFunction(call.ArgumentList[0])
	var names []string
	if literal, ok := result.(*ast.ObjectLiteral); ok {
		x.compound = true
		for _, property := range literal.Value {
			name, value, ok := plainProperty(property)
			if !ok || slices.Contains(names, name) {
				return refusal
			}
			names, x.paths = append(names, name), append(x.paths, pathOf(value, parameter))
		}
	} else {
		x.paths = [][]string{pathOf(result, parameter)}
		names = []string{strings.Join(x.paths[0], ".")}
	}
	if slices.ContainsFunc(x.paths, func(path []string) bool { return len(path) == 0 }) {
		return refusal
	}
	x.key = newLayout(names)
	return nil
}

func isName(e ast.Expression, name string) bool {
	id, ok := e.(*ast.Identifier)
	return ok && id.Name.String() == name
}

// simpleFunction matches a function of one parameter that only returns an expression.
func simpleFunction(e ast.Expression) (parameter string, result ast.Expression) {
	var parameters *ast.ParameterList
	var body ast.Node
	switch f := e.(type) {
	case *ast.ArrowFunctionLiteral:
		parameters, body = f.ParameterList, f.Body
	case *ast.FunctionLiteral:
		parameters, body = f.ParameterList, f.Body
	}
	if parameters == nil || len(parameters.List) != 1 {
		return "", nil
	}
	if id, ok := parameters.List[0].Target.(*ast.Identifier); ok {
		parameter = id.Name.String()
	}
	switch body := body.(type) {
	case *ast.ExpressionBody:
		result = body.Expression
	case *ast.BlockStatement:
		if len(body.List) == 1 {
			if statement, ok := body.List[0].(*ast.ReturnStatement); ok {
				result = statement.Argument
			}
		}
	}
	return parameter, result
}

// pathOf returns the names in root.A['B'], or nil if e is anything else.
func pathOf(e ast.Expression, root string) []string {
	var path []string
	for !isName(e, root) {
		switch m := e.(type) {
		case *ast.OptionalChain:
			e = m.Expression
		case *ast.Optional:
			e = m.Expression
		case *ast.DotExpression:
			e, path = m.Left, append(path, m.Identifier.Name.String())
		case *ast.BracketExpression:
			name, ok := m.Member.(*ast.StringLiteral)
			if !ok {
				return nil
			}
			e, path = m.Left, append(path, name.Value.String())
		default:
			return nil
		}
	}
	slices.Reverse(path)
	return path
}

func (r *realm) defineMap(c goja.FunctionCall) goja.Value {
	collection, _ := r.text(c.Argument(0))
	if _, ok := goja.AssertFunction(c.Argument(1)); !ok || collection == "" {
		r.throw("map needs the name of a collection and a function")
	}
	d := r.index
	d.maps = append(d.maps, mapping{collection, c.Argument(1)})
	if d.sites != nil {
		at, _ := r.frameOffset(r.rt.CaptureCallStack(0, nil))
		*d.sites = append(*d.sites, at)
	}
	return nil
}

func (r *realm) defineGroups(goja.FunctionCall) goja.Value {
	d := r.index
	if d.groups == nil {
		aggregate := r.function("aggregate", func(c goja.FunctionCall) goja.Value {
			if _, ok := goja.AssertFunction(c.Argument(0)); !ok {
				r.throw("aggregate needs a function")
			}
			d.reduces = append(d.reduces, c.Argument(0))
			return nil
		})
		d.groups = r.standIn(nil, map[string]goja.Value{"aggregate": aggregate})
	}
	return d.groups
}

// define runs the file's top level.
func (x *Index) define(r *realm) *definition {
	d := r.index
	d.maps, d.reduces = d.maps[:0], d.reduces[:0]
	r.blame = x.groupBy
	r.main(goja.FunctionCall{This: r.newObject().js})
	if len(d.maps) == 0 {
		r.throw("an index needs at least one map(collection, function)")
	}
	if len(d.reduces) != 1 {
		r.throw("an index needs exactly one groupBy(...).aggregate(...)")
	}
	return d
}

// Start implements [etl.Transformer]. Each entry becomes a row whose keys are those that Key names.
func (x *Index) Start(env etl.Env) (etl.TransformFunc, error) {
	return x.transform(env, func(r *realm) {
		for i, m := range x.define(r).maps {
			if !strings.EqualFold(m.collection, r.this.doc.Collection) {
				continue
			}
			r.blame = x.maps[min(i, len(x.maps)-1)]
			result := r.call(m.fn, r.this.js)
			if list := asArray(result); list != nil {
				for entry := range r.elements(list) {
					x.emit(r, entry)
				}
			} else {
				x.emit(r, result)
			}
		}
	})
}

func (r *realm) call(fn, arg goja.Value) goja.Value {
	f := r.callable(fn)
	if f == nil {
		r.throw("a class cannot serve as a map or aggregate function")
	}
	return invoke(f, goja.Undefined(), arg)
}

func (x *Index) emit(r *realm, entry goja.Value) {
	if !isRow(entry) {
		return
	}
	key := r.newObject()
	for _, path := range x.paths {
		v := entry
		for _, name := range path {
			if absent(v) {
				break
			}
			v = v.ToObject(r.rt).Get(name)
		}
		key.values = append(key.values, v)
	}
	r.writeObject(&r.index.shapes, "", entryRow, fields{x.key.names, key.values, x.key}, entry.(*goja.Object))
}

// Reducer runs an index's aggregate function, for one goroutine.
type Reducer struct {
	index  *Index
	host   *host
	parser tape.Parser
	group  *layout
}

// NewReducer returns a Reducer with a runtime of its own.
func (x *Index) NewReducer() (*Reducer, error) {
	h, err := newHost(x.program, etl.Env{})
	if err != nil {
		return nil, err
	}
	return &Reducer{index: x, host: h, parser: tape.Parser{MaxDepth: 2 * maxNesting}, group: newLayout([]string{"key", "values"})}, nil
}

// Reduce appends to dst the JSON of the object that the aggregate function makes
// of a group. key and values are JSON, and are not used after the call.
func (d *Reducer) Reduce(dst, key []byte, values [][]byte) ([]byte, error) {
	d.parser.Reset()
	size := len(key)
	keyNode, err := d.parser.Parse(key)
	if err != nil {
		return dst, fmt.Errorf("the group's key: %w", err)
	}
	nodes := make([]tape.Node, len(values))
	for i, value := range values {
		if nodes[i], err = d.parser.Parse(value); err != nil {
			return dst, fmt.Errorf("a value of the group: %w", err)
		}
		size += len(value)
	}
	err = d.host.run(context.Background(), nil, size, func(r *realm) {
		reduce := d.index.define(r).reduces[0]
		list := r.arrayView(tape.Node{}, nil)
		list.listed, list.changed = true, true
		for _, n := range nodes {
			list.items = append(list.items, item{node: n})
		}
		group := r.newObject()
		group.adopt(d.group)
		group.values = append(group.values, r.value(keyNode, nil), list.js)
		result := r.call(reduce, group.js)
		if !isRow(result) {
			r.throw("the aggregate function must return an object, not %s", typeName(result))
		}
		dst = append(dst, r.cell("the aggregate", result).Text()...)
	})
	return dst, err
}
