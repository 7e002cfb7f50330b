package state

import (
	"slices"
	"strings"
)

// Names is a list of collections, which are matched ignoring case.
type Names []string

// Has reports whether name is in the list.
func (n Names) Has(name string) bool {
	return slices.ContainsFunc(n, func(other string) bool { return strings.EqualFold(other, name) })
}

// Without returns those that are not in others.
func (n Names) Without(others Names) Names { return slices.DeleteFunc(slices.Clone(n), others.Has) }

// Within returns those that are also in others.
func (n Names) Within(others Names) Names { return n.Without(n.Without(others)) }

// With returns the list with the new ones among others added.
func (n Names) With(others ...string) Names {
	for _, name := range others {
		if !n.Has(name) {
			n = append(n, name)
		}
	}
	return n
}
