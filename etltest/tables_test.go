package etltest_test

import (
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/transform"
)

func TestRunShowsTypesAndRefusals(t *testing.T) {
	money := etl.NewSchema(etl.Column{Name: "price", Kind: etl.KindDecimal, Precision: 10, Scale: 2})
	results, err := etltest.Run(t.Context(), transform.Copy{}, etltest.Input{Documents: []etltest.Doc{
		{Body: `{"price": 0.10, "zip": 1}`, Schema: money},
		{Body: `{"price": 0.20, "zip": "x"}`, Schema: money},
		{Body: `{}`, Collection: strings.Repeat("long", 100)},
	}})
	if err != nil || len(results) != 3 || results[2].Err == nil || len(results.Rows("")) != 2 {
		t.Fatal(results, err)
	}
	tables, err := results[:2].Tables(parquet.Config{})
	if err != nil || len(tables) != 1 {
		t.Fatal(tables, err)
	}
	if got := (etl.Column{Kind: etl.KindStruct, Fields: tables[0].Columns[2:]}).Type(); got != "struct<price: decimal(10, 2), zip: string>" {
		t.Error(got)
	}
	reserved, err := etltest.Run(t.Context(), transform.Copy{}, etltest.Input{Documents: []etltest.Doc{{Body: `{}`, Collection: "_etl"}}})
	if err != nil || len(reserved.Rows("%5Fetl")) != 1 {
		t.Error(reserved, err)
	}
	strict := parquet.Config{Tables: map[string]parquet.Table{"Docs": {Columns: []etl.Column{{Name: "zip", Kind: etl.KindInt32}}}}}
	if _, err := results[:2].Tables(strict); err == nil || !strings.Contains(err.Error(), "Docs/2") || results[1].Err != nil {
		t.Error(err)
	}
}
