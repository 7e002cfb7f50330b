package transform_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

func run(t testing.TB, transformer etl.Transformer, in etltest.Input) etltest.Results {
	t.Helper()
	in.Unchecked = true
	results, err := etltest.Run(t.Context(), transformer, in)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func bodies(texts ...string) (docs []etltest.Doc) {
	for _, text := range texts {
		docs = append(docs, etltest.Doc{Body: text})
	}
	return docs
}

// written returns the result of writing one row.
func written[T any](t *testing.T, row *T) etltest.Results {
	table := transform.NewTable[T]("T")
	return run(t, transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
		table.Write(out, row)
		return nil
	}), etltest.Input{Documents: bodies(`{}`)})
}

// column checks how one value is written, as "declared kind, the value's kind, its JSON".
func column[T any](t *testing.T, v T, want string) {
	t.Helper()
	expectColumns(t, &struct{ V T }{v}, "V "+want)
}

func expectColumns[T any](t *testing.T, v *T, want ...string) {
	t.Helper()
	results := written(t, v)
	if err := results.Err(); err != nil {
		t.Fatal(err)
	}
	row := results.Rows("T")[0]
	var got []string
	for i, c := range row.Shape.Columns {
		got = append(got, fmt.Sprintf("%s %s %s %s", c.Name, c.Kind, row.Values[i].Kind(), row.Values[i].AppendJSON(nil)))
		if c.Precision > 0 {
			got[i] += fmt.Sprintf(" (%d,%d)", c.Precision, c.Scale)
		}
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("%T: got %q, want %q", v, got, want)
	}
}

func TestGoTypesDeclareColumns(t *testing.T) {
	at := time.Date(2024, 3, 1, 0, 30, 0, 1500, time.FixedZone("", 7200))
	column(t, "a", `string string "a"`)
	column(t, "", `string string ""`)
	column(t, true, `bool bool true`)
	column(t, -1, `int64 int64 -1`)
	column(t, int8(-128), `int8 int8 -128`)
	column(t, int16(-2), `int16 int16 -2`)
	column(t, int32(math.MinInt32), `int32 int32 -2147483648`)
	column(t, uint8(255), `uint8 uint8 255`)
	column(t, uint16(65535), `uint16 uint16 65535`)
	column(t, uint32(math.MaxUint32), `uint32 uint32 4294967295`)
	column(t, uint64(math.MaxUint64), `uint64 uint64 18446744073709551615`)
	column(t, float32(0.1), `float32 float32 0.1`)
	column(t, 2.0, `float64 float64 2`)
	column(t, at, `timestamp timestamp "2024-02-29T22:30:00.000001Z"`)
	column(t, []byte("hi"), `binary binary "aGk="`)
	column(t, []byte(nil), `binary null null`)
	column(t, new(5), `int64 int64 5`)
	column(t, (*time.Time)(nil), `timestamp null null`)
	column(t, sql.NullString{String: "s", Valid: true}, `string string "s"`)
	column(t, sql.Null[int16]{V: 1}, `int16 null null`)
	column(t, []string{"<a>"}, `json json ["<a>"]`)
	column(t, []string(nil), `json null null`)
	column(t, map[string]etl.Value{"b": etl.Int(1), "a": {}}, `json json {"a":null,"b":1}`)
	column(t, &struct{ A int }{1}, `json json {"A":1}`)
	column(t, netip.MustParseAddr("192.0.2.1"), `string string "192.0.2.1"`)
	column(t, json.RawMessage(`{"a": 1}`), `null json {"a":1}`)
	column(t, json.Number("7"), `null int64 7`)
	column(t, etl.Uint(7), `null uint64 7`)
	column[any](t, nil, `null null null`)
	column[any](t, 3, `null int64 3`)
	column[any](t, 3.0, `null float64 3`)
	column[any](t, []any{1}, `null json [1]`)

	type Audit struct{ By string }
	type Extra struct{ Note string }
	expectColumns(t, &struct {
		Audit
		*Extra
		A      int       `etl:"first" json:"ignored"`
		B      int       `json:"second,omitempty"`
		C      int       `etl:"-"`
		D      int       `json:"-"`
		Empty  string    `etl:",nullzero"`
		Zero   float64   `etl:",nullzero"`
		Never  time.Time `etl:",nullzero"`
		Some   int       `etl:",nullzero"`
		Day    time.Time `etl:",date"`
		Text   string    `etl:",date,nullzero"`
		Price  float64   `etl:",decimal(10, 2)"`
		Digits string    `etl:",decimal(30,0),nullzero"`
		Big    *big.Int  `etl:",decimal(38,0)"`
	}{Audit: Audit{"me"}, Some: 1, Day: at, Text: "2024-01-02", Price: 19.99, Big: big.NewInt(12)},
		`By string string "me"`, `Note string null null`, `first int64 int64 0`, `second int64 int64 0`,
		`Empty string null null`, `Zero float64 null null`, `Never timestamp null null`, `Some int64 int64 1`,
		`Day date date "2024-03-01"`, `Text date date "2024-01-02"`,
		`Price decimal decimal 19.99 (10,2)`, `Digits decimal null null (30,0)`, `Big decimal decimal 12 (38,0)`)
}

