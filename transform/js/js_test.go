package js_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform/js"
)

func compile(t testing.TB, code string) *js.Script {
	t.Helper()
	script, err := js.Compile("test.js", code)
	if err != nil {
		t.Fatalf("%v\n%s", err, code)
	}
	return script
}

// runInput runs a script on both paths, which must agree: the usual one, and the one
// that keeps to goja's documented API and expects long numbers from the start.
func runInput(t testing.TB, code string, in etltest.Input) etltest.Results {
	t.Helper()
	script := compile(t, code)
	usual, slowest := runOnce(t, script, in), runOnce(t, script.Slowest(), in)
	if !slices.Equal(lines(usual), lines(slowest)) || !slices.Equal(usual.Log(), slowest.Log()) {
		t.Errorf("%s\ngives %.1000q %q,\nbut on the slowest path %.1000q %q", code, lines(usual), usual.Log(), lines(slowest), slowest.Log())
	}
	return usual
}

func runOnce(t testing.TB, script *js.Script, in etltest.Input) etltest.Results {
	t.Helper()
	in.Unchecked = true
	results, err := etltest.Run(t.Context(), script, in)
	if err != nil {
		t.Fatalf("%v\n%s", err, script.Source())
	}
	return results
}

// run gives one runtime the bodies in turn, with a few documents to look up.
func run(t testing.TB, code string, bodies ...string) etltest.Results {
	t.Helper()
	in := etltest.Input{Lookups: []etltest.Doc{
		{ID: "vans/1", Collection: "Vans", Body: `{"Depot":"depots/1","Tags":["red"],"Size":{"Tons":3},"Vin":9007199254740993}`},
		{ID: "depots/1", Collection: "Depots", Body: `{"Town":"Moss"}`},
		{ID: "cards/9007199254740993", Collection: "Cards", Body: `{"Owner":"Ada"}`},
	}}
	for _, body := range bodies {
		in.Documents = append(in.Documents, etltest.Doc{Body: body})
	}
	return runInput(t, code, in)
}

// lines gives each row as text, or a dead letter's error.
func lines(results etltest.Results) (all []string) {
	for i, r := range results {
		if r.Err != nil {
			all = append(all, "error: "+r.Err.Error())
		}
		for _, row := range results[i : i+1].Rows("") {
			all = append(all, row.String())
		}
	}
	return all
}

func wantLines(t *testing.T, results etltest.Results, want ...string) {
	t.Helper()
	if got := lines(results); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// expressions checks pairs of an expression and the JSON of its cell, each with
// and without the optimisations that naming Symbol turns off.
func expressions(t *testing.T, body string, pairs ...string) {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		for _, prefix := range []string{"", "Symbol;"} {
			results := run(t, prefix+"loadToT(noPartition(), { V: "+pair[0]+" })", body, body)
			if err := results.Err(); err != nil {
				t.Errorf("%s%s: %v", prefix, pair[0], err)
				continue
			}
			for _, row := range results.Rows("T") {
				if got := string(row.Get("V").AppendJSON(nil)); got != pair[1] {
					t.Errorf("%s%s = %s, want %s", prefix, pair[0], got, pair[1])
				}
			}
		}
	}
}

// failures checks pairs of a script and a part of its error, and that the next document is unharmed.
func failures(t *testing.T, body string, pairs ...string) {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		results := run(t, "if (this.Next) return loadToNext({ Sum: [1, 2].reduce((a, b) => a + b) });\n"+pair[0], body, `{"Next":true}`)
		var at *etl.ScriptError
		if err := results[0].Err; !errors.As(err, &at) || at.Line != 2 || !strings.Contains(err.Error(), pair[1]) {
			t.Errorf("%s: got %v, want an error in line 2 with %q", pair[0], err, pair[1])
		}
		wantLines(t, results[1:], `Next {"Sum":3}`)
	}
}

