package schema_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shape(columns ...etl.Column) *etl.Shape {
	return &etl.Shape{Table: "T", Keys: []string{"k"}, Columns: columns}
}

func named(names ...string) *etl.Shape {
	s := shape()
	for _, name := range names {
		s.Columns = append(s.Columns, etl.Column{Name: name})
	}
	return s
}

func describe(s *schema.Schema) string {
	return etl.Column{Kind: etl.KindStruct, Fields: s.Shape().Columns}.Type()
}

func TestBind(t *testing.T) {
	settings := schema.Settings{IDColumn: "Key", History: true, Columns: []etl.Column{{Name: "d", Kind: etl.KindDecimal}}}
	rows := shape(etl.Column{Name: "a", Kind: etl.KindJSON}, etl.Column{Name: "k"}, etl.Column{Name: "D", Kind: etl.KindBool}, etl.Column{Name: "Key"})
	first, bindings, err := (*schema.Schema)(nil).Bind(rows, settings)
	must(t, err)
	const want = "struct<Key: string, _lastModifiedTime: int64, _version: int64, _deleted: bool, d: decimal(38, 18), a: json>"
	if describe(first) != want {
		t.Fatalf("got %s", describe(first))
	}
	if got := fmt.Sprint(bindings[0].Column, bindings[1].Column, bindings[2].Column, bindings[3].Column); got != "5 -1 4 -1" {
		t.Errorf("the places are %s", got)
	}
	keys := []etl.Value{etl.Int(1)}
	if !bindings[1].Repeats(etl.Int(1), "7", keys) || !bindings[3].Repeats(etl.Int(7), "7", keys) ||
		bindings[1].Repeats(etl.Int(7), "7", keys) || bindings[3].Repeats(etl.Int(1), "7", keys) {
		t.Error("a repeated column was judged wrongly")
	}
	if again, _, _ := first.Bind(rows, settings); again != first {
		t.Error("a known shape made a new schema")
	}
	wider, _, _ := first.Bind(named("b"), settings)
	if len(wider.Columns) != 7 || describe(first) != want {
		t.Errorf("a new column gave %s, and left %s", describe(wider), describe(first))
	}
	for _, name := range []string{"_deleted", "_Version"} {
		if _, _, err := first.Bind(named(name), settings); err == nil {
			t.Errorf("the column %q was accepted", name)
		}
	}
}

func TestSuffixes(t *testing.T) {
	s, _, err := (*schema.Schema)(nil).Bind(named("a", "A", "a_2", "a", "_LastModifiedTime"), schema.Settings{})
	must(t, err)
	if got := describe(s); !strings.HasSuffix(got, "int64, a: null, A_3: null, a_2: null, a_4: null, _LastModifiedTime_2: null>") {
		t.Errorf("got %s", got)
	}
}

func TestEveryFieldGetsALegalName(t *testing.T) {
	long := strings.Repeat("é", 100)
	s, _, err := (*schema.Schema)(nil).Bind(named("", "a\nb", "a_b", long, long, long+"x", long+"y"), schema.Settings{})
	must(t, err)
	if got := describe(s); len(s.Columns) != 9 || !strings.Contains(got, " _: null, a_b: null, a_b_2: null, "+long+": null") {
		t.Errorf("got %s", got)
	}
}

func TestStoredForm(t *testing.T) {
	const stored = `{"Name":"T","Keys":["k"],"Columns":[{"Name":"a","Type":"int64","Wide":true},{"Name":"b","Type":"decimal","Precision":9,"Scale":2},` +
		`{"Name":"c","Type":"list","Seen":{"Marks":["list"],"Members":[{"Marks":["int64","wide"],"Needed":{"Whole":17,"Scale":0}}]}}]}`
	var s schema.Schema
	must(t, json.Unmarshal([]byte(stored), &s))
	if got := describe(&s); got != "struct<a: int64, b: decimal(9, 2), c: list<int64>>" {
		t.Fatalf("got %s", got)
	}
	if again, _ := json.Marshal(s); string(again) != stored {
		t.Errorf("stored as %s", again)
	}
	for from, to := range map[string]string{`"int64",`: `"int65",`, `"wide"`: `"narrow"`, `["list"]`: `["bool"]`, `"Members"`: `"Others"`} {
		if json.Unmarshal([]byte(strings.Replace(stored, from, to, 1)), &s) == nil {
			t.Errorf("a schema with %s was read", to)
		}
	}
}

