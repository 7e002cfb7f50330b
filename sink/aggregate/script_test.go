package aggregate_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/memory"
)

func compile(t testing.TB, code string) *aggregate.Index {
	t.Helper()
	ix, err := aggregate.Compile("Totals", code)
	must(t, err)
	return ix
}

func TestScriptWithTwoMapsALookupAndACompoundKey(t *testing.T) {
	ix := compile(t, `
		const sum = (g, field) => g.values.reduce((s, r) => s + r[field], 0)
		map('Trips', t => t.Legs.map(l => ({ Depot: load(t.Van, 'Vans').Depot, Day: l.Day, Km: l.Km, Fines: 0 })))
		map('Fines', f => ({ Depot: f.Depot, Day: f.Day, Km: 0, Fines: 1 }))
		groupBy(r => ({ Depot: r.Depot, Day: r.Day })).aggregate(g => ({
			Depot: g.key.Depot, Day: g.key.Day, Km: sum(g, 'Km'), Fines: sum(g, 'Fines') }))`)
	ix.Shrink()
	source := memory.New()
	source.Put("Vans", "vans/1", van{"north"})
	source.Put("Fines", "fines/1", fine{Depot: "north", Day: 1})
	for i := range 30 {
		source.Put("Trips", fmt.Sprint("trips/", i), trip{fmt.Sprint("vans/", i%2), []leg{{1, 2.5}, {2, 1}}})
	}
	task := indexTask(t, source, ix, nil)
	runOnce(t, task)
	wantResult(t, ix, depotDay{new("north"), 1}, `{"Depot":"north","Day":1,"Km":37.5,"Fines":1}`)
	wantResult(t, ix, depotDay{nil, 2}, `{"Depot":null,"Day":2,"Km":15,"Fines":0}`)

	source.Put("Vans", "vans/0", van{"north"})
	runOnce(t, task)
	wantResult(t, ix, depotDay{nil, 2}, "")
	copies := newReader()
	copies.read(t, ix)
	if got := copies.documents(); len(got) != 2 || got[`Totals/{"Depot":"north","Day":1}`] != `{"Depot":"north","Day":1,"Km":75,"Fines":1}` {
		t.Errorf("a reader has %v", got)
	}
}

const mapItems = "map('Items', i => ({ Group: i.Group, N: i.N }))\n"

func reduceTo(n string) string {
	return mapItems + "groupBy(r => r.Group).aggregate(g => ({ Group: g.key, N: " + n + " }))"
}

func TestScriptThatCannotTakeItsOwnOutput(t *testing.T) {
	for field, code := range map[string]string{
		"N is 3":    reduceTo("g.values.length"),
		"N is 1.66": reduceTo("g.values.reduce((s, r) => s + r.N, 0) / g.values.length"),
		"Total":     mapItems + "groupBy(r => r.Group).aggregate(g => ({ Group: g.key, Total: g.values.reduce((s, r) => s + r.N, 0) }))",
	} {
		ix := compile(t, code)
		wantNotReReducible(t, ix, build(t, ix, []float64{1, 2}), field)
	}
}

func TestScriptThatThrowsOrNeverEnds(t *testing.T) {
	ix := compile(t, reduceTo("(() => { if (g.key == '1') throw new Error('no'); while (g.key == '2'); return 0 })()"))
	must(t, build(t, ix, []float64{1}, []float64{1}, []float64{1}))
	wantResult(t, ix, "0", `{"Group":"0","N":0}`)
	for _, key := range []string{"1", "2"} {
		if _, _, err := ix.Get(t.Context(), key); !errors.Is(err, aggregate.ErrReduce) || !strings.Contains(err.Error(), "Totals:2:") {
			t.Errorf("got %v", err)
		}
	}
}

func TestChangedScriptRebuilds(t *testing.T) {
	source, state := memory.New(), etltest.NewStore()
	source.Put("Items", "1", item{"a", 1})
	source.Put("Items", "2", item{"a", 2})
	for _, c := range []struct {
		function  string
		want      int
		documents int64
	}{{"min", 1, 2}, {"min", 1, 0}, {"max", 2, 2}, {"min", 1, 2}} {
		ix := compile(t, reduceTo("Math."+c.function+"(...g.values.map(r => r.N))"))
		task := indexTask(t, source, ix, state)
		if stats := runOnce(t, task); stats.Documents+stats.Refreshed != c.documents {
			t.Errorf("%s read %+v, want %d documents", c.function, stats, c.documents)
		}
		wantResult(t, ix, "a", fmt.Sprintf(`{"Group":"a","N":%d}`, c.want))
		must(t, task.Close())
	}
}

func TestCompileErrors(t *testing.T) {
	if _, err := aggregate.Compile("Totals", mapItems); !errors.As(err, new(*etl.ScriptError)) {
		t.Errorf("without groupBy: %v", err)
	}
	if _, err := aggregate.Compile("", reduceTo("0")); err == nil || !strings.Contains(err.Error(), "Name") {
		t.Errorf("without a name: %v", err)
	}
}
