package script

import (
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"strings"
	"unsafe"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/tape"
)

// boxes makes goja's numbers and strings. A goja.Value is a Go interface, so
// each is a type and a pointer to a box on the heap. Making the boxes here does
// two things that Runtime.ToValue cannot.
//
// It takes them from slabs, where ToValue allocates twice per value.
//
// And it gives a number an identity. Copying a value copies the pointer, while
// arithmetic makes a new box, so a number that is too long for a float64 can be
// an ordinary number to the script and still be recognised when it reaches a row.
type boxes struct {
	intType, floatType, asciiType unsafe.Pointer
	// importedType is that of a Go string which goja has yet to scan.
	importedType unsafe.Pointer
	yes, no      goja.Value

	numbers []uint64
	strings []string
	// long holds the current run's long numbers, by box.
	long map[unsafe.Pointer]tape.Node
}

// iface is the layout of an interface value.
type iface struct{ typ, data unsafe.Pointer }

func open(v goja.Value) iface { return *(*iface)(unsafe.Pointer(&v)) }

func (i iface) value() goja.Value { return *(*goja.Value)(unsafe.Pointer(&i)) }

const (
	slabSize = 512
	// Longer strings are left to goja, which scans them only if the script looks inside.
	maxScanned = 64
	maxSafe    = 1 << 53
)

func (b *boxes) learnTypes(rt *goja.Runtime) error {
	whole, fraction, text := rt.ToValue(1), rt.ToValue(0.5), rt.ToValue("a")
	if reflect.TypeOf(whole).Kind() != reflect.Int64 || reflect.TypeOf(fraction).Kind() != reflect.Float64 ||
		reflect.TypeOf(text).Kind() != reflect.String {
		return errors.New("this version of github.com/dop251/goja is not supported: it stores its values differently")
	}
	b.intType, b.floatType, b.asciiType = open(whole).typ, open(fraction).typ, open(text).typ
	b.importedType = open(rt.ToValue(strings.Repeat("a", maxScanned+1))).typ
	b.yes, b.no = rt.ToValue(true), rt.ToValue(false)
	return nil
}

// release ends a run. reuse says that none of its values can have outlived it.
func (b *boxes) release(reuse bool) {
	b.long = nil
	if reuse {
		b.numbers, b.strings = b.numbers[:0], b.strings[:0]
	}
}

func (b *boxes) box(typ unsafe.Pointer, bits uint64) goja.Value {
	if len(b.numbers) == cap(b.numbers) {
		b.numbers = make([]uint64, 0, slabSize)
	}
	b.numbers = append(b.numbers, bits)
	return iface{typ, unsafe.Pointer(&b.numbers[len(b.numbers)-1])}.value()
}

// float follows goja's rule that a safe whole number, other than -0, is an integer.
func (b *boxes) float(f float64) goja.Value {
	bits := math.Float64bits(f)
	if i := int64(f); float64(i) == f && -maxSafe <= i && i <= maxSafe && bits != 1<<63 {
		return b.box(b.intType, uint64(i))
	}
	return b.box(b.floatType, bits)
}

func (b *boxes) number(n tape.Node) goja.Value {
	f := n.Float()
	v := b.float(f)
	if (len(n.Raw()) > 15 || f == 0 || math.IsInf(f, 0)) && n.Long() {
		if b.long == nil {
			b.long = map[unsafe.Pointer]tape.Node{}
		}
		b.long[open(v).data] = n
	}
	return v
}

// longNumber returns the document's own text of v, if v is a long number that was only copied.
func (b *boxes) longNumber(v goja.Value) (n tape.Node, ok bool) {
	if b.long != nil {
		n, ok = b.long[open(v).data]
	}
	return n, ok
}

func (b *boxes) bool(v bool) goja.Value {
	if v {
		return b.yes
	}
	return b.no
}

func (r *realm) string(s string) goja.Value {
	if len(s) > maxScanned || !isASCII(s) {
		return r.rt.ToValue(s)
	}
	if len(r.strings) == cap(r.strings) {
		r.strings = make([]string, 0, slabSize)
	}
	r.strings = append(r.strings, s)
	return iface{r.asciiType, unsafe.Pointer(&r.strings[len(r.strings)-1])}.value()
}

func isASCII(s string) bool {
	var all uint64
	b := unsafe.Slice(unsafe.StringData(s), len(s))
	for ; len(b) >= 8; b = b[8:] {
		all |= binary.LittleEndian.Uint64(b)
	}
	for _, c := range b {
		all |= uint64(c)
	}
	return all&0x8080808080808080 == 0
}

// text returns the content of v if it is a string.
func (b *boxes) text(v goja.Value) (string, bool) {
	if i := open(v); i.typ == b.asciiType {
		return *(*string)(i.data), true
	}
	if s, ok := v.(goja.String); ok {
		return s.String(), true
	}
	return "", false
}

// digitsArgument gives a long number as its exact text, and any other value as it is.
func (r *realm) digitsArgument(c goja.FunctionCall) goja.Value {
	if n, ok := r.longNumber(c.Argument(0)); ok {
		return r.string(n.Raw())
	}
	return c.Argument(0)
}
