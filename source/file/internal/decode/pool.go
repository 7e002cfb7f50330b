package decode

import (
	"sync"
	"sync/atomic"

	"github.com/etl/etl/internal/tape"
)

// Pool holds the settings of one feed, and the memory that its chunks reuse. It is safe for concurrent use.
type Pool struct {
	// MaxBytes and MaxDepth limit a document.
	MaxBytes, MaxDepth int
	// Progress is called whenever bytes were read from a file.
	Progress func()

	chunks, buffers sync.Pool
}

// NewChunk returns a chunk without text or records.
func (p *Pool) NewChunk() *Chunk {
	if k, ok := p.chunks.Get().(*Chunk); ok {
		return k
	}
	return &Chunk{pool: p, parser: tape.Parser{MaxDepth: p.MaxDepth}}
}

// buffer is memory to read into, which chunks share. It is used again once all of them have released it.
type buffer struct {
	data  []byte
	users atomic.Int32
	pool  *sync.Pool // nil if it is not of the usual size
}

// newBuffer returns at least size bytes, with any content.
func (p *Pool) newBuffer(size int) *buffer {
	if size > blockBytes || size < blockBytes/4 {
		return (&buffer{data: make([]byte, size)}).share()
	}
	b, ok := p.buffers.Get().(*buffer)
	if !ok {
		b = &buffer{data: make([]byte, blockBytes), pool: &p.buffers}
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
