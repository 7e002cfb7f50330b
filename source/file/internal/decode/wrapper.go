package decode

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/etl/etl/internal/exclude"
	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/record"
)

// A wrapper is an object at the top of a file that has the records in an array, as
// {"data": […]} and a GeoJSON FeatureCollection do. It may be far larger than a
// document, so the cutter walks through it and never needs it whole.

// cutObject moves through the object at pos, and reports whether it reached the end.
// member must move past a value, whose first byte it is given, and report whether to go on.
func cutObject(c *Cutter, member func(name string, first byte) bool) bool {
	c.pos = min(c.pos+1, len(c.buf))
	for {
		next, ok := peek(c, ",")
		switch {
		case !ok:
			return false
		case next == '}':
			c.pos++
			return true
		case next != '"':
			c.giveUp("a name in quotes is missing")
			return false
		}
		size, whole := measure(c)
		if !whole {
			return false
		}
		name := strings.Clone(parseItem(c.buf[c.pos : c.pos+size]).Text())
		c.advance(size)
		next, ok = peek(c, ":")
		if !ok || !member(name, next) {
			return false
		}
	}
}

// cutArray is cutObject for an array.
func cutArray(c *Cutter, item func() bool) bool {
	c.pos++
	for {
		next, ok := peek(c, ",")
		if ok && next == ']' {
			c.pos++
			return true
		}
		if !ok || !item() {
			return false
		}
	}
}

func skipValue(c *Cutter) bool { return c.skip(new(scanner).scan, io.Discard) }

// cutTopObject cuts an object that lies in no array, and reports whether to go on. isFirst means that nothing stands before it.
func cutTopObject(c *Cutter, isFirst bool) bool {
	size, whole := measure(c)
	path := c.Reading.recordsPath(c.buf[c.pos : c.pos+size])
	if path != "" {
		return cutWrapper(c, path)
	}
	if isFirst && whole && isLast(c, size) && refuseWrapper(c, c.buf[c.pos:c.pos+size]) {
		return false
	}
	return take(c, size, whole, 0)
}

// recordsPath returns where an object has its records, or "" if it is a record itself. Of a large object it gets only the start.
func (g *Reading) recordsPath(text []byte) string {
	if g.mayHaveRecords(text) {
		if root := parseItem(text); root.Kind() == tape.Missing || find(root, g.Records).Kind() == tape.Array {
			return g.Records
		}
	}
	has := func(word string) bool { return bytes.Contains(text, []byte(word)) }
	if g.Records == WholeObject || !has(`"features"`) || !has(`"Feature"`) && !has(`"FeatureCollection"`) {
		return ""
	}
	root := parseItem(text)
	isCollection := root.Get("type").Text() == "FeatureCollection" && root.Get("features").Kind() == tape.Array
	if root.Kind() == tape.Missing || isCollection && root.Get("@metadata").Kind() == tape.Missing {
		return "features"
	}
	return ""
}

// mayHaveRecords reports whether a text has the name that Records starts with.
func (g *Reading) mayHaveRecords(text []byte) bool {
	first, _, _ := strings.Cut(g.Records, ".")
	return first != "" && bytes.Contains(text, []byte(`"`+first))
}

func cutWrapper(c *Cutter, path string) bool {
	found := false
	var enter func(paths exclude.Paths) bool
	enter = func(paths exclude.Paths) bool {
		return cutObject(c, func(name string, first byte) bool {
			switch isEnd, inside := paths.Match(name); {
			case isEnd && first == '[':
				found = true
				return cutArray(c, func() bool {
					size, whole := measure(c)
					return take(c, size, whole, 0)
				})
			case len(inside) > 0 && first == '{':
				return enter(inside)
			}
			return skipValue(c)
		})
	}
	if !enter(exclude.Paths{path}) {
		c.ending.Waiting = c.line
		return false
	}
	if !found {
		c.giveUp(fmt.Sprintf("an object is broken or too large, and has no array of records at %q", path))
	}
	return found
}

// isLast reports whether only white space follows the next size bytes.
func isLast(c *Cutter, size int) bool {
	for len(trimSpace(c.buf[c.pos+size:])) == 0 {
		if len(c.buf)-c.pos > c.pool.MaxBytes || !c.fill() {
			return true
		}
	}
	return false
}

// refuseWrapper ends a file whose one object seems to wrap the records, and reports whether it did.
// An object with an id may as well be an order with its lines, so then the array's name must give it away.
func refuseWrapper(c *Cutter, text []byte) bool {
	g := c.Reading
	if g.Records == WholeObject || g.NoID || bytes.IndexByte(text, '[') < 0 {
		return false
	}
	root := parseItem(text)
	path, array := longestArray(root, g.excluded(""), 3)
	if path == "" || root.Get("@metadata").Kind() != tape.Missing {
		return false
	}
	advice := fmt.Sprintf("it is one object with records in %q: set Records (--records) to %q to read those, or to %q to read it as one document", path, path, WholeObject)
	hasID := g.usualID(root, "") != "" || len(g.idFields) > 0 && g.namedID(root) != ""
	isName := func(name string) bool { return strings.EqualFold(name, array.Key()) }
	names := []string{g.collection, "data", "results", "records", "rows", "value", "docs", "documents", "entries", "hits", "objects", "features"}
	switch {
	case !hasID || array.Len() > 1 && slices.ContainsFunc(names, isName):
		c.refuseRest(advice, record.Local)
		return true
	case array.Len() > 1:
		c.pool.Warn(g.name, advice)
	}
	return false
}

// longestArray returns the longest array of objects among the members of an object, to some depth, and its path.
func longestArray(object tape.Node, excluded exclude.Paths, depth int) (path string, array tape.Node) {
	for member := object.Children(); depth > 0 && member.Next(); {
		whole, inside := excluded.Match(member.Key())
		name, candidate := member.Key(), member.Node
		if candidate.Kind() == tape.Object {
			var rest string
			rest, candidate = longestArray(candidate, inside, depth-1)
			name += "." + rest
		}
		item := candidate.Children()
		if !whole && item.Next() && item.Kind() == tape.Object && candidate.Len() > array.Len() {
			path, array = name, candidate
		}
	}
	return path, array
}
