package aggregate

import (
	"cmp"
	"slices"
)

// Number is what [Sum] adds.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// Sum is a Reduce that adds values up. To count, emit 1. An integer that
// overflows fails its group with [ErrReduce].
func Sum[N Number](values []N) N {
	var sum N
	for _, v := range values {
		before := sum
		sum += v
		if v > 0 && sum < before || v < 0 && sum > before {
			panic("the sum overflows its type")
		}
	}
	return sum
}

// Min is a Reduce that keeps the least value.
func Min[T cmp.Ordered](values []T) T { return slices.Min(values) }

// Max is a Reduce that keeps the greatest value.
func Max[T cmp.Ordered](values []T) T { return slices.Max(values) }

// Summary is the count, sum, minimum, maximum and average of some numbers. It may
// be an index's value or a field of it. The zero Summary is that of no numbers.
type Summary struct {
	Count                  int64
	Sum, Min, Max, Average float64
}

// Measure returns the Summary of one number, for a map to emit.
func Measure(x float64) Summary { return Summary{1, x, x, x, x} }

// Add returns the Summary of the numbers of both s and t.
func (s Summary) Add(t Summary) Summary {
	switch {
	case s.Count == 0:
		return t
	case t.Count == 0:
		return s
	}
	count, sum := s.Count+t.Count, s.Sum+t.Sum
	return Summary{count, sum, min(s.Min, t.Min), max(s.Max, t.Max), sum / float64(count)}
}

// Summarize is a Reduce that adds summaries up.
func Summarize(values []Summary) (total Summary) {
	for _, v := range values {
		total = total.Add(v)
	}
	return total
}
