package script_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/script"
)

const trips = `
let calls = 0;
const sum = (values, name) => values.reduce((s, r) => s + r[name], 0);
map('Trips', t => t.Legs.map(l => ({ Depot: load(t.Van, 'Vans').Depot, When: { Day: l.Day }, Km: l.Km, N: ++calls })).concat(null, 5))
map('rests', function (r) { if (r.Day) return { Depot: load(r.Van, 'Trips'), When: { Day: r.Day }, Km: { Value: 0, Type: 'Byte' }, N: 0 } })
map('Rests', () => 'nothing')
groupBy(r => ({ Depot: r.Depot, Day: r.When['Day'] })).aggregate(g => ({
  ...g.key, Km: sum(g.values, 'Km'), N: ++calls, Last: g.values[g.values.length - 1].Id, Gone: g.key.No.Way }))`

func compileIndex(t *testing.T, code string) *script.Index {
	t.Helper()
	x, err := script.CompileIndex("index.js", code)
	if err != nil {
		t.Fatal(err)
	}
	return x
}

func TestIndexMaps(t *testing.T) {
	x := compileIndex(t, trips)
	if fields, compound := x.Key(); !slices.Equal(fields, []string{"Depot", "Day"}) || !compound || !slices.Equal(x.Collections(), []string{"Trips", "rests"}) {
		t.Errorf("key %v %v, collections %v", fields, compound, x.Collections())
	}
	results, err := etltest.Run(t.Context(), x, etltest.Input{
		Unchecked: true,
		Documents: []etltest.Doc{
			{Collection: "Trips", Body: `{"Van":"vans/1","Legs":[{"Day":1,"Km":2},{"Km":3.5}]}`},
			{Collection: "TRIPS", Body: `{"Van":"vans/2","Legs":[{"Day":9007199254740993,"Km":4}]}`},
			{Collection: "Trips", Body: `{}`},
			{Collection: "Rests", Body: `{"Van":"vans/1","Day":7}`},
			{Collection: "Rests", Body: `{}`},
		},
		Lookups: []etltest.Doc{{ID: "vans/1", Collection: "Vans", Body: `{"Depot":"Moss"}`}},
	})
	if err = errors.Join(err, results.Err()); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, row := range results.Rows("") {
		got = append(got, row.Partition()+" "+row.JSON())
	}
	want := []string{
		`Depot=Moss/Day=1 {"Depot":"Moss","When":{"Day":1},"Km":2,"N":1}`,
		`Depot=Moss/Day=null {"Depot":"Moss","When":{"Day":null},"Km":3.5,"N":2}`,
		`Depot=null/Day=9007199254740993 {"Depot":null,"When":{"Day":9007199254740993},"Km":4,"N":1}`,
		`Depot=null/Day=7 {"Depot":null,"When":{"Day":7},"Km":{"Value":0,"Type":"Byte"},"N":0}`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestReducer(t *testing.T) {
	reducer, err := compileIndex(t, trips).NewReducer()
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		got, err := reducer.Reduce([]byte(">"), []byte(`{"Depot":"Moss","Day":null}`), [][]byte{[]byte(`{"Km":2}`), []byte(`{"Km":3.5,"Id":9007199254740993}`)})
		if want := `>{"Depot":"Moss","Day":null,"Km":5.5,"N":1,"Last":9007199254740993,"Gone":null}`; err != nil || string(got) != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestReducerFailures(t *testing.T) {
	x := compileIndex(t, `map('A', a => a)
groupBy(function (r) { return r.A.B }).aggregate(g => {
  while (g.key === 'loop');
  if (g.key === 'load') load('x');
  return g.key === 'list' ? [] : g.values[0] })`)
	if fields, compound := x.Key(); !slices.Equal(fields, []string{"A.B"}) || compound {
		t.Errorf("key %v %v", fields, compound)
	}
	reducer, err := x.NewReducer()
	if err != nil {
		t.Fatal(err)
	}
	values := [][]byte{[]byte(`{"N": 1}`)}
	for key, want := range map[string]string{`"loop"`: ":3:", `"load"`: ":4:", `"list"`: ":2:1: TypeError: the aggregate function must return an object", `"`: "key"} {
		if _, err := reducer.Reduce(nil, []byte(key), values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", key, err, want)
		}
		if got, err := reducer.Reduce(nil, []byte("1"), values); err != nil || string(got) != `{"N":1}` {
			t.Errorf("after %s: %s, %v", key, got, err)
		}
	}
}

func TestBadIndexes(t *testing.T) {
	const maps, groups = "map('A', a => a);", "groupBy(r => r.K).aggregate(g => g);"
	for code, want := range map[string]string{
		maps:                        "needs groupBy",
		groups:                      "at least one map",
		maps + groups + groups:      "exactly one",
		maps + "groupBy(r => r.K)":  "exactly one",
		"map(a => a);" + groups:     "name of a collection",
		maps + groups + "load('x')": "only inside a map",
		maps + groups + "loadToT(noPartition(), {})": "loadToT is not defined",
		maps + "groupBy(r => r.K + 1)":               "compute keys in the map",
		maps + "groupBy(r => r)":                     "compute keys in the map",
		maps + "groupBy(r => ({ K }))":               "compute keys in the map",
		maps + "groupBy(r => r.K).x = ":              "SyntaxError",
	} {
		if _, err := script.CompileIndex("index.js", code); !errors.As(err, new(*etl.ScriptError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", code, err, want)
		}
	}
}
