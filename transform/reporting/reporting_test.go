package reporting_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/reporting"
)

// copyFields writes a document's fields as columns of no declared type, as a script does.
func copyFields() etl.Transformer {
	return transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		var columns []etl.Field
		for name, n := range doc.Root.Fields() {
			columns = append(columns, etl.F(name, n.Value()))
		}
		out.Write("T", nil, columns...)
		return nil
	})
}

func declared(columns ...etl.Column) etl.Transformer {
	shape := &etl.Shape{Table: "T", Columns: columns, Keys: []string{"k"}}
	return transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		row := out.Append(shape)
		row.Keys[0] = doc.Get("k").Value()
		for i, c := range columns {
			row.Values[i] = doc.Get(c.Name).Value()
		}
		return nil
	})
}

// show spells a row with each column's declared kind and its value's kind.
func show(row etl.Row) string {
	var parts []string
	for _, key := range row.Keys {
		parts = append(parts, fmt.Sprintf("%q", key))
	}
	for i, c := range row.Shape.Columns {
		parts = append(parts, fmt.Sprintf("%s:%s=%s(%s)", c.Name, c.Kind, row.Values[i].Kind(), row.Values[i]))
	}
	return strings.NewReplacer(":null", "", "null(null)", "null", "string(", "(").Replace(strings.Join(parts, " "))
}

