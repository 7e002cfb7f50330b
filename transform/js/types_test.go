package js_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
)

func column(name string, kind etl.Kind, fields ...etl.Column) etl.Column {
	return etl.Column{Name: name, Kind: kind, Fields: fields}
}

func decimal(name string, precision, scale int) etl.Column {
	return etl.Column{Name: name, Kind: etl.KindDecimal, Precision: precision, Scale: scale}
}

var (
	longText  = strings.Repeat("aGkh", 400)
	typedBody = `{"price":1.10,"n":7,"day":"2024-03-01","note":"2024-03-01T10:00:00Z","town":"Tromsø","empty":"","gone":null,"ok":true,
		"blob":"` + longText + `","doc":"ærlig","attrs":{"Type":"String","Value":"red"},"big":9007199254740993,"same":9007199254740993,
		"tags":["b","a"],"ship":{"at":"2024-03-01T10:00:00","cost":2.50},"lines":[{"qty":1,"cost":0.10},{"qty":2,"cost":null}],"free":3.0}`
	typedFields = []etl.Column{
		decimal("price", 10, 2), column("n", etl.KindInt32), column("day", etl.KindDate), column("note", etl.KindString),
		column("town", etl.KindString), column("empty", etl.KindString), column("gone", etl.KindInt16), column("ok", etl.KindBool),
		column("blob", etl.KindBinary), column("doc", etl.KindJSON), column("attrs", etl.KindJSON),
		column("big", etl.KindInt64), decimal("same", 20, 0), column("tags", etl.KindList, column("item", etl.KindString)),
		column("ship", etl.KindStruct, column("at", etl.KindLocalTimestamp), decimal("cost", 6, 2)),
		column("lines", etl.KindList, column("item", etl.KindStruct, column("qty", etl.KindInt16), decimal("cost", 4, 2))),
	}
)

// typeText is a source type as text, with ? where the values decide.
func typeText(c *etl.Column) string {
	if c == nil || c.Kind == etl.KindNull && c.Fields == nil {
		return "?"
	}
	if c.Kind != etl.KindNull {
		return c.Type()
	}
	var fields []string
	for _, f := range c.Fields {
		fields = append(fields, strings.TrimPrefix(f.Name+": "+typeText(&f), ": "))
	}
	return "?<" + strings.Join(fields, ", ") + ">"
}

// typedRows runs a script on two equal documents, and gives each row's cells as "name type digits".
// Every form in which a script can run must give the same, for both documents.
func typedRows(t *testing.T, code string, schema *etl.Schema) (want []string) {
	t.Helper()
	source := memory.New()
	for _, id := range []string{"Docs/1", "Docs/2", "Others/1"} {
		collection, _, _ := strings.Cut(id, "/")
		source.Apply(etl.Change{Document: etl.Document{ID: id, Collection: collection, JSON: []byte(typedBody), Schema: schema}})
	}
	usual, reflective := compile(t, code), compile(t, "Symbol;"+code)
	for form, script := range []etl.Transformer{usual, usual.Slowest(), reflective} {
		results, err := etltest.Run(t.Context(), script, etltest.Input{Source: source, Collections: []string{"Docs"}})
		if err != nil || results.Err() != nil || len(results) != 2 {
			t.Fatalf("%s: %d results, %v, %v", code, len(results), err, results.Err())
		}
		for _, result := range results {
			var got []string
			for _, row := range result.Rows {
				for i, v := range row.Values {
					got = append(got, fmt.Sprint(row.Shape.Columns[i].Name, " ", typeText(v.SourceType()), " ", v.Written()))
				}
			}
			if want == nil {
				want = got
			} else if !slices.Equal(got, want) {
				t.Errorf("%s\nform %d gives %.500q,\nnot %.500q", code, form, got, want)
			}
		}
	}
	return want
}

func wantTyped(t *testing.T, schema *etl.Schema, pairs ...string) {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		got := typedRows(t, "loadToT(noPartition(), { V: "+pair[0]+" })", schema)
		if len(got) != 1 || got[0] != "V "+pair[1] {
			t.Errorf("%s is %.200q, want %.200q", pair[0], got, pair[1])
		}
	}
}

