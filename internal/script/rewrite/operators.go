package rewrite

import (
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/file"
	"github.com/dop251/goja/token"
)

// maxUncheckedLiteral is the longest text that may be appended without a check.
// The limit on steps then bounds the result.
const maxUncheckedLiteral = 12

// operators rewrites those operators that can make a huge value, and if long
// numbers are kept, those that would round one. It has two forms:
//
//	a + b     RESULT(a + b)              the hook sees the result
//	a ** b    POWER(a, b) ** RIGHT.b     the hook sees the operands, and may replace them
type operators struct {
	w                    *rewriter
	longNumbers, bigInts bool
	// checked maps each call of the Result hook to its argument.
	checked map[ast.Expression]ast.Expression
}

func (o operators) rewrite(node ast.Node) ast.Node {
	switch n := node.(type) {
	case *ast.BinaryExpression:
		return o.binary(n)
	case *ast.AssignExpression:
		return o.compound(n)
	case *ast.TemplateLiteral:
		if n.Tag == nil && len(n.Expressions) > 0 {
			return o.result(n)
		}
	}
	if !o.longNumbers {
		return node
	}
	switch n := node.(type) {
	case *ast.UnaryExpression:
		return o.unary(n)
	case *ast.SwitchStatement:
		n.Discriminant = o.w.call(AsCase, n.Switch, n.Discriminant)
	case *ast.NumberLiteral:
		if isLongLiteral(n) && o.w.roles[n] != named {
			return o.w.call(LongLiteral, n.Idx, text(n.Literal, n.Idx))
		}
	}
	return node
}

func (o operators) result(e ast.Expression) ast.Expression {
	call := o.w.call(Result, e.Idx0(), e)
	o.checked[call] = e
	return call
}

func (o operators) binary(n *ast.BinaryExpression) ast.Expression {
	grows := o.grows(n.Operator, n.Left, n.Right)
	inner := o.checked[n.Left]
	if inner != nil && n.Operator == token.PLUS {
		n.Left, grows = inner, true // one check serves a whole chain
	}
	at := n.Left.Idx0()
	kind := o.operandHook(n.Operator, n.Left, n.Right)
	switch {
	case kind == CompareStrict && isNumberLiteral(n.Left):
		n.Right = o.w.call(AsFloat, at, n.Right)
	case kind == CompareStrict && isNumberLiteral(n.Right), o.longNumbers && n.Operator == token.INSTANCEOF:
		n.Left = o.w.call(AsFloat, at, n.Left)
	case kind != "":
		n.Left, n.Right = o.w.call(kind, at, n.Left, n.Right), member(o.w.shared(RightOperand, at), "value", at)
	}
	if grows {
		return o.result(n)
	}
	return n
}

// grows reports whether the result can be much larger than either operand.
func (o operators) grows(op token.Token, left, right ast.Expression) bool {
	switch op {
	case token.PLUS:
		return !isShort(left) && !isShort(right)
	case token.MULTIPLY:
		return o.bigInts
	default:
		return false
	}
}

// operandHook returns the hook that must see both operands, or "".
func (o operators) operandHook(op token.Token, left, right ast.Expression) Kind {
	if o.bigInts {
		kind := map[token.Token]Kind{token.EXPONENT: Power, token.SHIFT_LEFT: ShiftLeft, token.SHIFT_RIGHT: ShiftRight}[op]
		if kind != "" {
			return kind
		}
	}
	if !o.longNumbers {
		return ""
	}
	withLiteral := isNumberLiteral(left) || isNumberLiteral(right)
	switch op {
	case token.STRICT_EQUAL, token.STRICT_NOT_EQUAL:
		if !isNeverNumber(left) && !isNeverNumber(right) {
			return CompareStrict
		}
	case token.EQUAL, token.NOT_EQUAL, token.LESS, token.LESS_OR_EQUAL, token.GREATER, token.GREATER_OR_EQUAL:
		if !withLiteral {
			return Compare
		}
	case token.PLUS:
		if !withLiteral {
			return Add
		}
	default:
	}
	return ""
}

// compound rewrites an assignment such as a += b, whose Operator is that of a + b.
func (o operators) compound(n *ast.AssignExpression) ast.Expression {
	if o.operandHook(n.Operator, n.Left, n.Right) != "" {
		if target, value := splitTarget(n.Left); target != nil {
			return assign(target, o.binary(&ast.BinaryExpression{Operator: n.Operator, Left: value, Right: n.Right}))
		}
	}
	if o.grows(n.Operator, n.Left, n.Right) {
		return o.result(n)
	}
	return n
}

