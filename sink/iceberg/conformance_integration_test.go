//go:build integration

package iceberg_test

import (
	"os"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/parquettest/icebergtest"
	"github.com/etl/etl/sink/iceberg"
	"github.com/etl/etl/sink/parquet"
)

func TestConformance(t *testing.T) {
	for name, delivery := range map[string]etltest.Delivery{"current": etltest.Mirror, "history": etltest.ExactlyOnce} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etltest.TestSink(t, func(t *testing.T) etltest.SinkHarness {
				dir := t.TempDir()
				return etltest.SinkHarness{
					Delivery: delivery,
					New: func() etl.Sink {
						return iceberg.New(iceberg.Config{To: []parquet.Destination{parquet.Dir(dir)}, History: delivery != etltest.Mirror})
					},
					Read: func() (values []string) {
						tables, _ := os.ReadDir(dir)
						for _, table := range tables {
							for _, row := range icebergtest.Rows(t, filesIn(dir), table.Name()) {
								if !row.Values["_deleted"].Bool() {
									values = append(values, row.Values["value"].Text())
								}
							}
						}
						return values
					},
				}
			})
		})
	}
}
