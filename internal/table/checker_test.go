package table

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/schema"
)

type recordedRequests struct {
	hook.SinkRequests
	all []hook.Widening
}

func (w *recordedRequests) Widened(widening hook.Widening) { w.all = append(w.all, widening) }

func TestChecker(t *testing.T) {
	var reported recordedRequests
	ctx := hook.With(t.Context(), hook.Run{Sink: &reported})
	c, err := NewChecker(ctx, Config{Settings: map[string]schema.Settings{"t": {Columns: []etl.Column{{Name: "n", Kind: etl.KindInt8}}}}})
	must(t, err)
	shape := &etl.Shape{Table: "T", Keys: []string{"k"}, Columns: []etl.Column{{Name: "n"}, {Name: "v"}}}
	check := func(id, key string, n, v etl.Value) string {
		r := etl.Result{Doc: &etl.Document{ID: id}, Rows: []etl.Row{{Shape: shape, Keys: []etl.Value{etl.String(key)}, Values: []etl.Value{n, v}}}}
		folders, err := c.Check(ctx, &r)
		must(t, err)
		return fmt.Sprint(folders, r.Err)
	}
	got := []string{
		check("1", "North", etl.Int(1), etl.Int(1)),
		check("2", "South", etl.Int(128), etl.String("refused")),
		check("3", "north", etl.Int(1), etl.Float(0.5)),
	}
	const want = `[k=North] <nil>|[] table "T": column "n": the int64 "128" does not fit int8|[k=%6Eorth] <nil>`
	if strings.Join(got, "|") != want || fmt.Sprint(reported.all) != "[{T v int64 float64 3}]" {
		t.Errorf("got %q, and the widenings %v", got, reported.all)
	}
	for i := range 5000 {
		check(fmt.Sprint(i, strings.Repeat("x", 1000)), fmt.Sprint(i), etl.Value{}, etl.Value{})
	}
	if c.rows.size() > 2<<20 || len(c.packer.partitions.byName) > 2000 {
		t.Errorf("it keeps %d bytes and %d partitions", c.rows.size(), len(c.packer.partitions.byName))
	}
	must(t, c.Declare(ctx, []*etl.Shape{{Table: "Empty", Columns: []etl.Column{{Name: "day", Kind: etl.KindDate}}}}))
	tables := c.Tables()
	if len(tables) != 2 || tables[0].Columns[2].Type() != "date" || tables[1].Columns[3].Type() != "float64" {
		t.Errorf("the tables are %v", tables)
	}
}
