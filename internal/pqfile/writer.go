package pqfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/klauspost/compress/s2"

	"github.com/etl/etl"
)

const (
	magic = "PAR1"
	// arrow-go allocates and clears several buffers of a page's size for each column, so pages are small.
	pageBytes = 28 << 10
)

// Writer builds one file after another in memory, out of new row groups and
// copies of existing ones. It drives arrow-go's column writers itself, because
// file.Writer can neither copy a row group nor choose an encoding for each.
type Writer struct {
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

// pager compresses Snappy pages at the usual level; arrow-go's codec uses one that is much slower.
type pager struct {
	file.PageWriter
	snappy bool
	buffer []byte
}

func (p *pager) Compress(buffer *bytes.Buffer, page []byte) []byte {
	if !p.snappy {
		return p.PageWriter.Compress(buffer, page)
	}
	p.buffer = s2.EncodeSnappy(resize(p.buffer, s2.MaxEncodedLen(len(page))), page)
	return p.buffer
}

// NewWriter returns a Writer for one goroutine.
func NewWriter(codec compress.Compression) *Writer {
	memory := new(recycler)
	properties := func(dictionary, statistics bool) *parquet.WriterProperties {
		return parquet.NewWriterProperties(parquet.WithAllocator(memory), parquet.WithCompression(codec), parquet.WithDictionaryDefault(dictionary), parquet.WithStats(statistics),
			parquet.WithDataPageSize(pageBytes), parquet.WithBatchSize(pageBytes/8), parquet.WithMaxStatsSize(512))
	}
	return &Writer{
		codec: codec, pager: pager{snappy: codec == compress.Codecs.Snappy},
		plain: properties(false, true), indexed: properties(true, true), bare: properties(false, false),
	}
}

// Start begins a file, in the memory of buffer as far as that goes.
func (w *Writer) Start(layout *Layout, buffer []byte) {
	w.out.Buffer = *bytes.NewBuffer(buffer[:0])
	w.out.WriteString(magic)
	w.layout, w.starts, w.footer = layout, nil, metadata.NewFileMetadataBuilder(layout.schema, w.plain, nil)
}

// Encode adds a row group with the batch's rows, if there are any.
func (w *Writer) Encode(b *Batch) error {
	return w.addGroup(b.Rows, func(meta *metadata.ColumnChunkMetaDataBuilder, i int) error {
		return w.encodeColumn(meta, w.layout.Columns[i].Kind, b.Vectors[i], b.Texts)
	})
}

func (w *Writer) addGroup(rows int, addColumn func(meta *metadata.ColumnChunkMetaDataBuilder, i int) error) error {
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

func (w *Writer) encodeColumn(meta *metadata.ColumnChunkMetaDataBuilder, kind etl.Kind, v Vector, texts *Texts) (err error) {
	// The ordinals matter only to encryption.
	if w.pager.PageWriter == nil {
		w.pager.PageWriter, err = file.NewPageWriter(&w.out, w.codec, compress.DefaultCompressionLevel, meta, -1, -1, w.plain.Allocator(), false, nil, nil)
	} else {
		err = w.pager.Reset(&w.out, w.codec, compress.DefaultCompressionLevel, meta, -1, -1, nil, nil)
	}
	if err != nil {
		return err
	}
	properties := w.plain
	if !wantsStatistics(kind, v.Cells, texts) {
		properties = w.bare
	} else if w.index(kind, v.Cells, texts) {
		cw := file.NewColumnChunkWriter(meta, &w.pager, w.indexed)
		return errors.Join(w.writeIndexed(cw, &w.dictionary, v, texts), cw.Close())
	}
	cw := file.NewColumnChunkWriter(meta, &w.pager, properties)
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

// Copy adds an existing row group, and uses it up. Only the columns that it lacks
// or has with another type are encoded, as [Reader.Append] would read them.
func (w *Writer) Copy(g *RowGroup, r *Reader) error {
	from := g.file.footer
	return w.addGroup(g.Rows, func(meta *metadata.ColumnChunkMetaDataBuilder, i int) error {
		c := w.layout.Columns[i]
		place := from.Schema.ColumnIndexByName(c.Name)
		if place < 0 || !from.Schema.Column(place).Equals(meta.Descr()) {
			texts := new(Texts)
			if err := r.read(g, c, texts); err != nil {
				return err
			}
			return w.encodeColumn(meta, c.Kind, Vector{r.levels, r.cells}, texts)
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

// Finish returns the file, or nil if it has no rows.
func (w *Writer) Finish() ([]byte, error) {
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
