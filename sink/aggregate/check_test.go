package aggregate_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/memory"
)

// build runs an index on groups of numbers.
func build(t *testing.T, ix *aggregate.Index, groups ...[]float64) error {
	source := memory.New()
	for g, numbers := range groups {
		for i, n := range numbers {
			source.Put("Items", fmt.Sprint(g, "/", i), item{fmt.Sprint(g), n})
		}
	}
	_, err := indexTask(t, source, ix, nil).RunOnce(t.Context())
	return err
}

func wantNotReReducible(t *testing.T, ix *aggregate.Index, err error, field string) {
	t.Helper()
	if !errors.Is(err, aggregate.ErrNotReReducible) || !etl.IsPermanent(err) ||
		!strings.Contains(err.Error(), field) || !strings.Contains(err.Error(), "carry the sum and the count") {
		t.Fatalf("got %v", err)
	}
	wantResult(t, ix, "0", "")
}

func TestAReduceThatCannotTakeItsOwnOutputIsCaught(t *testing.T) {
	type mixed struct{ Sum, Mean, Stamp float64 }
	for name, c := range map[string]struct {
		ix      *aggregate.Index
		numbers []float64
		field   string
	}{
		"length": {
			aggregate.New(byGroup(func(float64) int { return 1 }, func(v []int) int { return len(v) })).Index,
			[]float64{1}, "Value is 3",
		},
		"average of averages": {
			aggregate.New(byGroup(identity, func(v []float64) float64 { return aggregate.Sum(v) / float64(len(v)) })).Index,
			[]float64{10, 11}, "Value is 10.66",
		},
		"average beside large and noisy fields": {
			aggregate.New(byGroup(func(n float64) mixed { return mixed{n, n, 1.8e18} }, func(values []mixed) (total mixed) {
				for _, v := range values {
					total = mixed{total.Sum + v.Sum, total.Mean + v.Mean/float64(len(values)), max(total.Stamp, v.Stamp)}
				}
				return total
			})).Index,
			[]float64{0.1, 0.2, 0.3, 0.4, 0.7, 0.11}, "Mean",
		},
		"scaling": {
			aggregate.New(byGroup(identity, func(v []float64) float64 { return aggregate.Sum(v) * 1.2 })).Index,
			[]float64{5}, "Value",
		},
	} {
		t.Run(name, func(t *testing.T) { wantNotReReducible(t, c.ix, build(t, c.ix, c.numbers), c.field) })
	}
}

func TestManyGroupsOfOneDoNotUseUpTheChecks(t *testing.T) {
	ix := aggregate.New(byGroup(identity, func(v []float64) float64 { return aggregate.Sum(v) / float64(len(v)) }))
	groups := slices.Repeat([][]float64{{1}}, 1000)
	groups[998] = []float64{1, 2}
	wantNotReReducible(t, ix.Index, build(t, ix.Index, groups...), `key "998"`)
}

func TestRoundingAndOrderRaiseNoAlarm(t *testing.T) {
	type spread struct{ N, Sum, Squares, Deviation float64 }
	type tally struct {
		Sign string
		Sum  float64
	}
	indexes := map[string]func() *aggregate.Index{
		"summary": func() *aggregate.Index { return summaries().Index },
		"float32": func() *aggregate.Index {
			return aggregate.New(byGroup(func(n float64) float32 { return float32(n) }, aggregate.Sum[float32])).Index
		},
		"deviation": func() *aggregate.Index {
			return aggregate.New(byGroup(func(n float64) spread { return spread{1, n, n * n, 0} }, func(values []spread) (s spread) {
				for _, v := range values {
					s.N, s.Sum, s.Squares = s.N+v.N, s.Sum+v.Sum, s.Squares+v.Squares
				}
				s.Deviation = math.Sqrt(max(0, s.Squares/s.N-s.Sum*s.Sum/s.N/s.N))
				return s
			})).Index
		},
		"list in map order": func() *aggregate.Index {
			entry := func(n float64) []tally { return []tally{{fmt.Sprint(int(n) % 7), n}} }
			return aggregate.New(byGroup(entry, func(lists [][]tally) []tally {
				merged := map[string]tally{}
				for _, v := range slices.Concat(lists...) {
					merged[v.Sign] = tally{v.Sign, merged[v.Sign].Sum + v.Sum}
				}
				return slices.Collect(maps.Values(merged))
			})).Index
		},
	}
	rng := rand.New(rand.NewPCG(3, 4))
	groups := [][]float64{{0.1, 0.2, -0.3}, {1e16, 1, 1, 1, -1e16, 1}}
	for len(groups) < 200 {
		numbers, scale := make([]float64, 1+rng.IntN(40)), math.Pow10(rng.IntN(16)-4)
		same := rng.Float64() * scale
		for i := range numbers {
			if numbers[i] = same; len(groups)%2 == 0 {
				numbers[i] = rng.NormFloat64() * scale
			}
		}
		groups = append(groups, numbers)
	}
	for name, index := range indexes {
		t.Run(name, func(t *testing.T) { must(t, build(t, index(), groups...)) })
	}
}
