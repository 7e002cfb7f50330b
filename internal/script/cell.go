package script

import (
	"math"
	"math/big"
	"reflect"
	"time"

	"github.com/dop251/goja"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/script/engine"
	"github.com/etl/etl/internal/script/limit"
	"github.com/etl/etl/internal/tape"
)

// maxNesting is more than any document has, and little enough for Go's stack.
const maxNesting = 2000

// numberCell makes a whole number an integer, since JavaScript does not tell 2 from 2.0.
func numberCell(f float64) etl.Value {
	if f == math.Trunc(f) && -(1<<63) <= f && f < 1<<63 {
		return etl.Int(int64(f))
	}
	return etl.Float(f)
}

// nodeCell gives what cell gives for the node's JavaScript value.
func nodeCell(n tape.Node) etl.Value {
	v := etl.Node(n).Value()
	if v.Kind() == etl.KindFloat64 && math.Abs(v.Float()) >= 1<<53 && !n.Lossy() {
		return numberCell(v.Float()).WithSourceType(v.SourceType())
	}
	return v
}

// converter turns JavaScript values into cells.
type converter struct {
	vm     *engine.VM
	budget *limit.Budget
	views  *views
	long   *longNumbers
	dates  *dates
	// json is memory for the next nested value. It is taken out while in use, because a getter may write a row meanwhile.
	json  []byte
	types typeCache
}

// cell converts the value of the named column.
func (c *converter) cell(column string, v goja.Value) etl.Value {
	cell, container := c.leaf(column, v)
	if container == nil {
		return cell
	}
	return c.nested(column, container, false)
}

// tableCell is cell for a column of a table.
func (c *converter) tableCell(column string, v goja.Value) etl.Value {
	cell, container := c.leaf(column, v)
	if container == nil {
		return cell
	}
	return c.nested(column, container, true)
}

// leaf converts v, unless it is an object or array: that it returns instead.
func (c *converter) leaf(column string, v goja.Value) (etl.Value, *goja.Object) {
	if from := c.views.origins.Find(v); from != nil {
		return from.cell, nil
	}
	if f, ok := c.vm.Float(v); ok {
		return numberCell(f), nil
	}
	switch v := v.(type) {
	case *goja.Object:
		return c.objectLeaf(column, v, true)
	case goja.String:
		s := v.String()
		c.budget.CheckValue(column, len(s))
		return etl.String(s), nil
	case nil, *goja.Symbol:
		return etl.Value{}, nil
	}
	switch x := v.Export().(type) {
	case bool:
		return etl.Bool(x), nil
	case *big.Int:
		if x.IsInt64() {
			return etl.Int(x.Int64()), nil
		}
		return etl.Decimal(x.String()), nil
	}
	return etl.Value{}, nil
}

// objectLeaf is leaf for an object. The result of toJSON is not asked for its own toJSON.
func (c *converter) objectLeaf(column string, o *goja.Object, useToJSON bool) (etl.Value, *goja.Object) {
	switch o.ClassName() {
	case "Array":
		return etl.Value{}, o
	case "Date":
		ms := engine.Call(c.dates.getTime, o).ToFloat()
		if math.IsNaN(ms) {
			c.vm.Throw("%q is an invalid Date", column)
		}
		return etl.Time(time.UnixMilli(int64(ms))), nil
	case "Function", "GeneratorFunction":
		return etl.Value{}, nil
	case "String":
		return c.leaf(column, c.vm.ToValue(o.String()))
	case "Number":
		if n, ok := c.long.find(o); ok {
			return etl.Node(n).Value().WithSourceType(c.long.sourceType(o, column)), nil
		}
		return c.leaf(column, o.ToNumber())
	case "Boolean":
		return etl.Bool(o.ToFloat() != 0), nil
	}
	hosted := c.views.object(o)
	if hosted != nil && !hosted.changed {
		return etl.Value{}, o
	}
	if hosted == nil {
		if o.ExportType() == reflect.TypeFor[[]byte]() {
			bytes := o.Export().([]byte)
			c.budget.CheckValue(column, len(bytes))
			return etl.Bytes(bytes), nil
		}
		tag := o.GetSymbol(goja.SymToStringTag)
		if tag != nil && (tag.String() == "Map" || tag.String() == "Set") {
			c.vm.Throw("%q is a %s: convert it with Array.from or Object.fromEntries", column, tag)
		}
	}
	toJSON := engine.Callable(o.Get("toJSON"))
	if toJSON != nil && useToJSON {
		v := engine.Call(toJSON, o, c.vm.String(column))
		if o, ok := v.(*goja.Object); ok {
			return c.objectLeaf(column, o, false)
		}
		return c.leaf(column, v)
	}
	return etl.Value{}, o
}

// describe gives any value as text for a person.
func (c *converter) describe(v goja.Value) (text string) {
	thrown := c.vm.Try(func() {
		if o, ok := v.(*goja.Object); ok && (o.ClassName() == "Object" || o.ClassName() == "Array" || o.ClassName() == "Date") {
			text = c.cell("", o).String()
		} else {
			text = v.String()
		}
	})
	if thrown != nil {
		return "[" + engine.TypeName(v) + " that cannot be shown]"
	}
	return text
}
