package script

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/etl/etl"
)

// A signature is all that decides a row's [etl.Shape].
type signature struct {
	table       string
	event       bool
	keys, names []string
	// The layouts, where set, own keys and names. They save comparing those.
	keyLayout, layout *layout
	declared          []declaration
	// metadata is the place in names, counted from 1, of a document's metadata. A table has no column for that.
	metadata int
}

// A declaration is the type that {Value, Type} gave a column.
type declaration struct {
	column           int
	kind             etl.Kind
	precision, scale int
}

type knownShape struct {
	signature
	shape *etl.Shape
}

// recentShapes are those that one loadTo function wrote last.
type recentShapes struct {
	known [4]*knownShape
	next  int
}

// shapeCache gives equal signatures the same Shape, because sinks key their plans on its address.
type shapeCache struct {
	known map[string]*knownShape
	size  int
	key   []byte
}

// maxShapeBytes bounds the cache when column names come from the data.
const maxShapeBytes = 1 << 20

func (s *signature) equal(t *signature) bool {
	return s.event == t.event && s.table == t.table && s.metadata == t.metadata &&
		(s.layout != nil && s.layout == t.layout || slices.Equal(s.names, t.names)) &&
		(s.keyLayout != nil && s.keyLayout == t.keyLayout || slices.Equal(s.keys, t.keys)) &&
		slices.Equal(s.declared, t.declared)
}

// find returns the shape with that signature, and about how many bytes it took if it is new.
func (c *shapeCache) find(recent *recentShapes, want *signature) (shape *etl.Shape, newBytes int) {
	for _, k := range recent.known {
		if k != nil && k.equal(want) {
			return k.shape, 0
		}
	}
	c.key = want.appendKey(c.key[:0])
	k := c.known[string(c.key)]
	if k == nil {
		c.size += len(c.key)
		if c.known == nil || c.size > maxShapeBytes {
			c.known, c.size = map[string]*knownShape{}, len(c.key)
		}
		k = want.keep()
		c.known[string(c.key)] = k
		const shapeBytes, columnBytes = 96, 40
		newBytes = shapeBytes + columnBytes*len(want.names) + len(c.key)
	}
	recent.known[recent.next] = k
	recent.next = (recent.next + 1) % len(recent.known)
	return k.shape, newBytes
}

func (s *signature) appendKey(key []byte) []byte {
	key = binary.AppendUvarint(etl.Bool(s.event).AppendJSON(key), uint64(s.metadata))
	for _, list := range [...][]string{{s.table}, s.keys, s.names} {
		key = binary.AppendUvarint(key, uint64(len(list)))
		for _, name := range list {
			key = append(binary.AppendUvarint(key, uint64(len(name))), name...)
		}
	}
	for _, d := range s.declared {
		key = append(binary.AppendUvarint(key, uint64(d.column)), byte(d.kind), byte(d.precision), byte(d.scale))
	}
	return key
}

// keep makes the shape, and a copy of s that outlasts the run.
func (s *signature) keep() *knownShape {
	k := &knownShape{signature: signature{
		table: strings.Clone(s.table), event: s.event, keys: cloneAll(s.keys), names: cloneAll(s.names),
		keyLayout: s.keyLayout, layout: s.layout, declared: slices.Clone(s.declared), metadata: s.metadata,
	}}
	k.shape = &etl.Shape{Table: k.table, Event: k.event, Columns: make([]etl.Column, len(k.names))}
	if len(k.keys) > 0 {
		k.shape.Keys = k.keys
	}
	for i, name := range k.names {
		k.shape.Columns[i].Name = name
	}
	for _, d := range k.declared {
		column := &k.shape.Columns[d.column]
		column.Kind, column.Precision, column.Scale = d.kind, d.precision, d.scale
	}
	if k.metadata > 0 {
		k.shape.Columns = slices.Delete(k.shape.Columns, k.metadata-1, k.metadata)
	}
	return k
}
