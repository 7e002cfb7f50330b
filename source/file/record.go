package file

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

type flags uint8

const (
	// isDelete is set by "@deleted": true.
	isDelete flags = 1 << iota
	// isTombstone comes from an export, and removes the earlier documents with its id in any case.
	isTombstone
	// isLocal means that the collection is the file's base name.
	isLocal
	// isDamage stands for the unreadable rest of a file, and label says what is wrong.
	isDamage
	// sharesLine means that the record does not start its line.
	sharesLine
	// sameLabel is used only in the stored form.
	sameLabel
	// isHeld stands for a record that a file had before it was cut short; see hold.
	isHeld
)

// record is what is remembered of one line or array item.
type record struct {
	start, end int // in its block
	line       int
	hash       uint64 // of its text
	id         string // empty if it has none that can be read
	label      string // the collection that it names
	flags      flags
}

func (r *record) is(f flags) bool { return r.flags&f != 0 }

// collection is empty if it cannot be known.
func (r *record) collection(f *file) string {
	switch {
	case r.is(isDamage), r.is(isLocal) && r.is(isDelete):
		return ""
	case r.is(isLocal):
		return f.collection
	}
	return r.label
}

// isBare reports whether an id leaves its collection unsaid, so that "<collection>/<id>" names the document too.
func isBare(id string) bool { return id != "" && strings.IndexByte(id, '/') < 0 }

// place tells apart the records on one line, since dead letters without an id go by place and line.
func (r *record) place(f *file, b *block) string {
	if r.id == "" && r.is(sharesLine) {
		return fmt.Sprintf("%s (byte %d)", f.name, b.Offset+int64(r.start)+1)
	}
	return f.name
}

// encodeRecords gives the stored form of a block's records: their number, and
// for each its flags, hash, the gap before it, its size, the step in lines, its
// id and, unless it is the same as before, its label. In the catalog, the name
// of the file's collection may follow.
func encodeRecords(dst []byte, records []record) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(records)))
	last := &record{}
	for i := range records {
		r := &records[i]
		flags := r.flags
		if r.label == last.label {
			flags |= sameLabel
		}
		dst = binary.LittleEndian.AppendUint64(append(dst, byte(flags)), r.hash)
		for _, n := range [...]int{r.start - last.end, r.end - r.start, r.line - last.line, len(r.id)} {
			dst = binary.AppendUvarint(dst, uint64(n))
		}
		if dst = append(dst, r.id...); flags&sameLabel == 0 {
			dst = append(binary.AppendUvarint(dst, uint64(len(r.label))), r.label...)
		}
		last = r
	}
	return dst
}

var errDamagedState = errors.New("the file source's state is damaged; reset the task")

// decodeRecords appends to dst. The strings point into blob.
func decodeRecords(dst []record, blob []byte) ([]record, error) {
	return (&decoder{rest: blob}).records(dst)
}

func (d *decoder) records(dst []record) ([]record, error) {
	var r record
	for count := d.number(); count > 0; count-- {
		if len(d.rest) < 9 {
			return nil, errDamagedState
		}
		flags := flags(d.rest[0])
		r.flags, r.hash, d.rest = flags&^sameLabel, binary.LittleEndian.Uint64(d.rest[1:]), d.rest[9:]
		r.start = r.end + d.number()
		r.end = r.start + d.number()
		r.line += d.number()
		if r.id = d.text(); flags&sameLabel == 0 {
			r.label = d.text()
		}
		dst = append(dst, r)
	}
	if d.failed {
		return nil, errDamagedState
	}
	return dst, nil
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() int {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v >= 1<<48 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[n:]
	return int(v)
}

func (d *decoder) text() string {
	n := d.number()
	if n > len(d.rest) {
		*d = decoder{failed: true}
		return ""
	}
	s := frozen(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

// frozen returns b as a string. The bytes must not change while that is in use.
func frozen(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
