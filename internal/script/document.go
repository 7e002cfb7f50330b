package script

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/tape"
)

const metadataKey = "@metadata"

func (r *realm) document(doc *etl.Document) *object {
	o := r.objectView(tape.Node(doc.Root), nil)
	o.doc = doc
	return o
}

// implied returns the properties that can be read although the JSON lacks them:
// a document's metadata, and the standard fields in it. They are not listed, so
// that a document which is copied whole stays as it is.
func (o *object) implied(name string) goja.Value {
	switch {
	case o.doc != nil && name == metadataKey:
		if v := o.kept(impliedMetadata); v != nil {
			return v
		}
		meta := o.realm.newObject()
		meta.about = o.doc
		meta.complete()
		return o.keep(impliedMetadata, meta.js)
	case o.about == nil:
		return nil
	case name == "@id":
		return o.realm.string(o.about.ID)
	case name == "@collection":
		return o.realm.string(o.about.Collection)
	case name == "@change-vector":
		return o.realm.string(o.about.Revision)
	case name == "@last-modified":
		return o.realm.string(o.about.Modified.UTC().Format("2006-01-02T15:04:05.0000000Z"))
	}
	return nil
}

// impliedMetadata is no valid UTF-8, and so the name of no member.
const impliedMetadata = "\xff"

// complete gives metadata the standard fields that it lacks.
func (o *object) complete() {
	o.materialise()
	for _, name := range [...]string{"@id", "@collection", "@change-vector", "@last-modified"} {
		if !o.Has(name) {
			o.put(name, o.implied(name))
			o.changed = true // but not its parent: asking for metadata does not change the document
		}
	}
}

func (r *realm) objectArgument(helper string, c goja.FunctionCall) *goja.Object {
	o, ok := c.Argument(0).(*goja.Object)
	if !ok {
		r.throw("%s needs a document, not %s", helper, typeName(c.Argument(0)))
	}
	return o
}

func (r *realm) getMetadata(c goja.FunctionCall) goja.Value {
	if absent(c.Argument(0)) {
		return c.Argument(0)
	}
	v := r.objectArgument("getMetadata", c).Get(metadataKey)
	if meta := r.object(v); meta != nil && meta.about != nil {
		meta.complete()
	}
	return v
}

// metadataField reads the metadata of an object that is not itself a document, such as a copy of one.
func (r *realm) metadataField(helper, name string, c goja.FunctionCall) goja.Value {
	if absent(c.Argument(0)) {
		return c.Argument(0)
	}
	if meta, ok := r.objectArgument(helper, c).Get(metadataKey).(*goja.Object); ok {
		return meta.Get(name)
	}
	return nil
}

func (r *realm) documentOf(v goja.Value) *etl.Document {
	if o, _ := v.(*goja.Object); r.this != nil && o == r.this.js {
		return r.this.doc
	}
	if o := r.object(v); o != nil {
		return o.doc
	}
	return nil
}

func (r *realm) id(c goja.FunctionCall) goja.Value {
	if doc := r.documentOf(c.Argument(0)); doc != nil {
		return r.string(doc.ID)
	}
	return r.metadataField("id", "@id", c)
}

func (r *realm) lastModified(c goja.FunctionCall) goja.Value {
	if doc := r.documentOf(c.Argument(0)); doc != nil {
		return r.float(float64(doc.Modified.UnixMilli()))
	}
	v := r.metadataField("lastModified", "@last-modified", c)
	if absent(v) {
		return v
	}
	return invoke(r.timeValue, nil, v)
}

func (r *realm) load(c goja.FunctionCall) goja.Value {
	var collection string
	if len(c.Arguments) > 1 {
		collection, _ = r.text(c.Arguments[1])
	}
	list, ok := c.Argument(0).(*goja.Object)
	if !ok || list.ClassName() != "Array" {
		return r.loadOne(c.Argument(0), collection)
	}
	var docs []any
	for id := range r.elements(list) {
		docs = append(docs, r.loadOne(id, collection))
	}
	return r.rt.NewArray(docs...)
}

// find looks for an id without a slash in the named collection first.
func (r *realm) find(id, collection string) (*etl.Document, error) {
	if collection == "" || strings.Contains(id, "/") {
		return r.out.Load(r.ctx, id)
	}
	doc, err := r.out.Load(r.ctx, collection+"/"+id)
	if doc != nil || err != nil {
		return doc, err
	}
	doc, err = r.out.Load(r.ctx, id)
	if errors.Is(err, etl.ErrBadLookup) {
		return nil, nil // only other collections have it
	}
	return doc, err
}

func (r *realm) loadOne(v goja.Value, collection string) goja.Value {
	id, ok := r.text(v)
	switch {
	case !ok && absent(v):
		return v
	case !ok && collection != "" && goja.IsNumber(v):
		id = r.digitsArgument(goja.FunctionCall{Arguments: []goja.Value{v}}).String()
	case !ok:
		r.throw("load needs an id or an array of ids, not %s", typeName(v))
	}
	if r.out == nil {
		r.throw("load is available only inside a map function")
	}
	doc, err := r.find(id, collection)
	if err != nil {
		r.abort(fmt.Errorf("load(%.100q): %w", id, err))
	}
	if doc == nil || collection != "" && !strings.EqualFold(collection, doc.Collection) {
		if r.index != nil {
			return goja.Null()
		}
		return goja.Undefined()
	}
	m := memoOf(r.ctx, doc)
	if m.place >= len(r.loaded) || r.loaded[m.place].doc != doc {
		o := r.document(doc)
		o.memo, m.place = m, len(r.loaded)
		r.loaded = append(r.loaded, o)
		r.credit(len(doc.JSON))
	}
	return r.loaded[m.place].js
}
