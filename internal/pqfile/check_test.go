package pqfile

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/compress"
)

// A failure here means that the fast writer has to be adapted to the version of arrow-go in go.mod.
func TestFastWriterPassesItsCheck(t *testing.T) {
	goMod, err := os.ReadFile("../../go.mod")
	if err != nil || !strings.Contains(string(goMod), arrowModule+" "+testedArrow+"\n") {
		t.Errorf("go.mod does not require arrow-go %s: %v", testedArrow, err)
	}
	if err := errors.Join(CheckFastWriter(), check(NewFastWriter(compress.Codecs.Snappy))); err != nil {
		t.Fatal(err)
	}
}

// faultyWriter goes wrong as the fast writer might with another arrow-go.
type faultyWriter struct {
	*fastWriter
	onEncode func(*fastWriter, *Batch)
	onCopy   func(*RowGroup)
}

func (w faultyWriter) Encode(b *Batch) error {
	if w.onEncode != nil {
		w.onEncode(w.fastWriter, b)
	}
	return w.fastWriter.Encode(b)
}

func (w faultyWriter) Copy(g *RowGroup, r *Reader) error {
	if w.onCopy != nil {
		w.onCopy(g)
	}
	return w.fastWriter.Copy(g, r)
}

func TestCheckFindsFaults(t *testing.T) {
	for name, w := range map[string]faultyWriter{
		"a panic":          {onEncode: func(*fastWriter, *Batch) { panic("changed") }},
		"shifted indices":  {onEncode: func(_ *fastWriter, b *Batch) { slices.Reverse(b.Vectors[4].Cells) }},
		"misplaced nulls":  {onEncode: func(_ *fastWriter, b *Batch) { slices.Reverse(b.Vectors[2].Levels) }},
		"no statistics":    {onEncode: func(w *fastWriter, _ *Batch) { w.plain = w.bare }},
		"a wrong offset":   {onCopy: func(g *RowGroup) { g.file.meta.RowGroups[0].Columns[0].MetaData.DataPageOffset++ }},
		"a wrong bound":    {onCopy: func(g *RowGroup) { g.file.meta.RowGroups[0].Columns[1].MetaData.Statistics.MaxValue[0]-- }},
		"a lost row group": {onCopy: func(g *RowGroup) { g.Rows = 0 }},
	} {
		w.fastWriter = NewFastWriter(compress.Codecs.Snappy).(*fastWriter)
		if check(w) == nil {
			t.Errorf("the check passed a writer with %s", name)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	for b.Loop() {
		if err := check(NewFastWriter(compress.Codecs.Snappy)); err != nil {
			b.Fatal(err)
		}
	}
}
