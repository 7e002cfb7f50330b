package parquet_test

import (
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
)

func TestConformance(t *testing.T) {
	for name, delivery := range map[string]etltest.Delivery{"current": etltest.Mirror, "history": etltest.ExactlyOnce} {
		t.Run(name, func(t *testing.T) {
			etltest.TestSink(t, func(t *testing.T) etltest.SinkHarness {
				dir := t.TempDir()
				return etltest.SinkHarness{
					Delivery: delivery,
					New: func() etl.Sink {
						return parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(dir)}, History: delivery != etltest.Mirror})
					},
					Read: func() (values []string) {
						for _, row := range parquettest.Read(t, dir) {
							if !row.Values["_deleted"].Bool() {
								values = append(values, row.Values["value"].Text())
							}
						}
						return values
					},
				}
			})
		})
	}
}
