//go:build integration

package parquet_test

import (
	"path/filepath"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
)

func TestAnyOrderWithMoreSeeds(t *testing.T) { checkOrders(t, 100, 200) }

func TestDuckDBSeesTheSourcesTypes(t *testing.T) {
	for _, nested := range []bool{false, true} {
		dir := t.TempDir()
		p := newPipeline(t, script(t, copyScript), parquet.Config{Nested: nested})
		p.sink.To = []parquet.Destination{parquet.Dir(dir)}
		schema := etl.NewSchema(
			etl.Column{Name: "price", Kind: etl.KindDecimal, Precision: 10, Scale: 2}, etl.Column{Name: "due", Kind: etl.KindLocalTimestamp},
			etl.Column{Name: "day", Kind: etl.KindDate}, etl.Column{Name: "photo", Kind: etl.KindBinary},
			etl.Column{Name: "sizes", Kind: etl.KindList, Fields: []etl.Column{{Kind: etl.KindInt32}}},
		)
		p.put("1", `{"price":0.10,"due":"2024-01-02T00:00:00","day":"2024-01-02","photo":"AQ==","sizes":[1],"ship":{"city":"Oslo"}}`, schema)
		p.put("2", `{"price":0.20}`, schema)
		p.run()
		table := filepath.Join(dir, "T")
		wantLines(t, plainQuery(t, table, "SELECT sum(price) FROM T"), []string{"0.30"})
		city := map[bool]string{false: `"Oslo"`, true: "Oslo"}[nested]
		wantLines(t, plainQuery(t, table, "SELECT typeof(day), typeof(photo), typeof(sizes), ship.city FROM T WHERE _id = '1'"), []string{"DATE|BLOB|INTEGER[]|" + city})
		inNewYork := testenv.DuckDB[struct{ Due string }](t, "SET TimeZone = 'America/New_York'; SELECT max(due)::VARCHAR AS Due FROM '"+table+"/*.parquet'")
		wantLines(t, []string{inNewYork[0].Due}, []string{"2024-01-02 00:00:00"})
	}
}
