package transform_test

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
)

// wantCells writes a row, and compares its cells, each as "name type value".
func wantCells[T any](t *testing.T, row T, want ...string) {
	t.Helper()
	table := transform.NewTable[T]("T")
	results, err := etltest.Run(t.Context(), transform.Func(func(_ context.Context, _ *etl.Document, out *etl.Output) error {
		table.Write(out, &row)
		return nil
	}), etltest.Input{Documents: []etltest.Doc{{Body: `{}`}}})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	if results[0].Err != nil {
		got = []string{results[0].Err.Error()}
	}
	for _, row := range results[0].Rows {
		for i, c := range row.Shape.Columns {
			got = append(got, fmt.Sprint(c.Name, " ", c.Type(), " ", row.Values[i]))
		}
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestTagsRoundAsSQLDoes(t *testing.T) {
	price := 0.99
	wantCells(t, struct {
		Product float64 `etl:",decimal(12,2)"`
		Half    float64 `etl:",decimal(12,2)"`
		Text    string  `etl:",decimal(30,2)"`
	}{price * 3, -1.005, "12345678901234567890.125"},
		"Product decimal(12, 2) 2.97", "Half decimal(12, 2) -1.01", "Text decimal(30, 2) 12345678901234567890.13")
	wantCells(t, struct {
		N float64 `etl:",decimal(3,2)"`
	}{9.995}, `T.N: the float64 "9.995" does not fit decimal(3, 2)`)
}

func TestALocalTimestampIsTheWallClock(t *testing.T) {
	wantCells(t, struct {
		At   time.Time  `etl:",local"`
		Text string     `etl:",local"`
		None *time.Time `etl:",local"`
	}{time.Date(2024, 1, 2, 0, 30, 0, 0, time.FixedZone("", 3600)), "2024-01-02 03:04:05", nil},
		"At local timestamp 2024-01-02T00:30:00", "Text local timestamp 2024-01-02T03:04:05", "None local timestamp null")
}

type nestedLine struct {
	SKU    string  `json:"sku"`
	Net    float64 `etl:"net,decimal(6,2)"`
	Note   sql.NullString
	Hidden int `etl:"-"`
}

type nestedTree struct {
	Name string
	Kids []nestedTree
}

func TestNestedFields(t *testing.T) {
	day := time.Date(2024, 3, 1, 10, 0, 0, 0, time.UTC)
	type ship struct {
		At   time.Time
		Sign []byte
		Kg   [2]float32
		Tags map[string]int
	}
	wantCells(t, struct {
		Lines []*nestedLine `etl:",nested"`
		Ship  *ship         `etl:",nested"`
		Days  [][]time.Time `etl:",nested,date"`
		Tree  nestedTree    `etl:",nested"`
		None  []int         `etl:",nested"`
		Zero  nestedLine    `etl:",nested,nullzero"`
		Plain []int
	}{
		Lines: []*nestedLine{{SKU: "a", Net: 1.005, Note: sql.NullString{String: "n", Valid: true}}, nil},
		Ship:  &ship{day, []byte("hi"), [2]float32{0.1, float32(math.NaN())}, map[string]int{"x": 1}},
		Days:  [][]time.Time{{day}, {}, nil}, Tree: nestedTree{"a", []nestedTree{{Name: "b"}}}, Plain: []int{1},
	},
		`Lines list<struct<sku: string, net: decimal(6, 2), Note: string>> [{"sku":"a","net":1.01,"Note":"n"},null]`,
		`Ship struct<At: timestamp, Sign: binary, Kg: list<float32>, Tags: json> {"At":"2024-03-01T10:00:00Z","Sign":"aGk=","Kg":[0.1,"NaN"],"Tags":{"x":1}}`,
		`Days list<list<date>> [["2024-03-01"],[],null]`,
		`Tree struct<Name: string, Kids: list<json>> {"Name":"a","Kids":[{"Name":"b","Kids":null}]}`,
		`None list<int64> null`,
		`Zero struct<sku: string, net: decimal(6, 2), Note: string> null`,
		`Plain json [1]`)
	wantCells(t, struct {
		Lines []nestedLine `etl:",nested"`
	}{[]nestedLine{{}, {Net: 1e9}}}, `T.Lines[1].net: the float64 "1000000000" does not fit decimal(6, 2)`)
}

func wantPanic[T any](t *testing.T, want string) {
	t.Helper()
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
			t.Errorf("%T: got %s, want %s", *new(T), got, want)
		}
	}()
	transform.NewTable[T]("T")
}

