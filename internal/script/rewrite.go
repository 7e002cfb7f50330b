package script

import (
	"maps"
	"slices"
	"strconv"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/file"
	"github.com/dop251/goja/token"
	"github.com/dop251/goja/unistring"
)

// A rewriter edits a script's syntax tree. In the forms below, capitals are hooks:
//
//	a.b                      (a ?? NULL).b
//	a.length, a[k], a.f()    ((t = a) ?? (t === null ? NULL : UNDEFINED)).length
//	a.b = v                  GUARD(a, 'b').b = v
//	loop or function body    { STEP.step; body }
//	{x: a, y: b}             RECORD(a, b)
//	{...a, y: b}             SPREAD(SPREAD(RECORD(), a), RECORD(b))
//	partitionBy(['k', v])    PARTITION(v)
//	loadToT(PARTITION(v), RECORD(a));    ROW(v, a);
//	new Date(a)              DATE(a)
//	/(a+)+b/                 SCREEN(/(a+)+b/)
//	'text' + a               'text' + DIGITS(a)
//
// New nodes take the position of what they stand for, so errors keep the user's
// line and column. Their names hold a space, so no script can spell one.
type rewriter struct {
	*survey
	plain    bool
	hooks    []hook
	bindings []*ast.Binding
	named    map[string]bool
	// records and partitions hold the names of the calls that stand for those literals.
	records, partitions map[ast.Expression]*layout
}

const (
	bindName = " bind"
	tempName = " t"
)

// rewrite edits inner, the script, and declares in outer the constants that it then needs.
func rewrite(outer, inner *ast.FunctionLiteral, s *survey, global *goja.Object) []hook {
	w := &rewriter{survey: s, plain: s.reflective(), named: map[string]bool{}}
	w.records, w.partitions = map[ast.Expression]*layout{}, map[ast.Expression]*layout{}
	// A constant is faster to read than a global, and cannot be assigned to.
	for _, name := range slices.Sorted(maps.Keys(s.used)) {
		if global.Get(name) != nil {
			w.bind(name, func(r *realm) goja.Value { return r.rt.GlobalObject().Get(name) })
		}
	}
	walker{enter: func(ast.Node) {}, leave: w.leave}.walk(inner.Body)

	outer.ParameterList.List = []*ast.Binding{{Target: identifier(bindName, 1)}}
	outer.Body.List = slices.Insert(outer.Body.List, 0, []ast.Statement{
		&ast.LexicalDeclaration{Idx: 1, Token: token.CONST, List: w.bindings},
		&ast.LexicalDeclaration{Idx: 1, Token: token.LET, List: []*ast.Binding{{Target: identifier(tempName, 1)}}},
	}...)
	return w.hooks
}

func identifier(name string, at file.Idx) *ast.Identifier {
	return &ast.Identifier{Name: unistring.NewFromString(name), Idx: at}
}

func callOf(callee ast.Expression, at file.Idx, args ...ast.Expression) *ast.CallExpression {
	return &ast.CallExpression{Callee: callee, LeftParenthesis: at, ArgumentList: args, RightParenthesis: at}
}

func (w *rewriter) bind(name string, h hook) {
	if w.named[name] {
		return
	}
	w.named[name] = true
	index := &ast.NumberLiteral{Idx: 1, Value: int64(len(w.hooks))}
	w.hooks = append(w.hooks, h)
	w.bindings = append(w.bindings, &ast.Binding{Target: identifier(name, 1), Initializer: callOf(identifier(bindName, 1), 1, index)})
}

// hook refers to a value that all uses of the name share.
func (w *rewriter) hook(name string, at file.Idx, h hook) *ast.Identifier {
	w.bind(" "+name, h)
	return identifier(" "+name, at)
}

// site refers to a value that is made for this one place.
func (w *rewriter) site(at file.Idx, h hook) *ast.Identifier {
	return w.hook(strconv.Itoa(len(w.hooks)), at, h)
}

// through passes arguments through a method of the realm.
func (w *rewriter) through(name string, method func(*realm, goja.FunctionCall) goja.Value, at file.Idx, args ...ast.Expression) ast.Expression {
	return callOf(w.hook(name, at, func(r *realm) goja.Value {
		return r.function(name, func(c goja.FunctionCall) goja.Value { return method(r, c) })
	}), at, args...)
}

