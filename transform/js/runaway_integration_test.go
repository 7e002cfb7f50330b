//go:build integration

package js_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/etl/etl/etltest"
)

func TestGrowthWithoutEnd(t *testing.T) {
	mistakes(t,
		"const m = new Map(); for (let i = 0; ; i++) m.set(i, { i })", memory128,
		"const s = new Set(); for (let i = 0; ; i++) s.add('key' + i)", memory128,
		"const o = {}; for (let i = 0; ; i++) o['key' + i] = [i]", memory128,
		"let list; for (;;) list = { list, next() {} }", memory128,
		"let f; for (;;) { const g = f, b = "+heavy+"; f = () => [g, b] }", memory128,
		"const a = [], s = 'x'.repeat(1e6); for (let i = 0; ; i++) a.push(`${s}${i}`)", memory128,
		"Array(1e6).fill(0).map(() => ({ ...this }))", memory128,
		"function* all() { for (;;) yield "+heavy+" } Array.from(all())", memory128,
		"function* all() { for (;;) yield "+heavy+" } new Set(all())", memory128,
		"function* all() { for (;;) yield "+heavy+" } [...all()]", memory128,
		"function* all() { for (;;) yield "+heavy+" } const [first, ...rest] = all()", memory128,
		"const a = Array(1e5).fill(0); a.flatMap(() => a)", "budget",
		"let a = [1]; "+doubling+"a = [...a, ...a]", "budget",
		"const a = [1]; for (;;) a.push(...a)", "budget",
		"const a = []; a.length = 4e9; [...a]", "budget",
		"[...'x'.repeat(3e7)]", "budget",
		"'x'.repeat(3e7).match(/x/g)", work,
		"[...'x'.repeat(1e7).matchAll(/x/g)]", memory128,
		"let a = [1]; "+doubling+"a = [a, a]; a.flat(Infinity)", work,
		"let a = [1]; "+doubling+"a = [a, a]; String(a)", "budget",
		"let a = [1]; "+doubling+"a = [a, a]; JSON.stringify(a)", steps,
		"const s = 'x'.repeat(1e6); for (;;) s.indexOf('y')", work,
		"const a = Array.from({ length: 1e5 }); for (;;) a.slice()", work,
		"let f = Math.abs; for (;;) f = f.bind(null)", "budget",
		"for (let i = 0; ; i++) load('none/' + i)", work,
		"for (;;) loadToT(this)", output,
		"for (let i = 0; ; i++) loadToT({ ['c' + i]: 1 })", output,
		"for (;;) output(this)", output,
		`for (;;) /^(a|aa)+\b$/.test('a'.repeat(22) + '!')`, work,
		`/.*a.*a.*a.*a.*a.*(?=\d)/.test('a'.repeat(200))`, moves,
		`(exec => exec.call(/^(a+)+\b$/, 'a'.repeat(90) + '!'))(/a/.exec)`, moves,
	)
}

func TestLargeScriptsAreNotRefused(t *testing.T) {
	items := make([]string, 5000)
	for i := range items {
		items[i] = fmt.Sprintf(`{"Id":"item %d"}`, i)
	}
	list := `{"Items":[` + strings.Join(items, ",") + `]}`
	text := `{"Text":"` + strings.Repeat(`some words, é and 12 more\n`, 400_000) + `"}`
	for _, c := range [][3]string{
		{list, "this.Items.reduce((all, x) => all.concat([x]), []).length", "5000"},
		{list, "this.Items.reduce((all, x) => [...all, x], []).length", "5000"},
		{list, "this.Items.map(x => x.Id).filter((id, i, all) => all.indexOf(id) === i).length", "5000"},
		{list, "Object.keys(this.Items.slice(0, 2000).reduce((all, x) => ({ ...all, [x.Id]: x }), {})).length", "2000"},
		{text, "this.Text.split('\\n').map(line => line.trim().toUpperCase()).join().length", "10400000"},
		{text, "this.Text.replace(/\\s+/g, '_').length", "10400000"},
		{text, "this.Text.match(/(\\w+), é/g).length", "400000"},
		{text, "(() => { let n = 0; for (let i = -1; (i = this.Text.indexOf('12', i + 1)) >= 0;) n++; return n })()", "400000"},
		{`{}`, "(() => { let s = ''; for (let i = 0; i < 1e6; i++) s += i; return s.length })()", "5888890"},
		{`{}`, "(() => { let n = 0; for (let i = 0; i < 2e6; i++) n += ({ a: [i] }).a.length; return n })()", "2000000"},
		{`{}`, "new Map(Array.from({ length: 1e5 }, (_, i) => [i, i])).size", "100000"},
		{`{}`, "Array.from({ length: 2e5 }, (_, i) => String(i * 7919 % 10007)).sort().length", "200000"},
		{`{}`, "new Float64Array(1e7).fill(1).length", "10000000"},
		{`{}`, "String(7n ** 10000n).length", "8451"},
	} {
		results := runOnce(t, compile(t, "loadToT({ N: "+c[1]+" })"), etltest.Input{Documents: []etltest.Doc{{Body: c[0]}}})
		if got := lines(results); len(got) != 1 || got[0] != `T {"N":`+c[2]+`}` {
			t.Errorf("%s: %s", c[1], got)
		}
	}
}

// Under the race detector this also shows that measuring reads nothing that another worker writes.
func TestWorkersAreMeasuredApart(t *testing.T) {
	script := compile(t, `const kept = [], limit = 'the longest literal that ' + 'goja would join while it compiles', van = load('vans/1');
		for (let i = 0; i < 3000; i++) kept[this.Leaks ? i : 0] = [`+heavy+`, /a+/.test(limit), van.Depot];
		loadToT({})`)
	var workers sync.WaitGroup
	for _, leaks := range []bool{true, false, true, false} {
		workers.Go(func() {
			results, err := etltest.Run(t.Context(), script, etltest.Input{
				Documents: []etltest.Doc{{Body: map[string]bool{"Leaks": leaks}}},
				Lookups:   []etltest.Doc{{ID: "vans/1", Body: `{"Depot":"Moss"}`}},
			})
			if err != nil || (results.Err() != nil) != leaks {
				t.Errorf("leaks is %v, and the errors are %v and %v", leaks, err, results.Err())
			}
		})
	}
	workers.Wait()
}
