package script

import (
	"slices"
	"strings"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
)

// Building goja's own objects for the literals in loadTo calls would take half
// of a script's time. Their names are known at compile time, so only the values need to travel.

// record turns an object literal whose names are all known into a call with its values.
func (w *rewriter) record(n *ast.ObjectLiteral) ast.Expression {
	if w.plain || !fitsRecord(n) {
		return n
	}
	var result ast.Expression
	add := func(part ast.Expression) {
		if result != nil {
			part = w.through("spread", (*realm).spread, n.LeftBrace, result, part)
		}
		result = part
	}
	var names []string
	var values []ast.Expression
	flush := func() {
		if len(names) > 0 || result == nil {
			l := newLayout(names)
			call := callOf(w.site(n.LeftBrace, func(r *realm) goja.Value { return r.recordMaker(l, false) }), n.LeftBrace, values...)
			w.records[call] = l
			add(call)
			names, values = nil, nil
		}
	}
	for _, p := range n.Value {
		if spread, ok := p.(*ast.SpreadElement); ok {
			flush()
			add(spread.Expression)
		} else {
			name, value, _ := plainProperty(p)
			names, values = append(names, name), append(values, value)
		}
	}
	flush()
	return result
}

func fitsRecord(n *ast.ObjectLiteral) bool {
	seen := map[string]bool{"__proto__": true}
	for _, p := range n.Value {
		if _, ok := p.(*ast.SpreadElement); ok {
			continue
		}
		name, value, ok := plainProperty(p)
		if !ok || isIndex(name) || seen[name] {
			return false
		}
		seen[name] = true
		switch value.(type) {
		case *ast.FunctionLiteral, *ast.ArrowFunctionLiteral, *ast.ClassLiteral:
			return false // it would lose the name that the property gives it
		}
	}
	return true
}

// plainProperty matches `name: value` and `name`.
func plainProperty(p ast.Property) (name string, value ast.Expression, ok bool) {
	switch p := p.(type) {
	case *ast.PropertyShort:
		return p.Name.Name.String(), &p.Name, p.Initializer == nil
	case *ast.PropertyKeyed:
		if key, ok := p.Key.(*ast.StringLiteral); ok && !p.Computed && p.Kind == ast.PropertyKindValue {
			return key.Value.String(), p.Value, !key.Sloppy
		}
	}
	return "", nil, false
}

// partition turns partitionBy with literal pairs into a call with their values.
func (w *rewriter) partition(n *ast.CallExpression) ast.Expression {
	if w.plain || !w.isGlobal(n.Callee, "partitionBy") || len(n.ArgumentList) == 0 {
		return n
	}
	var names []string
	var values []ast.Expression
	for _, arg := range n.ArgumentList {
		pair, ok := arg.(*ast.ArrayLiteral)
		if !ok || len(pair.Value) != 2 || pair.Value[1] == nil || spreads(pair.Value) {
			return n
		}
		name, ok := pair.Value[0].(*ast.StringLiteral)
		if !ok || name.Sloppy || slices.Contains(names, name.Value.String()) {
			return n
		}
		names, values = append(names, name.Value.String()), append(values, pair.Value[1])
	}
	l := newLayout(names)
	call := callOf(w.site(n.Idx0(), func(r *realm) goja.Value { return r.recordMaker(l, true) }), n.LeftParenthesis, values...)
	w.partitions[call] = l
	return call
}

// fuse makes one call of a loadTo whose arguments are literals and whose result is not used.
func (w *rewriter) fuse(e ast.Expression) {
	n, ok := e.(*ast.CallExpression)
	if !ok || len(n.ArgumentList) != 2 || w.records[n.ArgumentList[1]] == nil {
		return
	}
	callee, ok := n.Callee.(*ast.Identifier)
	key, isCall := n.ArgumentList[0].(*ast.CallExpression)
	if !ok || !isCall || w.declared[callee.Name.String()] || !w.named[callee.Name.String()] {
		return
	}
	keys, row := w.partitions[key], n.ArgumentList[1].(*ast.CallExpression)
	if w.isGlobal(key.Callee, "noPartition") && len(key.ArgumentList) == 0 {
		keys = newLayout(nil)
	}
	if table, ok := strings.CutPrefix(callee.Name.String(), "loadTo"); ok && table != "" && keys != nil {
		columns := w.records[row]
		n.Callee = w.site(callee.Idx, func(r *realm) goja.Value { return r.literalRow(table, keys, columns) })
		n.ArgumentList = slices.Concat(key.ArgumentList, row.ArgumentList)
	}
}