func (w *rewriter) leave(node ast.Node) ast.Node {
	switch n := node.(type) {
	case *ast.DotExpression:
		n.Left = w.base(n.Left, w.roles[n], &ast.StringLiteral{Idx: n.Identifier.Idx, Value: n.Identifier.Name}, n.Identifier.Idx)
	case *ast.BracketExpression:
		key, _ := n.Member.(*ast.StringLiteral)
		n.Left = w.base(n.Left, w.roles[n], key, n.LeftBracket)

	case *ast.FunctionLiteral:
		w.counted(n.Body, n.Function)
	case *ast.ArrowFunctionLiteral:
		switch body := n.Body.(type) {
		case *ast.BlockStatement:
			w.counted(body, n.Start)
		case *ast.ExpressionBody:
			body.Expression = &ast.SequenceExpression{Sequence: []ast.Expression{w.step(n.Start), body.Expression}}
		}
	case *ast.ForStatement:
		n.Body = w.counted(n.Body, n.For)
	case *ast.ForInStatement:
		n.Body = w.counted(n.Body, n.For)
	case *ast.ForOfStatement:
		n.Body = w.counted(n.Body, n.For)
		n.Source = coalesce(n.Source, &ast.ArrayLiteral{LeftBracket: n.For, RightBracket: n.For})
	case *ast.WhileStatement:
		n.Body = w.counted(n.Body, n.While)
	case *ast.DoWhileStatement:
		n.Body = w.counted(n.Body, n.Do)

	case *ast.ExpressionStatement:
		w.fuse(n.Expression)
	case *ast.ObjectLiteral:
		return w.record(n)
	case *ast.CallExpression:
		w.arraySize(n.Callee, n.ArgumentList)
		if w.isGlobal(n.Callee, "String") && len(n.ArgumentList) == 1 && !spreads(n.ArgumentList) {
			n.ArgumentList[0] = w.digits(n.ArgumentList[0])
		}
		return w.partition(n)
	case *ast.NewExpression:
		w.arraySize(n.Callee, n.ArgumentList)
		if w.isGlobal(n.Callee, "Date") && !w.plain {
			return w.through("Date", (*realm).newDate, n.New, n.ArgumentList...)
		}
		if w.isGlobal(n.Callee, "RegExp") {
			return w.through("screen", (*realm).screen, n.New, n)
		}
	case *ast.RegExpLiteral:
		if repeatsGroup(n.Pattern) {
			return w.through("screen", (*realm).screen, n.Idx, n)
		}
	case *ast.BinaryExpression:
		if isText(n) {
			n.Left, n.Right = w.digits(n.Left), w.digits(n.Right)
		}
	case *ast.TemplateLiteral:
		for i := 0; n.Tag == nil && i < len(n.Expressions); i++ {
			n.Expressions[i] = w.digits(n.Expressions[i])
		}
	}
	return node
}

func (w *rewriter) step(at file.Idx) ast.Expression {
	// Reading a property of a Go object costs half as much as calling a Go function.
	meter := w.hook("step", at, func(r *realm) goja.Value { return r.rt.NewDynamicObject(meter{realm: r}) })
	return &ast.DotExpression{Left: meter, Identifier: *identifier("step", at)}
}

// counted makes body take a step each time that it runs.
func (w *rewriter) counted(body ast.Statement, at file.Idx) ast.Statement {
	block, ok := body.(*ast.BlockStatement)
	if !ok {
		block = &ast.BlockStatement{LeftBrace: at, List: []ast.Statement{body}, RightBrace: at}
	}
	block.List = slices.Insert(block.List, 0, ast.Statement(&ast.ExpressionStatement{Expression: w.step(at)}))
	return block
}

func coalesce(a, b ast.Expression) ast.Expression {
	return &ast.BinaryExpression{Operator: token.COALESCE, Left: a, Right: b}
}

// base rewrites the object of a member expression. key is nil if it is computed.
func (w *rewriter) base(e ast.Expression, use role, key *ast.StringLiteral, at file.Idx) ast.Expression {
	if _, super := e.(*ast.SuperExpression); super || w.roles[e] == document {
		return e
	}
	switch _, optional := e.(*ast.Optional); {
	case use == written && key != nil && !isIndex(key.Value.String()):
		return w.through("guard", (*realm).guardArgument, at, e, key)
	case use == written:
		return w.through("guard", (*realm).guardArgument, at, e)
	case use == deletedIfPresent:
		return &ast.Optional{Expression: w.through("guard", (*realm).guardArgument, at, &ast.OptionalChain{Expression: e})}
	case optional:
		return e
	}
	standIn := func(name string, h hook) ast.Expression { return w.hook(name, at, h) }
	var null, undefined ast.Expression
	switch {
	case use == called:
		null, undefined = standIn("null()", (*realm).nullMethods), standIn("undefined()", (*realm).undefinedMethods)
	case key == nil || key.Value == "length":
		null, undefined = standIn("null", (*realm).nullMembers), standIn("undefined", (*realm).undefinedMembers)
	default:
		return coalesce(e, standIn("null", (*realm).nullMembers))
	}
	again, ok := e.(*ast.Identifier)
	if !ok {
		again = identifier(tempName, at)
		e = &ast.AssignExpression{Operator: token.ASSIGN, Left: again, Right: e, ParenthesizedLeft: true}
	}
	isNull := &ast.BinaryExpression{Operator: token.STRICT_EQUAL, Left: again, Right: &ast.NullLiteral{Idx: at}, Comparison: true}
	return coalesce(e, &ast.ConditionalExpression{Test: isNull, Consequent: null, Alternate: undefined})
}

func spreads(list []ast.Expression) bool {
	return slices.ContainsFunc(list, func(e ast.Expression) bool {
		_, ok := e.(*ast.SpreadElement)
		return ok
	})
}

// arraySize charges Array(n) for the n rounds that native code may then spend on it.
func (w *rewriter) arraySize(callee ast.Expression, args []ast.Expression) {
	if w.isGlobal(callee, "Array") && len(args) == 1 && !spreads(args) {
		args[0] = w.through("size", (*realm).spendArgument, callee.Idx0(), args[0])
	}
}

// isText reports whether e is certainly a string.
func isText(e ast.Expression) bool {
	switch e := e.(type) {
	case *ast.StringLiteral:
		return true
	case *ast.TemplateLiteral:
		return e.Tag == nil
	case *ast.BinaryExpression:
		return e.Operator == token.PLUS && (isText(e.Right) || isText(e.Left))
	}
	return false
}

// digits keeps a long number exact on its way into a string.
func (w *rewriter) digits(e ast.Expression) ast.Expression {
	if isText(e) {
		return e
	}
	return w.through("digits", (*realm).digitsArgument, e.Idx0(), e)
}
