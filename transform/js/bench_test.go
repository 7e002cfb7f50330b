package js_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

const (
	monthly = `const at = new Date(this.OrderedAt), key = partitionBy(['year', at.getFullYear()], ['month', at.getMonth() + 1]);`
	sale    = `{ Order: id(this), Buyer: load(this.Company).Name, Item: load(l.Product).Name, Units: l.Quantity, Net: l.Price * l.Quantity * (1 - l.Discount) }`
)

func orders(n int) *memory.Source {
	source, random := memory.New(), rand.New(rand.NewPCG(1, 2))
	for i := range 1000 {
		source.Put("Companies", fmt.Sprint("companies/", i), fmt.Sprintf(`{"Name":"Company %d","Address":{"City":"Tromsø"}}`, i))
		source.Put("Products", fmt.Sprint("products/", i), fmt.Sprintf(`{"Name":"Product %d","Stock":%d}`, i, i))
	}
	for i := range n {
		lines := make([]string, random.IntN(7))
		for j := range lines {
			lines[j] = fmt.Sprintf(`{"Product":"products/%d","Price":%d.25,"Quantity":%d,"Discount":0.1}`, random.IntN(1000), random.IntN(300), random.IntN(60))
		}
		source.Put("Orders", fmt.Sprint("orders/", i), fmt.Sprintf(
			`{"Company":"companies/%d","OrderedAt":"2025-%02d-11T17:15:04.0000000","ShipTo":{"City":"Moss","Zip":"1530"},"Freight":14.5,"Lines":[%s]}`,
			random.IntN(1000), 1+random.IntN(12), strings.Join(lines, ",")))
	}
	return source
}

func repeated(n int, body string) *memory.Source {
	source := memory.New()
	for i := range n {
		source.Put("Orders", fmt.Sprint("orders/", i), body)
	}
	return source
}

// BenchmarkStyles runs whole tasks. Each set of documents also goes through a
// transform that does nothing, so that the script's share shows as a ratio.
func BenchmarkStyles(b *testing.B) {
	var members, columns []string
	for i := range 200 {
		members, columns = append(members, fmt.Sprintf(`"Field%d":%d`, i, i*i)), append(columns, fmt.Sprintf("C%d: this.Field%d", i, i))
	}
	for _, set := range []struct {
		name    string
		source  *memory.Source
		scripts [][2]string
	}{
		{"orders", orders(50_000), [][2]string{
			{"flat", monthly + `loadToT(key, { Buyer: this.Company, Freight: this.Freight })`},
			{"this", `loadToT(noPartition(), this)`},
			{"changed", `this.Total = this.Lines.reduce((sum, l) => sum + l.Price, 0); delete this.ShipTo; loadToT(this)`},
			{"for", monthly + `for (let i = 0; i < this.Lines.length; i++) { const l = this.Lines[i]; loadToT(key, ` + sale + `) }`},
			{"of", monthly + `for (const l of this.Lines) loadToT(key, ` + sale + `)`},
			{"forEach", monthly + `this.Lines.forEach(l => loadToT(key, ` + sale + `))`},
			{"map", `loadToT({ Lines: this.Lines.filter(l => l.Quantity > 5).map(l => (` + sale + `)) }, { Type: 'sold.' + this.ShipTo.City })`},
			{"spread", `for (const l of this.Lines) loadToT(noPartition(), { ...l, Order: id(this) })`},
			{"typed", `loadToT(noPartition(), { Freight: { Value: this.Freight, Type: 'Double' }, N: { Value: this.Lines.length, Type: 'Int32' } })`},
			{"polyfill", `Array.prototype.first = function () { return this[0] }; loadToT({ P: this.Lines.first().Price })`},
		}},
		{"wide", repeated(5000, "{"+strings.Join(members, ",")+"}"), [][2]string{
			{"literal", `loadToT(noPartition(), {` + strings.Join(columns, ",") + `})`},
			{"this", `loadToT(noPartition(), this)`},
			{"loop", `const row = {}; for (const name of Object.keys(this)) row[name] = this[name]; loadToT(noPartition(), row)`},
		}},
		{"text", repeated(5000, `{"Text":"`+strings.Repeat("Grön Côte ", 1000)+`"}`), [][2]string{
			{"copy", `loadToT(noPartition(), { Text: this.Text })`},
		}},
		{"deep", repeated(20_000, strings.Repeat(`{"N":1,"A":`, 40)+"1"+strings.Repeat("}", 40)), [][2]string{
			{"path", `loadToT(noPartition(), { Leaf: this` + strings.Repeat(".A", 40) + `, Rest: this.A.A })`},
		}},
	} {
		measure := func(name string, transformer etl.Transformer) {
			b.Run(set.name+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					in := etltest.Input{Source: set.source, Collections: []string{"Orders"}, Each: func(r etl.Result) error { return r.Err }}
					if _, err := etltest.Run(b.Context(), transformer, in); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		measure("nothing", transform.Func(func(context.Context, *etl.Document, *etl.Output) error { return nil }))
		for _, script := range set.scripts {
			measure(script[0], compile(b, script[1]))
		}
	}
}
