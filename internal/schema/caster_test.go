package schema_test

import (
	"encoding/json"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/schema"
	"github.com/etl/etl/internal/tape"
)

func parse(t *testing.T, text string) etl.Value {
	n, err := new(tape.Parser).Parse([]byte(text))
	must(t, err)
	return etl.Node(n).Value()
}

// column is the last column of a table, and takes values as a sink gives them.
type column struct {
	*schema.Schema
	binding schema.Binding
	caster  schema.Caster
}

func newColumn(t *testing.T, from *schema.Schema) *column {
	s, bindings, err := from.Bind(named("v"), schema.Settings{Nested: true})
	must(t, err)
	return &column{Schema: s.Clone(), binding: bindings[0]}
}

func (c *column) get() *schema.Column { return &c.Columns[c.binding.Column] }

func (c *column) accept(t *testing.T, v etl.Value) (fitted etl.Value, changes bool) {
	changed, fitted, err := c.caster.Accept(c.get(), &c.binding, v)
	must(t, err)
	if changed != nil {
		*c.get() = *changed
	}
	return fitted, changed != nil
}

// randomValue draws numbers of every size and spelling, or times, some with a source type that may not suit them.
func randomValue(t *testing.T, random *rand.Rand, family int) etl.Value {
	digits := func(most int) string {
		text := strconv.Itoa(1 + random.IntN(9))
		for range random.IntN(most) {
			text += strconv.Itoa(random.IntN(10))
		}
		return text
	}
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	text := pick("", "-") + digits([]int{3, 10, 19, 24}[family%4])
	switch {
	case random.IntN(10) == 0:
		text = "null"
	case family >= 16:
		text = pick(`"2024-01-02"`, `"2024-01-02T00:00:00"`, `"2024-01-02 03:04:05Z"`, `"+300000-01-01"`, `"2024-01-02"`, `"1900-01-01"`)
	case family/4 == 1:
		text += pick("", ".0", "."+digits(3))
	case family/4 == 2:
		text = pick(text, "0."+pick("", "0", "0000")+digits(22), "0.10000000000000001")
	case family/4 == 3:
		text = strconv.FormatFloat(random.NormFloat64()*math.Pow10(random.IntN(30)-12), 'g', -1, 64)
	}
	sources := []etl.Column{
		{Kind: etl.KindInt16}, {Kind: etl.KindInt64}, {Kind: etl.KindUint64}, {Kind: etl.KindDecimal}, {Kind: etl.KindDecimal, Precision: 12, Scale: 3},
		{Kind: etl.KindDate}, {Kind: etl.KindLocalTimestamp}, {Kind: etl.KindTimestamp},
	}
	if family >= 16 {
		sources = sources[5:]
	} else {
		sources = sources[:5]
	}
	if random.IntN(4) > 0 {
		return parse(t, text)
	}
	return parse(t, text).WithSourceType(&sources[random.IntN(len(sources))])
}

// Writers see values in any order, merge each other's schemas in any order, and store them in between.
func TestTheTypeDependsOnlyOnTheSetOfValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		family := random.IntN(18)
		values := make([]etl.Value, 1+random.IntN(6))
		whole := newColumn(t, nil)
		for i := range values {
			values[i] = randomValue(t, random, family)
			whole.accept(t, values[i])
		}
		parts := []*column{newColumn(t, nil), newColumn(t, nil)}
		for _, i := range random.Perm(len(values)) {
			parts[random.IntN(2)].accept(t, values[i])
		}
		stored, err := json.Marshal(parts[0].Schema)
		must(t, err)
		var restored schema.Schema
		must(t, json.Unmarshal(stored, &restored))
		merged, err := restored.Merge(parts[1].Schema)
		must(t, err)
		if describe(merged) != describe(whole.Schema) || !merged.Covers(whole.Schema) || !whole.Covers(merged) {
			t.Fatalf("%v gave both %s and %s", values, describe(merged), describe(whole.Schema))
		}
		for _, v := range values {
			wantExact(t, whole, v)
		}
	}
}

// wantExact checks that a number comes back from its cell as the same number.
func wantExact(t *testing.T, c *column, v etl.Value) {
	if v.IsNull() {
		return
	}
	cell, err := c.caster.Cell(&c.get().Column, v)
	must(t, err)
	want, isNumber := new(big.Rat).SetString(v.Written())
	if !isNumber {
		return
	}
	back := schema.ValueOf(&c.get().Column, cell)
	got, _ := new(big.Rat).SetString(back.String())
	// A float that was printed with spare digits is still that float.
	sameFloat := v.Kind() == etl.KindFloat64 && back.Kind() == etl.KindFloat64 && v.Float() == back.Float()
	if got.Cmp(want) != 0 && !sameFloat {
		t.Fatalf("%s came back from %s as %s", v.Written(), c.get().Type(), back)
	}
}

func TestShortcutsGiveWhatTheLongWayDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	taken := map[etl.Kind]int{}
	for range 1000 {
		family, c := random.IntN(18), newColumn(t, nil)
		// Most columns have one source type throughout.
		source := &etl.Column{Kind: etl.Kind(random.IntN(int(etl.KindString)))}
		for range 20 {
			v := randomValue(t, random, family)
			if source.Kind != etl.KindNull {
				v = v.WithSourceType(source)
			}
			s := c.get().Shortcut(&c.binding, v.SourceType())
			got, ok := s.Cell(&v, new(schema.Caster))
			if v.IsNull() {
				ok = s.Nulls
			}
			before := c.get().Type()
			_, changes := c.accept(t, v)
			if ok && changes && source.Kind == etl.KindDecimal && s.Kind == etl.KindDecimal {
				t.Fatalf("%s had a shortcut in %s", v.Written(), before)
			}
			if !ok || v.IsNull() && before == c.get().Type() {
				continue
			}
			taken[s.Kind]++
			want, err := c.caster.Cell(&c.get().Column, v)
			if err != nil || got != want || before != c.get().Type() {
				t.Fatalf("%s in %s gave %v, want %v and the error %v", v.Written(), before, got, want, err)
			}
		}
	}
	for _, kind := range []etl.Kind{etl.KindInt16, etl.KindUint32, etl.KindInt64, etl.KindFloat32, etl.KindFloat64, etl.KindDecimal, etl.KindDate, etl.KindTimestamp} {
		if taken[kind] == 0 {
			t.Errorf("no value of a %s column had a shortcut", kind)
		}
	}
}

// A float's shortcut goes by arithmetic, so it must not let through one that has more digits than the summary knows.
func TestAFloatWithAShortcutChangesNoSummary(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	taken := 0
	for range 1000 {
		c, size := newColumn(t, nil), math.Pow10(random.IntN(24)-8)
		for range 20 {
			v := parse(t, strconv.FormatFloat(random.Float64()*size, 'e', random.IntN(18)-1, 64))
			s := c.get().Shortcut(&c.binding, nil)
			short := v.Kind() == etl.KindFloat64 && s.Float(&v)
			if _, changes := c.accept(t, v); short && changes {
				t.Fatalf("%s had a shortcut", v.Written())
			}
			if short {
				taken++
			}
		}
	}
	if taken < 5000 {
		t.Errorf("only %d had a shortcut", taken)
	}
}

func TestALegacyColumnWidensOnlyForWhatItRefused(t *testing.T) {
	text := &etl.Column{Kind: etl.KindString}
	for _, c := range []struct {
		stored string
		values []etl.Value
		want   string
	}{
		{`"null"`, []etl.Value{parse(t, `"2024-03-01"`)}, "string"},
		{`"null"`, []etl.Value{parse(t, `{"a":1}`)}, "string"},
		{`"null"`, []etl.Value{etl.Value{}.WithSourceType(text), parse(t, "1e400")}, "string"},
		{`"int64"`, []etl.Value{etl.Float(2), etl.Int(1).WithSourceType(text), etl.Int(1 << 60)}, "int64"},
		{`"int64"`, []etl.Value{etl.Int(1 << 60), etl.Float(0.5)}, "float64"},
		{`"int64"`, []etl.Value{etl.Int(1<<53 + 1), etl.Float(0.5)}, "decimal(38, 18)"},
		{`"int64","Wide":true`, []etl.Value{etl.Float(0.5), etl.Int(1)}, "decimal(38, 18)"},
		{`"int64"`, []etl.Value{parse(t, "18446744073709551617")}, "decimal(38, 0)"},
		{`"int64"`, []etl.Value{parse(t, "[1]")}, "string"},
		{`"float64"`, []etl.Value{etl.Int(1 << 60), etl.Float(0.1).WithSourceType(&etl.Column{Kind: etl.KindDecimal})}, "float64"},
		{`"float64"`, []etl.Value{etl.String("NaN").WithSourceType(&etl.Column{Kind: etl.KindFloat64})}, "float64"},
		{`"float64"`, []etl.Value{etl.Int(1<<53 + 1)}, "string"},
		{`"decimal","Precision":38,"Scale":18`, []etl.Value{etl.String("1.5")}, "decimal(38, 18)"},
		{`"decimal","Precision":38,"Scale":18`, []etl.Value{parse(t, "0.1234567890123456789")}, "string"},
		{`"timestamp"`, []etl.Value{etl.String("2024-03-01").WithSourceType(text)}, "timestamp"},
		{`"timestamp"`, []etl.Value{etl.String("soon")}, "string"},
		{`"string"`, []etl.Value{parse(t, `{"a":1}`), parse(t, "[1]").WithSourceType(&etl.Column{Kind: etl.KindJSON})}, "string"},
	} {
		stored := `{"Name":"T","Keys":["k"],"Columns":[{"Name":"_id","Type":"string"},{"Name":"_lastModifiedTime","Type":"int64"},{"Name":"v","Type":` + c.stored + "}]}"
		var first, s schema.Schema
		must(t, json.Unmarshal([]byte(stored), &first))
		for _, v := range c.values {
			s = schema.Schema{}
			must(t, json.Unmarshal([]byte(stored), &s))
			column := newColumn(t, &s)
			column.accept(t, v)
			fitted, changes := column.accept(t, v)
			if _, err := column.caster.Cell(&column.get().Column, fitted); changes || err != nil && !v.IsNull() {
				t.Errorf("%s: %s changes the column again, or gives the error %v", c.stored, v, err)
			}
			again, err := json.Marshal(column.Schema)
			must(t, err)
			stored, s = string(again), *column.Schema
		}
		// Another writer of the table still has the first schema.
		merged, err := first.Merge(&s)
		must(t, err)
		types := []string{describe(&s), describe(merged)}
		if slices.ContainsFunc(types, func(got string) bool { return !strings.HasSuffix(got, "v: "+c.want+">") }) || !s.Covers(&first) {
			t.Errorf("%s with %v gave %q, want %s", c.stored, c.values, types, c.want)
		}
	}
}