func TestWholeCopiesKeepEveryType(t *testing.T) {
	schema := etl.NewSchema(typedFields...)
	want := typedRows(t, `loadToT(noPartition(), this)`, schema)
	for i, field := range typedFields {
		if !strings.HasPrefix(want[i], field.Name+" "+field.Type()+" ") {
			t.Errorf("%.100s is not a %s", want[i], field.Type())
		}
	}
	if want[0] != "price decimal(10, 2) 1.10" || want[len(want)-1] != "free ? 3.0" {
		t.Errorf("got %s and %s", want[0], want[len(want)-1])
	}
	for _, row := range []string{
		`{ ...this }`, `Object.assign({}, this)`, `Object.fromEntries(Object.entries(this))`, `load('Others/1')`, `{ ...load('Others/1') }`,
		`(this.extra = 1, delete this.extra, this)`, `(({ missing, ...rest }) => rest)(this)`,
		`(() => { const row = {}; for (const name in this) row[name] = this[name]; return row })()`,
		`(() => { const row = {}, d = load('Others/1'); for (const name of ` + fieldNames + `) row[name] = d[name]; return row })()`,
	} {
		if got := typedRows(t, "loadToT(noPartition(), "+row+")", schema); !slices.Equal(got, want) {
			t.Errorf("%s gives\n%.60q, want\n%.60q", row, got, want)
		}
	}
}

const fieldNames = `'price n day note town empty gone ok blob doc attrs big same tags ship lines free'.split(' ')`

func TestCopiedFieldsKeepTheirTypes(t *testing.T) {
	wantTyped(t, etl.NewSchema(typedFields...),
		"this.price", "decimal(10, 2) 1.10",
		"this.gone", "int16 null",
		"this.ok", "bool true",
		"this.empty", "string ",
		"this.town", "string Tromsø",
		"this.doc", "json ærlig",
		"this.blob", "binary "+longText,
		"this.big", "int64 9007199254740993",
		"this.ship.at", "local timestamp 2024-03-01T10:00:00",
		"this.lines[1].cost", "decimal(4, 2) null",
		"this.lines.find(l => l.qty === 1).cost", "decimal(4, 2) 0.10",
		"this.tags[0]", "string b",
		"load('Others/1').price", "decimal(10, 2) 1.10",
		"(load('Others/1').day, load('Others/1').day)", "date 2024-03-01",
		"this.gone ?? this.day", "date 2024-03-01",
		"new Map([[1, this.n]]).get(1)", "int32 7",
		"(({ price }) => price)(this)", "decimal(10, 2) 1.10",
		"(() => { const p = this.price; for (let i = 0; i < 2000; i++) this.n + load('Others/1').n; return p })()", "decimal(10, 2) 1.10",
		"(() => { for (let i = 0; i < 2000; i++) this.n; return [this.gone, this.town, this.doc, load('Others/1').price][3] })()", "decimal(10, 2) 1.10",
	)
}

func TestComputedValuesHaveNoType(t *testing.T) {
	wantTyped(t, etl.NewSchema(typedFields...),
		"(this.price, 1.1)", "? 1.1",
		"this.price * 1", "? 1.1",
		"+this.n", "? 7",
		"Number(this.price)", "? 1.1",
		"Math.max(this.n)", "? 7",
		"Math.round(this.n)", "? 7",
		"Math.abs(this.price)", "? 1.1",
		"this.day + ''", "? 2024-03-01",
		"`${this.day}`", "? 2024-03-01",
		"this.day.slice(0)", "? 2024-03-01",
		"this.day.toString()", "? 2024-03-01",
		"this.note.trim()", "? 2024-03-01T10:00:00Z",
		"String(this.doc)", "? ærlig",
		"String(this.blob)", "? "+longText,
		"String(this.town)", "? Tromsø",
		"this.tags.map(String)[0]", "? b",
		"this.doc.replace('x', 'y').padStart(1).normalize()", "? ærlig",
		"!!this.ok", "? true",
		"(this.gone, null)", "? null",
		"(this.empty, '')", "? ",
		"this.gone.deeper", "? null",
		"Number(this.big)", "? 9007199254740993",
		"(this.big, 9007199254740993)", "? 9007199254740993",
		"JSON.parse(JSON.stringify(this)).price", "? 1.1",
		"(this.price = 1.1, this.price)", "? 1.1",
		"[1, { a: 2 }]", `? [1,{"a":2}]`,
	)
}

