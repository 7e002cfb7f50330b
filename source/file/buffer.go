package file

import "sync/atomic"

// buffer is memory to read into, which blocks share. It is used again once all of
// them have released it. One whose documents may be kept never is, and is left to the collector.
type buffer struct {
	data  []byte
	users atomic.Int32
	pool  chan<- *buffer // nil if it is not of the usual size
}

// newBuffer returns at least size bytes, with any content.
func (f *feed) newBuffer(size int) *buffer {
	var b *buffer
	if size > blockBytes || size < blockBytes/4 {
		return (&buffer{data: make([]byte, size)}).share()
	}
	select {
	case b = <-f.buffers:
	default:
		b = &buffer{data: make([]byte, blockBytes), pool: f.buffers}
	}
	return b.share()
}

func (b *buffer) share() *buffer {
	b.users.Add(1)
	return b
}

func (b *buffer) release() {
	if b != nil && b.users.Add(-1) == 0 {
		select {
		case b.pool <- b:
		default:
		}
	}
}