func TestNullPropagation(t *testing.T) {
	expressions(t, `{"Null":null,"A":{"B":0},"List":[1,2]}`,
		"this.Gone.B.C === null", "true",
		"this.Null.B === null", "true",
		"this.Gone === undefined", "true",
		"this.A.Gone === undefined", "true",
		"this.A.B", "0",
		"this.Gone.length", "0",
		"this.Gone['len' + 'gth']", "0",
		"this.Null.length", "null",
		"this.Gone[0].Name", "null",
		"this.List[this.List.length - 1]", "2",
		"this.List[5].Name", "null",
		"this.Null.trim().toUpperCase()", "null",
		"this.Gone.map(x => x.y)", "[]",
		"this.Gone.filter(Boolean).length", "0",
		"[this.Gone.slice(1), this.Gone.sort()]", "[[],[]]",
		"this.Gone.reduce((a, b) => a + b, 7)", "7",
		"this.Gone.concat([3])", "[3]",
		"[this.Gone.some(Boolean), this.Gone.includes(1), this.Gone.every(Boolean), this.Gone.indexOf(1)]", "[false,false,true,-1]",
		"this.Gone?.B === undefined", "true",
		"this.Gone?.B.C.length === undefined", "true",
		"this.A?.Gone.C === null", "true",
		"this.Gone?.map(f) === undefined", "true",
		"[1, delete this.Gone?.a.b, delete this.A?.B, this.A]", "[1,true,true,{}]",
		"(() => { let n = 0; for (const x of this.Gone) n++; for (const k in this.Null) n++; return n })()", "0",
		"(() => { let n = 0; const next = () => (n++, this.List); next().length; next()[0]; next().join(); return n })()", "3",
		"(function () { return this.Name })()", "null",
		"new (class extends Array { size() { return super.concat(1).length } })().size()", "1",
		"this.Gone.tag`a`", "null",
	)
	failures(t, `{"A":1}`,
		"this.Gone.X = 1", "TypeError",
		"this.A.nope()", "nope",
		"loadToT({ V: mistyped })", "mistyped is not defined",
		"mistyped()", "mistyped is not defined",
		"total = 1", "total is not defined",
	)
}

func TestRewritingKeepsTheLanguage(t *testing.T) {
	expressions(t, `{"List":[1,2],"A":{"B":{"C":3}}}`,
		"[null.x, undefined.length, 'abc'.length, 1.5.toFixed(0), (void 0)[0]]", `[null,0,3,"2",null]`,
		"[0, this.A?.B.C.toFixed(...[1]), this.List?.concat(...this.List).length, this.A.f?.(), this.Gone?.[0].x]", `[0,"3.0",4,null,null]`,
		"(() => { function* g() { return (yield).length + (yield)[0] } const i = g(); i.next(); i.next('ab'); return i.next([5]).value })()", "7",
		"(() => { let n = 0; outer: for (const a of [1, 2]) do { n++; continue outer } while (1); return n })()", "2",
		"(() => { const fs = []; for (let i = 0; i < 2; i++) fs.push(() => i); return fs.map(f => f()) })()", "[0,1]",
		"(function () { 'use strict'; return [arguments.length, hoisted()]; function hoisted() { return 1 } })(4, 5)", "[2,1]",
		"new (class { #p = { n: 1 }; q = this.#p.n + 1; static s = {}; get r() { return this.#p.no.way } })().q", "2",
		"(({ a = { b: 1 }, ...rest } = { c: 2 }) => [a, rest])()", `[{"b":1},{"c":2}]`,
		"(() => { const o = {}; ({ C: o.c, D: o.d = 4 } = this.A.B); o.c **= 2; o.e ??= 1; o.e++; return o })()", `{"c":9,"d":4,"e":2}`,
		"[({ f() {} }).f.name, ({ g: () => {} }).g.name, ({ __proto__: { up: 1 } }).up, Object.create({ up: 2 }).up]", `["f","g",1,2]`,
		"(() => { const order = []; const n = x => (order.push(x), x); ({ a: n(1), ...n({}), b: n(3), a: n(4) }); return order })()", "[1,{},3,4]",
		"({ b: 1, ...'hi', ...null, a: 2, ...{ b: 3 } })", `{"0":"h","1":"i","b":3,"a":2}`,
		"String.raw`a${1}\\n` + ((s, v) => typeof v)`${this.A}`", `"a1\\nobject"`,
		"[Object.isFrozen(Object.freeze({ a: 1 })), Object.defineProperty({}, 'a', { get: () => 1, enumerable: true })]", `[true,{"a":1}]`,
		"[({ a: 1 }) instanceof Object, ({}).constructor === Object, String({}), ({}) == ({}), new Date(1) === new Date(1)]", `[true,true,"[object Object]",false,false]`,
		"(() => { function P() {} P.prototype = { n: 1 }; const p = new P; p.n++; return [p.n, new P().n, p instanceof P] })()", "[2,1,true]",
		"Array.from({ length: 3000 }, (_, i) => ({ i, at: new Date(i) })).reduce((sum, o) => sum + o.i + o.at.getTime(), 0)", "8997000",
	)
}

