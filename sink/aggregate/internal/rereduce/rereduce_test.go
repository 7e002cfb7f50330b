package rereduce_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl/sink/aggregate/internal/rereduce"
)

const epsilon = 0x1p-52

func TestDiff(t *testing.T) {
	for _, c := range []struct{ name, a, b, input, field string }{
		{"rounding", `{"Sum":0.3}`, `{"Sum":0.30000000000000004}`, `{}`, ""},
		{"rounding among large terms", `{"Sum":0}`, `{"Sum":0.0000001}`, `{"Sum":1e9}`, ""},
		{"the same gap among small terms", `{"Sum":0}`, `{"Sum":0.0000001}`, `{"Sum":1}`, "Sum"},
		{"the order of a list", `{"L":[1,{"a":2}]}`, `{"L":[{"a":2},1]}`, `{}`, ""},
		{"the items of a list", `{"L":[1,1,2]}`, `{"L":[1,2,2]}`, `{}`, "L"},
		{"null and absent", `{"A":null}`, `{}`, `{}`, ""},
		{"a nested field", `{"A":{"B":"x"}}`, `{"A":{"B":"y"}}`, `{}`, "A.B"},
	} {
		var field string
		d := rereduce.Diff([]byte(c.a), []byte(c.b), [][]byte{[]byte(c.input)}, epsilon)
		if d != nil {
			field = d.Field
		}
		if field != c.field {
			t.Errorf("%s: the results differ in %q, want %q", c.name, field, c.field)
		}
	}
}

func TestCheck(t *testing.T) {
	check := func(combine func([]float64) float64) error {
		reduce := func(values [][]byte) ([]byte, error) {
			numbers := make([]float64, len(values))
			for i, v := range values {
				if err := json.Unmarshal(v, &numbers[i]); err != nil {
					return nil, err
				}
			}
			return json.Marshal(combine(numbers))
		}
		values := [][]byte{[]byte("1"), []byte("5")}
		result, err := reduce(values)
		if err != nil {
			t.Fatal(err)
		}
		return rereduce.Check(reduce, values, result, epsilon)
	}
	if err := check(slices.Max); err != nil {
		t.Errorf("a maximum was refused: %v", err)
	}
	err := check(func(numbers []float64) float64 { return float64(len(numbers)) })
	if err == nil || !strings.Contains(err.Error(), "is 3 when 3 values are reduced at once, but 2") {
		t.Errorf("counting the values gave %v", err)
	}
}
