package script

import "github.com/dop251/goja"

// readOnly completes a goja.DynamicObject that only answers Get.
type readOnly struct{}

func (readOnly) Set(string, goja.Value) bool { return false }
func (readOnly) Has(string) bool             { return false }
func (readOnly) Delete(string) bool          { return false }
func (readOnly) Keys() []string              { return nil }

// A standIn takes the place of null or undefined in a member expression.
type standIn struct {
	readOnly
	members map[string]goja.Value
	other   goja.Value
}

func (s *standIn) Get(name string) goja.Value {
	if v := s.members[name]; v != nil {
		return v
	}
	return s.other
}

func (r *realm) standIn(other goja.Value, members map[string]goja.Value) goja.Value {
	o := r.rt.NewDynamicObject(&standIn{members: members, other: other})
	r.check(o.SetPrototype(nil))
	return o
}

func (r *realm) returning(v goja.Value) goja.Value {
	return r.function("", func(goja.FunctionCall) goja.Value { return v })
}

func (r *realm) nullMembers() goja.Value { return r.standIn(goja.Null(), nil) }

func (r *realm) undefinedMembers() goja.Value {
	return r.standIn(goja.Null(), map[string]goja.Value{"length": r.rt.ToValue(0)})
}

func (r *realm) nullMethods() goja.Value { return r.standIn(r.returning(goja.Null()), nil) }

// undefinedMethods lets a missing array pass for an empty one.
func (r *realm) undefinedMethods() goja.Value {
	empty := r.function("", func(goja.FunctionCall) goja.Value { return r.rt.NewArray() })
	argument := func(i int) goja.Value {
		return r.function("", func(c goja.FunctionCall) goja.Value {
			if i >= len(c.Arguments) {
				return goja.Null()
			}
			return c.Arguments[i]
		})
	}
	no, absent := r.returning(r.rt.ToValue(false)), r.returning(r.rt.ToValue(-1))
	return r.standIn(r.returning(goja.Undefined()), map[string]goja.Value{
		"map": empty, "filter": empty, "slice": empty, "sort": empty, "reverse": empty, "flat": empty, "flatMap": empty,
		"reduce": argument(1), "reduceRight": argument(1), "concat": argument(0),
		"some": no, "includes": no, "every": r.returning(r.rt.ToValue(true)),
		"indexOf": absent, "lastIndexOf": absent, "findIndex": absent,
	})
}