func TestDocumentsBehaveAsObjects(t *testing.T) {
	expressions(t, `{"B":1,"2":"two","A":{"X":[1,{"Y":2}]},"B":3,"é\n":"ü","List":[3,1,2]}`,
		"Object.keys(this)", `["2","B","A","é\n","List"]`,
		"this.B", "3",
		"this['é\\n'].toUpperCase()", `"Ü"`,
		"this.A === this.A && this.A.X[1] === this.A.X[1] && load('vans/1') === load('vans/1')", "true",
		"['A' in this, 'Z' in this, this.hasOwnProperty('B'), Array.isArray(this.List), typeof this.A]", `[true,false,true,true,"object"]`,
		"(this.A.X[1].Y = 5, this.A)", `{"X":[1,{"Y":5}]}`,
		"(this.List.sort().push(9), this.List.shift(), this.List)", "[2,3,9]",
		"(this.List[4] = 1, this.List)", "[3,1,2,null,1]",
		"(delete this.A, this.Z = 1, Object.keys(this))", `["2","B","é\n","List","Z"]`,
		"({ ...this.A, N: [...this.List].concat(this.List).length })", `{"X":[1,{"Y":2}],"N":6}`,
		"JSON.stringify(this.A)", `"{\"X\":[1,{\"Y\":2}]}"`,
		"(({ B, A: { X: [first] } }) => B + first)(this)", "4",
	)
}

func TestWideDocuments(t *testing.T) {
	var members []string
	for i := range 300 {
		members = append(members, fmt.Sprintf(`"c%d":{"n":%d}`, i, i))
	}
	wide := "{" + strings.Join(members, ",") + `,"c7":{"n":-1}}`
	const code = `let sum = 0;
		for (const doc of [this, load('wide')]) {
			for (let i = 0; i <= 300; i++) sum += doc['c' + i].n;
			doc.c299.n += 1000; delete doc.c0; doc.extra = { n: 1 };
			for (const name in doc) sum += doc[name].n;
		}
		loadToT({ sum })`
	results := runInput(t, code, etltest.Input{
		Documents: []etltest.Doc{{Body: wide}, {Body: wide}}, Lookups: []etltest.Doc{{ID: "wide", Body: wide}},
	})
	want := fmt.Sprintf(`T {"sum":%d}`, 2*(2*(299*300/2-8)+1001))
	wantLines(t, results, want, want)
}

