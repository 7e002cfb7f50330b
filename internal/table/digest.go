package table

import (
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/internal/schema"
)

// digester finds out whether a result equals the stored one, without reading that.
//
// It hashes rows as they are stored: each value that is not null, with its column's name
// and type. So a new column changes no digest, and a row that was converted to a wider type
// never passes for one that is written with it. The automatic columns are left out, since
// they differ from one version to the next. A document's digest is the sum over its rows,
// which makes it independent of their order and of how they fall into row groups.
type digester struct{ rows []uint64 }

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xe7037ed1a0b428db)
	return high ^ low
}

// digests returns the sum for each of a batch's documents. A history's markers count as 0.
func (d *digester) digests(b *pqfile.Batch, layout *pqfile.Layout, automatic int, docs []docRows) []uint64 {
	d.rows = slices.Grow(d.rows[:0], b.Rows)[:b.Rows]
	clear(d.rows)
	for i := automatic; i < len(b.Vectors); i++ {
		if c := layout.Columns[i]; len(b.Vectors[i].Cells) > 0 {
			d.addColumn(b.Vectors[i], xxh3.HashString(c.Name+"\x00"+c.Type()), pqfile.IsText(c.Kind), b.Texts)
		}
	}
	sums, row := make([]uint64, len(docs)), 0
	for i, doc := range docs {
		isMarker := automatic > schema.DeletedColumn && b.Vectors[schema.DeletedColumn].Cells[row] != 0
		if !isMarker {
			for _, h := range d.rows[row : row+int(doc.rows)] {
				sums[i] += mix(h, bits.RotateLeft64(h, 32))
			}
		}
		row += int(doc.rows)
	}
	return sums
}

func (d *digester) addColumn(v pqfile.Vector, column uint64, isText bool, texts *pqfile.Texts) {
	// A document's rows often repeat a value.
	last, hash, next := ^v.Cells[0], uint64(0), 0
	for row, level := range v.Levels {
		if level == 0 {
			continue
		}
		if cell := v.Cells[next]; cell != last {
			last, hash = cell, cell
			if isText {
				hash = xxh3.Hash(texts.At(cell))
			}
			hash = mix(mix(hash, column), column+hash)
		}
		d.rows[row] += hash
		next++
	}
}

// digestFactor is multiplied with the sums of a partition's rows, so that equal rows in another partition differ.
func digestFactor(partition, salt uint64) uint64 { return mix(mix(partition, salt), partition) | 1 }