func TestAValueThatCannotBeWrittenFailsItsDocument(t *testing.T) {
	for want, results := range map[string]etltest.Results{
		"T.Nested: json: unsupported value: NaN": written(t, &struct{ Nested []float64 }{[]float64{math.NaN()}}),
		`T.Price: the string "a lot" does not fit decimal`: written(t, &struct {
			Price string `etl:",decimal(5,2)"`
		}{"a lot"}),
		"T: the row is nil": written[struct{ A int }](t, nil),
	} {
		if err := results.Err(); err == nil || !strings.Contains(err.Error(), want) || len(results.Rows("")) > 0 {
			t.Errorf("got %v and %v, want %s", results.Rows(""), err, want)
		}
	}
}

func refused[T any](t *testing.T, construct func(string) T, want string) {
	t.Helper()
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}()
	construct("T")
}

func TestBadStructsAreRefusedUpFront(t *testing.T) {
	refused(t, transform.NewTable[int], "int is not a struct")
	refused(t, transform.NewTable[struct{ C chan int }], ".C: chan int cannot be a column")
	refused(t, transform.NewTable[struct{ N []struct{ F func() } }], "func() cannot be written as JSON")
	refused(t, transform.NewTable[struct{ M map[bool]int }], "unsupported type")
	refused(t, transform.NewTable[struct{ Id, ID int }], "differ only in case") //nolint:revive // that is the point
	refused(t, transform.NewTable[struct{ _ int }], "no exported field")
	refused(t, transform.NewTable[struct {
		A int
		B int `etl:"A"`
	}], `A and B are both named "A"`)
	refused(t, transform.NewTable[struct {
		A int `etl:",partiton"`
	}], `option "partiton"`)
	refused(t, transform.NewTable[struct {
		A int `etl:",decimal(2,3)"`
	}], "is not decimal(p,s)")
	refused(t, transform.NewTable[struct {
		A bool `etl:",decimal(3,2)"`
	}], "bool cannot be a decimal")
	refused(t, transform.NewTable[struct {
		A int `etl:",date"`
	}], "int cannot be a date")
	refused(t, transform.NewTable[struct {
		A int `etl:",attribute"`
	}], "only an event has attributes")
	refused(t, transform.NewQueue[struct {
		A int `etl:",partition"`
	}], "an event has no partition")
	refused(t, transform.NewTable[struct {
		_ int `etl:"a"`
	}], "is not exported")
	refused(t, func(string) any { return transform.NewTable[struct{ A int }]("") }, "needs a name")
	refused(t, func(string) any { return transform.NewLookup[struct{ E error }]() }, ".E: JSON cannot be read into error")

	type badID struct {
		ID int `etl:",id"`
	}
	for want, transformer := range map[string]etl.Transformer{
		"a document's id does not fit int": transform.Typed(func(context.Context, *badID, *etl.Output) error { return nil }),
		"the function is nil":              transform.Typed[struct{}](nil),
	} {
		_, err := etl.NewTask(etl.Config{Source: memory.New(), Sink: &etltest.Sink{}, State: etltest.NewStore(), Transforms: []etl.Transform{{Transformer: transformer}}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOneStructInAndOut(t *testing.T) {
	type Event struct {
		ID         string    `etl:"subject,id,attribute"`
		Collection string    `etl:",collection"`
		Modified   time.Time `etl:",modified"`
		Number     int       `json:"id" etl:"Number"`
		Rest       etl.Node
	}
	events, refusal := transform.NewQueue[Event]("Q"), errors.New("no")
	results := run(t, transform.Typed(func(_ context.Context, e *Event, out *etl.Output) error {
		if events.Send(out, e); e.Number < 0 {
			return refusal
		}
		return nil
	}), etltest.Input{Documents: bodies(`{"id":7,"Collection":"body","Rest":[1, 2]}`, `{"id":-1}`, `{"id":"x"}`)})
	const want = `Q/subject=Docs/1 {"Collection":"Docs","Modified":"2000-01-01T00:00:00Z","Number":7,"Rest":[1,2]}`
	if rows := results.Rows("Q"); len(rows) != 1 || rows[0].String() != want || !rows[0].Shape.Event {
		t.Errorf("got %v", rows)
	}
	if !errors.Is(results[1].Err, refusal) || fmt.Sprint(results[2].Err) != `id: the string "x" does not fit int` {
		t.Errorf("got %v", results.Err())
	}
}

type selfDecoding struct {
	ID   string `etl:",id"`
	Size int
}

func (s *selfDecoding) UnmarshalJSON(text []byte) error {
	*s = selfDecoding{Size: len(text)}
	clear(text) // which must not reach the document
	return nil
}

func TestATypeThatDecodesItselfGetsItsID(t *testing.T) {
	results := run(t, transform.Typed(func(_ context.Context, s *selfDecoding, out *etl.Output) error {
		out.Log(fmt.Sprint(*s))
		return nil
	}), etltest.Input{Documents: bodies(`{"a":1}`)})
	if got := fmt.Sprintf("%s %s", results.Log(), results[0].Doc.JSON); got != `[{Docs/1 7}] {"a":1}` {
		t.Errorf("got %s", got)
	}
}

// untouched has each document load one value twice, check it and then spoil it.
func untouched[T any](t *testing.T, body string, spoil func(*T)) {
	t.Helper()
	lookup, other := transform.NewLookup[T](), transform.NewLookup[struct{ Extra int }]()
	var want T
	if err := json.Unmarshal([]byte(body), &want); err != nil {
		t.Fatal(err)
	}
	wantText, _ := json.Marshal(want)
	results := run(t, transform.Typed(func(ctx context.Context, in *T, out *etl.Output) error {
		first, err1 := lookup.Load(ctx, out, "it")
		_, err2 := other.Load(ctx, out, "it")
		second, err3 := lookup.Load(ctx, out, "it")
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		for _, v := range []*T{in, first, second} {
			if got, _ := json.Marshal(v); string(got) != string(wantText) {
				return fmt.Errorf("got %s, want %s", got, wantText)
			}
			spoil(v)
		}
		return nil
	}), etltest.Input{Documents: bodies(body, body, body), Lookups: []etltest.Doc{{ID: "it", Body: body}}})
	if err := results.Err(); err != nil || len(results) != 3 {
		t.Error(err)
	}
}

func TestChangesDoNotLeak(t *testing.T) {
	type flat struct{ Name string }
	untouched(t, `{"Name":"a"}`, func(v *flat) { v.Name = "b" })

	type nested struct {
		Name  *string
		Inner struct{ Lists [][]*flat }
		Bytes []byte
	}
	untouched(t, `{"Name":"a","Inner":{"Lists":[[{"Name":"x"},null],[]]},"Bytes":"aGk="}`, func(v *nested) {
		*v.Name, v.Inner.Lists[0][0].Name, v.Bytes[0] = "b", "y", 0
		v.Inner.Lists[1] = append(v.Inner.Lists[1], nil)
		_ = append(v.Inner.Lists[0], &flat{})
	})

	type Embedded struct{ N int }
	type chain struct{ Next *chain }
	untouched(t, `{"N":1}`, func(v *struct{ *Embedded }) { v.N = 2 })
	untouched(t, `{"Next":{"Next":{}}}`, func(v *chain) { v.Next.Next = nil })
	untouched(t, `{"M":{"a":1}}`, func(v *struct{ M map[string]int }) { clear(v.M) })
	untouched(t, `{"A":[1]}`, func(v *struct{ A any }) { v.A.([]any)[0] = 2 })
	untouched(t, `{"R":[1]}`, func(v *struct{ R json.RawMessage }) { v.R[1] = '2' })
	untouched(t, `{"P":[1]}`, func(v *struct{ P [1]*int }) { *v.P[0] = 2 })
}

type counted struct{ N int }

var decodings atomic.Int64

func (c *counted) UnmarshalJSON([]byte) error { c.N = int(decodings.Add(1)); return nil }

func TestALoadedDocumentIsDecodedOnce(t *testing.T) {
	lookup, other := transform.NewLookup[counted](), transform.NewLookup[struct{}]()
	results := run(t, transform.Func(func(ctx context.Context, _ *etl.Document, out *etl.Output) error {
		c, err1 := lookup.Load(ctx, out, "it")
		_, err2 := other.Load(ctx, out, "it")
		out.Log(fmt.Sprint(c))
		return errors.Join(err1, err2)
	}), etltest.Input{Documents: bodies(`{}`, `{}`, `{}`), Lookups: []etltest.Doc{{ID: "it", Body: `{}`}}})
	if log := results.Log(); len(log) != 3 || len(slices.Compact(log)) != 1 || results.Err() != nil {
		t.Errorf("got %v, %v", log, results.Err())
	}
}

func TestLoadOfMissingAndUnfitDocuments(t *testing.T) {
	type target struct {
		ID string `etl:",id"`
		N  int
	}
	targets := transform.NewLookup[target]()
	results := run(t, transform.Typed(func(ctx context.Context, in *struct{ To string }, out *etl.Output) error {
		v, err := targets.Load(ctx, out, in.To)
		out.Log(fmt.Sprint(v, err))
		return nil
	}), etltest.Input{
		Documents: bodies(`{}`, `{"To":"none"}`, `{"To":"good"}`, `{"To":"bad"}`),
		Lookups:   []etltest.Doc{{ID: "good", Body: `{"N":1}`}, {ID: "bad", Body: `{"N":[]}`}},
	})
	const want = "<nil> <nil>|<nil> <nil>|&{good 1} <nil>|<nil> loaded document bad: N: an array does not fit int"
	if got := strings.Join(results.Log(), "|"); got != want {
		t.Errorf("got %s", got)
	}
}

func TestLoadAndWriteDoNotAllocate(t *testing.T) {
	type company struct{ Name string }
	type row struct {
		Year  int    `etl:"year,partition"`
		Buyer string `etl:",nullzero"`
		Units int32
		Net   float32
		At    time.Time
	}
	companies, rows := transform.NewLookup[company](), transform.NewTable[row]("T")
	results := run(t, transform.Func(func(ctx context.Context, _ *etl.Document, out *etl.Output) error {
		out.Log(fmt.Sprint(testing.AllocsPerRun(1000, func() {
			if c, _ := companies.Load(ctx, out, "c"); c != nil {
				rows.Write(out, &row{Year: 2024, Buyer: c.Name, Units: 1, Net: 0.1})
			}
		})))
		return nil
	}), etltest.Input{Documents: bodies(`{}`), Lookups: []etltest.Doc{{ID: "c", Body: `{"Name":"n"}`}}})
	if allocs := results.Log()[0]; allocs != "0" || len(results.Rows("T")) != 1001 {
		t.Errorf("%s allocations for each of %d rows", allocs, len(results.Rows("T")))
	}
}
