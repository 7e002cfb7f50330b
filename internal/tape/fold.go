package tape

import (
	"slices"
	"strings"
)

// An entry takes 20 bytes and a value can take two, so the tape of [0,0,…] would
// be ten times its text. A text with more values than entryLimit is therefore
// folded. It is validated in full, but its tape keeps only the outermost value
// and, if they are few, that value's children. A container whose children are not
// on the tape is marked as folded, and whoever looks inside scans its text again.
// Nothing is written back, so a node stays safe for concurrent use.

const (
	// A text with no more values than minEntries is never folded.
	minEntries = 4 << 10
	maxEntries = 128 << 10
)

// entryLimit keeps a long text's tape below 3.4 times the text, and below 2.5 MiB.
func entryLimit(textBytes int) int { return min(max(textBytes/6, minEntries), maxEntries) }

// scanFolded finishes a scan that filled t at offset i, and leaves the folded tape in t.
func (m *machine) scanFolded(s string, t []entry, i int) (int, fault) {
	scratch, f := t, tapeFull
	for f == tapeFull {
		scratch = m.keepOpen(scratch)
		i, f = m.scan(s, scratch, i, int(m.open)-1)
	}
	if f != noFault {
		return i, f
	}
	root := scratch[0]
	root.meta = root.meta&kindMask | folded | single
	size := 1
	for child := range (Node{e: &root, src: s}).scanChildren {
		if size == minEntries {
			t[0] = root
			return i, noFault
		}
		t[size] = child
		size++
	}
	root.meta = root.meta&kindMask | uint32(size)<<sizeShift
	t[0] = root
	return i, noFault
}

// keepOpen makes room on a full tape by dropping all but the open containers, which validation still needs.
func (m *machine) keepOpen(t []entry) []entry {
	var open []entry
	for index := m.open; index > 0; index = t[index-1].end {
		open = append(open, t[index-1])
	}
	slices.Reverse(open)
	if 2*len(open) > len(t) {
		t = make([]entry, 2*len(open))
	}
	for depth, e := range open {
		e.end = uint32(depth)
		t[depth] = e
	}
	m.open = uint32(len(open))
	return t
}

// unfold returns a tape of a folded container's children.
func (n Node) unfold() []entry {
	children := make([]entry, 0, n.Len())
	for child := range n.scanChildren {
		children = append(children, child)
	}
	return children
}

func (n Node) getFolded(name string) Node {
	var found *entry
	for child := range n.scanChildren {
		key := n.src[child.key:child.keyEnd]
		if child.meta&escapedKey != 0 {
			key = unescape(key)
		}
		if key == name {
			found = new(child)
		}
	}
	if found == nil {
		return Node{}
	}
	return Node{found, n.src, n.childrenIn()}
}

// scanChildren yields an entry for each child of a folded container. Those that
// are containers are folded too. The text is known to be valid.
func (n Node) scanChildren(yield func(entry) bool) {
	s := n.src
	closer := int(n.e.end) - 1
	for i := skipSeparators(s, int(n.e.val)+1); i < closer; {
		var key, keyEnd int
		if n.Kind() == Object {
			key, keyEnd = i+1, stringEnd(s, i)-1
			i = skipSeparators(s, keyEnd+1)
		}
		child := foldedValue(s, i)
		child.key, child.keyEnd = uint32(key), uint32(keyEnd)
		if key > 0 && strings.Contains(s[key:keyEnd], `\`) {
			child.meta |= escapedKey
		}
		if !yield(child) {
			return
		}
		i = skipSeparators(s, int(child.end))
	}
}

// foldedValue returns the entry of the value at offset start.
func foldedValue(s string, start int) entry {
	var kind Kind
	switch s[start] {
	case '[':
		kind = Array
	case '{':
		kind = Object
	default:
		var scalar [1]entry
		new(machine).scan(s, scalar[:], start, 0)
		return scalar[0]
	}
	return entry{val: uint32(start), end: uint32(containerEnd(s, start)), meta: single | folded | uint32(kind)}
}

// containerEnd returns the offset after the array or object that starts at offset i.
func containerEnd(s string, i int) int {
	for depth := 0; ; i++ {
		switch s[i] {
		case '"':
			i = stringEnd(s, i) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
}

// stringEnd returns the offset after the string that starts at offset i.
func stringEnd(s string, i int) int {
	for i = plainEnd(s, i+1); s[i] != '"'; i = plainEnd(s, i+1) {
		if s[i] == '\\' {
			i++
		}
	}
	return i + 1
}

func skipSeparators(s string, i int) int {
	for s[i] == ',' || s[i] == ':' || isSpace(s[i]) {
		i++
	}
	return i
}
