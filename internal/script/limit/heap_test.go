package limit

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/dop251/goja"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This also notices a goja that hides its values from reflection.
func TestMeasureIsCloseToTheCollectorsCount(t *testing.T) {
	for _, value := range []string{
		"i + 0.5", "'text ' + i", "'é'.repeat(100 + i % 9)", "({ i, more: [i] })", "() => i", "new Map([[i, 1]])",
		"new Uint8Array(500)", "7n ** BigInt(900 + i % 9)", "({ before: all[i - 1] })", "all[0] ?? 'x'.repeat(1e6)",
	} {
		rt := goja.New()
		before, measuredBefore := liveHeap(), measure(1<<40, rt)
		if _, err := rt.RunString("const all = []; for (let i = 0; i < 10000; i++) all.push(" + value + ")"); err != nil {
			t.Fatal(err)
		}
		want, got := liveHeap()-before, measure(1<<40, rt)-measuredBefore
		if got < want*6/10 || got > want*14/10 {
			t.Errorf("%s: measured %d bytes, and the collector counts %d", value, got, want)
		}
	}
}

func TestMeasureStaysOutOfOthersValues(t *testing.T) {
	type holder struct{ foreign *bytes.Buffer }
	if got := measure(1<<40, &holder{bytes.NewBuffer(make([]byte, 1<<20))}); got > 100 {
		t.Errorf("measured %d bytes", got)
	}
}