func TestBuiltObjectsKeepTheirMembersTypes(t *testing.T) {
	wantTyped(t, etl.NewSchema(typedFields...),
		"{ p: this.price, twice: this.price * 2, none: null, g: this.gone }", `?<p: decimal(10, 2), twice: ?, g: int16> {"p":1.10,"twice":2.2,"none":null,"g":null}`,
		"{ to: this.ship, in: { d: this.day } }",
		`?<to: struct<at: local timestamp, cost: decimal(6, 2)>, in: ?<d: date>> {"to":{"at":"2024-03-01T10:00:00","cost":2.50},"in":{"d":"2024-03-01"}}`,
		"(this.ship.by = 'van', this.ship)", `?<at: local timestamp, cost: decimal(6, 2), by: ?> {"at":"2024-03-01T10:00:00","cost":2.50,"by":"van"}`,
		"[null, this.day]", `?<date> [null,"2024-03-01"]`,
		"[this.price, this.ship.cost]", `?<decimal> [1.10,2.50]`,
		"[this.price, 0.5]", `? [1.10,0.5]`,
		"this.lines.map(l => ({ c: l.cost, q: l.qty > 1 ? 0 : l.qty, t: l.qty > 1 ? [this.n] : [] }))",
		`?<?<c: decimal(4, 2), q: ?, t: ?<int32>>> [{"c":0.10,"q":1,"t":[]},{"c":null,"q":0,"t":[7]}]`,
		"this.tags.sort()", `list<string> ["a","b"]`,
	)
}

func TestNumbersKeepTheirDigitsWithoutASchema(t *testing.T) {
	wantTyped(t, nil,
		"this.price", "? 1.10",
		"this.free", "? 3.0",
		"load('Others/1').price", "? 1.10",
		"this.price + 0", "? 1.1",
		"[this.ship.cost]", "? [2.50]",
	)
	// A script sees what it always saw, and so do events and partitions.
	wantLines(t, run(t, `
		const seen = [this.A === 1.1, this.A + '', typeof this.A, new Set([this.A, 1.1]).size, this.B, 1 / this.Z, JSON.stringify([this.A])];
		loadToQ({ A: this.A, In: [this.A], Seen: seen.join() });
		loadToT(partitionBy(this.A), {})`, `{"A":1.10,"B":1e2,"Z":-0}`),
		`Q {"A":1.1,"In":[1.1],"Seen":"true,1.1,number,1,100,-Infinity,[1.1]"}`, `T/_partition=1.1 {}`)
}

func TestScriptsSeeNoDifferenceInTypedValues(t *testing.T) {
	const code = `const same = (v, w) => [v === w, Object.is(v, w), [v].includes(w), new Set([v, w]).size, typeof v, v ?? 'none', !v, JSON.stringify(v)];
		let matched; switch (this.gone) { case null: matched = true }
		loadToT(noPartition(), { V: JSON.stringify([same(this.gone, null), same(this.ok, true), same(this.n, 7), same(this.town, 'Tromsø'),
			same(this.doc, 'ærlig'), same(this.empty, ''), this.gone?.x, this.gone.x, [this.gone].join(), { ...this.gone }, matched]) })`
	if typed, plain := typedRows(t, code, etl.NewSchema(typedFields...)), typedRows(t, code, nil); !slices.Equal(typed, plain) {
		t.Errorf("got %s, and without types %s", typed, plain)
	}
}

