package engine

import (
	"math"
	"strings"
	"testing"

	"github.com/dop251/goja"
)

func TestThisGojaTakesTheQuickPath(t *testing.T) {
	if New(false).types == nil {
		t.Error("goja fails the check, so every script runs slower: adapt internals.go")
	}
}

func TestAChangedGojaFailsTheCheck(t *testing.T) {
	rt := goja.New()
	for change, replace := range map[string]func(any) any{
		"numbers are objects": func(v any) any {
			if _, ok := v.(int); ok {
				return rt.NewObject()
			}
			return v
		},
		"-0 is a whole number": func(v any) any {
			if v == 0.0 {
				return 0
			}
			return v
		},
		"all text has one type": func(v any) any {
			if v == "é" {
				return "e"
			}
			return v
		},
	} {
		if checkTypes(func(v any) goja.Value { return rt.ToValue(replace(v)) }) != nil {
			t.Errorf("the check passes although %s", change)
		}
	}
}

func TestBothPathsMakeGojasValues(t *testing.T) {
	for _, portable := range []bool{false, true} {
		vm := New(portable)
		for _, f := range []float64{0, math.Copysign(0, -1), -7, 2.5, 1 << 53, 1<<53 + 2, math.Inf(-1), math.NaN()} {
			v := vm.Number(f)
			back, ok := vm.Float(v)
			if _, isText := vm.Text(v); isText || !ok || !v.SameAs(vm.ToValue(f)) || math.Float64bits(back) != math.Float64bits(f) {
				t.Errorf("portable %v: %v became %v", portable, f, v)
			}
		}
		for _, s := range []string{"", "plain", "côte", strings.Repeat("long", 50)} {
			v := vm.String(s)
			back, ok := vm.Text(v)
			if _, isNumber := vm.Float(v); isNumber || !ok || back != s || !v.StrictEquals(vm.ToValue(s)) {
				t.Errorf("portable %v: %q became %v", portable, s, v)
			}
		}
	}
}
