package script

import (
	"reflect"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/tape"
)

// pools holds the objects and arrays of earlier runs. No script can still refer
// to them, since nothing carries over from one run to the next.
type pools struct {
	objectPool pool[object]
	arrayPool  pool[array]
	tablePool  pool[table]
	datePool   pool[date]

	// loaded are the views of the documents that this run has loaded.
	loaded   []*object
	interned []string

	layouts      map[int][]table
	scratchNames []string
}

const (
	maxPooled = 1024
	// maxKeptItems bounds the memory that one pooled value holds on to.
	maxKeptItems = 256
)

type pool[T any] struct {
	all  []*T
	used int
}

// take returns a value in the state that its last user left, or a zero one.
func (p *pool[T]) take(size int) *T {
	if p.used == len(p.all) {
		if p.used >= size {
			return new(T)
		}
		p.all = append(p.all, new(T))
	}
	p.used++
	return p.all[p.used-1]
}

// release frees all values, and drops those that have grown large.
func (p *pool[T]) release(size func(*T) int) {
	for i, v := range p.all[:p.used] {
		if size(v) > maxKeptItems {
			p.all[i] = new(T)
		}
	}
	p.used = 0
}

func (p *pools) release() {
	p.objectPool.release(func(o *object) int { return cap(o.values)/4 + len(o.overflow) })
	p.arrayPool.release(func(a *array) int { return cap(a.items) })
	p.tablePool.release(func(t *table) int { return cap(t.nodes) / 4 })
	p.datePool.used = 0
	clear(p.loaded)
	p.loaded = p.loaded[:0]
	if cap(p.scratchNames) > maxCachedLayout {
		p.scratchNames = nil
	}
}

func (r *realm) poolSize() int {
	if r.plain {
		return 0
	}
	return maxPooled
}

// newObject returns an empty record.
func (r *realm) newObject() *object {
	o := r.objectPool.take(r.poolSize())
	if o.js == nil {
		o.realm, o.js = r, r.rt.NewDynamicObject(o)
	}
	// Field by field, because copying the whole struct is slow while the collector runs.
	o.parent, o.memo, o.doc, o.about, o.table, o.overflow, o.layout, o.index = nil, nil, nil, nil, nil, nil, nil, nil
	o.changed, o.lazy, o.partition, o.unsorted, o.reads = true, false, false, false, 0
	o.children, o.names, o.values = o.children[:0], o.spare[:0], o.values[:0]
	return o
}

func (r *realm) objectView(n tape.Node, parent *view) *object {
	o := r.newObject()
	o.node, o.parent, o.lazy, o.changed = n, parent, true, false
	if parent != nil {
		o.memo = parent.memo
	}
	return o
}

func (r *realm) arrayView(n tape.Node, parent *view) *array {
	a := r.arrayPool.take(r.poolSize())
	if a.js == nil {
		a.realm, a.js = r, r.rt.NewDynamicArray(a)
	}
	a.node, a.parent, a.memo, a.changed, a.listed, a.items = n, parent, nil, false, false, a.items[:0]
	if parent != nil {
		a.memo = parent.memo
	}
	return a
}

// value returns a node as a JavaScript value. parent may be nil.
func (r *realm) value(n tape.Node, parent *view) goja.Value {
	switch n.Kind() {
	case tape.Object:
		return r.objectView(n, parent).js
	case tape.Array:
		return r.arrayView(n, parent).js
	default:
		return r.scalar(n)
	}
}

func (r *realm) scalar(n tape.Node) goja.Value {
	switch n.Kind() {
	case tape.String:
		return r.string(n.Text())
	case tape.Number:
		return r.number(n)
	case tape.True, tape.False:
		return r.bool(n.Kind() == tape.True)
	case tape.Null:
		return goja.Null()
	default:
		return goja.Undefined()
	}
}

// object returns the object behind v, or nil if v is anything else.
func (r *realm) object(v goja.Value) *object {
	js, ok := v.(*goja.Object)
	if !ok {
		return nil
	}
	// A function's arguments are mostly the objects that were made last.
	for i := r.objectPool.used - 1; i >= max(r.objectPool.used-4, 0); i-- {
		if o := r.objectPool.all[i]; o.js == js {
			return o
		}
	}
	return hosted[object](js)
}

// hosted returns the T behind v, or nil if v is anything else.
func hosted[T object | array](v goja.Value) *T {
	// Export would copy an ordinary object, so the type is checked first.
	if o, ok := v.(*goja.Object); ok && o.ExportType() == reflect.TypeFor[*T]() {
		return o.Export().(*T)
	}
	return nil
}
