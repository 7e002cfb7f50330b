package script

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/script/engine"
	"github.com/etl/etl/internal/script/limit"
)

// workPerLookup is the price of a load that may have gone to the source, so that an endless series of them ends soon.
const workPerLookup = 16 * limit.WorkPerStep

// documents has the helpers that take or give whole documents.
type documents struct {
	vm     *engine.VM
	budget *limit.Budget
	views  *views
	dates  *dates
	// missing is what load gives if there is no such document.
	missing goja.Value

	// The rest belongs to the current run. out is nil where load is not available.
	ctx    context.Context
	out    *etl.Output
	this   *object
	loaded []*object
}

func (d *documents) begin(ctx context.Context, out *etl.Output) {
	clear(d.loaded)
	d.ctx, d.out, d.this, d.loaded = ctx, out, nil, d.loaded[:0]
}

func (d *documents) current(goja.FunctionCall) goja.Value {
	if d.this == nil {
		return goja.Undefined()
	}
	return d.this.js
}

func (d *documents) objectArgument(helper string, c goja.FunctionCall) *goja.Object {
	o, ok := c.Argument(0).(*goja.Object)
	if !ok {
		d.vm.Throw("%s needs a document, not %s", helper, engine.TypeName(c.Argument(0)))
	}
	return o
}

func (d *documents) getMetadata(c goja.FunctionCall) goja.Value {
	if engine.Absent(c.Argument(0)) {
		return c.Argument(0)
	}
	v := d.objectArgument("getMetadata", c).Get(metadataKey)
	meta := d.views.object(v)
	if meta != nil && meta.about != nil {
		meta.complete()
	}
	return v
}

// metadataField reads the metadata of an object that is not itself a document, such as a copy of one.
func (d *documents) metadataField(helper, name string, c goja.FunctionCall) goja.Value {
	if engine.Absent(c.Argument(0)) {
		return c.Argument(0)
	}
	if meta, ok := d.objectArgument(helper, c).Get(metadataKey).(*goja.Object); ok {
		return meta.Get(name)
	}
	return nil
}

// documentOf returns the view behind v if that is a whole document, and otherwise nil.
func (d *documents) documentOf(v goja.Value) *object {
	if o, _ := v.(*goja.Object); d.this != nil && o == d.this.js {
		return d.this
	}
	if o := d.views.object(v); o != nil && o.doc != nil {
		return o
	}
	return nil
}

func (d *documents) id(c goja.FunctionCall) goja.Value {
	if o := d.documentOf(c.Argument(0)); o != nil {
		return d.vm.String(o.doc.ID)
	}
	return d.metadataField("id", "@id", c)
}

func (d *documents) lastModified(c goja.FunctionCall) goja.Value {
	if o := d.documentOf(c.Argument(0)); o != nil {
		o.readAll()
		return d.vm.Number(float64(o.doc.Modified.UnixMilli()))
	}
	v := d.metadataField("lastModified", "@last-modified", c)
	if engine.Absent(v) {
		return v
	}
	return engine.Call(d.dates.timeValue, nil, v)
}

func (d *documents) load(c goja.FunctionCall) goja.Value {
	var collection string
	if len(c.Arguments) > 1 {
		collection, _ = d.vm.Text(c.Arguments[1])
	}
	list := engine.OfClass(c.Argument(0), "Array")
	if list == nil {
		return d.loadOne(c.Argument(0), collection)
	}
	var docs []any
	for id := range elements(d.budget, list) {
		docs = append(docs, d.loadOne(id, collection))
	}
	return d.vm.NewArray(docs...)
}

// find looks for an id without a slash in the named collection first.
func (d *documents) find(id, collection string) (*etl.Document, error) {
	if collection == "" || strings.Contains(id, "/") {
		return d.out.Load(d.ctx, id)
	}
	doc, err := d.out.Load(d.ctx, collection+"/"+id)
	if doc != nil || err != nil {
		return doc, err
	}
	doc, err = d.out.Load(d.ctx, id)
	if errors.Is(err, etl.ErrBadLookup) {
		return nil, nil // only other collections have it
	}
	return doc, err
}

func (d *documents) loadOne(v goja.Value, collection string) goja.Value {
	id, isText := d.vm.Text(v)
	switch {
	case isText:
	case engine.Absent(v):
		return v
	case collection != "" && (goja.IsNumber(v) || goja.IsBigInt(v) || d.views.long.is(v)):
		id = v.String()
	default:
		d.vm.Throw("load needs an id or an array of ids, not %s", engine.TypeName(v))
	}
	if d.out == nil {
		d.vm.Throw("load is available only inside a map function")
	}
	doc, err := d.find(id, collection)
	if err != nil {
		d.vm.Abort(fmt.Errorf("load(%.100q): %w", id, err))
	}
	if doc == nil || collection != "" && !strings.EqualFold(collection, doc.Collection) {
		d.budget.Spend(1, workPerLookup+len(id))
		return d.missing
	}
	return d.viewOf(doc).js
}

// viewOf gives all of a run's loads of one document the same view.
func (d *documents) viewOf(doc *etl.Document) *object {
	claimed := hook.Claim(d.ctx, doc)
	m := d.memoOf(doc, claimed)
	if m.place >= len(d.loaded) || d.loaded[m.place].doc != doc {
		o := d.views.document(doc)
		o.memo, o.reported, m.place = m, claimed, len(d.loaded)
		d.loaded = append(d.loaded, o)
		d.budget.AddInput(len(doc.JSON))
	}
	return d.loaded[m.place]
}

func (d *documents) memoOf(doc *etl.Document, claimed *hook.Loaded) *memo {
	if claimed == nil {
		// A wrapper has replaced the task's context, so memos last for one run only.
		i := slices.IndexFunc(d.loaded, func(o *object) bool { return o.doc == doc })
		if i >= 0 {
			return d.loaded[i].memo
		}
		return new(memo)
	}
	m, _ := claimed.Memo.(*memo)
	if m == nil {
		m = new(memo)
		claimed.Memo = m
	}
	return m
}
