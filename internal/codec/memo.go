package codec

import (
	"context"
	"reflect"
	"slices"
	"unsafe"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
)

// Many documents load the same few others, so each loaded document is decoded once,
// and kept in a memo beside it in the task's cache. Every caller gets a copy of the
// memo's value. A copier knows which pointers and slices such a copy must not share.

// memo is a loaded document as one type. A transform may load a document as several, so memos form a list.
type memo struct {
	// value points to the decoded value.
	value any
	next  *memo
}

// recall returns the memo's value of type T in the list, or nil.
func recall[T any](list *memo) *T {
	for m := list; m != nil; m = m.next {
		if v, ok := m.value.(*T); ok {
			return v
		}
	}
	return nil
}

// Loaded returns a document from [etl.Output.Load] as a T, which it decodes
// only once. The caller must copy the T and not change the original. Nothing
// that can be changed through the copy is shared with another call's result.
func (d *Decoder[T]) Loaded(ctx context.Context, doc *etl.Document) (*T, error) {
	claimed := hook.Claim(ctx, doc)
	if claimed == nil || d.copier.opaque {
		if claimed != nil {
			d.reportReads(claimed)
		}
		v := new(T)
		return v, d.Document(nil, doc, v)
	}
	list, _ := claimed.Memo.(*memo)
	kept := recall[T](list)
	if kept == nil {
		d.reportReads(claimed)
		// One allocation holds both, so that one fetch from memory brings both.
		first := &struct {
			memo
			decoded T
		}{}
		kept = &first.decoded
		if err := d.Document(nil, doc, kept); err != nil {
			return nil, err
		}
		first.memo = memo{kept, list}
		claimed.Memo = &first.memo
	}
	if len(d.copier.shared) == 0 {
		return kept, nil
	}
	v := *kept
	d.copier.unshare(unsafe.Pointer(&v))
	return &v, nil
}

// reportReads tells the task which of a loaded document's fields a T depends on.
func (d *Decoder[T]) reportReads(to *hook.Loaded) {
	hasTime := slices.ContainsFunc(d.envelope, func(f field) bool { return f.origin == "modified" })
	if d.root.op != opStruct || hasTime {
		to.ReadAll()
		return
	}
	for i := range d.root.members {
		to.Read(d.root.members[i].name)
	}
}

// copier turns a shallow copy of a decoded value into a deep one.
type copier struct {
	shared []reference
	// opaque means that the value may hold maps, or memory that a method of its
	// own allocated. It is then decoded afresh, which costs about as much as a copy would.
	opaque bool
}

// reference is a pointer or slice within a value.
type reference struct {
	offset uintptr
	plan   *plan
	elem   copier
}

func newCopier(p *plan, within []*plan) (c copier) {
	if slices.Contains(within, p) {
		return copier{opaque: true}
	}
	within = append(slices.Clip(within), p)
	switch p.op {
	case opPointer, opSlice, opBytes:
		elem := newCopier(p.elem, within)
		return copier{[]reference{{0, p, elem}}, elem.opaque}
	case opQuoted:
		return newCopier(p.elem, within)
	case opStruct:
		for _, m := range p.members {
			inner := newCopier(m.plan, within)
			if inner.opaque || m.via != nil {
				return copier{opaque: true}
			}
			for _, r := range inner.shared {
				r.offset += m.offset
				c.shared = append(c.shared, r)
			}
		}
	case opJSON, opText, opArray, opMap, opAny:
		c.opaque = !selfContained(p.typ)
	default:
	}
	return c
}

// selfContained reports whether assigning a t copies all that can be changed in it.
func selfContained(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return selfContained(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if !selfContained(f.Type) {
				return false
			}
		}
		return true
	default:
		return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
	}
}

// unshare gives the shallow copy at value its own memory behind each pointer and slice.
func (c *copier) unshare(value unsafe.Pointer) {
	for i := range c.shared {
		r := &c.shared[i]
		at := unsafe.Add(value, r.offset)
		data, elem, count := (*unsafe.Pointer)(at), r.plan.elem, 1
		if *data == nil {
			continue
		}
		if r.plan.op != opPointer {
			s := (*sliceHeader)(at)
			count, s.cap = s.len, s.len
		}
		fresh := allocate(elem.typ, count)
		if count == 1 {
			reflect.NewAt(elem.typ, fresh).Elem().Set(reflect.NewAt(elem.typ, *data).Elem())
		} else {
			reflect.Copy(reflect.SliceAt(elem.typ, fresh, count), reflect.SliceAt(elem.typ, *data, count))
		}
		*data = fresh
		for j := 0; j < count && len(r.elem.shared) > 0; j++ {
			r.elem.unshare(unsafe.Add(fresh, uintptr(j)*elem.size))
		}
	}
}
