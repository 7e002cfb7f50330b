package file_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl/internal/testenv"
)

func TestLargeDocumentsStayWithinTheBudget(t *testing.T) {
	testenv.PeakMemory(t, 256, func(t *testing.T) {
		s := newTable(t, "output(this.v)", "large")
		zeros := strings.Repeat("0,", 70_000)
		var want []string
		for i := range 12 {
			s.add("large.jsonl", fmt.Sprintf(`{"id":"%02d","v":"%[1]d","zeros":[`, i))
			for range 100 {
				s.add("large.jsonl", zeros)
			}
			s.add("large.jsonl", "0]}\n")
			want = append(want, fmt.Sprintf("%02d=%[1]d", i))
		}
		s.has(want...)
	})
}
