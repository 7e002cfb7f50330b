package js_test

import (
	"context"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform"
)

func TestLongNumbersStayExact(t *testing.T) {
	expressions(t, `{"Big":9007199254740993,"Even":9007199254740992,"In":{"L":[-9223372036854775807]},"Dec":0.12345678901234567890123,"One":1.00000000000000000001,"Huge":1e999}`,
		"this.Big", "9007199254740993",
		"(() => { const a = this.Big, b = this.Even, o = {}; o.x = a; return [b, o, [a].map(v => v)] })()", `[9007199254740992,{"x":9007199254740993},[9007199254740993]]`,
		"this.In.L[0]", "-9223372036854775807",
		"({ ...this.In, Big: this.Gone ?? this.Big })", `{"L":[-9223372036854775807],"Big":9007199254740993}`,
		"load('vans/1').Vin", "9007199254740993",
		"[this.Dec, this.One, 1, this.Huge]", "[0.12345678901234567890123,1.00000000000000000001,1,1e999]",
		"[typeof this.Big, this.Big > 5, this.Big / 2, this.One + 1, this.One === 1]", `["number",true,4503599627370496,2,true]`,
		"[String(this.Big), `${this.Big}`, this.Big.toString(), JSON.stringify([this.Big])]", `["9007199254740993","9007199254740993","9007199254740993","[9007199254740993]"]`,
		"load('cards/' + this.Big).Owner", `"Ada"`,
		"BigInt(String(this.Big)) + 2n", "9007199254740995",
		"scalarToRawString(this, d => d.Big)", "9007199254740993",
	)
}

// A and B share their nearest float64, and so do Price and Near.
const neighbours = `{"A":1200000000000000001,"B":1200000000000000002,"Again":1200000000000000001,"Text":"1200000000000000001",
	"Price":98765432109876.57,"Near":98765432109876.56,"Rate":0.10000000000000001,"Card":9007199254740993,
	"Payload":"{\"id\":1200000000000000001,\"n\":[1.5]}"}`

func TestLongNumbersInText(t *testing.T) {
	const a = "1200000000000000001"
	expressions(t, neighbours,
		"(p => load(p + this.Card).Owner)('cards/')", `"Ada"`,
		"[load(this.Card, 'cards').Owner, load(['cards', this.Card].join('/')).Owner]", `["Ada","Ada"]`,
		"(s => [this.A + s, s.concat(this.A), '{0}'.format(this.A), [this.A] + s])('')", `["`+a+`","`+a+`","`+a+`","`+a+`"]`,
		"(() => { let s = ''; const o = { s, 0: this.A }; s += this.A; o.s += this.A; o[0] += ''; return [s, o] })()", `["`+a+`",{"0":"`+a+`","s":"`+a+`"}]`,
		"(() => { let i = 0; const o = ['a', 'b']; o[i++] += (o[1] += this.A, 'c'); return [i, o] })()", `[1,["ac","b`+a+`"]]`,
		"new (class { #s = ''; add(n) { return this.#s += n } })().add(this.A)", `"`+a+`"`,
		"({ [this.A]: 1, [this.B]: 2 })", `{"`+a+`":1,"1200000000000000002":2}`,
		"['x'.replace('x', this.A), encodeURIComponent(this.A), [this.A].map(String)[0]]", `["`+a+`","`+a+`","`+a+`"]`,
		"[this.Price.toFixed(1), this.Price.toFixed(3), toStringWithFormat(this.Price, 'N2'), this.A.toString(16)]",
		`["98765432109876.6","98765432109876.570","98,765,432,109,876.57","10a741a462780001"]`,
		"[JSON.parse(this.Payload), JSON.parse(this.Payload, (k, v) => k === 'n' ? undefined : v)]", `[{"id":`+a+`,"n":[1.5]},{"id":`+a+`}]`,
		"[JSON.stringify(this, ['A']), JSON.stringify([this.A], (k, v) => typeof v === 'number' ? v : [...v])]", `["{\"A\":`+a+`}","[`+a+`]"]`,
	)
}

