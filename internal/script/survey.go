package script

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/token"
)

// role is what the code around an expression does with it.
type role uint8

const (
	read role = iota
	called
	written
	// deletedIfPresent is the last member in `delete a?.b`.
	deletedIfPresent
	// document marks a `this` that is the document, and so never null.
	document
)

// A survey is what the rewriter must know of the whole script before it starts.
type survey struct {
	roles map[ast.Node]role
	// used are the identifiers. declared are those that the script binds, in any scope.
	used, declared map[string]bool
	// words are the property names and string literals.
	words map[string]bool

	refused ast.Node
	refusal error

	// thisDepth counts the enclosing constructs that have a `this` of their own.
	thisDepth int
}

func newSurvey(body *ast.FunctionLiteral) *survey {
	s := &survey{roles: map[ast.Node]role{}, used: map[string]bool{}, declared: map[string]bool{}, words: map[string]bool{}}
	walker{enter: s.enter, leave: s.leave}.walk(body.Body)
	return s
}

func (s *survey) leave(n ast.Node) ast.Node {
	switch n.(type) {
	case *ast.FunctionLiteral, *ast.ClassLiteral:
		s.thisDepth--
	}
	return n
}

func (s *survey) enter(n ast.Node) {
	switch n := n.(type) {
	case *ast.Identifier:
		s.used[n.Name.String()] = true
		if n.Name == "eval" {
			s.refuse(n, "eval is not available in scripts")
		}
	case *ast.PropertyShort:
		s.used[n.Name.Name.String()] = true
	case *ast.DotExpression:
		s.words[n.Identifier.Name.String()] = true
	case *ast.StringLiteral:
		s.words[n.Value.String()] = true
	case *ast.ThisExpression:
		if s.thisDepth == 0 {
			s.roles[n] = document
		}

	case *ast.FunctionLiteral:
		s.thisDepth++
		s.declareName(n.Name)
		s.refuseAsync(n, n.Async)
	case *ast.ArrowFunctionLiteral:
		s.refuseAsync(n, n.Async)
	case *ast.ClassLiteral:
		s.thisDepth++
		s.declareName(n.Name)
	case *ast.Binding:
		s.declare(n.Target)
	case *ast.ParameterList:
		s.declare(n.Rest)
	case *ast.CatchStatement:
		s.declare(n.Parameter)
	case *ast.ForDeclaration:
		s.declare(n.Target)

	case *ast.CallExpression:
		s.call(n.Callee)
	case *ast.TemplateLiteral:
		s.call(n.Tag)
	case *ast.AssignExpression:
		s.roles[n.Left] = written
	case *ast.ForIntoExpression:
		s.roles[n.Expression] = written
	case *ast.ArrayPattern, *ast.ObjectPattern:
		for _, target := range patternTargets(n) {
			s.roles[target] = written
		}
	case *ast.UnaryExpression:
		if chain, ok := n.Operand.(*ast.OptionalChain); ok && n.Operator == token.DELETE {
			s.roles[chain.Expression] = deletedIfPresent
		} else if n.Operator == token.DELETE || n.Operator == token.INCREMENT || n.Operator == token.DECREMENT {
			s.roles[n.Operand] = written
		}
	}
}

func (s *survey) call(callee ast.Expression) {
	switch c := callee.(type) {
	case nil:
	case *ast.Optional:
		s.call(c.Expression)
	case *ast.OptionalChain:
		s.call(c.Expression)
	case *ast.DotExpression, *ast.BracketExpression:
		s.roles[c] = called
	}
}

// patternTargets returns what a destructuring pattern assigns to, and nothing for any other node.
func patternTargets(n ast.Node) []ast.Expression {
	switch n := n.(type) {
	case *ast.ArrayPattern:
		return append(slices.Clip(n.Elements), n.Rest)
	case *ast.ObjectPattern:
		targets := []ast.Expression{n.Rest}
		for _, p := range n.Properties {
			switch p := p.(type) {
			case *ast.PropertyShort:
				targets = append(targets, &p.Name)
			case *ast.PropertyKeyed:
				targets = append(targets, p.Value)
			}
		}
		return targets
	}
	return nil
}

func (s *survey) declare(target ast.Node) {
	switch t := target.(type) {
	case *ast.Identifier:
		s.declareName(t)
	case *ast.AssignExpression:
		s.declare(t.Left)
	default:
		for _, inner := range patternTargets(t) {
			s.declare(inner)
		}
	}
}

func (s *survey) declareName(name *ast.Identifier) {
	if name != nil {
		s.declared[name.Name.String()] = true
	}
}

func (s *survey) refuseAsync(n ast.Node, async bool) {
	if async {
		s.refuse(n, "async functions are not available in scripts, which finish each document at once")
	}
}

func (s *survey) refuse(n ast.Node, why string) {
	if s.refusal == nil {
		s.refused, s.refusal = n, errors.New(why)
	}
}

// isGlobal reports whether e is certainly the global of that name.
func (s *survey) isGlobal(e ast.Expression, name string) bool {
	id, ok := e.(*ast.Identifier)
	return ok && id.Name.String() == name && !s.declared[name]
}

// tables returns what follows "loadTo" in each name that starts so; "" for loadTo itself.
func (s *survey) tables() (tables []string) {
	for _, name := range slices.Sorted(maps.Keys(s.used)) {
		if table, ok := strings.CutPrefix(name, "loadTo"); ok {
			tables = append(tables, table)
		}
	}
	return tables
}

// reflective reports whether the script names a feature that only ordinary objects support.
func (s *survey) reflective() bool {
	for _, name := range [...]string{"Symbol", "Reflect", "WeakMap", "WeakSet"} {
		if s.used[name] || s.words[name] && s.used["globalThis"] {
			return true
		}
	}
	return slices.ContainsFunc([]string{
		"freeze", "seal", "preventExtensions", "defineProperty", "defineProperties",
		"__defineGetter__", "__defineSetter__",
	}, func(name string) bool { return s.words[name] || s.used[name] })
}
