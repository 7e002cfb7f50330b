package mongo

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
)

// clusterTime is a place in the oplog: seconds in the upper half, a counter in the lower.
type clusterTime uint64

// timeOf returns 0 for anything but a BSON timestamp.
func timeOf(v bson.RawValue) clusterTime {
	t, i, _ := v.TimestampOK()
	return clusterTime(t)<<32 | clusterTime(i)
}

// tokenTime reads the start of a resume token: "82", then the time in hex.
func tokenTime(token string) (clusterTime, error) {
	if len(token) >= 18 && token[:2] == "82" {
		if t, err := strconv.ParseUint(token[2:18], 16, 64); err == nil {
			return clusterTime(t), nil
		}
	}
	return 0, etl.Permanent(fmt.Errorf("the server's resume token %.40q is not in MongoDB's format", token))
}

func (t clusterTime) timestamp() *bson.Timestamp {
	return &bson.Timestamp{T: uint32(t >> 32), I: uint32(t)}
}

func (t clusterTime) wall() time.Time { return time.Unix(int64(t>>32), 0).UTC() }

// head sorts just before the positions whose Through is t.
func (t clusterTime) head() etl.Position { return fmt.Appendf(nil, "%016x", uint64(t)) }

// position is stored as Through and Serial, in 16 hex digits each so that
// positions sort, followed by the other fields as JSON.
type position struct {
	// Through is the time up to which every write has been given: 0 during the snapshot.
	Through clusterTime `json:"-"`
	// Serial counts positions.
	Serial uint64 `json:"-"`

	Database   string
	ReplicaSet string `json:",omitempty"` // its id, if the user may read that
	// The stream resumes after Token, whose time is Time. Without a token, it resumes after Time.
	Time  clusterTime
	Token string `json:",omitempty"`
	// Before means that Token is of no event, and resumes before the writes at Time.
	Before bool `json:",omitempty"`
	// Listing is to be finished, as of Time, before the stream goes on.
	Listing *listing `json:",omitempty"`
}

// listing is a walk through collections in order of name, and through each in order of _id.
type listing struct {
	// Replaced names the collections that were dropped or renamed. It is empty for a snapshot.
	Replaced   []string `json:",omitempty"`
	Collection string   `json:",omitempty"`
	After      key      `json:",omitempty"` // the last _id given
}

func (p *position) encode() etl.Position {
	rest, _ := json.Marshal(p) // it has only strings and numbers
	return fmt.Appendf(p.Through.head(), "%016x%s", p.Serial, rest)
}

func parsePosition(pos etl.Position) (p position, err error) {
	if len(pos) > 32 && json.Unmarshal(pos[32:], &p) == nil && p.Time != 0 && (p.Listing == nil || p.Listing.After == nil || p.Listing.After.valid()) {
		if _, err := fmt.Sscanf(string(pos[:32]), "%16x%16x", &p.Through, &p.Serial); err == nil {
			return p, nil
		}
	}
	return p, fmt.Errorf("%w: the task's state comes from another kind of source", etl.ErrHistoryLost)
}

// checkOrigin refuses a position from elsewhere, which the server would take for a time in its own history.
func (p *position) checkOrigin(here position) error {
	switch {
	case p.Database != here.Database:
		return fmt.Errorf("%w: the task's state comes from the database %q", etl.ErrHistoryLost, p.Database)
	case p.ReplicaSet != here.ReplicaSet && p.ReplicaSet != "" && here.ReplicaSet != "":
		return fmt.Errorf("%w: the task's state comes from another replica set", etl.ErrHistoryLost)
	}
	return nil
}
