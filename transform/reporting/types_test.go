package reporting_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/reporting"
)

func TestSourceTypesPassThroughTheRules(t *testing.T) {
	schema := etl.NewSchema(
		etl.Column{Name: "code", Kind: etl.KindString}, etl.Column{Name: "price", Kind: etl.KindDecimal, Precision: 6, Scale: 2},
		etl.Column{Name: "n", Kind: etl.KindInt16}, etl.Column{Name: "at", Kind: etl.KindLocalTimestamp}, etl.Column{Name: "doc", Kind: etl.KindJSON},
	)
	for _, c := range []struct {
		name        string
		rules       reporting.Rules
		price, want string
	}{
		{"no rule applies", reporting.Rules{Trim: true, Nulls: reporting.AnalyticDefaults()}, "1.10",
			"code string 2024-03-01, price decimal(6, 2) 1.10, n int16 null, at local timestamp null, doc json 5"},
		{"floats", reporting.Rules{Numbers: etl.KindFloat64}, `"NaN"`,
			"code string 2024-03-01 , price float64 NaN, n float64 null, at local timestamp null, doc json 5"},
		{"decimals", reporting.Rules{Numbers: etl.KindDecimal}, "0.1234567890123456785",
			"code string 2024-03-01 , price decimal(38, 18) 0.123456789012345679, n decimal(38, 18) null, at local timestamp null, doc json 5"},
		{"columns", reporting.Rules{KeyColumn: "key", Columns: []reporting.Column{
			{Name: "price", Kind: etl.KindString}, {Name: "n", Default: etl.Int(-1)},
			{Name: "at", Kind: etl.KindLocalTimestamp, Default: etl.String("1900-01-01")},
		}}, "1.10",
			"key string 1, code string 2024-03-01 , price string 1.10, n int16 -1, at local timestamp 1900-01-01T00:00:00Z, doc json 5"},
	} {
		source, mirror := memory.New(), reporting.Wrap(transform.Copy{}, c.rules)
		body := `{"code":"2024-03-01 ","price":` + c.price + `,"n":null,"at":null,"doc":5}`
		source.Apply(etl.Change{Document: etl.Document{ID: "1", Collection: "T", JSON: []byte(body), Schema: schema}})
		results, err := etltest.Run(t.Context(), mirror, etltest.Input{Source: source})
		if err != nil || results.Err() != nil {
			t.Fatalf("%s: %v, %v", c.name, err, results.Err())
		}
		empty, err := mirror.(etl.TableLister).Tables("T", schema)
		if err != nil {
			t.Fatal(err)
		}
		row := results[0].Rows[0]
		var got []string
		for i, v := range row.Values {
			typ := row.Shape.Columns[i]
			if typ.Kind == etl.KindNull {
				typ = *v.SourceType()
			}
			got = append(got, fmt.Sprint(row.Shape.Columns[i].Name, " ", typ.Type(), " ", v.Written()))
			if listed := empty[0].Columns[i]; listed.Name != row.Shape.Columns[i].Name || listed.Type() != typ.Type() {
				t.Errorf("%s: the empty table has %s %s for %s", c.name, listed.Name, listed.Type(), got[i])
			}
		}
		if strings.Join(got, ", ") != c.want || !row.Shape.Nested || !empty[0].Nested {
			t.Errorf("%s: got %s, nested %t", c.name, strings.Join(got, ", "), row.Shape.Nested)
		}
	}
}
