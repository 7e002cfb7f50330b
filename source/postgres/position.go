package postgres

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
)

type (
	position    = cdc.Position[logPosition, scanCursor]
	scanRequest = cdc.ScanRequest[logPosition, scanCursor]
)

// logPosition is a point in the stream.
type logPosition struct {
	// LSN says that the transactions whose commit record starts before it are delivered.
	LSN pglogrepl.LSN
	// Skip counts the delivered changes of the transaction that commits at LSN.
	Skip uint64 `json:",omitempty"`
	// Round is the last [tableSet.Round] whose stale tables are scanned, or being scanned.
	Round uint32 `json:",omitempty"`
	// History says which WAL the LSN belongs to. It is zero in an upgraded position.
	History history
}

// scanCursor is how far a scan has come in the first of its remaining tables.
type scanCursor struct {
	// Snapshot is the one that the scan began under, as pg_current_snapshot prints it.
	Snapshot string
	Time     time.Time
	// Files has a digest for each remaining table, of where its rows lay when the
	// scan began. While that holds, rows that nobody changes stay in their blocks.
	Files []uint64
	// Block is the first block that has not been read.
	Block int64 `json:",omitempty"`
	// Restarted means that the files changed, so the table was begun again and Snapshot says nothing about its rows.
	Restarted bool `json:",omitempty"`
	// Keyless takes the place of Block in a table that has no key. It is zero at the table's start.
	Keyless keylessCursor `json:",omitzero"`
}

// upgradePosition reads a position of format 1. That is the byte 1; the LSN, the
// round and a step as big-endian numbers of 8, 4 and 8 bytes; and during a scan,
// its progress as JSON. Outside a scan the step is 2^63 + Skip.
func upgradePosition(_ context.Context, old etl.Position) (p position, err error) {
	const headerSize, streaming = 1 + 8 + 4 + 8, 1 << 63
	if len(old) < headerSize || old[0] != 1 {
		return p, cdc.ErrForeignPosition
	}
	p.Log.LSN = pglogrepl.LSN(binary.BigEndian.Uint64(old[1:]))
	p.Log.Round = binary.BigEndian.Uint32(old[9:])
	if step := binary.BigEndian.Uint64(old[13:]); step >= streaming && len(old) == headerSize {
		p.Log.Skip, p.Through = step-streaming, cdc.Offset(p.Log.LSN)
		return p, nil
	}
	var scan struct {
		scanCursor
		Tables []struct {
			Name      string
			Files     uint64
			Restarted bool
		}
	}
	if json.Unmarshal(old[headerSize:], &scan) != nil || len(scan.Tables) == 0 {
		return p, cdc.ErrForeignPosition
	}
	scan.Restarted = scan.Tables[0].Restarted
	replace := p.Log.Round > 0
	p.Scan = &cdc.Scan[scanCursor]{Cursor: &scan.scanCursor, Through: cdc.Offset(p.Log.LSN), Replace: replace, Marked: replace && scan.Block > 0}
	for _, t := range scan.Tables {
		p.Scan.Collections = append(p.Scan.Collections, t.Name)
		scan.Files = append(scan.Files, t.Files)
	}
	return p, nil
}
