package rewrite

import (
	"reflect"

	"github.com/dop251/goja/ast"
)

// A walker visits a syntax tree by reflection, so that no kind of node, present
// or future, can hide a loop from the step budget.
type walker struct {
	// enter is called before a node's children.
	enter func(ast.Node)
	// leave is called after them, and returns the node to stand in its place.
	// Only a node that is held as an interface can be replaced.
	leave func(ast.Node) ast.Node
}

// Inspect calls f for n and for every node below it.
func Inspect(n ast.Node, f func(ast.Node)) {
	walker{enter: f, leave: func(n ast.Node) ast.Node { return n }}.walk(n)
}

func (w walker) walk(n ast.Node) { w.visit(reflect.ValueOf(n)) }

func (w walker) visit(v reflect.Value) {
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if v.IsNil() {
			return
		}
		pointer := v
		if v.Kind() == reflect.Interface {
			pointer = v.Elem()
		}
		n, ok := pointer.Interface().(ast.Node)
		if !ok || pointer.IsNil() {
			return
		}
		w.enter(n)
		w.visit(pointer.Elem())
		other := w.leave(n)
		if other != n {
			v.Set(reflect.ValueOf(other))
		}
	case reflect.Slice:
		// A declaration list repeats nodes that stand elsewhere in the tree.
		if v.Type() != reflect.TypeFor[[]*ast.VariableDeclaration]() {
			for i := range v.Len() {
				w.visit(v.Index(i))
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			w.visit(v.Field(i))
		}
	default:
	}
}
