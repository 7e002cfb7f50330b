package pqfile

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/etl/etl"
)

// CheckFastWriter reports whether [NewFastWriter] can be trusted with the version of
// arrow-go that the program was built with, which the host's go.mod may have raised.
// The answer cannot change while the process runs, so it is worked out once.
func CheckFastWriter() error { return fastWriterCheck() }

var fastWriterCheck = sync.OnceValue(func() error {
	if linkedArrow() == testedArrow {
		return nil // The tests have made the check, which would add 10 ms to every start.
	}
	return check(NewFastWriter(compress.Codecs.Snappy))
})

// testedArrow is the version of arrow-go in this module's go.mod. A test keeps the two equal.
const arrowModule, testedArrow = "github.com/apache/arrow-go/v18", "v18.9.0"

// linkedArrow returns the version of arrow-go in the program, or "" if that is replaced or not known.
func linkedArrow() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == arrowModule && module.Replace == nil {
				return module.Version
			}
		}
	}
	return ""
}

// check has w write a sample in each of the ways that the fast writer has: with and
// without a dictionary, with nulls, in lists, over several pages, and by copying a row group
// to another offset. The values and statistics must be those that the safe writer gives.
func check(w Writer) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("writing a sample: %v", p)
		}
	}()
	layout, err := NewLayout([]etl.Column{
		{Name: "long", Kind: etl.KindBinary}, {Name: "int64", Kind: etl.KindInt64}, {Name: "int32", Kind: etl.KindInt32},
		{Name: "float64", Kind: etl.KindFloat64}, {Name: "string", Kind: etl.KindString},
		{Name: "list", Kind: etl.KindList, Fields: []etl.Column{{Kind: etl.KindInt64}}},
	})
	if err != nil {
		return err
	}
	got, err := writeSample(w, layout)
	if err != nil {
		return err
	}
	want, err := writeSample(NewSafeWriter(compress.Codecs.Snappy), layout)
	if err != nil {
		return err
	}
	return compare(got, want, layout)
}

func sample(rows int) *Batch {
	b := &Batch{Texts: new(Texts)}
	b.Reset(6)
	b.Rows = rows
	texts := []uint64{b.Texts.AddBinary("b"), b.Texts.AddBinary("a"), b.Texts.AddBinary("c")}
	for row := range uint64(rows) {
		long := b.Texts.AddBinary(strings.Repeat(strconv.FormatUint(row, 10), 120))
		for i, cell := range [...]uint64{long, 9 - row%7, row % 5, math.Float64bits(float64(row%4) + 0.5), texts[row%3], sampleList(row, b.Texts)} {
			v := &b.Vectors[i]
			if i > 1 && row%11 == uint64(i) {
				v.Levels = append(v.Levels, 0)
			} else {
				v.Levels, v.Cells = append(v.Levels, 1), append(v.Cells, cell)
			}
		}
	}
	return b
}

// sampleList returns a list of up to three items, of which the last is null.
func sampleList(row uint64, texts *Texts) (ref uint64) {
	var cell CellBuilder
	cell.Open()
	for item := range min(row%4, 2) {
		cell.Word(row%5 + item)
	}
	if row%4 == 3 {
		cell.Null()
	}
	cell.Close()
	return texts.AddBinary(cell.Cell())
}

// writeSample returns a file with a new row group and a copied one.
func writeSample(w Writer, layout *Layout) (*File, error) {
	first, err := writeAndOpen(w, layout, func() error { return w.Encode(sample(minDictionaryCells * 5 / 4)) })
	if err != nil {
		return nil, err
	}
	return writeAndOpen(w, layout, func() error { return errors.Join(w.Encode(sample(150)), w.Copy(first.Groups[0], new(Reader))) })
}

func writeAndOpen(w Writer, layout *Layout, addGroups func() error) (*File, error) {
	var out bytes.Buffer
	w.Start(layout, &out)
	if err := addGroups(); err != nil {
		return nil, err
	}
	if _, err := w.Finish(); err != nil {
		return nil, err
	}
	return Open(out.Bytes())
}

func compare(got, want *File, layout *Layout) error {
	if len(got.Groups) != len(want.Groups) || got.Rows != want.Rows {
		return errors.New("a sample has the wrong number of rows or row groups")
	}
	var texts Texts
	for g := range want.Groups {
		for i, c := range layout.Columns {
			a, errA := describe(got.Groups[g], i, c, &texts)
			b, errB := describe(want.Groups[g], i, c, &texts)
			if err := errors.Join(errA, errB); err != nil {
				return err
			}
			if a != b {
				return fmt.Errorf("the %s column of a sample has wrong values or statistics", c.Name)
			}
		}
	}
	return nil
}

// describe returns a text that is the same for two columns of one leaf if their values and statistics are.
func describe(g *RowGroup, leaf int, c etl.Column, texts *Texts) (string, error) {
	v, err := new(Reader).Column(g, c, texts)
	if err != nil {
		return "", err
	}
	var text []byte
	for _, level := range v.Levels {
		text = append(text, byte(level))
	}
	for _, cell := range v.Cells {
		if IsText(c.Kind) {
			text = append(text, texts.At(cell)...)
		} else {
			text = strconv.AppendUint(text, cell, 32)
		}
	}
	if c.Kind == etl.KindFloat64 {
		return string(text), nil // The safe writer gives it no statistics.
	}
	chunk, err := g.file.meta.RowGroup(g.index).ColumnChunk(leaf)
	if err != nil {
		return "", err
	}
	stats, err := chunk.Statistics()
	if err != nil || stats == nil {
		return string(text), err
	}
	return fmt.Sprintf("%s %d %x %x", text, stats.NullCount(), stats.EncodeMin(), stats.EncodeMax()), nil
}
