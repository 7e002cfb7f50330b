package script

// This file checks the arguments of loadTo and partitionBy.

import (
	"slices"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

// defaultKey names the partition of partitionBy(value).
const defaultKey = "_partition"

func isRow(v goja.Value) bool { return engine.OfClass(v, "Object") != nil }

// loadTo returns the function loadTo<table>, which for "" takes the name as an argument.
func (w *rowWriter) loadTo(suffix string) engine.Func {
	name := "loadTo" + suffix
	recent := new(recentShapes)
	return func(c goja.FunctionCall) goja.Value {
		table := suffix
		if table == "" {
			table = w.tableName(c.Argument(0))
			c.Arguments = c.Arguments[1:]
		}
		first, second := c.Argument(0), c.Argument(1)
		partition := w.views.object(first)
		forTable := partition != nil && partition.partition
		if !forTable && (len(c.Arguments) == 3 || goja.IsString(second)) && isRow(first) {
			w.vm.Throw("%s: RabbitMQ's routing key is not supported; a queue takes (data, attributes), with both as objects", name)
		}
		if len(c.Arguments) == 0 || len(c.Arguments) > 2 {
			w.vm.Throw("%s takes (partitionBy(...) or noPartition(), row) for a table, or (data, attributes) for a queue", name)
		}
		if forTable {
			if !isRow(second) {
				w.vm.Throw("%s needs an object as the row after its partition, not %s", name, engine.TypeName(second))
			}
			w.writeObject(recent, table, tableRow, fields{partition.names, partition.values, partition.layout}, second.(*goja.Object))
			return second
		}
		if !isRow(first) {
			w.vm.Throw("%s needs partitionBy(...) or noPartition() for a table, or an object of data for a queue, not %s", name, engine.TypeName(first))
		}
		w.writeObject(recent, table, eventRow, w.attributes(name, second), first.(*goja.Object))
		return first
	}
}

func (w *rowWriter) tableName(v goja.Value) string {
	table, isText := w.vm.Text(v)
	if !isText {
		w.vm.Throw("loadTo needs the name of a table or queue first, not %s", engine.TypeName(v))
	}
	if table == "" {
		w.vm.Throw("loadTo needs the name of a table or queue first, not an empty string")
	}
	return table
}

func (w *rowWriter) attributes(helper string, v goja.Value) fields {
	if goja.IsUndefined(v) {
		return fields{}
	}
	if !isRow(v) {
		w.vm.Throw("%s needs an object as an event's attributes, not %s; a table row starts with partitionBy(...) or noPartition()", helper, engine.TypeName(v))
	}
	o := w.views.object(v)
	if o != nil && o.partition {
		w.vm.Throw("%s needs partitionBy(...) or noPartition() before the row, not after it", helper)
	}
	return w.views.fieldsOf(v.(*goja.Object))
}

func (w *rowWriter) noPartition(c goja.FunctionCall) goja.Value {
	if len(c.Arguments) > 0 {
		w.vm.Throw("noPartition takes no arguments: give loadTo a partitionBy(...) instead")
	}
	key := w.views.newObject()
	key.partition = true
	return key.js
}

func (w *rowWriter) partitionBy(c goja.FunctionCall) goja.Value {
	const usage = "partitionBy needs one value, or [name, value] pairs, to make a key for loadTo"
	pairs := c.Arguments
	if len(pairs) == 0 {
		w.vm.Throw(usage + "; use noPartition() for none")
	}
	key := w.views.newObject()
	key.partition = true
	if len(pairs) == 1 {
		list := engine.OfClass(pairs[0], "Array")
		if list == nil {
			key.put(defaultKey, pairs[0])
			return key.js
		}
		if engine.OfClass(list.GetIdx(0), "Array") != nil {
			pairs = slices.Collect(elements(w.budget, list))
		}
	}
	for _, v := range pairs {
		pair := engine.OfClass(v, "Array")
		if pair == nil {
			w.vm.Throw(usage+", not %s among several", engine.TypeName(v))
		}
		size := pair.Get("length").ToInteger()
		if size != 2 {
			w.vm.Throw(usage+", not an array of %d", size)
		}
		name, ok := w.vm.Text(pair.GetIdx(0))
		if !ok {
			w.vm.Throw(usage + ", and each name must be a string")
		}
		if key.Has(name) {
			w.vm.Throw(usage+", and %.40q is named twice", name)
		}
		key.put(name, pair.GetIdx(1))
	}
	return key.js
}
