package limit

// The rewriter passes the operands or results of some operators through these
// methods, since an operator cannot be wrapped like a built-in function.

import (
	"math/big"
	"reflect"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

// propertyBytes is about what a property's name and value take while they are copied.
const propertyBytes = 160

// Result checks a string or BigInt that an operator has made. It costs no work
// for a string, because goja joins strings without copying them.
func (b *Budget) Result(v goja.Value) {
	if _, isNumber := b.vm.Float(v); isNumber {
		return
	}
	if s, ok := v.(goja.String); ok {
		b.checkString(int64(s.Length()))
	} else if goja.IsBigInt(v) {
		b.checkBigInt(float64(v.Export().(*big.Int).BitLen()))
	}
}

// Hold counts v as part of the script's memory until the run ends.
func (b *Budget) Hold(v goja.Value) { b.held = append(b.held, v) }

// Arguments pays for spreading list into a call. goja grows its stack by 1,024
// values at a time, so the work of the longest list is quadratic.
func (b *Budget) Arguments(list goja.Value) {
	count := engine.Length(list)
	if count > b.mostArguments {
		b.Spend(count-b.mostArguments, count/1024)
		b.mostArguments = count
	}
}

// Power checks base ** exponent before it is computed.
func (b *Budget) Power(base, exponent goja.Value) {
	if x, y, ok := bigInts(base, exponent); ok {
		b.checkBigInt(float64(x.BitLen()-1) * y)
	}
}

// Shift checks a shift to the left, or with a sign of -1 to the right, before it is computed.
func (b *Budget) Shift(value, places goja.Value, sign float64) {
	if x, y, ok := bigInts(value, places); ok && x.Sign() != 0 {
		b.checkBigInt(float64(x.BitLen()) + sign*y)
	}
}

func bigInts(left, right goja.Value) (x *big.Int, y float64, ok bool) {
	if !goja.IsBigInt(left) || !goja.IsBigInt(right) {
		return nil, 0, false
	}
	y, _ = right.Export().(*big.Int).Float64()
	return left.Export().(*big.Int), y, true
}

// checkBigInt refuses a BigInt that is too large, and pays for multiplying up to it.
func (b *Budget) checkBigInt(bits float64) {
	if bits > maxBigIntBits {
		b.abort("a BigInt is over the budget of %d bits", maxBigIntBits)
	}
	if bits > 0 {
		words := int(bits) / 64
		b.Spend(words, 4+words/64)
	}
}

// Enumerate pays for going through the properties of v. A document's objects pay for themselves.
func (b *Budget) Enumerate(v goja.Value) {
	o, isObject := v.(*goja.Object)
	count := 0
	switch {
	case !isObject || o.ClassName() == "String" || o.ClassName() != "Array" && o.ExportType().Kind() == reflect.Slice:
		count = engine.Length(v) // a string or a typed array, which has a property for each item
	case o.ClassName() == "Array" || o.ExportType().Kind() == reflect.Map:
		count = len(o.Keys())
	}
	b.Spend(count, WorkPerProperty)
	b.Reserve(count, propertyBytes)
}
