package pqfile_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/etl/etl/internal/pqfile"
)

var errInjected = errors.New("injected")

// server counts the reads of a file, and fails them once it has served a number of them.
type server struct {
	data                []byte
	reads, bytes, limit int
}

func (s *server) ReadAt(p []byte, offset int64) (int, error) {
	if s.reads == s.limit {
		return 0, errInjected
	}
	s.reads, s.bytes = s.reads+1, s.bytes+len(p)
	return bytes.NewReader(s.data).ReadAt(p, offset)
}

func largeFile(t *testing.T) (model, *pqfile.Layout, []byte) {
	g := newGenerator(1)
	g.distinct, g.nulls = 1<<30, 1
	m := g.table(2, 1500)
	layout := layoutOf(t, pqfile.Options{}, m.columns...)
	data, _ := m.write(t, fastWriter(), layout)
	return m, layout, data
}

func TestReadsFewRanges(t *testing.T) {
	m, layout, data := largeFile(t)
	s := &server{data: data, limit: -1}
	f, err := pqfile.OpenAt(s, int64(len(data)))
	must(t, err)
	if s.reads != 1 || s.bytes >= len(data) {
		t.Errorf("opening took %d reads of %d bytes in %d", s.reads, s.bytes, len(data))
	}

	s.reads, s.bytes = 0, 0
	var reader pqfile.Reader
	w := fastWriter()
	w.Start(layout, io.Discard)
	must(t, errors.Join(w.Copy(f.Groups[0], &reader), reader.Append(m.batch(nil), layout, f.Groups[1], nil)))
	if s.reads != 2 || int64(s.bytes) != f.Groups[0].Size+f.Groups[1].Size {
		t.Errorf("two row groups took %d reads of %d bytes", s.reads, s.bytes)
	}

	s.reads, s.bytes = 0, 0
	_, err = reader.Column(f.Groups[0], m.columns[5], new(pqfile.Texts))
	if must(t, err); s.reads != 1 || int64(s.bytes) > f.Groups[0].Size/10 {
		t.Errorf("one column took %d reads of %d bytes", s.reads, s.bytes)
	}
}

func TestFailedReadIsNotTakenForDamage(t *testing.T) {
	m, layout, data := largeFile(t)
	var reader pqfile.Reader
	for name, read := range map[string]func(*pqfile.File) error{
		"Append": func(f *pqfile.File) error { return reader.Append(m.batch(nil), layout, f.Groups[0], nil) },
		"Split": func(f *pqfile.File) error {
			return reader.Split(f, layout, 1<<20, nil, func(*pqfile.Batch) error { return nil })
		},
		"Strings": func(f *pqfile.File) error { return reader.Strings(f.Groups[0], "flat15", func(string) {}) },
	} {
		for limit := range 2 {
			f, err := pqfile.OpenAt(&server{data: data, limit: limit}, int64(len(data)))
			if err == nil {
				err = read(f)
			}
			if _, ok := errors.AsType[pqfile.ReadError](err); !ok || !errors.Is(err, errInjected) {
				t.Errorf("%s after %d reads gave the error %v", name, limit, err)
			}
		}
	}
}

// A damaged file may give any rows, but it must not make the reader panic or hang.
func TestDamagedFile(t *testing.T) {
	g := newGenerator(2)
	m := g.table(4, 5)
	layout := layoutOf(t, pqfile.Options{}, m.columns...)
	intact, _ := m.write(t, fastWriter(), layout)
	refused := 0
	for range 150 {
		data := bytes.Clone(intact)
		data[g.IntN(len(data))] ^= 1 << g.IntN(7)
		f, err := pqfile.Open(data)
		if err == nil {
			err = new(pqfile.Reader).Split(f, layout, 1<<20, nil, func(*pqfile.Batch) error { return nil })
		}
		if _, ok := errors.AsType[pqfile.ReadError](err); ok {
			t.Errorf("damage passed for a failed read: %v", err)
		}
		if err != nil {
			refused++
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

type fullDisk struct{ room int }

func (d *fullDisk) Write(p []byte) (int, error) {
	if d.room -= len(p); d.room < 0 {
		return 0, errInjected
	}
	return len(p), nil
}

func TestFailedWriteIsReported(t *testing.T) {
	m := newGenerator(3).table(2, 100)
	layout := layoutOf(t, pqfile.Options{}, m.columns...)
	for _, w := range bothWriters() {
		var out bytes.Buffer
		write := func(to io.Writer) error {
			w.Start(layout, to)
			if err := w.Encode(m.batch(m.rows)); err != nil {
				return err
			}
			_, err := w.Finish()
			return err
		}
		must(t, write(&out))
		for _, room := range []int{0, 10, out.Len() / 3, out.Len() - 20, out.Len() - 1} {
			if err := write(&fullDisk{room}); !errors.Is(err, errInjected) {
				t.Errorf("with room for %d of %d bytes, the error is %v", room, out.Len(), err)
			}
		}
		// The writer is as good as new.
		var again bytes.Buffer
		must(t, write(&again))
		wantLines(t, "after failures", readLines(t, again.Bytes(), layout), m.lines())
	}
}
