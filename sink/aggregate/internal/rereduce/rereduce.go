// Package rereduce finds reduce functions that give a different answer when they
// are fed their own output.
package rereduce

import "fmt"

// Func combines JSON values into one.
type Func func(values [][]byte) ([]byte, error)

const advice = "Reduce is also called on its own results, so it must return the fields that the map emits, " +
	"and the same answer however the values are split. To count, emit Count: 1 and add the counts up, instead of " +
	"taking the number of values. To average, carry the sum and the count. Cut lists short when you query, not in reduce"

// Check reduces values, whose result is known, in two steps, and returns an error
// if that changes the answer. epsilon is the relative error of the numbers' type.
func Check(reduce Func, values [][]byte, result []byte, epsilon float64) error {
	// It takes three values to split them unevenly, so that one or two are repeated.
	if len(values) < 3 {
		last := values[len(values)-1]
		values = [][]byte{values[0], last, last}
		var ok bool
		if result, ok = attempt(reduce, values); !ok {
			return nil
		}
	}
	cut := len(values) - max(1, len(values)/3)
	left, leftOK := attempt(reduce, values[:cut])
	right, rightOK := attempt(reduce, values[cut:])
	if !leftOK || !rightOK {
		return nil
	}
	again, err := reduce([][]byte{left, right})
	if err != nil {
		return fmt.Errorf("it fails on its own output: %w. %s", err, advice)
	}
	d := Diff(result, again, append([][]byte{left, right}, values...), epsilon)
	if d != nil {
		return fmt.Errorf("%s is %s when %d values are reduced at once, but %s when they are reduced in two steps. %s",
			d.Field, d.A, len(values), d.B, advice)
	}
	return nil
}

// attempt reduces values that the index never would, so a failure proves nothing.
func attempt(reduce Func, values [][]byte) ([]byte, bool) {
	result, err := reduce(values)
	return result, err == nil
}
