package schema_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
)

func shape(columns ...etl.Column) *etl.Shape {
	return &etl.Shape{Table: "T", Keys: []string{"k"}, Columns: columns}
}

func bind(t *testing.T, s *schema.Schema, columns ...etl.Column) *schema.Schema {
	t.Helper()
	next, _, err := s.Bind(shape(columns...), schema.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func TestBind(t *testing.T) {
	settings := schema.Settings{IDColumn: "Key", History: true, Columns: []etl.Column{{Name: "d", Kind: etl.KindDecimal}}}
	rows := shape(etl.Column{Name: "a", Kind: etl.KindJSON}, etl.Column{Name: "k"}, etl.Column{Name: "d", Kind: etl.KindBool}, etl.Column{Name: "Key"})
	first, bindings, err := (*schema.Schema)(nil).Bind(rows, settings)
	const want = "[{Key string 0 0 [] false} {_lastModifiedTime int64 0 0 [] false} {_version int64 0 0 [] false} {_deleted bool 0 0 [] false} {d decimal 38 18 [] false} {a string 0 0 [] false}]"
	if err != nil || fmt.Sprint(first.Shape().Columns) != want {
		t.Fatalf("got %v, %v", first, err)
	}
	if got := fmt.Sprint(bindings); got != "[{5 string 0} {-1 null 0} {4 decimal 0} {-1 null -1}]" {
		t.Errorf("the bindings are %s", got)
	}
	keys := []etl.Value{etl.Int(1)}
	if bindings[1].CheckRepeat(etl.Int(1), "7", keys) != nil || bindings[3].CheckRepeat(etl.Int(7), "7", keys) != nil ||
		bindings[1].CheckRepeat(etl.Int(7), "7", keys) == nil || bindings[3].CheckRepeat(etl.Int(1), "7", keys) == nil {
		t.Error("a repeated column was judged wrongly")
	}
	if again, _, _ := first.Bind(rows, settings); again != first {
		t.Error("a known shape made a new schema")
	}
	wider, _, _ := first.Bind(shape(etl.Column{Name: "b"}), settings)
	if len(wider.Columns) != 7 || len(wider.TypedShape().Columns) != 6 || fmt.Sprint(first.Shape().Columns) != want {
		t.Errorf("a new column gave %v, and left %v", wider, first)
	}
	for _, name := range []string{"A", "K", "_deleted", ""} {
		if _, _, err := first.Bind(shape(etl.Column{Name: name}), settings); err == nil {
			t.Errorf("the column %q was accepted", name)
		}
	}
}

func TestAccept(t *testing.T) {
	const big = 1<<53 + 1
	for want, values := range map[string][]etl.Value{
		"int64":                      {etl.Int(1), etl.Float(2)},
		"float64":                    {etl.Int(1), etl.Float(0.5), etl.Int(2)},
		"timestamp":                  {etl.String("2024-01-02T03:04:05Z")},
		"string":                     {etl.JSON("[]"), etl.Bool(true)},
		"decimal":                    {etl.Decimal("18446744073709551617"), etl.Int(1)},
		"that float64 would change":  {etl.Int(big), etl.Float(0.5)},
		fmt.Sprint(int64(big)) + " ": {etl.Float(0.5), etl.Int(big)},
	} {
		var c schema.Column
		var err error
		for _, v := range values {
			c, _, err = c.Accept(v, etl.KindNull)
		}
		if err == nil && c.Kind.String() != want || err != nil && !strings.Contains(err.Error(), strings.TrimSpace(want)) {
			t.Errorf("%v gave %s and the error %v, want %s", values, c.Kind, err, want)
		}
	}
}

// Writers merge each other's schemas in any order, so the outcome must not depend on it.
func TestMergeIsIndependentOfOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	kinds := []etl.Kind{etl.KindNull, etl.KindNull, etl.KindInt64, etl.KindInt64, etl.KindFloat64, etl.KindString}
	newSchema := func() *schema.Schema {
		var columns []etl.Column
		for _, i := range random.Perm(4)[:2] {
			columns = append(columns, etl.Column{Name: fmt.Sprint("c", i), Kind: kinds[random.IntN(len(kinds))]})
		}
		s := bind(t, nil, columns...)
		s.Columns[2].Wide = s.Columns[2].Kind == etl.KindInt64 && random.IntN(3) == 0
		return s
	}
	byName := func(s *schema.Schema) []schema.Column {
		return slices.SortedFunc(slices.Values(s.Columns), func(a, b schema.Column) int { return strings.Compare(a.Name, b.Name) })
	}
	clashes := 0
	for range 500 {
		a, b := newSchema(), newSchema()
		ab, errAB := a.Merge(b)
		ba, errBA := b.Merge(a)
		if errAB != nil && errBA != nil {
			clashes++
			continue
		}
		if errAB != nil || errBA != nil || !slices.EqualFunc(byName(ab), byName(ba), schema.Column.Equal) || !ab.Covers(a) || !ab.Covers(b) {
			t.Fatalf("%v and %v gave %v, %v and %v, %v", a, b, ab, errAB, ba, errBA)
		}
	}
	if clashes == 0 || clashes > 250 {
		t.Errorf("%d pairs clashed", clashes)
	}
}

func TestStoredForm(t *testing.T) {
	const stored = `{"Name":"T","Keys":["k"],"Columns":[{"Name":"a","Type":"int64","Wide":true},{"Name":"b","Type":"decimal","Precision":9,"Scale":2}]}`
	var s schema.Schema
	if err := json.Unmarshal([]byte(stored), &s); err != nil || s.Columns[0].CanBecome(etl.KindFloat64) || !s.Has("b", etl.KindDecimal) {
		t.Fatalf("got %v, %v", s, err)
	}
	if again, _ := json.Marshal(s); string(again) != stored {
		t.Errorf("stored as %s", again)
	}
	if json.Unmarshal([]byte(strings.Replace(stored, "int64", "int65", 1)), &s) == nil {
		t.Error("an unknown type was read")
	}
}

func TestUnscaled(t *testing.T) {
	c := schema.Column{Column: etl.Column{Kind: etl.KindDecimal, Precision: 4, Scale: 2}}
	for text, want := range map[string]string{"2.56": "00000100", "-1e-2": "ffffffff", "99.990": "0000270f", "100": "", "0.001": "", "x": ""} {
		got, err := c.Unscaled(text)
		if (err != nil) != (want == "") || err == nil && fmt.Sprintf("%x", got[12:]) != want {
			t.Errorf("%s gave %x and the error %v", text, got, err)
		}
	}
}
