package script

// In RavenDB, reading a field of null or undefined gives null and does not throw.
// The rewritten script swaps such a value for a stand-in before it reads a member.

import (
	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

// A standIn has the given members, and one value for every other name.
type standIn struct {
	engine.ReadOnly
	members map[string]goja.Value
	other   goja.Value
}

func (s *standIn) Get(name string) goja.Value {
	if v := s.members[name]; v != nil {
		return v
	}
	return s.other
}

func newStandIn(vm *engine.VM, other goja.Value, members map[string]goja.Value) goja.Value {
	o := vm.NewDynamicObject(&standIn{members: members, other: other})
	vm.Check(o.SetPrototype(nil))
	return o
}

func returning(vm *engine.VM, v goja.Value) goja.Value {
	return vm.Function("", func(goja.FunctionCall) goja.Value { return v })
}

// undefinedMethods lets a missing array pass for an empty one.
func undefinedMethods(vm *engine.VM) goja.Value {
	empty := vm.Function("", func(goja.FunctionCall) goja.Value { return vm.NewArray() })
	argument := func(i int) goja.Value {
		return vm.Function("", func(c goja.FunctionCall) goja.Value {
			if i >= len(c.Arguments) {
				return goja.Null()
			}
			return c.Arguments[i]
		})
	}
	no, notFound := returning(vm, vm.Bool(false)), returning(vm, vm.ToValue(-1))
	return newStandIn(vm, returning(vm, goja.Undefined()), map[string]goja.Value{
		"map": empty, "filter": empty, "slice": empty, "sort": empty, "reverse": empty, "flat": empty, "flatMap": empty,
		"reduce": argument(1), "reduceRight": argument(1), "concat": argument(0),
		"some": no, "includes": no, "every": returning(vm, vm.Bool(true)),
		"indexOf": notFound, "lastIndexOf": notFound, "findIndex": notFound,
	})
}