// splitTarget returns one expression to assign to and one that reads the same
// place, which together evaluate each part of e once. It returns nil if it cannot.
func splitTarget(e ast.Expression) (target, value ast.Expression) {
	at := e.Idx0()
	switch e := e.(type) {
	case *ast.Identifier:
		return e, e
	case *ast.DotExpression:
		if _, super := e.Left.(*ast.SuperExpression); !super {
			return &ast.DotExpression{Left: assign(scratch(at), e.Left), Identifier: e.Identifier},
				&ast.DotExpression{Left: scratch(at), Identifier: e.Identifier}
		}
	case *ast.PrivateDotExpression:
		return &ast.PrivateDotExpression{Left: assign(scratch(at), e.Left), Identifier: e.Identifier},
			&ast.PrivateDotExpression{Left: scratch(at), Identifier: e.Identifier}
	case *ast.BracketExpression:
		if _, super := e.Left.(*ast.SuperExpression); !super {
			// With t = [a, k], a[k] is t[0][t[1]].
			pair := assign(scratch(at), &ast.ArrayLiteral{LeftBracket: at, RightBracket: at, Value: []ast.Expression{e.Left, e.Member}})
			key := index(scratch(at), number(1, at), at)
			return index(index(pair, number(0, at), at), key, at), index(index(scratch(at), number(0, at), at), key, at)
		}
	}
	return nil, nil
}

func index(object, key ast.Expression, at file.Idx) ast.Expression {
	return &ast.BracketExpression{Left: object, Member: key, LeftBracket: at, RightBracket: at}
}

func (o operators) unary(n *ast.UnaryExpression) ast.Expression {
	if isNumberLiteral(n.Operand) {
		return n
	}
	switch n.Operator {
	case token.PLUS:
		return o.w.call(Plus, n.Idx, n.Operand)
	case token.MINUS:
		return o.w.call(Negate, n.Idx, n.Operand)
	case token.TYPEOF:
		ofFloat := &ast.UnaryExpression{Operator: token.TYPEOF, Idx: n.Idx, Operand: o.w.call(AsFloat, n.Idx, n.Operand)}
		if _, isName := n.Operand.(*ast.Identifier); !isName {
			return ofFloat
		}
		// Only typeof itself may read a name that is not declared.
		undefined := text("undefined", n.Idx)
		return &ast.ConditionalExpression{Test: strictlyEqual(n, undefined), Consequent: undefined, Alternate: ofFloat}
	default:
		return n
	}
}

// conversion rewrites String(x), list.map(String) and Number(x).
func (o operators) conversion(n *ast.CallExpression) {
	if o.w.isGlobal(n.Callee, "String") {
		n.Callee = o.w.shared(ToString, n.Callee.Idx0())
	}
	method, isMethod := n.Callee.(*ast.DotExpression)
	if isMethod && method.Identifier.Name == "map" && len(n.ArgumentList) == 1 && o.w.isGlobal(n.ArgumentList[0], "String") {
		n.ArgumentList[0] = o.w.shared(ToString, n.ArgumentList[0].Idx0())
	}
	if o.longNumbers && o.w.isGlobal(n.Callee, "Number") {
		n.Callee = o.w.shared(ToNumber, n.Callee.Idx0())
	}
}

func isNumberLiteral(e ast.Expression) bool {
	if sign, ok := e.(*ast.UnaryExpression); ok && sign.Operator == token.MINUS {
		e = sign.Operand
	}
	literal, ok := e.(*ast.NumberLiteral)
	return ok && !isBigIntLiteral(literal)
}

func isNeverNumber(e ast.Expression) bool {
	switch e := e.(type) {
	case *ast.StringLiteral, *ast.NullLiteral, *ast.BooleanLiteral:
		return true
	case *ast.Identifier:
		return e.Name == "undefined"
	}
	return false
}

// isShort reports whether e is certainly a number or a short text.
func isShort(e ast.Expression) bool {
	switch e := e.(type) {
	case *ast.StringLiteral:
		return len(e.Value) <= maxUncheckedLiteral
	case *ast.BinaryExpression:
		return e.Operator == token.MULTIPLY || e.Operator == token.SLASH || e.Operator == token.MINUS
	}
	return isNumberLiteral(e)
}