func TestRules(t *testing.T) {
	type rules = reporting.Rules
	type columns = []reporting.Column
	standard := reporting.AnalyticDefaults()
	shipper := []reporting.Code{{Column: "Via", Prefix: "shippers/", Field: "Name"}}
	typed := declared(
		etl.Column{Name: "s", Kind: etl.KindString}, etl.Column{Name: "u", Kind: etl.KindUint8},
		etl.Column{Name: "m", Kind: etl.KindDecimal, Precision: 3, Scale: 2}, etl.Column{Name: "b", Kind: etl.KindBool},
		etl.Column{Name: "d", Kind: etl.KindDate}, etl.Column{Name: "j", Kind: etl.KindJSON},
	)
	for name, c := range map[string]struct {
		inner      etl.Transformer
		rules      rules
		body, want string
	}{
		"no rules": {nil, rules{}, `{"a":" x ","n":1,"z":null}`, `a=( x ) n=int64(1) z=null`},
		"trim":     {declared(etl.Column{Name: "a"}), rules{Trim: true}, `{"k":" p ","a":"\t x y\u00a0\n"}`, `"p" a=(x y)`},
		"key":      {nil, rules{KeyColumn: "Key"}, `{"a":1}`, `Key:string=(Docs/1) a=int64(1)`},
		"declared nulls": {typed, rules{Nulls: standard}, `{}`,
			`"null" s:string=([X]) u:uint8=uint8(0) m:decimal=decimal(0) b:bool=bool(false) d:date=date(1900-01-01) j:json=null`},
		"a default that does not fit": {typed, rules{Nulls: reporting.Defaults{Number: etl.Int(-10)}}, `{}`,
			`"null" s:string=null u:uint8=null m:decimal=null b:bool=null d:date=null j:json=null`},
		"undeclared nulls stay": {nil, rules{Nulls: standard}, `{"a":null}`, `a=null`},
		"column rules": {nil, rules{Nulls: standard, Columns: columns{
			{Table: "T", Name: "a", Default: etl.String("here")}, {Name: "a", Default: etl.String("anywhere")},
			{Name: "b", Kind: etl.KindString}, {Name: "c", Kind: etl.KindInt64, KeepNull: true}, {Name: "d", Default: etl.Int(-1)},
			{Table: "T", Name: "absent", Kind: etl.KindBool}, {Name: "elsewhere", Kind: etl.KindBool}, {Table: "U", Name: "e", Kind: etl.KindBool},
		}}, `{"a":null,"b":null,"c":null,"d":null,"e":null}`,
			`a:string=(here) b:string=([X]) c:int64=null d=int64(-1) e=null absent:bool=bool(false)`},
		"a whole default leaves room for fractions": {nil, rules{Columns: columns{{Name: "d", Default: etl.Int(0)}}}, `{"d":1.5}`, `d=float64(1.5)`},
		"a text default never makes numbers text": {nil, rules{Columns: columns{{Name: "d", Default: etl.String("?")}}}, `{"d":1}`,
			`error: T.d: the int64 "1" is not of the same sort`},
		"a text default on declared numbers": {typed, rules{Columns: columns{{Name: "u", Default: etl.String("?")}}}, `{}`,
			`error: T.u: the string "?" does not fit uint8`},
		"wide floats": {nil, rules{Numbers: etl.KindFloat64}, `{"n":1,"s":"2","z":null}`, `n=float64(1) s=(2) z=null`},
		"wide decimals": {typed, rules{Numbers: etl.KindDecimal, Nulls: reporting.Defaults{Number: etl.Int(-10)}}, `{"s":5,"u":300}`,
			`"null" s:string=int64(5) u:decimal=decimal(300) m:decimal=decimal(-10) b:bool=null d:date=null j:json=null`},
		"too wide": {nil, rules{Numbers: etl.KindFloat64}, `{"n":9007199254740993}`, `error: T.n: the int64 "9007199254740993" does not fit float64`},
		"code": {nil, rules{Trim: true, Codes: shipper}, `{"Via":" 1","n":2}`,
			`Via=(1) ViaDescription:string=(Speedy) ViaAndDescription:string=(1 - Speedy) n=int64(2)`},
		"numeric code": {nil, rules{Trim: true, Numbers: etl.KindFloat64, Codes: shipper}, `{"Via":1}`,
			`Via=float64(1) ViaDescription:string=(Speedy) ViaAndDescription:string=(1 - Speedy)`},
		"unknown code": {nil, rules{Codes: shipper}, `{"Via":9}`, `Via=int64(9) ViaDescription:string=null ViaAndDescription:string=(9)`},
		"unknown code with defaults": {nil, rules{Codes: shipper, Nulls: standard}, `{"Via":9}`,
			`Via=int64(9) ViaDescription:string=([X]) ViaAndDescription:string=(9 - [X])`},
		"absent code": {nil, rules{Codes: []reporting.Code{{Table: "T", Column: "Via", Field: "Name", Description: "D", Combined: "C"}}, Nulls: standard},
			`{"a":"shippers/1"}`, `a=(shippers/1) Via=null D:string=([X]) C:string=([X])`},
		"taken name": {nil, rules{KeyColumn: "ID"}, `{"id":1}`, `error: T has a column "ID" already`},
	} {
		t.Run(name, func(t *testing.T) {
			if c.inner == nil {
				c.inner = copyFields()
			}
			results, err := etltest.Run(t.Context(), reporting.Wrap(c.inner, c.rules), etltest.Input{
				Documents: []etltest.Doc{{Body: c.body}}, Lookups: []etltest.Doc{{ID: "shippers/1", Body: `{"Name":"Speedy  "}`}},
			})
			if err != nil {
				t.Fatal(err)
			}
			rows := results.Rows("")
			if cause, ok := strings.CutPrefix(c.want, "error: "); ok {
				if err := results.Err(); err == nil || !strings.Contains(err.Error(), cause) || len(rows) > 0 {
					t.Fatalf("got %v and %v, want %s", rows, err, c.want)
				}
			} else if len(rows) != 1 || show(rows[0].Row) != c.want {
				t.Fatalf("got %v (%v)\n%s\nwant\n%s", rows, results.Err(), show(rows[0].Row), c.want)
			}
		})
	}
}

