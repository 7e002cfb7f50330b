package parquet_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/js"
)

// wantStoredCells runs a transformer on one typed order, and compares the stored cells, each as "name type value".
func wantStoredCells(t *testing.T, transformer etl.Transformer, nested bool, want ...string) {
	t.Helper()
	source, dir := memory.New(), t.TempDir()
	source.Apply(etl.Change{Document: etl.Document{
		ID: "orders/1", Collection: "Orders",
		JSON: []byte(`{"price":1.10,"note":"2024-03-01T10:00:00+02:00","gone":null,"attrs":{"Type":"String","Value":"red"}}`),
		Schema: etl.NewSchema(
			etl.Column{Name: "price", Kind: etl.KindDecimal, Precision: 10, Scale: 2}, etl.Column{Name: "note", Kind: etl.KindString},
			etl.Column{Name: "gone", Kind: etl.KindDate}, etl.Column{Name: "attrs", Kind: etl.KindJSON},
		),
	}})
	task, err := etl.NewTask(etl.Config{
		Source: source, Transforms: []etl.Transform{{Transformer: transformer}}, State: etltest.NewStore(),
		Sink: parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(dir)}, Nested: nested}),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer task.Close()
	if _, err := task.RunOnce(t.Context()); err != nil {
		t.Fatal(err)
	}
	row := parquettest.Read(t, dir)[0]
	noise := strings.NewReplacer(", nullable", "", " nullable", "")
	var got []string
	for _, name := range slices.Sorted(maps.Keys(row.Values)) {
		if !strings.HasPrefix(name, "_") {
			got = append(got, fmt.Sprint(name, " ", noise.Replace(row.Types[name]), " ", row.Values[name]))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestAScriptsCopiesAreStoredWithTheSourcesTypes(t *testing.T) {
	script, err := js.Compile("orders.js", `loadToT(noPartition(), {
		...this, same: this.price * 1, built: [{ p: this.price, n: 1 }],
		net: { Value: 0.99 * 3, Type: 'Decimal', Precision: 12, Scale: 2 }, wall: { Value: new Date(2024, 0, 2), Type: 'LocalTimestamp' } })`)
	if err != nil {
		t.Fatal(err)
	}
	for nested, built := range map[bool]string{
		false: `built json [{"p":1.10,"n":1}]`,
		true:  `built list<element: struct<n: int64, p: decimal(10, 2)>> [{"n":1,"p":"1.1"}]`,
	} {
		wantStoredCells(t, script, nested,
			`attrs json {"Type":"String","Value":"red"}`, built, "gone date32 null", "net decimal(12, 2) 2.97",
			"note utf8 2024-03-01T10:00:00+02:00", "price decimal(10, 2) 1.10", "same float64 1.1", "wall timestamp[us] 2024-01-02T00:00:00Z")
	}
}

func TestNestedGoFieldsAreStoredAsListsAndStructs(t *testing.T) {
	type line struct {
		Price etl.Value
		At    time.Time `etl:",local"`
	}
	type order struct {
		Lines []line `etl:",nested"`
		Plain []int
	}
	table := transform.NewTable[order]("T")
	wantStoredCells(t, transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		at := time.Date(2024, 1, 2, 3, 0, 0, 0, time.FixedZone("", 3600))
		table.Write(out, &order{[]line{{doc.Get("price").Value(), at}}, []int{1}})
		return nil
	}), true, `Lines list<element: struct<Price: decimal(10, 2), At: timestamp[us]>> [{"At":"2024-01-02T03:00:00","Price":"1.1"}]`, "Plain json [1]")
}
