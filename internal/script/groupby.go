package script

import (
	"errors"
	"slices"
	"strings"

	"github.com/dop251/goja/ast"

	"github.com/etl/etl/internal/script/rewrite"
)

// findKey reads the groupBy function, which is never called.
func (x *Index) findKey(body []ast.Statement) error {
	var call *ast.CallExpression
	find := func(n ast.Node) {
		if c, ok := n.(*ast.CallExpression); ok && isName(c.Callee, "groupBy") && call == nil {
			call = c
		}
	}
	for _, statement := range body {
		if _, ok := statement.(*ast.ExpressionStatement); ok {
			rewrite.Inspect(statement, find)
		}
	}
	if call == nil {
		return x.errorAt(0, errors.New("an index needs groupBy(...).aggregate(...); one with only maps is not supported"))
	}
	x.groupBy = offset(call.Idx0())
	refusal := x.errorAt(x.groupBy, errors.New("groupBy needs a function that returns a field, such as r => r.Day, "+
		"or an object of fields, such as r => ({ Day: r.Day, Depot: r.Depot }); compute keys in the map"))
	if len(call.ArgumentList) != 1 {
		return refusal
	}
	parameter, result := simpleFunction(call.ArgumentList[0])
	var names []string
	if literal, ok := result.(*ast.ObjectLiteral); ok {
		x.compound = true
		for _, property := range literal.Value {
			name, value, ok := rewrite.PlainProperty(property)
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
