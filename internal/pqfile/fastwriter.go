package pqfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/etl/etl"
)

const magic = "PAR1"

// fastWriter drives arrow-go's column writers and footer builder itself, because
// file.Writer can neither copy a row group nor choose an encoding for each. Whatever
// it relies on has to be covered by the sample in check.go.
type fastWriter struct {
	codec                compress.Compression
	plain, indexed, bare *parquet.WriterProperties
	pager                pager
	scratch
	dictionary

	layout *Layout
	out    sink
	footer *metadata.FileMetaDataBuilder
	starts []int64 // of the row groups
}

type sink struct{ bytes.Buffer }

func (s *sink) Tell() int64 { return int64(s.Len()) }

// pager compresses pages itself. arrow-go's Snappy uses a much slower level than the
// usual one, and its Zstandard encoders take 16 MiB each once they meet a long value.
type pager struct {
	file.PageWriter
	zstd   *zstd.Encoder // nil for Snappy
	buffer []byte
}

func (p *pager) Compress(_ *bytes.Buffer, page []byte) []byte {
	if p.zstd != nil {
		p.buffer = p.zstd.EncodeAll(page, p.buffer[:0])
	} else {
		p.buffer = s2.EncodeSnappy(resize(p.buffer, s2.MaxEncodedLen(len(page))), page)
	}
	return p.buffer
}

// NewFastWriter returns a Writer that must be used only if [CheckFastWriter] finds no fault. codec is Snappy or Zstd.
func NewFastWriter(codec compress.Compression) Writer {
	memory := parquet.WithAllocator(new(recycler))
	w := &fastWriter{
		codec:   codec,
		plain:   properties(codec, memory),
		indexed: properties(codec, memory, parquet.WithDictionaryDefault(true)),
		bare:    properties(codec, memory, parquet.WithStats(false)),
	}
	if codec == compress.Codecs.Zstd {
		// Only an invalid option can fail.
		w.pager.zstd, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(256<<10), zstd.WithZeroFrames(true))
	}
	return w
}

func (w *fastWriter) Start(layout *Layout, buffer []byte) {
	w.out.Buffer = *bytes.NewBuffer(buffer[:0])
	w.out.WriteString(magic)
	w.layout, w.starts, w.footer = layout, nil, metadata.NewFileMetadataBuilder(layout.schema, w.plain, nil)
}

func (w *fastWriter) Encode(b *Batch) error {
	return w.addGroup(b.Rows, func(meta *metadata.ColumnChunkMetaDataBuilder, i int) error {
		return w.encodeColumn(meta, i, b.Vectors[i], b.Texts)
	})
}

func (w *fastWriter) addGroup(rows int, addColumn func(meta *metadata.ColumnChunkMetaDataBuilder, i int) error) error {
	if rows == 0 {
		return nil
	}
	group := w.footer.AppendRowGroup()
	w.starts = append(w.starts, w.out.Tell())
	for i, c := range w.layout.Columns {
		if err := addColumn(group.NextColumnChunk(), i); err != nil {
			return fmt.Errorf("column %q: %w", c.Name, err)
		}
	}
	group.SetNumRows(rows)
	return group.Finish(0, int16(len(w.starts)-1))
}

func (w *fastWriter) encodeColumn(meta *metadata.ColumnChunkMetaDataBuilder, column int, v Vector, texts *Texts) (err error) {
	kind, v, texts := w.layout.stored(column, v, texts)
	// The ordinals matter only to encryption.
	if w.pager.PageWriter == nil {
		w.pager.PageWriter, err = file.NewPageWriter(&w.out, w.codec, compress.DefaultCompressionLevel, meta, -1, -1, w.plain.Allocator(), false, nil, nil)
	} else {
		err = w.pager.Reset(&w.out, w.codec, compress.DefaultCompressionLevel, meta, -1, -1, nil, nil)
	}
	if err != nil {
		return err
	}
	settings := w.plain
	if !wantsStatistics(kind, v.Cells, texts) {
		settings = w.bare
	} else if w.index(kind, v.Cells, texts) {
		cw := file.NewColumnChunkWriter(meta, &w.pager, w.indexed)
		return errors.Join(w.writeIndexed(cw, &w.dictionary, v, texts), cw.Close())
	}
	cw := file.NewColumnChunkWriter(meta, &w.pager, settings)
	return errors.Join(w.writePlain(cw, v, texts), cw.Close())
}

func wantsStatistics(kind etl.Kind, cells []uint64, texts *Texts) bool {
	switch kind {
	case etl.KindFloat32, etl.KindFloat64:
		// A minimum and maximum leave NaN out, so readers would skip rows that match a filter.
		return !slices.ContainsFunc(cells, isNaN)
	case etl.KindString, etl.KindBinary:
		// arrow-go would copy each long value several times, and then drop the bounds as too long.
		return len(cells) == 0 || len(texts.At(cells[0])) < pageBytes
	default:
		return true
	}
}

