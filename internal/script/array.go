package script

import (
	"slices"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/limit"
	"github.com/etl/etl/internal/tape"
)

// An array is a view of a JSON array. Changes stay in the view.
type array struct {
	view
	// listed means that items has been filled. Until then length is the number of items, or -1 if they have not been counted.
	listed bool
	length int
	items  []item
}

// An item has its value once the script has read or set it.
type item struct {
	node  tape.Node
	value goja.Value
}

// Len implements goja.DynamicArray.
func (a *array) Len() int {
	if a.listed {
		return len(a.items)
	}
	if a.length < 0 {
		a.length = a.node.Len()
	}
	return a.length
}

func (a *array) list() {
	a.items = slices.Grow(a.items, max(a.length, 0))
	a.listed = true
	c := a.node.Children()
	for c.Next() {
		a.items = append(a.items, item{node: c.Node})
	}
	a.owner.budget.Grant(len(a.items) * grantPerItem)
}

// Get implements goja.DynamicArray.
func (a *array) Get(i int) goja.Value {
	if !a.listed {
		a.list()
	}
	if i < 0 || i >= len(a.items) {
		return nil
	}
	it := &a.items[i]
	if it.value == nil {
		it.value = a.owner.value(it.node, &a.view)
	}
	return it.value
}

// Set implements goja.DynamicArray.
func (a *array) Set(i int, v goja.Value) bool {
	if i < 0 {
		return false
	}
	a.SetLen(max(i+1, a.Len()))
	a.owner.budget.Spend(1, limit.WorkPerItem)
	a.items[i] = item{value: v}
	return true
}

// SetLen implements goja.DynamicArray.
func (a *array) SetLen(n int) bool {
	if n < 0 {
		return false
	}
	if !a.listed {
		a.list()
	}
	a.change()
	more := n - len(a.items)
	if more > 0 {
		const itemBytes = 40
		a.owner.budget.Steps(more)
		a.owner.budget.Reserve(more, itemBytes)
		a.items = append(a.items, make([]item, more)...)
	}
	a.items = a.items[:n]
	return true
}