func TestRereadingTypedFieldsTakesNoMemory(t *testing.T) {
	source := memory.New()
	source.Apply(etl.Change{Document: etl.Document{ID: "1", Collection: "Docs", JSON: []byte(typedBody), Schema: etl.NewSchema(typedFields...)}})
	allocations := func(rounds int) float64 {
		script := compile(t, fmt.Sprintf(`const ten = () => { %s }; Array(%d).fill().forEach(ten); loadToT(this)`, strings.Repeat("this.day;", 10), rounds))
		return testing.AllocsPerRun(1, func() { runOnce(t, script, etltest.Input{Source: source}) })
	}
	if few, many := allocations(100), allocations(1100); many-few > 5000 {
		t.Errorf("10,000 more reads took %.0f more allocations", many-few)
	}
}

func TestDataIsNeverADeclaration(t *testing.T) {
	const body = `{"A":{"Type":"String","Value":"red"},"B":{"Type":"Mobile","Value":"5"},"Kind":"Int16"}`
	const a, declare = `{"Type":"String","Value":"red"}`, `const declared = (Value, Type) => ({ Value, Type });`
	for _, prefix := range []string{"", declare} {
		for _, row := range []string{
			`this`, `{ ...this }`, `{ A: this.A, B: this.B }`, `{ A: { ...this.A }, B: { ...this.B } }`, `JSON.parse(JSON.stringify(this))`,
			`{ A: Object.assign({}, this.A), B: Object.fromEntries(Object.entries(this.B)) }`, `(this.A.x = 1, delete this.A.x, this)`,
			`{ A: { Type: this.A.Type, Value: this.A.Value } }`,
		} {
			results := run(t, prefix+"loadToT(noPartition(), "+row+")", body)
			if rows := results.Rows("T"); results.Err() != nil || rows[0].Get("A").String() != a || rows[0].Shape.Columns[0].Kind != etl.KindNull {
				t.Errorf("%s%s gives %v", prefix, row, lines(results))
			}
		}
	}
	wantLines(t, run(t, `const trim = o => Object.fromEntries(Object.entries(o).map(([k, v]) => [k, v.trim()]));
		loadToT(noPartition(), { A: trim(this.A) })`, body), `T {"A":`+a+`}`)

	for _, value := range []string{
		`declared(this.B.Value - 0, 'Int16')`, `{ ...{ Type: 'Int16' }, Value: 5 }`, `{ Value: 5, Type: this.Kind }`,
		`(() => { const c = {}; c.Value = 5; c.Type = 'Int' + 16; return c })()`,
	} {
		results := run(t, declare+"loadToT(noPartition(), { V: "+value+" })", body)
		if rows := results.Rows("T"); results.Err() != nil || rows[0].Shape.Columns[0].Kind != etl.KindInt16 {
			t.Errorf("%s gives %v", value, lines(results))
		}
	}
}

func TestATableHasNoMetadataColumn(t *testing.T) {
	wantLines(t, run(t, `
		loadToT(noPartition(), this);
		loadToT(noPartition(), { ...this, N: { Value: 1, Type: 'Byte' } });
		loadToQ(this);
		loadToT(noPartition(), { Meta: getMetadata(this).Own, '@metadata': { Mine: 1 } })`, `{"@metadata":{"Own":1},"A":2}`),
		`T {"A":2}`, `T {"A":2,"N":1}`, `Q {"@metadata":{"Own":1},"A":2}`, `T {"Meta":1,"@metadata":{"Mine":1}}`)
}

func TestUnsupportedCallsSaySo(t *testing.T) {
	failures(t, `{}`,
		"crypto.subtle.digest('SHA-256', 'a')", "crypto.subtle.digest is not available",
		"crypto.subtle.importKey()", "crypto.subtle.importKey is not available",
		"incrementCounter(this, 'a')", "cannot change the source",
		"loadToOrders(this, 'key', { Id: 'a' })", "RabbitMQ's routing key is not supported",
		"loadToOrders(this, 'key')", "RabbitMQ's routing key is not supported",
		"loadTo('orders', { A: 1 }, null, { Id: 'a' })", "RabbitMQ's routing key is not supported",
	)
}
