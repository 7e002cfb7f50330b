package script

import (
	"github.com/dop251/goja"

	"github.com/etl/etl/internal/tape"
)

// An array is a lazy view of a JSON array. Changes stay in the view.
type array struct {
	view
	listed bool
	items  []item
}

// An item has its value once the script has read or set it.
type item struct {
	node  tape.Node
	value goja.Value
}

// Len implements goja.DynamicArray.
func (a *array) Len() int {
	if !a.listed {
		a.listed = true
		c := a.node.Children()
		for c.Next() {
			a.items = append(a.items, item{node: c.Node})
		}
	}
	return len(a.items)
}

// Get implements goja.DynamicArray.
func (a *array) Get(i int) goja.Value {
	if i < 0 || i >= a.Len() {
		return nil
	}
	it := &a.items[i]
	if it.value == nil {
		it.value = a.realm.value(it.node, &a.view)
	}
	return it.value
}

// Set implements goja.DynamicArray.
func (a *array) Set(i int, v goja.Value) bool {
	if i < 0 || i >= a.Len() && !a.SetLen(i+1) {
		return false
	}
	a.change()
	a.items[i] = item{value: v}
	return true
}

// SetLen implements goja.DynamicArray.
func (a *array) SetLen(n int) bool {
	if n < 0 {
		return false
	}
	a.change()
	if more := n - a.Len(); more > 0 {
		a.realm.spend(more)
		a.items = append(a.items, make([]item, more)...)
	}
	a.items = a.items[:n]
	return true
}
