package limit

// Go cannot say which goroutine owns memory, so a script's memory is measured the
// way a garbage collector would: by following pointers from its runtime, and
// marking each word that they reach. Reflection does the following, so it needs no
// knowledge of goja's types. It stays within the types of goja and of the script
// packages, since all else may be shared with other goroutines.

import (
	"math/bits"
	"reflect"
	"strings"

	"github.com/dop251/goja"
)

const (
	wordBytes = 8
	// A page has a mark for each word of 32 KiB of addresses.
	pageWords = 64 * 64
	// maxRecursion is how deep marking goes on Go's stack, before it puts the rest off.
	maxRecursion = 200
)

type page [pageWords / 64]uint64

type marker struct {
	bytes, limit int64
	pages        map[uintptr]*page
	// fields holds for each struct type which of its fields are followed.
	fields    map[reflect.Type][]int
	postponed []reflect.Value
}

// measure returns about how many bytes the roots reach. It stops soon after limit.
func measure(limit int64, roots ...any) int64 {
	m := marker{limit: limit, pages: map[uintptr]*page{}, fields: map[reflect.Type][]int{}}
	for _, root := range roots {
		m.postponed = append(m.postponed, reflect.ValueOf(root))
	}
	for len(m.postponed) > 0 {
		last := len(m.postponed) - 1
		v := m.postponed[last]
		m.postponed = m.postponed[:last]
		m.visit(v, 0)
	}
	return m.bytes
}

// visit marks what v points to. The memory of v itself is its holder's.
func (m *marker) visit(v reflect.Value, depth int) {
	if m.bytes > m.limit {
		return
	}
	if depth > maxRecursion {
		m.postponed = append(m.postponed, v)
		return
	}
	switch v.Kind() {
	case reflect.String:
		m.mark(v.Pointer(), uintptr(v.Len()))
	case reflect.Pointer:
		if !v.IsNil() && m.followed(v.Type().Elem()) && m.mark(v.Pointer(), v.Type().Elem().Size()) {
			m.visit(v.Elem(), depth+1)
		}
	case reflect.Interface:
		inner := v.Elem()
		if inner.IsValid() && inner.Kind() != reflect.Pointer {
			m.bytes += int64(inner.Type().Size()) // the box
		}
		m.visit(inner, depth+1)
	case reflect.Slice:
		if m.mark(v.Pointer(), uintptr(v.Cap())*v.Type().Elem().Size()) {
			m.visitItems(v, depth)
		}
	case reflect.Array:
		m.visitItems(v, depth)
	case reflect.Map:
		if v.IsNil() || !m.mark(v.Pointer(), wordBytes) {
			return
		}
		// A map's entries come in groups of eight, and about half of a large map is spare.
		const headerBytes, group = 48, 8
		entries := (v.Len() + group - 1) / group * group
		if entries > group {
			entries *= 2
		}
		m.bytes += headerBytes + int64(entries)*int64(v.Type().Key().Size()+v.Type().Elem().Size()+1)
		for entry := v.MapRange(); entry.Next(); {
			m.visit(entry.Key(), depth+1)
			m.visit(entry.Value(), depth+1)
		}
	case reflect.Struct:
		for _, i := range m.fieldsOf(v.Type()) {
			m.visit(v.Field(i), depth+1)
		}
	default:
	}
}

func (m *marker) visitItems(v reflect.Value, depth int) {
	if isScalar(v.Type().Elem()) {
		return
	}
	for i := range v.Len() {
		m.visit(v.Index(i), depth+1)
	}
}

func isScalar(t reflect.Type) bool { return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.Func }

func (m *marker) followed(t reflect.Type) bool {
	return t.Kind() != reflect.Struct || m.fieldsOf(t) != nil
}

// fieldsOf returns nil for a struct that is not the script's own.
func (m *marker) fieldsOf(t reflect.Type) []int {
	fields, known := m.fields[t]
	if known {
		return fields
	}
	path := t.PkgPath()
	scriptPackages := strings.TrimSuffix(reflect.TypeFor[marker]().PkgPath(), "/limit")
	own := path == "" || path == reflect.TypeFor[goja.Runtime]().PkgPath() || strings.HasPrefix(path, scriptPackages)
	if own && t != reflect.TypeFor[goja.Program]() {
		fields = []int{}
		for i := range t.NumField() {
			if !isScalar(t.Field(i).Type) {
				fields = append(fields, i)
			}
		}
	}
	m.fields[t] = fields
	return fields
}

// mark marks size bytes from address, and reports whether they were new.
func (m *marker) mark(address, size uintptr) bool {
	if size == 0 {
		return false
	}
	first, last := address/wordBytes, (address+size-1)/wordBytes
	if m.marked(first) && m.marked(last) {
		return false
	}
	for word := first; word <= last; {
		count := min(64-word%64, last-word+1)
		mask := ^uint64(0) >> (64 - count) << (word % 64)
		marks := m.marksAt(word)
		m.bytes += wordBytes * int64(bits.OnesCount64(mask&^*marks))
		*marks |= mask
		word += count
	}
	return true
}

func (m *marker) marked(word uintptr) bool { return *m.marksAt(word)>>(word%64)&1 != 0 }

// marksAt returns the marks of the 64 words among which word is.
func (m *marker) marksAt(word uintptr) *uint64 {
	p := m.pages[word/pageWords]
	if p == nil {
		p = new(page)
		m.pages[word/pageWords] = p
	}
	return &p[word%pageWords/64]
}
