// Package exclude removes fields from documents.
//
// A field is named by a path such as "address.street", in any case. A path passes
// through arrays, and also matches a name that has dots of its own.
package exclude

import (
	"strings"

	"github.com/etl/etl/internal/tape"
)

// Paths names fields of one object.
type Paths []string

// Match reports whether a member is excluded whole, and else returns the paths that lead into it.
func (p Paths) Match(name string) (whole bool, inside Paths) {
	n := len(name)
	for _, path := range p {
		switch {
		case strings.EqualFold(path, name):
			return true, nil
		case len(path) > n && path[n] == '.' && strings.EqualFold(path[:n], name):
			inside = append(inside, path[n+1:])
		}
	}
	return false, inside
}

// Append appends a value's JSON without the excluded fields, and reports whether it had any.
func (p Paths) Append(dst []byte, n tape.Node) (_ []byte, removed bool) {
	isObject := n.Kind() == tape.Object
	if len(p) == 0 || !isObject && n.Kind() != tape.Array {
		return append(dst, n.Raw()...), false
	}
	raw := n.Raw()
	dst = append(dst, raw[0])
	start := len(dst)
	for child := n.Children(); child.Next(); {
		whole, inside := false, p
		if isObject {
			whole, inside = p.Match(child.Key())
		}
		if whole {
			removed = true
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if isObject {
			dst = append(tape.AppendQuoted(dst, child.Key()), ':')
		}
		var removedInside bool
		dst, removedInside = inside.Append(dst, child.Node)
		removed = removed || removedInside
	}
	return append(dst, raw[len(raw)-1]), removed
}
