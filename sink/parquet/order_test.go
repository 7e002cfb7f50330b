package parquet_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/transform"
)

// scalars has a family of values in each line. A field takes its values from few families, so that not every column ends as text.
var scalars = [][]string{
	{"0", "7", "-300", "2.0", "1e3", "9007199254740992"},
	{"0.5", "1.10", "-2.75", "0.10000000000000001", "1.5e-7", "3"},
	{"9007199254740993", "-9223372036854775808", "12"},
	{"18446744073709551617", "0.123456789012345678", "3.3333333333333333333333333333", "1"},
	{"1e300", "1e-300", "4"},
	{`"2024-03-01"`, `"1969-12-31"`},
	{`"2024-03-01 10:00:00"`, `"2024-01-02T03:04:05.50+02:00"`, `"2024-03-01"`},
	{"true", "false"},
	{`"x"`, `""`, `"02134"`, `"é\n"`},
}

// randomValues returns a maker of values that mostly have one shape.
func randomValues(random *rand.Rand, depth int) func() string {
	var makers []func() string
	for range 1 + random.IntN(3)/2 {
		switch choice := random.IntN(10); {
		case depth > 0 && choice < 3:
			makers = append(makers, randomObjects(random, depth-1))
		case depth > 0 && choice < 5:
			item := randomValues(random, depth-1)
			makers = append(makers, func() string {
				items := make([]string, random.IntN(3))
				for i := range items {
					items[i] = item()
				}
				return "[" + strings.Join(items, ",") + "]"
			})
		default:
			values := slices.Concat(scalars[random.IntN(len(scalars))], scalars[random.IntN(len(scalars))][:random.IntN(2)])
			makers = append(makers, func() string { return values[random.IntN(len(values))] })
		}
	}
	return func() string {
		if random.IntN(6) == 0 {
			return "null"
		}
		return makers[random.IntN(len(makers))]()
	}
}

func randomObjects(random *rand.Rand, depth int) func() string {
	names := []string{"a", "b", "c", "d", "e", "A", "17"}[:3+2*depth]
	values := make([]func() string, len(names))
	for i := range values {
		values[i] = randomValues(random, depth)
	}
	if depth < 2 && random.IntN(8) == 0 {
		names[2] = "17"
	}
	return func() string {
		var members []string
		for _, i := range random.Perm(len(names))[:random.IntN(len(names)+1)] {
			members = append(members, fmt.Sprintf("%q:%s", names[i], values[i]()))
		}
		return "{" + strings.Join(members, ",") + "}"
	}
}

// spell leaves out a struct's null fields, since a Delta table's older files lack the fields that came later.
func spell(t *testing.T, v etl.Value, arrowType string) string {
	if !strings.Contains(arrowType, "struct<") {
		return v.String()
	}
	var nested any
	decoder := json.NewDecoder(strings.NewReader(v.Text()))
	decoder.UseNumber()
	must(t, decoder.Decode(&nested))
	dropNullFields(nested)
	return fmt.Sprintf("%#v", nested)
}

func dropNullFields(v any) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			dropNullFields(item)
		}
	case map[string]any:
		for name, field := range v {
			dropNullFields(field)
			if field == nil {
				delete(v, name)
			}
		}
	}
}

func TestAnyOrderGivesTheSameTable(t *testing.T) { checkOrders(t, 0, 16) }

// checkOrders runs the documents of each seed in several orders, with commits and restarts at random places.
func checkOrders(t *testing.T, firstSeed, endSeed uint64) {
	flat := script(t, copyScript)
	var met string
	for seed := firstSeed; seed < endSeed; seed++ {
		random := rand.New(rand.NewPCG(seed, 1))
		bodies, next := make([]string, 10), randomObjects(random, 2)
		for i := range bodies {
			bodies[i] = next()
		}
		var transformer etl.Transformer = transform.Copy{}
		if seed%3 == 0 {
			transformer = flat
		}
		var first []string
		for order := range 3 {
			// The first order is taken in one commit.
			p := newPipeline(t, transformer, parquet.Config{Delta: seed%2 == 1})
			p.task.BatchSize = 100 >> (order * random.IntN(4))
			for _, i := range random.Perm(len(bodies)) {
				p.put(fmt.Sprint(i), bodies[i], nil)
				if order > 0 && random.IntN(4) == 0 {
					p.run()
				}
			}
			p.run()
			wantLines(t, p.letters, nil)
			got := p.columns()
			for _, row := range p.rows() {
				for name, v := range row.Values {
					if !v.IsNull() && name != "_lastModifiedTime" {
						got = append(got, fmt.Sprint(row.Values["_id"], " ", name, " ", spell(t, v, row.Types[name])))
					}
				}
			}
			for i := range got {
				got[i] = strings.ToLower(got[i])
			}
			slices.Sort(got)
			if order == 0 {
				first = got
			}
			if !slices.Equal(got, first) {
				t.Logf("seed %d, order %d, with the documents\n%s", seed, order, strings.Join(bodies, "\n"))
				wantLines(t, got, first)
			}
			met += fmt.Sprint(p.columns())
		}
	}
	for _, kind := range []string{"bool", "int64", "float64", "decimal", "date", "timestamp", "string", "json", "list", "struct"} {
		if !strings.Contains(met, kind) {
			t.Errorf("no column or field was %s", kind)
		}
	}
}