func run(t *testing.T, cfg etl.Config) {
	t.Helper()
	task, err := etl.NewTask(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer task.Close()
	if _, err := task.RunOnce(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestDescriptionsFollowTheirDocuments(t *testing.T) {
	source, sink := memory.New(), &etltest.Sink{Mirror: true}
	source.Put("Orders", "orders/1", `{"Via":1}`)
	cfg := etl.Config{Source: source, Sink: sink, State: etltest.NewStore(), Transforms: []etl.Transform{{
		Collections: []string{"Orders"},
		Transformer: reporting.Wrap(copyFields(), reporting.Rules{
			Nulls: reporting.AnalyticDefaults(), Codes: []reporting.Code{{Column: "Via", Prefix: "shippers/", Field: "Name"}},
		}),
	}}}
	expect := func(want string) {
		t.Helper()
		run(t, cfg)
		if rows := sink.Results().Current().Rows("T"); len(rows) != 1 || rows[0].Get("ViaAndDescription").Text() != want {
			t.Fatalf("got %v, want %q", rows, want)
		}
	}
	expect("1 - [X]")
	source.Put("Shippers", "shippers/1", `{"Name":"Speedy"}`)
	expect("1 - Speedy")
	source.Put("Shippers", "shippers/1", `{"Name":"Slow"}`)
	expect("1 - Slow")
	source.Delete("shippers/1")
	expect("1 - [X]")
}

func TestRowsDoNotDependOnEarlierRows(t *testing.T) {
	values := []string{`null`, `1`, `2.5`, `" a "`, `true`, `"2024-01-02T03:04:05"`}
	rnd := rand.New(rand.NewPCG(1, 2))
	bodies := make([]string, 2000)
	for i := range bodies {
		bodies[i] = fmt.Sprintf(`{"c%d":%s,"s":%s}`, rnd.IntN(3), values[rnd.IntN(len(values))], values[rnd.IntN(len(values))])
	}
	rowsOf := func(workers int) (rows []string) {
		source, sink := memory.New(), &etltest.Sink{}
		for _, i := range rnd.Perm(len(bodies)) {
			source.Put("Docs", fmt.Sprint(i), bodies[i])
		}
		run(t, etl.Config{Source: source, Sink: sink, State: etltest.NewStore(), Workers: workers, Transforms: []etl.Transform{{
			Transformer: reporting.Wrap(copyFields(), reporting.Rules{
				Trim: true, Nulls: reporting.AnalyticDefaults(), Numbers: etl.KindFloat64, KeyColumn: "Key",
				Columns: []reporting.Column{{Name: "s", Kind: etl.KindString}},
			}),
		}}})
		for _, row := range sink.Results().Rows("T") {
			rows = append(rows, show(row.Row))
		}
		slices.Sort(rows)
		return rows
	}
	if one, many := rowsOf(1), rowsOf(4); len(one) != len(bodies) || !slices.Equal(one, many) {
		t.Fatalf("one worker made %d rows, and four made %d others", len(one), len(many))
	}
}

func TestValidate(t *testing.T) {
	for want, rules := range map[string]reporting.Rules{
		"Rules.Numbers":            {Numbers: etl.KindInt8},
		"Rules.Nulls.Number":       {Nulls: reporting.Defaults{Number: etl.String("[X]")}},
		"Rules.Nulls.Time":         {Nulls: reporting.Defaults{Time: etl.String("never")}},
		"Rules.Columns[0].Name":    {Columns: []reporting.Column{{}}},
		"Rules.Columns[0].Default": {Columns: []reporting.Column{{Name: "a", Kind: etl.KindInt8, Default: etl.Int(300)}}},
		"Rules.Columns[1] repeats": {Columns: []reporting.Column{{Name: "a"}, {Name: "a"}}},
		"Rules.Codes[0]":           {Codes: []reporting.Code{{Column: "a"}}},
		"the function is nil":      {},
	} {
		_, err := etl.NewTask(etl.Config{Source: memory.New(), Sink: &etltest.Sink{}, State: etltest.NewStore(),
			Transforms: []etl.Transform{{Transformer: reporting.Wrap(transform.Func(nil), rules)}}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

type versioned struct {
	etl.Transformer
	version string
}

func (v versioned) Fingerprint() string { return v.version }

func TestFingerprint(t *testing.T) {
	of := func(version string, rules reporting.Rules) string {
		return reporting.Wrap(versioned{version: version}, rules).(interface{ Fingerprint() string }).Fingerprint()
	}
	rules := reporting.Rules{Nulls: reporting.AnalyticDefaults()}
	first := of("1", rules)
	if first != of("1", rules) || first == of("2", rules) {
		t.Error("the fingerprint does not follow the inner transformer's")
	}
	if rules.Nulls.Text = etl.String("?"); first == of("1", rules) {
		t.Error("the fingerprint does not follow the rules")
	}
}
