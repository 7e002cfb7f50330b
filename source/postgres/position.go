package postgres

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/etl/etl"
)

// position is a point in a feed. It is stored as a format byte (1), then lsn,
// round and a step as big-endian numbers of 8, 4 and 8 bytes, then the listing
// as JSON if there is one. The step is listing.Step, or else 2^63 + skip, so
// positions sort in feed order.
type position struct {
	// lsn says that the transactions whose commit record starts before it are delivered.
	lsn pglogrepl.LSN
	// skip counts the delivered changes of the transaction that commits at lsn.
	skip uint64
	// round is the last [watched.Round] whose stale tables are listed, or being listed.
	round uint32
	// listing is what remains to be listed before the stream goes on.
	listing *progress
}

// progress is how far a listing has come.
type progress struct {
	Step   uint64
	Tables []listed // those not finished
	Block  int64    // the first block of Tables[0] that has not been read
	// Snapshot is the one that the listing began under, as pg_current_snapshot prints it.
	Snapshot string
	Time     time.Time
}

// listed is a table in a listing. Files is a digest of where its rows lay when
// the listing began: while that holds, rows that nobody changes stay in their blocks.
type listed struct {
	Name  string
	Files uint64
	// Restarted means that the files changed, so the table was begun again and Snapshot says nothing about its rows.
	Restarted bool `json:",omitempty"`
}

const (
	positionFormat = 1
	positionSize   = 1 + 8 + 4 + 8
	streaming      = 1 << 63
)

func (p position) encode() etl.Position {
	b := append(make([]byte, 0, positionSize), positionFormat)
	b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, uint64(p.lsn)), p.round)
	if p.listing == nil {
		return binary.BigEndian.AppendUint64(b, streaming+p.skip)
	}
	text, _ := json.Marshal(p.listing) // cannot fail on these types
	return append(binary.BigEndian.AppendUint64(b, p.listing.Step), text...)
}

func decodePosition(b etl.Position) (position, error) {
	foreign := etl.Permanent(errors.New("the stored position is not one of a PostgreSQL source; reset the task"))
	if len(b) < positionSize || b[0] != positionFormat {
		return position{}, foreign
	}
	p := position{lsn: pglogrepl.LSN(binary.BigEndian.Uint64(b[1:])), round: binary.BigEndian.Uint32(b[9:])}
	if step := binary.BigEndian.Uint64(b[13:]); step >= streaming && len(b) == positionSize {
		p.skip = step - streaming
	} else if p.listing = new(progress); json.Unmarshal(b[positionSize:], p.listing) != nil {
		return position{}, foreign
	}
	return p, nil
}
