package mongo

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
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

// logPoint is a point in the change stream, as positions store it.
type logPoint struct {
	// The stream resumes after Token, whose time is Time. Without a token, it resumes after Time.
	Time  clusterTime
	Token string `json:",omitempty"`
	// Before means that Token is of no event, and resumes before the writes at Time.
	Before bool `json:",omitempty"`

	lineage
}

// advance moves the point past an event, or to the end of an answer.
func (p *logPoint) advance(e *event) {
	if e.token != p.Token {
		p.Token, p.Time, p.Before = e.token, e.time, e.operation == ""
	}
	p.noteEvent(e)
}

// cursor is a point in a scan, as positions store it.
type cursor struct {
	// Collection is an exact name. It is empty before the first page of one of the scan's names.
	Collection string `json:",omitempty"`
	// After is the last _id that was given.
	After key `json:",omitempty"`
}

type position = cdc.Position[logPoint, cursor]

// firstFormat is the JSON of a position in the first release, which had the same 32 hex digits before it.
type firstFormat struct {
	logPoint
	// Listing is a scan through the collections in order of their exact names.
	Listing *struct {
		// Replaced names dropped or renamed collections, which have all had their OpMark. It is empty for a snapshot.
		Replaced []string
		cursor
	}
}

// upgrade reads a position of the first release.
func (d *driver) upgrade(ctx context.Context, encoded etl.Position) (p position, err error) {
	var old firstFormat
	if len(encoded) <= 32 || json.Unmarshal(encoded[32:], &old) != nil || old.Time == 0 {
		return p, cdc.ErrForeignPosition
	}
	if _, err := fmt.Sscanf(string(encoded[:32]), "%16x%16x", &p.Through, &p.Serial); err != nil {
		return p, cdc.ErrForeignPosition
	}
	p.Log = old.logPoint
	listing := old.Listing
	if listing == nil {
		return p, nil
	}

	p.Scan = &cdc.Scan[cursor]{Cursor: &listing.cursor, Through: p.Through}
	rest := listing.Replaced
	if rest == nil {
		catalog, err := readCatalog(ctx, d.db)
		if err != nil {
			return p, err
		}
		finished := func(c collection) bool { return c.name < listing.Collection }
		rest = slices.DeleteFunc(catalog.scannable(d.scope.read, d.req.Exclude), finished).names()
		p.Scan.Through = cdc.Offset(old.Time)
	} else {
		p.Scan.Replace, p.Scan.Marked = true, true
	}
	// The cursor's collection goes on where it was, and the others are read whole.
	if listing.Collection != "" {
		rest = slices.DeleteFunc(rest, func(name string) bool { return strings.EqualFold(name, listing.Collection) })
		rest = slices.Insert(rest, 0, listing.Collection)
	}
	p.Scan.Collections = rest
	return p, nil
}