func TestBadNestedTags(t *testing.T) {
	wantPanic[struct {
		M map[string]int `etl:",nested"`
	}](t, "cannot be nested")
	wantPanic[struct {
		K []int `etl:",nested,partition"`
	}](t, "cannot be nested")
	wantPanic[struct {
		S struct{ Ab, AB int } `etl:",nested"`
	}](t, "differ only in case")
	wantPanic[struct {
		S []bool `etl:",nested,local"`
	}](t, "cannot be a local timestamp")
	wantPanic[struct {
		S []chan int `etl:",nested"`
	}](t, "cannot be a column")
	wantPanic[struct {
		At time.Time `etl:",date,local"`
	}](t, "conflicting")
}

func TestValuesAndNodesKeepTheSourcesTypes(t *testing.T) {
	type line struct {
		Cost etl.Value
		N    int
	}
	type order struct {
		Price, Gone etl.Value
		Day         etl.Node
		Lines       []line `etl:",nested"`
		Loaded      any    `json:"-" etl:"Loaded"`
	}
	cost := etl.Column{Name: "cost", Kind: etl.KindDecimal, Precision: 4, Scale: 2}
	schema := etl.NewSchema(
		etl.Column{Name: "price", Kind: etl.KindDecimal, Precision: 6, Scale: 2}, etl.Column{Name: "gone", Kind: etl.KindInt16},
		etl.Column{Name: "day", Kind: etl.KindDate},
		etl.Column{Name: "lines", Kind: etl.KindList, Fields: []etl.Column{{Kind: etl.KindStruct, Fields: []etl.Column{cost}}}},
	)
	source := memory.New()
	body := `{"price":1.10,"gone":null,"day":"2024-03-01","lines":[{"cost":0.50},{"cost":null}]}`
	source.Apply(etl.Change{Document: etl.Document{ID: "1", Collection: "T", JSON: []byte(body), Schema: schema}})
	table, orders := transform.NewTable[order]("T"), transform.NewLookup[struct{ Gone etl.Value }]()
	results, err := etltest.Run(t.Context(), transform.Typed(func(ctx context.Context, o *order, out *etl.Output) error {
		loaded, err := orders.Load(ctx, out, "1")
		o.Loaded = loaded.Gone
		table.Write(out, o)
		return err
	}), etltest.Input{Source: source})
	if err != nil || results.Err() != nil {
		t.Fatal(err, results.Err())
	}
	row := results[0].Rows[0]
	for name, want := range map[string]string{"Price": "decimal(6, 2) 1.10", "Gone": "int16 null", "Day": "date 2024-03-01", "Loaded": "int16 null"} {
		if v := row.Get(name); v.SourceType() == nil || v.SourceType().Type()+" "+v.Written() != want {
			t.Errorf("%s is %s of %v, want %s", name, v.Written(), v.SourceType(), want)
		}
	}
	cost.Name = "Cost"
	lines, want := row.Get("Lines"), etl.Column{Fields: []etl.Column{{Fields: []etl.Column{cost}}}}
	if lines.Text() != `[{"Cost":0.50,"N":0},{"Cost":null,"N":0}]` || lines.SourceType() == nil || !lines.SourceType().Equal(want) {
		t.Errorf("Lines is %s of %v", lines, lines.SourceType())
	}
}
