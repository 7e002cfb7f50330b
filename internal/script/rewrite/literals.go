package rewrite

import (
	"slices"
	"strings"

	"github.com/dop251/goja/ast"
)

// Building goja's own objects for the literals in loadTo calls would take half of
// a script's time. A literal's names are known in advance, so it becomes a call that
// is given only the values. A literal that goes straight to loadTo needs no object at all.

// record turns an object literal whose names are all known into a call with its values.
func (w *rewriter) record(n *ast.ObjectLiteral) ast.Expression {
	if w.reflective || !fitsRecord(n) {
		for _, p := range n.Value {
			if spread, ok := p.(*ast.SpreadElement); ok {
				spread.Expression = w.call(Enumerate, n.LeftBrace, spread.Expression)
			}
		}
		return n
	}
	var result ast.Expression
	add := func(part ast.Expression) {
		if result != nil {
			part = w.call(Spread, n.LeftBrace, result, part)
		}
		result = part
	}
	var names []string
	var values []ast.Expression
	flush := func() {
		if len(names) > 0 || result == nil {
			call := callOf(w.own(Hook{Kind: Record, Columns: names}, n.LeftBrace), n.LeftBrace, values...)
			w.records[call] = names
			add(call)
			names, values = nil, nil
		}
	}
	for _, p := range n.Value {
		if spread, ok := p.(*ast.SpreadElement); ok {
			flush()
			add(spread.Expression)
		} else {
			name, value, _ := PlainProperty(p)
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
		name, value, ok := PlainProperty(p)
		if !ok || looksLikeIndex(name) || seen[name] {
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

// PlainProperty matches `name: value` and `name`.
func PlainProperty(p ast.Property) (name string, value ast.Expression, ok bool) {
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
	if w.reflective || !w.isGlobal(n.Callee, "partitionBy") || len(n.ArgumentList) == 0 {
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
	call := callOf(w.own(Hook{Kind: Partition, Keys: names}, n.Idx0()), n.LeftParenthesis, values...)
	w.partitions[call] = names
	return call
}

// row makes one call of a loadTo whose row is a literal and whose result is not used.
func (w *rewriter) row(e ast.Expression) {
	n, ok := e.(*ast.CallExpression)
	if !ok || len(n.ArgumentList) != 2 || spreads(n.ArgumentList) {
		return
	}
	callee, isName := n.Callee.(*ast.Identifier)
	columns, isRecord := w.records[n.ArgumentList[1]]
	if !isName || !isRecord {
		return
	}
	name := callee.Name.String()
	table, isLoadTo := strings.CutPrefix(name, "loadTo")
	if !isLoadTo || table == "" || w.declared[name] || !w.bound[name] {
		return
	}
	hook, first := Hook{Kind: Columns, Name: table, Columns: columns}, n.ArgumentList[:1]
	if partition, ok := first[0].(*ast.CallExpression); ok {
		keys, isLiteral := w.partitions[partition]
		if isLiteral || w.isGlobal(partition.Callee, "noPartition") && len(partition.ArgumentList) == 0 {
			hook.Kind, hook.Keys, first = Row, keys, partition.ArgumentList
		}
	}
	n.Callee = w.own(hook, callee.Idx)
	n.ArgumentList = slices.Concat(first, n.ArgumentList[1].(*ast.CallExpression).ArgumentList)
}

// looksLikeIndex reports whether a name may be an array index, which JavaScript lists before other names.
func looksLikeIndex(name string) bool { return name != "" && strings.Trim(name, "0123456789") == "" }
