package codec

import (
	"reflect"
	"strings"
	"unsafe"
)

// Arena hands out the memory of decoded values from blocks, to save an
// allocation for each. Nothing is handed out twice, so values may be kept and
// changed freely. An Arena serves one [Decoder] on one goroutine; a nil Arena
// allocates each value by itself.
type Arena struct {
	slabs []slab
	text  []byte
}

// keep copies a string out of the JSON. A nil Arena leaves it there.
func (a *Arena) keep(s string) string {
	switch {
	case a == nil:
		return s
	case s == "" || len(s) > blockBytes/4:
		return strings.Clone(s)
	case len(s) > len(a.text):
		a.text = make([]byte, blockBytes)
	}
	kept := unsafe.String(&a.text[0], copy(a.text, s))
	a.text = a.text[len(s):]
	return kept
}

// slab is what is left of a block of values of one type.
type slab struct {
	block      unsafe.Pointer
	used, size int
}

const blockBytes = 16 << 10

// take returns n zero values of p's type.
func (a *Arena) take(p *plan, n int) unsafe.Pointer {
	if a == nil || n == 0 || p.size == 0 || uintptr(n)*p.size > blockBytes/4 {
		return allocate(p.typ, n)
	}
	if p.slab >= len(a.slabs) {
		a.slabs = append(a.slabs, make([]slab, p.slab+1-len(a.slabs))...)
	}
	s := &a.slabs[p.slab]
	if s.used+n > s.size {
		size := int(blockBytes / p.size)
		*s = slab{block: allocate(p.typ, size), size: size}
	}
	s.used += n
	return unsafe.Add(s.block, uintptr(s.used-n)*p.size)
}

func allocate(t reflect.Type, n int) unsafe.Pointer {
	switch n {
	case 0:
		return unsafe.Pointer(&struct{}{})
	case 1:
		return reflect.New(t).UnsafePointer()
	default:
		return reflect.MakeSlice(reflect.SliceOf(t), n, n).UnsafePointer()
	}
}

// sliceHeader is the layout of any slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// reach follows embedded pointers from the struct at p, filling in those that are nil.
func reach(p unsafe.Pointer, via []hop) unsafe.Pointer {
	for _, h := range via {
		next := (*unsafe.Pointer)(unsafe.Add(p, h.offset))
		if *next == nil {
			*next = allocate(h.to, 1)
		}
		p = *next
	}
	return p
}
