package meter_test

import (
	"maps"
	"testing"

	"github.com/etl/etl/internal/meter"
)

func TestABatchCountsOnceItIsCommitted(t *testing.T) {
	var m meter.Meter
	var batch meter.Batch
	commit := func(tables string) meter.Stats {
		for _, table := range tables {
			batch.AddRows(string(table), 1)
		}
		m.Commit(&batch)
		return m.Totals()
	}
	first, second := commit("aab"), commit("bbcb")
	second.Add(first, -1)
	if first.Rows != 3 || second.Rows != 4 || !maps.Equal(second.Tables, map[string]int64{"b": 3, "c": 1}) {
		t.Errorf("%+v, then %+v", first, second)
	}
}
