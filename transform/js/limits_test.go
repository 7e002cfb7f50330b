package js_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform/js"
)

func TestErrorsNameTheUsersPlace(t *testing.T) {
	for code, want := range map[string]string{
		"loadToT({ A: nope })":                              "test.js:1:14: ReferenceError: nope is not defined",
		"\uFEFF/* 🚲 */ loadToT({ A: 'é' + nope })":          "test.js:1:28: ReferenceError",
		"loadToT(this);\r\n\r\n  throw new Error('stop');":  "test.js:3:9: Error: stop",
		"loadToT(this);\n  throw { Code: 7 };":              `test.js:2:3: {"Code":7}`,
		"loadToT(this);\n[1].forEach(x => {\n\tload(x) });": "test.js:3:6: TypeError: load needs",
		"loadToT(this);\n\n  compareDates('x', 'y')":        "test.js:3:15: TypeError",
		"loadToT(this);\nlet a = ;":                         "test.js:2:9: SyntaxError",
		"loadToT(this); let a; let a;":                      "test.js:1:27: SyntaxError",
		"loadToT(this);\nif (1) {":                          "test.js:2:9: SyntaxError: the script ends too soon",
		"loadToT(this) }; x = function () {":                "SyntaxError",
		"loadToT(this) }}); (function () {{":                "SyntaxError",
		"with (this) loadToT(this)":                         "test.js:1:1: SyntaxError",
		"loadToT(this);\n eval('1')":                        "test.js:2:2: eval is not available",
		"loadToT(this); (async () => 1)()":                  "test.js:1:17: async functions",
		"// loadToT(this)":                                  "test.js:1:1: the script never calls loadTo",
		"":                                                  "test.js:1:1: the script never calls loadTo",
	} {
		_, err := js.Compile("test.js", code)
		if err == nil {
			err = run(t, code, `{}`)[0].Err
		}
		if !errors.As(err, new(*etl.ScriptError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", code, err, want)
		}
	}
}

func TestSourceMapCommentReadsNoFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "broken.map")
	if err := os.WriteFile(path, []byte("not a source map"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantLines(t, run(t, "loadToT(this)\n//# sourceMappingURL=file://"+filepath.ToSlash(path), `{}`), "T {}")
}

func TestRunawayScripts(t *testing.T) {
	// Most of the budget goes at once, so that each loop is short.
	const spend = "Array(2990000); "
	failures(t, `{}`,
		"while (true);", "endless loop",
		spend+"do {} while (1)", "endless loop",
		spend+"for (;;) try { for (;;); } catch {} finally { continue }", "endless loop",
		spend+"const s = new Set([0]); for (const x of s) s.add(x + 1)", "endless loop",
		spend+"function* g() { try { for (;;) yield 1 } finally { for (;;); } } for (const x of g());", "endless loop",
		spend+"const f = n => n && f(n - 1) + f(n - 1); f(99)", "endless loop",
		spend+"class A { static { for (;;); } }", "endless loop",
		spend+"(({ a = (() => { for (;;); })() }) => a)({})", "endless loop",
		spend+"loadToT({ A: { get B() { for (;;); } } })", "endless loop",
		spend+"const a = []; a.length = 4e9; loadToT({ a })", "endless loop",
		spend+"const e = new Error(); e.toString = () => { for (;;); }; throw e", "endless loop",
		"function f() { try { f() } catch { f() } } f()", "endless recursion",
		"const f = () => [1].map(f); f()", "endless recursion",
		"this.__proto__ = { __proto__: this }; this.A", "own prototype",
		"new Array(4e9).fill(0)", "budget",
		"Array.from({ length: 1e12 })", "budget",
		"'x'.repeat(1e9)", "budget",
		"''.padEnd(1e9)", "budget",
		"loadToT({ Text: 'x'.repeat(17 << 20) })", `"Text" is larger than 16 MiB`,
		"let s = 'xxxx'; for (let i = 0; i < 25; i++) s += s; loadToT({ s })", "larger than 16 MiB",
		"let a = ['x'.repeat(1000)]; for (let i = 0; i < 60; i++) a = [a, a]; loadToT({ a })", "larger than 16 MiB",
		"const s = 'x'.repeat(1e6); for (;;) loadToT({ s })", "more than 64 MiB",
		"(() => {}).constructor('for (;;);')()", "Function is not available",
		"(function* () {}).constructor('for (;;);')()", "Function is not available",
		"new Function('return 1')", "Function is not available",
		"Promise.resolve()", "Promise is not defined",
	)
}

func TestRegularExpressionsThatBacktrack(t *testing.T) {
	expressions(t, `{"Name":"`+strings.Repeat("abc ", 40)+`Côte!"}`,
		`/^(\w+\s?)*$/.test(this.Name)`, "false",
		`this.Name.match(new RegExp('^([A-Z]+ ?)+$', 'i'))`, "null",
		`this.Name.replace(/^(\w+\s?)*$/g, '') === this.Name`, "true",
		`['aa b', 'a\u00a0b', 'a!'].map(s => /^(\w+\s?)*$/.exec(s)[1])`, `["b","b",null]`,
		`'abab-ab'.replace(/(ab)+/g, '<$1>')`, `"<ab>-<ab>"`,
	)
	failures(t, `{}`, "/^(ab|c)*$/.test('abc'.repeat(1e5))", "backtracking stack")
}

func TestLargeDocumentsFitTheBudget(t *testing.T) {
	body := `{"Items":[` + strings.Repeat(`{"N":1},`, 299_999) + `{"N":1}]}`
	wantLines(t, run(t, `let sum = 0;
		for (let round = 0; round < 11; round++) for (let i = 0; i < 300000; i++) sum++;
		loadToT({ sum, N: this.Items.map(x => x.N).reduce((a, b) => a + b) })`, body), `T {"sum":3300000,"N":300000}`)
	wantLines(t, run(t, `const depth = x => x ? 1 + Math.max(...x.A.map(depth)) : 0; loadToT({ N: depth(this) })`,
		strings.Repeat(`{"A":[`, 49)+"0"+strings.Repeat("]}", 49)), `T {"N":49}`)
}

func TestNothingCarriesOver(t *testing.T) {
	// Each script reports what it finds, and then changes it.
	for _, c := range [][2]string{
		{"n", "var n = 1; let fresh = 1"},
		{"globalThis.n", "globalThis.n = 1"},
		{"load('vans/1')", "const v = load('vans/1'); v.Tags.push(1); v.Size.Tons++; delete v.Depot; getMetadata(v).x = 1"},
		{"getMetadata(load('vans/1')).x", "getMetadata(load('vans/1')).x = 1"},
		{"''.shout", "String.prototype.shout = 'x'"},
		{"({}).get", "Object.prototype.get = 1; Object.prototype.value = 2; Math.n = 3"},
		{"[1].concat([2])", "Array.prototype.concat = () => 7"},
		{"Math.max(1, 2)", "delete Math.max"},
		{"Object.keys(Math)", "Math.n ??= 0; Math.n++"},
		{"Math.n", "[Math.n] = [1]"},
		{"[JSON.n, Number.n]", "({ a: JSON.n = 2 } = {}); for (Number.n of [1]);"},
		{"Object.n", "const groups = {}; (groups[this.Key] ||= {}).n = 1"},
		{"[].n", "Object.assign(Array.prototype, { n: 1 })"},
		{"[].n", "Object.defineProperty(Array.prototype, 'n', { value: 1 })"},
		{"Object.isFrozen(Math)", "Object.freeze(Math)"},
		{"Math.n", "Object.setPrototypeOf(Math, { n: 1 })"},
		{"Math.n", "Reflect.set({}, 'n', 1, Math)"},
		{"[][0]", "Array.prototype.push(1)"},
		{"[load.n, loadToT.n, [].map.n]", "load.n = loadToT.n = [].map.n = 1"},
		{"[...[1]]", "Object.getPrototypeOf([].values()).next = () => ({ done: true })"},
		{"[this.n, ({}).n]", "this.__proto__ = { n: 1 }; Object.setPrototypeOf({}, { n: 2 })"},
		{"[this.n, ({}).n]", "this[this.Proto] = { n: 1 }; ({})[this.Proto] = { n: 2 }"},
		{"new Date(0).n", "new Date(0).n = 1"},
		{"[].length + Array.prototype.length", "Array.prototype['0'] = 1"},
	} {
		const body = `{"Key":"constructor","Proto":"__proto__"}`
		code := "output([" + c[0] + "]); loadToT({}); " + c[1]
		results := run(t, code, body, body, body)
		for _, r := range results[1:] {
			if first := results[0]; r.Err != nil || strings.Join(r.Log, "") != strings.Join(first.Log, "") {
				t.Errorf("%s: first %q, then %q, %v", code, first.Log, r.Log, r.Err)
			}
		}
	}
	failures(t, `{}`, "Array.prototype.reduce = null; throw 'stop'", "stop", "n = (typeof n == 'undefined' ? 0 : n) + 1", "n is not defined", "load = null", "constant")
}

func TestScriptsMayExtendBuiltInsAndShadowHelpers(t *testing.T) {
	wantLines(t, run(t, `
		String.prototype.shout = function () { return this + '!' };
		const e = new Error('x'); e.name = 'Mine';
		const id = 7, partitionBy = ([name]) => noPartition();
		function Date() { this.mine = true }
		loadToT(partitionBy(['a', 1]), { A: 'a'.shout(), B: String(e), id, C: new Date(1) })`, `{}`, `{}`),
		`T {"A":"a!","B":"Mine: x","id":7,"C":{"mine":true}}`, `T {"A":"a!","B":"Mine: x","id":7,"C":{"mine":true}}`)
}

// brokenLookups is a source whose lookups fail.
type brokenLookups struct {
	etl.Source
	err error
}

type brokenFeed struct {
	etl.Feed
	err error
}

func (s brokenLookups) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	feed, err := s.Source.Open(ctx, req)
	if s.err == nil {
		return struct{ etl.Feed }{feed}, err
	}
	return brokenFeed{feed, s.err}, err
}

func (f brokenFeed) Lookup(context.Context, []string) ([]*etl.Document, error) { return nil, f.err }

func TestFailedLoadCannotBeCaught(t *testing.T) {
	source, down := memory.New(), errors.New("the database is down")
	source.Put("Docs", "docs/1", `{}`)
	script := compile(t, "try { load('x') } catch {} loadToT({})")
	for cause, want := range map[error]error{down: down, nil: etl.ErrNoLookup} {
		results, err := etltest.Run(t.Context(), script, etltest.Input{Source: brokenLookups{source, cause}})
		if !errors.Is(err, want) || len(results) > 0 {
			t.Errorf("got %v and %d results, want %v", err, len(results), want)
		}
	}
	results := runInput(t, "try { load('bad') } catch {} loadToT({})",
		etltest.Input{Documents: []etltest.Doc{{Body: `{}`}}, Lookups: []etltest.Doc{{ID: "bad", Body: `{"A":`}}})
	if err := results.Err(); !errors.As(err, new(*etl.ScriptError)) {
		t.Errorf("loading an unreadable document gave %v", err)
	}
}
