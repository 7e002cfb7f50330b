package script

import (
	"context"
	"errors"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"

	"github.com/etl/etl"
)

// Script is a compiled ETL script, and an [etl.Transformer].
type Script struct{ *program }

// Compile checks and compiles an ETL script. Its errors are [etl.ScriptError].
func Compile(name, code string) (*Script, error) {
	p, err := compile(&program{name: name, source: code}, func(p *program, _ []ast.Statement) error {
		if len(p.tables) == 0 {
			return p.errorAt(0, errors.New("the script never calls loadTo, so it would write nothing"))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Script{p}, nil
}

// Start implements [etl.Transformer].
func (s *Script) Start(env etl.Env) (etl.TransformFunc, error) {
	return s.transform(env, func(r *realm) { r.main(goja.FunctionCall{This: r.this.js}) })
}

// transform returns a function that calls work for each document, which is then the realm's this.
func (p *program) transform(env etl.Env, work func(*realm)) (etl.TransformFunc, error) {
	h, err := newHost(p, env)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		return h.run(ctx, out, len(doc.JSON), func(r *realm) {
			r.this = r.document(doc)
			work(r)
		})
	}, nil
}
