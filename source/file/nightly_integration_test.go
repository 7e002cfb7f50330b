//go:build integration

package file_test

import (
	"testing"

	"github.com/etl/etl/internal/testenv"
)

// It has an eighth of the default budget. BenchmarkNightlyExport has the full size.
func TestNightlyExportStaysWithinTheBudget(t *testing.T) {
	testenv.PeakMemory(t, 170, func(t *testing.T) {
		documents := 600_000
		if testenv.Race {
			documents /= 10
		}
		nightly{t, t.TempDir(), 32 << 20}.nights(documents, func(_ string, run func()) { run() })
	})
}