func TestHelpers(t *testing.T) {
	const body = `{"Van":"vans/1","Legs":[{"Van":"vans/1"},{"Van":"vans/9"},{}],"At":"2023-03-09T17:05:04.0500000",
		"@metadata":{"Own":1,"@attachments":[{"Name":"a.png"}],"@counters":["likes"]}}`
	expressions(t, body,
		"[id(this).slice(0, 5), id(load('vans/1')), id(null), id(this.Legs[0])]", `["Docs/","vans/1",null,null]`,
		"load(load(this.Van).Depot).Town", `"Moss"`,
		"load(['depots/1', 'nope', null])", `[{"Town":"Moss"},null,null]`,
		"[load('nope') === undefined, load(null) === null, load(this.Gone) === undefined]", "[true,true,true]",
		"[loadPath(this, 'Legs[].Van').map(v => v.Depot), loadPath(this, 'Van').Depot, loadPath(this, 'No.Way')]", `[["depots/1",null],"depots/1",null]`,
		"[this['@metadata']['@collection'], getMetadata(this).Own, Object.keys(getMetadata(this)).length]", `["Docs",1,7]`,
		"getMetadata(load('depots/1'))['@last-modified']", `"2000-01-01T00:00:00.0000000Z"`,
		"Object.keys(load('depots/1')['@metadata'])", `["@id","@collection","@change-vector","@last-modified"]`,
		"[lastModified(this), lastModified(this.Gone)]", "[946684800000,null]",
		"[startsWith('Ærø', 'æ'), endsWith('abc', 'BC'), startsWith(this.Gone, 'a'), endsWith('a', 'b')]", "[true,true,false,false]",
		`[regex('ab12', '\\d{2}$'), regex('ab', '(?i)^AB'), regex('ab', 'a(?!b)'), regex(null, '.')]`, "[true,true,false,false]",
		"regex('a'.repeat(100) + '!', '^(a+)+$')", "false",
		"['{0}-{1}-{2}'.format('a', null), String.format('{0}{0}', 1)]", `["a-null-{2}","11"]`,
		"Object.map({ a: 1, b: 2 }, (v, k) => k + v)", `["a1","b2"]`,
		"[Raven_Min(2, 1), Raven_Max('a', 'b'), Raven_Min(null, -1), Raven_Max(null, -1)]", `[1,"b",null,-1]`,
		"[compareDates(this.At, '2023-03-09T18:05:04.050+01:00'), compareDates(this.At, new Date(0), 'LessThan')]", "[true,false]",
		"[convertJsTimeToTimeSpanString(90061500), convertToTimeSpanString(1, 2, 3), convertToTimeSpanString(-15)]", `["1.01:01:01.5000000","01:02:03","-00:00:00.0000015"]`,
		`toStringWithFormat(this.At, "ddd d MMM yy 'at' h:mm:ss.ff tt")`, `"Thu 9 Mar 23 at 5:05:04.05 PM"`,
		"[[1234.5, 'N2'], [7, 'D3'], [-1.5, '00.00'], [2, 'F1'], [true]].map(a => toStringWithFormat(...a))", `["1,234.50","007","-01.50","2.0","True"]`,
		"Math.round(spatial.distance(0, 0, 0, 90))", "10008",
		"[getAttachments().length, hasAttachment('A.png'), getCounters(), hasCounter('x'), getTimeSeries(), loadCounter('x')]", `[1,true,["likes"],false,[],null]`,
		"$customPartitionValue === undefined", "true",
	)
	failures(t, body,
		"load(12)", "load needs an id",
		"id('text')", "id needs a document",
		"startsWith(1, 'a')", "two strings",
		"regex('a', '(')", "regular expression",
		"put('a', {})", "cannot change the source",
		"cmpxchg('a')", "cmpxchg is not available",
		"loadAttachment('a.png')", "loadAttachment is not available",
		"crypto.randomUUID()", "crypto.randomUUID is not available",
		"compareDates('teatime', this.At)", "teatime",
		"toStringWithFormat(1, 'C')", "format C",
		"require('fs')", "require is not defined",
	)
}

func TestOutputAndCustomPartitionValue(t *testing.T) {
	results := runInput(t, `const loop = {}; loop.loop = loop;
		output('seen'); console.log(this, [1], 2, undefined, new Error('e'), loop);
		loadToT(partitionBy($customPartitionValue), {})`,
		etltest.Input{Documents: []etltest.Doc{{Body: `{"A": 1}`}}, CustomPartitionValue: "bergen"})
	wantLines(t, results, "T/_partition=bergen {}")
	if got, want := results.Log(), []string{"seen", `{"A":1} [1] 2 undefined Error: e [an object that cannot be shown]`}; !slices.Equal(got, want) {
		t.Errorf("log %q, want %q", got, want)
	}
}

func TestFingerprintFollowsTheCode(t *testing.T) {
	a, same, other := compile(t, "loadToA(this)"), compile(t, "loadToA(this)"), compile(t, "loadToB(this)")
	if a.Fingerprint() != same.Fingerprint() || a.Fingerprint() == other.Fingerprint() || a.Source() != "loadToA(this)" || a.Name() != "test.js" {
		t.Errorf("%s %s %s %q", a.Fingerprint(), same.Fingerprint(), other.Fingerprint(), a.Source())
	}
}
