package lake_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"testing/iotest"

	"github.com/etl/etl/internal/lake"
)

func TestBufferGivesBackWhatWasWritten(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	random := rand.New(rand.NewPCG(1, 1))
	for _, limit := range []int{0, 7, 100, 10_000} {
		b := lake.NewBuffer(limit)
		for range 2 {
			var want []byte
			for range 12 {
				part := make([]byte, random.IntN(30))
				for i := range part {
					part[i] = byte(random.Uint32())
				}
				if n, err := b.Write(part); n != len(part) || err != nil {
					t.Fatal(n, err)
				}
				want = append(want, part...)
			}
			if err := iotest.TestReader(b.Upload("file").Content, want); err != nil {
				t.Fatalf("limit %d: %v", limit, err)
			}
			if n, err := b.ReadAt(make([]byte, len(want)+1), 0); n != len(want) || !errors.Is(err, io.EOF) {
				t.Errorf("limit %d: reading past the end gave %d and %v", limit, n, err)
			}
			if err := b.Close(); err != nil {
				t.Fatal(err)
			}
		}
	}
	if left, err := os.ReadDir(folder); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v %v", left, err)
	}
}
