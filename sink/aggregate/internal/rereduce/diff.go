package rereduce

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Difference is a field in which two results disagree, and its two values.
type Difference struct{ Field, A, B string }

// Diff compares two results of reducing inputs. It overlooks the order of lists
// and what rounding explains, and takes an absent field for null.
//
// Floating-point sums depend on the order of their terms, so Diff tries three ever
// wider allowances for rounding: relative to the results, relative to the inputs, and
// carried over into fields that are computed from other fields.
func Diff(a, b []byte, inputs [][]byte, epsilon float64) *Difference {
	if bytes.Equal(a, b) {
		return nil
	}
	// Error grows with the number of additions, and the margin covers short formulas.
	c := comparison{scale: map[string]float64{}, tolerance: epsilon * (64 + 4*float64(len(inputs)))}
	x, y := decode(a), decode(b)
	c.measure("", x)
	c.measure("", y)
	if c.diff("", x, y) == nil {
		return nil // This is the usual case, and needs no look at the inputs.
	}
	for _, in := range inputs {
		c.measure("", decode(in))
	}
	if c.diff("", x, y) == nil {
		return nil
	}
	// A field may be computed from one that rounding changed. At worst it is a
	// variance, with the error of a sum of squares, or the root of one.
	squares := max(c.noisy, min(c.noisy*c.noisy, slices.Max(append(slices.Collect(maps.Values(c.scale)), 0))))
	c.inherited = max(c.tolerance*squares, math.Sqrt(c.tolerance*squares))
	return c.diff("", x, y)
}

func decode(text []byte) (v any) {
	_ = json.Unmarshal(text, &v) // The index wrote it, so it is valid.
	return v
}

type comparison struct {
	// scale is the largest magnitude in each field. A sum's error depends on its
	// terms, which may be far larger than the sum.
	scale     map[string]float64
	tolerance float64
	// noisy is the largest scale of a field that differed by rounding, and
	// inherited the error that any other field may then have.
	noisy, inherited float64
}

func (c *comparison) measure(path string, v any) {
	switch v := v.(type) {
	case float64:
		c.scale[path] = max(c.scale[path], math.Abs(v))
	case []any:
		for _, item := range v {
			c.measure(path+"[]", item)
		}
	case map[string]any:
		for name, field := range v {
			c.measure(path+"."+name, field)
		}
	}
}

func (c *comparison) diff(path string, a, b any) *Difference {
	var same bool
	switch x := a.(type) {
	case map[string]any:
		if y, ok := b.(map[string]any); ok {
			return c.diffObjects(path, x, y)
		}
		same = b == nil && len(x) == 0
	case []any:
		y, ok := b.([]any)
		same = (ok || b == nil) && c.sameItems(path+"[]", x, y)
	case float64:
		y, ok := b.(float64)
		same = ok && c.near(path, x, y) || b == nil && c.inherited > 0 && math.Abs(x) <= c.inherited
	case nil:
		// A root of rounding noise may be NaN, which is stored as null.
		same = b == nil || c.diff(path, b, nil) == nil
	default:
		same = a == b
	}
	if same {
		return nil
	}
	return &Difference{cmp.Or(strings.TrimPrefix(path, "."), "the result"), show(a), show(b)}
}

func (c *comparison) diffObjects(path string, a, b map[string]any) (first *Difference) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		first = cmp.Or(first, c.diff(path+"."+name, a[name], b[name]))
	}
	return first
}

func (c *comparison) near(path string, a, b float64) bool {
	gap := math.Abs(a - b)
	if 0 < gap && gap <= c.tolerance*c.scale[path] {
		c.noisy = max(c.noisy, c.scale[path])
		return true
	}
	return gap <= c.inherited
}

// sameItems reports whether two lists hold the same items in any order.
func (c *comparison) sameItems(path string, a, b []any) bool {
	if len(a) != len(b) {
		return false
	}
	// Sorting puts nearly every item opposite its match, so the search is short.
	b = sorted(b)
	for _, item := range sorted(a) {
		i := slices.IndexFunc(b, func(other any) bool { return c.diff(path, item, other) == nil })
		if i < 0 {
			return false
		}
		b[i] = b[0]
		b = b[1:]
	}
	return true
}

func sorted(items []any) []any {
	type keyed struct {
		text string
		item any
	}
	list := make([]keyed, len(items))
	for i, item := range items {
		list[i] = keyed{fmt.Sprintf("%.9v", item), item}
	}
	slices.SortFunc(list, func(a, b keyed) int { return cmp.Compare(a.text, b.text) })
	out := make([]any, len(list))
	for i := range list {
		out[i] = list[i].item
	}
	return out
}

func show(v any) string {
	text, _ := json.Marshal(v) // It was decoded from JSON.
	return fmt.Sprintf("%.80s", text)
}
