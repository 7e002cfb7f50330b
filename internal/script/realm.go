package script

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
)

// The budgets of one document grow with the JSON that it and its lookups hold.
const (
	baseSteps    = 3_000_000
	stepsPerByte = 32

	baseOutput    = 64 << 20
	outputPerByte = 64

	baseValueBytes = 16 << 20

	maxFrames       = 1000
	maxMessageBytes = 2000
)

// native is a function as goja calls it, and as Go calls one of goja's. It throws by panicking.
type native = func(goja.FunctionCall) goja.Value

// A realm is a goja runtime with one script loaded. Each run leaves it as it was, or spoilt.
type realm struct {
	*program
	rt   *goja.Runtime
	main native

	boxes
	pools
	guards
	dates    dates
	rows     rowBuffer
	patterns patternCache
	// index is set if the program is an index file.
	index *definition

	objectPrototype, arrayPrototype *goja.Object
	// spoilt means that the realm must not run again.
	spoilt bool

	// The rest belongs to the current run.
	ctx   context.Context
	out   *etl.Output
	this  *object
	input int
	steps int
	// output is the number of bytes written so far.
	output int
	// blame is the offset for errors that arise while none of the script is running.
	blame int
}

// newLibrary returns a realm that has the globals of a script, but not its code.
func newLibrary(p *program, env etl.Env) (*realm, error) {
	r := &realm{program: p, rt: goja.New()}
	if p.isIndex {
		r.index = new(definition)
	}
	r.rt.SetMaxCallStackSize(maxFrames)
	if err := r.learnTypes(r.rt); err != nil {
		return nil, err
	}
	r.objectPrototype, r.arrayPrototype = r.rt.NewObject().Prototype(), r.rt.NewArray().Prototype()
	install, err := r.rt.RunProgram(p.prelude)
	if err != nil {
		return nil, err
	}
	return r, r.protect(func() { r.installLibrary(r.callable(install), env) })
}

func newRealm(p *program, env etl.Env) (*realm, error) {
	r, err := newLibrary(p, env)
	if err != nil {
		return nil, err
	}
	outer, err := r.rt.RunProgram(p.code)
	if err != nil {
		return nil, err
	}
	bind := r.function("bind", func(c goja.FunctionCall) goja.Value { return p.hooks[c.Argument(0).ToInteger()](r) })
	return r, r.protect(func() { r.main = r.callable(invoke(r.callable(outer), goja.Undefined(), bind)) })
}

// A host keeps a sound realm at hand for one goroutine.
type host struct {
	env   etl.Env
	realm *realm
}

func newHost(p *program, env etl.Env) (*host, error) {
	r, err := newRealm(p, env)
	return &host{env, r}, err
}

// run calls work with fresh budgets for so many bytes of input. out may be nil.
func (h *host) run(ctx context.Context, out *etl.Output, input int, work func(*realm)) error {
	if h.realm.spoilt {
		fresh, err := newRealm(h.realm.program, h.env)
		if err != nil {
			return err
		}
		h.realm = fresh
	}
	r := h.realm
	r.ctx, r.out, r.this, r.blame = ctx, out, nil, 0
	r.input, r.steps, r.output = 0, baseSteps, 0
	r.credit(input)
	err := r.protect(func() { work(r) })
	r.restoreBuiltins()
	r.pools.release()
	r.boxes.release(!r.plain) // Symbol.for keeps its argument
	r.rows.release()
	return err
}

// aborted is a panic that no script can catch.
type aborted struct{ error }

// protect turns whatever f throws into an error.
func (r *realm) protect(f func()) (err error) {
	defer func() {
		x := recover()
		if x == nil {
			return
		}
		r.spoilt = true // goja's stacks may be half unwound
		switch x := x.(type) {
		case aborted:
			err = x.error
		case *goja.StackOverflowError:
			err = r.place(x.Stack(), errors.New("calls are nested too deeply: is there an endless recursion?"))
		default:
			err = r.place(nil, fmt.Errorf("the script engine failed: %v", x))
		}
	}()
	thrown := r.rt.Try(f)
	if thrown == nil {
		return nil
	}
	return r.place(thrown.Stack(), errors.New(clip(r.describe(thrown.Value()), maxMessageBytes)))
}

func clip(s string, size int) string {
	if len(s) > size {
		s = strings.ToValidUTF8(s[:size], "") + "…"
	}
	return strings.Clone(s)
}

func (r *realm) place(stack []goja.StackFrame, err error) error {
	at, ok := r.frameOffset(stack)
	if !ok {
		at = r.blame
	}
	return r.errorAt(at, err)
}

// abort fails the document, past any try and finally.
func (r *realm) abort(err error) {
	panic(aborted{r.place(r.rt.CaptureCallStack(0, nil), err)})
}

// throw raises a TypeError.
func (r *realm) throw(format string, args ...any) {
	panic(r.rt.NewTypeError("%s", fmt.Sprintf(format, args...)))
}

func (r *realm) check(err error) {
	if err != nil {
		r.abort(err)
	}
}

func (r *realm) credit(bytes int) {
	r.input += bytes
	r.steps += bytes * stepsPerByte
}

func (r *realm) spend(steps int) {
	if r.steps -= steps; r.steps < 0 {
		r.exhausted()
	}
}

func (r *realm) exhausted() {
	r.abort(fmt.Errorf("the script used up its budget of %d steps: is there an endless loop?", baseSteps+r.input*stepsPerByte))
}

// spendOn charges for native work of a size that the script chose.
func (r *realm) spendOn(size float64) {
	if size > 0 {
		r.spend(int(min(size, float64(r.steps)+1)))
	}
}

func (r *realm) spendArgument(c goja.FunctionCall) goja.Value {
	if size := c.Argument(0); goja.IsNumber(size) {
		r.spendOn(size.ToFloat())
	}
	return c.Argument(0)
}

// A meter takes a step whenever one of its properties is read.
type meter struct {
	readOnly
	realm *realm
}

func (m meter) Get(string) goja.Value {
	m.realm.spend(1)
	return goja.Undefined()
}

// produce counts bytes of output.
func (r *realm) produce(bytes int) {
	if r.output += bytes; r.output > baseOutput {
		if limit := baseOutput + r.input*outputPerByte; r.output > limit {
			r.abort(fmt.Errorf("the script wrote more than %d MiB for one document", limit>>20))
		}
	}
}

// function makes f callable by scripts.
func (r *realm) function(name string, f native) goja.Value {
	o := r.rt.ToValue(f).(*goja.Object)
	r.check(o.DefineDataProperty("name", r.rt.ToValue(name), goja.FLAG_FALSE, goja.FLAG_TRUE, goja.FLAG_FALSE))
	return o
}

// callable returns a function's entry point, or nil for any other value. Unlike
// goja.AssertFunction it keeps the runtime's stack from one call to the next.
func (r *realm) callable(v goja.Value) native {
	if _, ok := goja.AssertFunction(v); !ok {
		return nil
	}
	f, _ := v.Export().(native)
	return f
}

func invoke(f native, this goja.Value, args ...goja.Value) goja.Value {
	return f(goja.FunctionCall{This: this, Arguments: args})
}

func absent(v goja.Value) bool { return v == nil || goja.IsUndefined(v) || goja.IsNull(v) }