// Copy encodes only the columns that the row group lacks or has with another type.
func (w *fastWriter) Copy(g *RowGroup, r *Reader) error {
	from := g.file.footer
	return w.addGroup(g.Rows, func(meta *metadata.ColumnChunkMetaDataBuilder, i int) error {
		c := w.layout.Columns[i]
		place := from.Schema.ColumnIndexByName(c.Name)
		if place < 0 || !from.Schema.Column(place).Equals(meta.Descr()) {
			texts := new(Texts)
			if err := r.readWhole(g, c, texts); err != nil {
				return err
			}
			return w.encodeColumn(meta, i, Vector{r.levels, r.cells}, texts)
		}
		m, at := from.RowGroups[g.index].Columns[place].MetaData, w.out.Tell()
		start := m.DataPageOffset
		if m.DictionaryPageOffset != nil {
			start, m.DictionaryPageOffset = *m.DictionaryPageOffset, &at
		}
		m.DataPageOffset += at - start
		meta.Contents().MetaData, meta.Contents().FileOffset = m, at
		w.out.Write(g.file.data[start : start+m.TotalCompressedSize])
		return nil
	})
}

func (w *fastWriter) Finish() ([]byte, error) {
	footer, err := w.footer.Finish()
	if err != nil || len(w.starts) == 0 {
		return nil, err
	}
	for i, group := range footer.RowGroups {
		group.FileOffset = &w.starts[i]
	}
	size, err := footer.WriteTo(&w.out, nil)
	w.out.Write(binary.LittleEndian.AppendUint32(nil, uint32(size)))
	w.out.WriteString(magic)
	data := w.out.Bytes()
	w.out = sink{}
	return data, err
}

// index builds the dictionary of a column, and reports whether to use it.
func (d *dictionary) index(kind etl.Kind, cells []uint64, texts *Texts) bool {
	if kind == etl.KindBool || kind == etl.KindFloat32 || kind == etl.KindDecimal || kind == etl.KindBinary || !d.build(cells) {
		return false
	}
	if kind == etl.KindString {
		d.unify(texts)
	}
	// arrow-go may take the two zeros for one entry, which would shift the others.
	return kind != etl.KindFloat64 || !slices.Contains(d.values, 1<<63)
}

func isNaN(cell uint64) bool { return cell<<1 > 0x7ff<<53 }

// dictionaryEncoder is the part that we use of an interface that arrow-go does not export.
type dictionaryEncoder interface {
	PutDictionary(entries arrow.Array) error
}

// writeIndexed gives a column writer a finished dictionary, and the indices into it.
func (s *scratch) writeIndexed(cw file.ColumnChunkWriter, d *dictionary, v Vector, texts *Texts) error {
	var entries arrow.Array
	switch cw.Type() {
	case parquet.Types.Int32:
		entries = newArray(arrow.PrimitiveTypes.Int32, len(d.values), 0, nil, arrow.GetBytes(s.narrow(d.values)))
	case parquet.Types.Int64:
		entries = newArray(arrow.PrimitiveTypes.Int64, len(d.values), 0, nil, arrow.GetBytes(d.values))
	case parquet.Types.Double:
		entries = newArray(arrow.PrimitiveTypes.Float64, len(d.values), 0, nil, arrow.GetBytes(d.values))
	default:
		s.int32s, s.bytes = append(s.int32s[:0], 0), resize(s.bytes, 1)[:0]
		for _, ref := range d.values {
			s.bytes = append(s.bytes, texts.At(ref)...)
			s.int32s = append(s.int32s, int32(len(s.bytes)))
		}
		entries = newArray(arrow.BinaryTypes.Binary, len(d.values), 0, nil, arrow.GetBytes(s.int32s), s.bytes)
	}
	encoder, ok := cw.CurrentEncoder().(dictionaryEncoder)
	if !ok {
		return fmt.Errorf("the encoder %T takes no dictionary", cw.CurrentEncoder())
	}
	if err := encoder.PutDictionary(entries); err != nil {
		return err
	}
	rows, nulls := len(v.Levels), len(v.Levels)-len(v.Cells)
	stats := cw.PageStatistics()
	if err := stats.UpdateFromArrow(entries, false); err != nil {
		return err
	}
	stats.IncNulls(int64(nulls))
	stats.IncNumValues(int64(len(v.Cells)))

	indices, valid := d.indices, []byte(nil)
	if nulls > 0 {
		// Here arrow-go wants a gap for each null.
		d.moved, valid = resize(d.moved, rows), make([]byte, (rows+7)/8)
		for i, level := range v.Levels {
			if level != 0 {
				d.moved[i], indices = indices[0], indices[1:]
				bitutil.SetBit(valid, i)
			}
		}
		indices = d.moved
	}
	return cw.WriteDictIndices(newArray(arrow.PrimitiveTypes.Int32, rows, nulls, valid, arrow.GetBytes(indices)), v.Levels, nil)
}

// newArray wraps memory of our own, so the array needs no release.
func newArray(t arrow.DataType, length, nulls int, content ...[]byte) arrow.Array {
	buffers := make([]*memory.Buffer, len(content))
	for i, b := range content {
		if b != nil {
			buffers[i] = memory.NewBufferBytes(b)
		}
	}
	return array.MakeFromData(array.NewData(t, length, buffers, nil, nulls, 0))
}