func TestLongNumbersCompareByTheirDigits(t *testing.T) {
	expressions(t, neighbours,
		"[this.A === this.B, this.A !== this.B, this.A == this.B, this.A < this.B, this.A >= this.B, this.A === this.Again]", "[false,true,false,true,false,true]",
		"[this.Price === this.Near, this.Price > this.Near, this.A == this.Text, this.B == this.Text, this.A === this.Text]", "[false,true,true,false,false]",
		"[this.A === 1200000000000000001, this.B === 1200000000000000001, -this.B < -1200000000000000001, this.B == 1200000000000000002n]", "[true,false,true,true]",
		"[new Set([this.A, this.B, this.Again]).size, new Map([[this.A, 1]]).has(this.B), [this.A].includes(this.B), [this.B, this.A].indexOf(this.Again)]", "[2,false,false,1]",
		"(() => { switch (this.B) { case this.A: return 'a'; case 1200000000000000002: return 'b' } })()", `"b"`,
		"[Math.max(this.B, this.A, 1), Math.min(this.B, this.A), Raven_Max(this.A, this.B), [this.B, this.A].sort()[0]]",
		"[1200000000000000002,1200000000000000001,1200000000000000002,1200000000000000001]",
		// Rate is the float64 0.1, printed with spare digits.
		"(r => [this.Rate === 0.1, this.Rate === r, this.Rate > r, [r].includes(this.Rate), new Set([r]).has(this.Rate)])(0.1)", "[true,true,false,true,true]",
		"(() => { switch (this.Rate) { case 0.1: return this.Rate } })()", "0.10000000000000001",
	)
}

func TestLongNumbersPassForNumbers(t *testing.T) {
	expressions(t, neighbours,
		"(a => [typeof a, typeof undeclared, a instanceof Object, Number.isInteger(a), Number.isInteger(this.Price), isNaN(a)])(this.A)", `["number","undefined",false,true,false,false]`,
		"[Number(this.A), +this.A, parseInt(this.A), Math.round(this.A), -this.A, BigInt(this.A)]",
		"[1200000000000000001,1200000000000000001,1200000000000000001,1200000000000000001,-1200000000000000001,1200000000000000001]",
		"[parseFloat(this.Price), Math.abs(-this.Price), Math.floor(-this.Price), Math.ceil(this.Price), Math.trunc(-this.Price)]",
		"[98765432109876.57,98765432109876.57,-98765432109877,98765432109877,-98765432109876]",
		"[this.Rate * 2, this.Rate + this.Rate, Number(), Number('2'), +'3', -'4', -5n, { 1200000000000000001: 1 }]", `[0.2,0.2,0,2,3,-4,-5,{"1200000000000000000":1}]`,
	)
	wantLines(t, run(t, "loadToT(noPartition(), { V: { Value: this.Price, Type: 'Double' } })", neighbours), `T {"V":98765432109876.56}`)
}

func TestALateLongNumberRepeatsNoOutput(t *testing.T) {
	script := compile(t, "output('once'); loadToT({ N: 1 }); loadToT({ N: this.N })")
	inner, err := script.Start(etl.Env{})
	if err != nil {
		t.Fatal(err)
	}
	results, err := etltest.Run(t.Context(), transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		out.Send("Before", nil, etl.F("N", etl.Int(0)))
		return inner(ctx, doc, out)
	}), etltest.Input{Documents: []etltest.Doc{{Body: `{"N":9007199254740993}`}}})
	if err != nil || len(results.Log()) != 1 {
		t.Errorf("the log is %q, and the error %v", results.Log(), err)
	}
	wantLines(t, results, `Before {"N":0}`, `T {"N":1}`, `T {"N":9007199254740993}`)
}
