package script

import (
	"slices"
	"strings"

	"github.com/etl/etl/internal/tape"
)

// A table lists the members of a JSON object, each name once.
type table struct {
	*layout
	nodes []tape.Node
	// numbered means that some name is an array index.
	numbered bool
}

const (
	// Objects of one kind have the same names, so the layouts that were met last
	// are kept: a few for each number of members.
	layoutsPerSize  = 4
	maxCachedLayout = 1024
)

// members returns the table of a view. It lasts for the current run.
func (r *realm) members(o *object) *table {
	if o.table != nil {
		return o.table
	}
	t := r.tablePool.take(r.poolSize())
	names, nodes := r.scratchNames[:0], t.nodes[:0]
	c := o.node.Children()
	for c.Next() {
		names, nodes = append(names, c.Key()), append(nodes, c.Node)
	}
	r.scratchNames = names
	*t = r.layoutOf(names)
	t.nodes = nodes
	if len(t.index) < len(names) {
		t.dropRepeats()
	}
	o.table = t
	return t
}

// layoutOf returns a table without nodes.
func (r *realm) layoutOf(names []string) table {
	recent := r.layouts[len(names)]
	for _, t := range recent {
		if slices.Equal(t.names, names) {
			return t
		}
	}
	t := table{layout: newLayout(cloneAll(names)), numbered: slices.ContainsFunc(names, isIndex)}
	if len(names) <= maxCachedLayout {
		if r.layouts == nil || len(r.layouts) >= 64 {
			r.layouts = map[int][]table{}
		}
		r.layouts[len(names)] = append([]table{t}, recent[:min(len(recent), layoutsPerSize-1)]...)
	}
	return t
}

// cloneAll copies names that may point into a large input buffer.
func cloneAll(names []string) []string {
	all := strings.Clone(strings.Join(names, ""))
	copies := make([]string, len(names))
	for i, name := range names {
		copies[i], all = all[:len(name)], all[len(name):]
	}
	return copies
}

// dropRepeats keeps a repeated name in its first place with its last value, as JSON.parse does.
func (t *table) dropRepeats() {
	var names []string
	var nodes []tape.Node
	seen := make([]bool, len(t.names))
	for _, name := range t.names {
		if last := t.index[name]; !seen[last] {
			seen[last] = true
			names, nodes = append(names, name), append(nodes, t.nodes[last])
		}
	}
	t.layout, t.nodes = newLayout(names), nodes
}
