package pqfile

import "math/bits"

// recycler is a memory.Allocator that reuses what was freed. arrow-go builds its
// buffers anew for each column of each row group, which is otherwise most of a load's garbage.
type recycler struct {
	free [bits.UintSize][][]byte // by the power of two that is their capacity
}

func (r *recycler) Allocate(size int) []byte {
	class := bits.Len(uint(max(size, 64) - 1))
	n := len(r.free[class]) - 1
	if n < 0 {
		return make([]byte, size, 1<<class)
	}
	b := r.free[class][n][:size]
	r.free[class] = r.free[class][:n]
	clear(b)
	return b
}

func (r *recycler) Reallocate(size int, old []byte) []byte {
	b := r.Allocate(size)
	copy(b, old)
	r.Free(old)
	return b
}

func (r *recycler) Free(b []byte) {
	if cap(b) > 0 {
		class := bits.Len(uint(cap(b))) - 1
		r.free[class] = append(r.free[class], b)
	}
}
