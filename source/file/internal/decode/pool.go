package decode

import (
	"sync"
	"sync/atomic"

	"github.com/etl/etl/internal/bsonjson"
)

// Pool holds the settings of one feed, and the memory that its chunks reuse. It is safe for concurrent use.
type Pool struct {
	Settings
	// MaxBytes and MaxDepth limit a document.
	MaxBytes, MaxDepth int
	// Progress is called whenever bytes were read from a file.
	Progress func()
	// Warn is told what a user may not expect of a file. It may be told the same again.
	Warn func(file, warning string)
	// Unmatched, if set, is told of the fields that are read.
	Unmatched *Unmatched

	schemas                            bsonjson.Schemas
	tables                             tables
	chunks, blockBuffers, largeBuffers sync.Pool
}

// NewChunk returns a chunk without text or records.
func (p *Pool) NewChunk() *Chunk {
	if k, ok := p.chunks.Get().(*Chunk); ok {
		return k
	}
	return &Chunk{pool: p, Parser: p.NewParser()}
}

// buffer is memory to read into, which chunks share. It is used again once all of them have released it.
type buffer struct {
	data  []byte
	users atomic.Int32
	pool  *sync.Pool // nil if it is not reused
}

// newBuffer returns at least size bytes, with any content. Buffers of two
// sizes are reused: that of a usual block, and that of the largest document.
func (p *Pool) newBuffer(size int) *buffer {
	pool, capacity := &p.blockBuffers, blockBytes
	if size > blockBytes {
		pool, capacity = &p.largeBuffers, p.MaxBytes+blockBytes
	}
	if size > capacity || size < capacity/4 {
		return (&buffer{data: make([]byte, size)}).share()
	}
	b, ok := pool.Get().(*buffer)
	if !ok {
		b = &buffer{data: make([]byte, capacity), pool: pool}
	}
	return b.share()
}

func (b *buffer) share() *buffer {
	b.users.Add(1)
	return b
}

func (b *buffer) release() {
	if b != nil && b.users.Add(-1) == 0 && b.pool != nil {
		b.pool.Put(b)
	}
}
