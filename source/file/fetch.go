package file

import (
	"errors"
	"os"
	"sync"
)

// handles keeps a few plain files open for lookups, since opening costs more than reading.
type handles struct {
	mu   sync.Mutex
	open map[*file]*os.File
}

const maxHandles = 8

func (h *handles) read(text []byte, c *candidate) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	handle := h.open[c.file]
	if handle == nil {
		if h.open == nil || len(h.open) == maxHandles {
			h.closeAll()
		}
		if handle, err = os.Open(c.file.path); err != nil {
			return err
		}
		h.open[c.file] = handle
	}
	_, err = handle.ReadAt(text, c.block.Offset+int64(c.start))
	return err
}

// close is also called whenever the feed polls, because on Windows an open file cannot be replaced.
func (h *handles) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeAll()
}

func (h *handles) closeAll() {
	for _, handle := range h.open {
		_ = handle.Close() // it was only read
	}
	h.open = map[*file]*os.File{}
}

// spool keeps the blocks of coded files in a temporary file, where they can be
// read in any order. A file is copied when a lookup first needs it.
type spool struct {
	mu      sync.Mutex
	temp    *os.File
	unlink  string // its name, where an open file cannot be removed
	offsets map[uint64]int64
	size    int64
}

func (s *spool) read(text []byte, c *candidate) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.offsets[c.block.Serial]; !ok {
		if err := s.add(c.file); err != nil {
			return err
		}
	}
	_, err := s.temp.ReadAt(text, s.offsets[c.block.Serial]+int64(c.start))
	return err
}

func (s *spool) add(f *file) error {
	if s.temp == nil {
		temp, err := os.CreateTemp("", "etl-lookup-")
		if err != nil {
			return err
		}
		if s.temp, s.offsets = temp, map[uint64]int64{}; os.Remove(temp.Name()) != nil {
			s.unlink = temp.Name()
		}
	}
	from, err := openStream(f)
	if err != nil {
		return err
	}
	defer from.close()
	for i := range f.blocks {
		b := &f.blocks[i]
		if _, ok := s.offsets[b.Serial]; ok || b.Refused {
			continue
		}
		data, err := from.load(b, make([]byte, b.Size))
		if err != nil {
			return err
		}
		if _, err := s.temp.WriteAt(data, s.size); err != nil {
			return err
		}
		s.offsets[b.Serial] = s.size
		s.size += b.Size
	}
	return nil
}

// keep empties the spool if most of it has left the folder.
func (s *spool) keep(blocks map[uint64]*located) error {
	var live int64
	for serial := range s.offsets {
		if at := blocks[serial]; at != nil {
			live += at.block.Size
		}
	}
	if live >= s.size/2 {
		return nil
	}
	return s.close()
}

func (s *spool) close() (err error) {
	if s.temp != nil {
		err = s.temp.Close()
	}
	if s.unlink != "" {
		err = errors.Join(err, os.Remove(s.unlink))
	}
	s.temp, s.unlink, s.offsets, s.size = nil, "", nil, 0
	return err
}
