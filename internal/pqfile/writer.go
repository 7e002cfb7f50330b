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
	groups []*RowGroup // the source of each row group, or nil for a new one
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
	w.layout, w.groups, w.footer = layout, nil, metadata.NewFileMetadataBuilder(layout.schema, w.plain, nil)
}

// Encode adds a row group with the batch's rows, if there are any.
func (w *Writer) Encode(b *Batch) error {
	if b.Rows == 0 {
		return nil
	}
	group := w.footer.AppendRowGroup()
	for i, c := range w.layout.Columns {
		if err := w.encodeColumn(group.NextColumnChunk(), b, i); err != nil {
			return fmt.Errorf("column %q: %w", c.Name, err)
		}
	}
	group.SetNumRows(b.Rows)
	w.groups = append(w.groups, nil)
	return group.Finish(0, int16(len(w.groups)-1))
}

func (w *Writer) encodeColumn(meta *metadata.ColumnChunkMetaDataBuilder, b *Batch, i int) (err error) {
	// The ordinals matter only to encryption.
	if w.pager.PageWriter == nil {
		w.pager.PageWriter, err = file.NewPageWriter(&w.out, w.codec, compress.DefaultCompressionLevel, meta, -1, -1, w.plain.Allocator(), false, nil, nil)
	} else {
		err = w.pager.Reset(&w.out, w.codec, compress.DefaultCompressionLevel, meta, -1, -1, nil, nil)
	}
	if err != nil {
		return err
	}
	v, kind, properties := b.Vectors[i], w.layout.Columns[i].Kind, w.plain
	if !wantsStatistics(kind, v.Cells, b.Texts) {
		properties = w.bare
	} else if w.index(kind, v.Cells, b.Texts) {
		cw := file.NewColumnChunkWriter(meta, &w.pager, w.indexed)
		return errors.Join(w.writeIndexed(cw, &w.dictionary, v, b.Texts), cw.Close())
	}
	cw := file.NewColumnChunkWriter(meta, &w.pager, properties)
	return errors.Join(w.writePlain(cw, v, b.Texts), cw.Close())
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

// Copy adds a row group that has the file's layout, without decoding it. That uses the group up.
func (w *Writer) Copy(g *RowGroup) {
	group := g.file.footer.RowGroups[g.index]
	start := w.out.Tell()
	for _, chunk := range group.Columns {
		m := chunk.MetaData
		from := m.DataPageOffset
		if m.DictionaryPageOffset != nil {
			from = *m.DictionaryPageOffset
			*m.DictionaryPageOffset = w.out.Tell()
		}
		chunk.FileOffset = w.out.Tell()
		m.DataPageOffset += w.out.Tell() - from
		w.out.Write(g.file.data[from : from+m.TotalCompressedSize])
	}
	group.FileOffset, group.Ordinal = &start, new(int16(len(w.groups)))
	w.footer.AppendRowGroup()
	w.groups = append(w.groups, g)
}

// Finish returns the file, or nil if it has no rows.
func (w *Writer) Finish() ([]byte, error) {
	footer, err := w.footer.Finish()
	if err != nil || len(w.groups) == 0 {
		return nil, err
	}
	for i, g := range w.groups {
		if g != nil {
			footer.RowGroups[i] = g.file.footer.RowGroups[g.index]
			footer.NumRows += int64(g.Rows)
		}
	}
	size, err := footer.WriteTo(&w.out, nil)
	w.out.Write(binary.LittleEndian.AppendUint32(nil, uint32(size)))
	w.out.WriteString(magic)
	data := w.out.Bytes()
	w.out, w.groups = sink{}, nil
	return data, err
}