func TestUnscaled(t *testing.T) {
	c := etl.Column{Kind: etl.KindDecimal, Precision: 4, Scale: 2}
	var k schema.Caster
	for text, want := range map[string]string{"2.56": "00000100", "-1e-2": "ffffffff", "99.990": "0000270f", "100": "", "0.001": "", "x": ""} {
		got, err := k.Cell(&c, etl.Decimal(text))
		if (err != nil) != (want == "") || err == nil && fmt.Sprintf("%x", got.Text[12:]) != want {
			t.Errorf("%s gave %x and the error %v", text, got.Text, err)
		}
	}
}

func TestFit(t *testing.T) {
	cents := etl.Column{Kind: etl.KindDecimal, Precision: 5, Scale: 2}
	as := func(kind etl.Kind, fields ...etl.Column) etl.Column { return etl.Column{Kind: kind, Fields: fields} }
	line := as(etl.KindStruct, etl.Column{Name: "at", Kind: etl.KindLocalTimestamp}, etl.Column{Name: "net", Kind: etl.KindDecimal, Precision: 5, Scale: 2}, etl.Column{Name: "any"})
	price := 0.99
	for _, c := range []struct {
		declared etl.Column
		value    etl.Value
		want     string // empty for a refusal
	}{
		{cents, etl.Float(price * 3), "2.97"},
		{cents, etl.Float(1.005), "1.01"},
		{cents, etl.Float(-0.005), "-0.01"},
		{cents, etl.Float(-0.0049), "0.00"},
		{cents, etl.Decimal("0.00499999999999999999999999"), "0.00"},
		{cents, etl.Decimal("1e-400"), "0.00"},
		{cents, etl.String("99.995"), "100.00"},
		{cents, etl.Decimal("999.994"), "999.99"},
		{cents, etl.Decimal("999.995"), ""},
		{cents, etl.Decimal("1e999999"), ""},
		{cents, etl.String("NaN"), ""},
		{cents, etl.Bool(true), ""},
		{as(etl.KindFloat64), etl.Decimal("3.3333333333333333333333333333"), "3.3333333333333335"},
		{as(etl.KindFloat64), etl.Int(1<<53 + 1), "9007199254740992"},
		{as(etl.KindFloat64), etl.String("-Infinity"), "-Infinity"},
		{as(etl.KindFloat64), etl.Decimal("1e400"), ""},
		{as(etl.KindFloat64), etl.String("1.5"), ""},
		{as(etl.KindFloat32), etl.Float(1.0 / 3), "0.33333334"},
		{as(etl.KindInt32), etl.Float(1.5), ""},
		{as(etl.KindJSON), etl.String("a"), `"a"`},
		{as(etl.KindLocalTimestamp), etl.String("2024-01-02 03:04:05"), "2024-01-02T03:04:05Z"},
		{as(etl.KindLocalTimestamp), etl.String("2024-01-02T03:04:05+02:00"), ""},
		{as(etl.KindList, line), etl.JSON(`[{"NET":1.005,"any":[1]},null]`), `[{"at":null,"net":1.01,"any":[1]},null]`},
		{as(etl.KindList, line), etl.JSON(`[{"gross":1}]`), ""},
		{as(etl.KindList, line), etl.JSON(`{}`), ""},
		{as(etl.KindList), etl.JSON(`[]`), ""},
	} {
		got, err := schema.Fit(c.declared, c.value)
		if (err != nil) != (c.want == "") || err == nil && got.String() != c.want {
			t.Errorf("%s as %s gave %s and the error %v, want %q", c.value, c.declared.Type(), got, err, c.want)
		}
	}
}
