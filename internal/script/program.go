// Package script runs RavenDB's ETL scripts and map-reduce indexes on goja.
//
// A script is parsed as the body of a function. Its syntax tree is rewritten
// (survey.go, rewrite.go) to call the hooks of a [realm], one goja runtime that
// serves one goroutine. Documents reach the script as lazy views of the JSON
// tape (object.go, array.go), and rows leave it through rows.go and cell.go.
package script

import (
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/file"
	"github.com/dop251/goja/parser"

	"github.com/etl/etl"
)

//go:embed prelude.js
var prelude string

const (
	// The outer function runs once per realm and holds the hooks; the inner one
	// runs per document. The opening shares the script's first line, so lines keep their numbers.
	opening = "(function(){return function(){"
	closing = "\n}})"
	// userFile tells the script's stack frames from the prelude's.
	userFile = "script"

	maxSourceBytes = 4 << 20
)

// program is a compiled script. It is immutable, and shared by its realms.
type program struct {
	name, source string
	isIndex      bool
	code         *goja.Program
	prelude      *goja.Program
	// hooks are the values of the constants that the rewriter declared.
	hooks []hook
	// tables are the suffixes of the loadTo functions that the script names.
	tables []string
	// plain is set if the script could tell pooled objects from ordinary ones.
	plain bool
}

// A hook makes, for one realm, a value that rewritten code refers to.
type hook func(*realm) goja.Value

// Fingerprint changes whenever the source does.
func (p *program) Fingerprint() string {
	sum := sha256.Sum256([]byte(p.source))
	return hex.EncodeToString(sum[:16])
}

// Name returns the name under which the script was compiled.
func (p *program) Name() string { return p.name }

// Source returns the script's text.
func (p *program) Source() string { return p.source }

// compile completes p. inspect sees the script's statements before they are rewritten.
func compile(p *program, inspect func(*program, []ast.Statement) error) (*program, error) {
	source := p.source
	if len(source) > maxSourceBytes {
		return nil, p.errorAt(0, fmt.Errorf("the script is larger than %d MiB", maxSourceBytes>>20))
	}
	// Source maps are off because a comment could otherwise make the parser read a file.
	tree, err := goja.Parse(userFile, opening+source+closing, parser.WithDisableSourceMaps)
	if err != nil {
		return nil, p.syntaxError(err)
	}
	outer, inner := unwrap(tree, len(source))
	if inner == nil {
		return nil, p.errorAt(len(source), errors.New("SyntaxError: a } closes nothing"))
	}
	s := newSurvey(inner)
	if s.refusal != nil {
		return nil, p.errorAtNode(s.refused, s.refusal)
	}
	if p.plain = s.reflective(); !p.isIndex {
		p.tables = s.tables()
	}
	if err := inspect(p, inner.Body.List); err != nil {
		return nil, err
	}
	if p.prelude, err = goja.Compile("prelude", prelude, true); err != nil {
		return nil, err
	}
	library, err := newLibrary(p, etl.Env{})
	if err != nil {
		return nil, err
	}
	p.hooks = rewrite(outer, inner, s, library.rt.GlobalObject())
	if p.code, err = compileTree(tree); err != nil {
		return nil, p.syntaxError(err)
	}
	return p, nil
}

func compileTree(tree *ast.Program) (code *goja.Program, err error) {
	defer func() {
		if x := recover(); x != nil {
			err = fmt.Errorf("goja cannot compile the script: %v", x)
		}
	}()
	return goja.CompileAST(tree, true)
}

// unwrap finds the two functions around the script, or nothing if the script closed them itself.
func unwrap(tree *ast.Program, size int) (outer, inner *ast.FunctionLiteral) {
	statement, ok := tree.Body[0].(*ast.ExpressionStatement)
	if !ok {
		return nil, nil
	}
	if outer, ok = statement.Expression.(*ast.FunctionLiteral); !ok {
		return nil, nil
	}
	inner, ok = outer.Body.List[0].(*ast.ReturnStatement).Argument.(*ast.FunctionLiteral)
	if !ok || offset(inner.Body.RightBrace) <= size {
		return nil, nil
	}
	return outer, inner
}

// offset turns a parser's index into a byte offset in the script.
func offset(idx file.Idx) int { return int(idx) - 1 - len(opening) }

func (p *program) syntaxError(err error) error {
	var syntax *goja.CompilerSyntaxError
	if !errors.As(err, &syntax) {
		return p.errorAt(0, err)
	}
	at, message := syntax.Offset-len(opening), syntax.Message
	if at > len(p.source) {
		message = "the script ends too soon, or its brackets do not match"
	}
	return p.errorAt(at, errors.New("SyntaxError: "+message))
}

func (p *program) errorAtNode(n ast.Node, err error) error { return p.errorAt(offset(n.Idx0()), err) }

// errorAt places err at a byte offset. Columns count characters.
func (p *program) errorAt(at int, err error) error {
	at = min(max(at, 0), len(p.source))
	line, start := p.lineWhere(func(_, next int) bool { return next > at })
	column := utf8.RuneCountInString(strings.TrimPrefix(p.source[start:at], "\uFEFF")) + 1
	return &etl.ScriptError{Script: p.name, Line: line, Column: column, Err: err}
}

// frameOffset finds the script's innermost frame on a stack.
func (p *program) frameOffset(stack []goja.StackFrame) (at int, ok bool) {
	for i := range stack {
		if stack[i].SrcName() == userFile {
			pos := stack[i].Position()
			_, start := p.lineWhere(func(line, _ int) bool { return line == pos.Line })
			if pos.Line == 1 {
				start = -len(opening)
			}
			return start + pos.Column - 1, true
		}
	}
	return 0, false
}

// lineWhere returns the first line that found accepts, given its number and the
// offset of the line after it, or else the last line.
func (p *program) lineWhere(found func(line, next int) bool) (line, start int) {
	line = 1
	for i, c := range p.source {
		if c == '\n' || c == '\u2028' || c == '\u2029' || c == '\r' && !strings.HasPrefix(p.source[i:], "\r\n") {
			next := i + utf8.RuneLen(c)
			if found(line, next) {
				break
			}
			line, start = line+1, next
		}
	}
	return line, start
}
