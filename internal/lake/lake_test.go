package lake_test

import (
	"math"
	"testing"

	"github.com/etl/etl/internal/lake"
)

func TestFileNamesShowTheirOwner(t *testing.T) {
	owner := lake.OwnerID("state")
	name := lake.FileName(owner, "a/b transform", math.MaxUint32, math.MaxUint32)
	if file := "T/k=a-b/" + name; lake.OwnerOf(file) != owner || !lake.IsOurs(file) || !lake.IsOurs(name) || len(name) > lake.MaxFileName {
		t.Errorf("%s is not taken for a file of %s", file, owner)
	}
	for _, file := range []string{"T/-.parquet", "T/part-00000-cf75e436-aa2b-4043-9202-189902402402-c000.zstd.parquet", "T/0-cf75e436-aa2b-4043-9202-189902402402-0.parquet"} {
		if lake.OwnerOf(file) == "" || lake.IsOurs(file) {
			t.Errorf("%s is taken for one of ours", file)
		}
	}
}
