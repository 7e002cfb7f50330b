package table

import (
	"encoding/binary"
	"fmt"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/pqfile"
)

// conversion is for a cell whose column has changed its type since the row was packed. The zero value is for any other.
type conversion struct{ from, to *etl.Column }

// fit makes the rows ready to be encoded with the schemas that their tables have now.
// A column may widen many times while a memtable fills, and its cells are converted only once.
func (m *memtable) fit() error {
	changed := map[*table]bool{}
	for _, plan := range m.plans {
		if err := plan.fit(); err != nil {
			return err
		}
		changed[plan.table] = changed[plan.table] || plan.conversions != nil
	}
	var cells pqfile.CellEncoder
	for _, b := range m.rowBuffers {
		if !changed[b.partition.table] {
			continue
		}
		if err := m.repack(b, &cells); err != nil {
			return fmt.Errorf("parquet: widening table %q: %w", b.partition.Table, err)
		}
	}
	return nil
}

// repack converts the cells of a row buffer.
func (m *memtable) repack(b *rowBuffer, cells *pqfile.CellEncoder) error {
	chunks := append(b.chunks, b.chunk)
	b.chunks, b.chunk = nil, nil
	var row []byte
	for _, chunk := range chunks {
		for len(chunk) > 0 {
			number, size := binary.Uvarint(chunk)
			plan := m.plans[number]
			row, chunk = append(row[:0], chunk[:size]...), chunk[size:]
			for i := range plan.targets {
				cell := chunk[:max(chunk[0], 1)]
				chunk = chunk[len(cell):]
				if cell[0] == 0 || plan.conversions == nil || plan.conversions[i].from == nil {
					row = append(row, cell...)
					continue
				}
				var buf [maxCellBytes]byte
				copy(buf[:], cell[1:])
				c := plan.conversions[i]
				word, err := cells.Convert(c.from, c.to, packedWord(binary.LittleEndian.Uint64(buf[:]), c.from.Kind), &m.texts)
				if err != nil {
					return fmt.Errorf("column %q: %w", c.to.Name, err)
				}
				row = append(row, buf[:putCell(buf[:], 0, packedWord(word, c.to.Kind))]...)
			}
			m.appendRow(b, row)
		}
	}
	return nil
}
