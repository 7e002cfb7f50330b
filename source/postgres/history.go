package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/etl/etl"
)

// history names one line of WAL. An LSN alone does not: when a standby is
// promoted, it starts a new timeline at the point that it had reached, and gives
// the LSNs from there on to other writes than the old primary did.
type history struct {
	// System is the cluster's identifier, which its standbys share.
	System   string
	Timeline int32
}

// identify asks a replication connection for the server's history.
func identify(ctx context.Context, conn *pgconn.PgConn) (history, error) {
	result, err := pglogrepl.IdentifySystem(ctx, conn)
	return history{System: result.SystemID, Timeline: result.Timeline}, err
}

// checkHistory fails unless the server, whose history is now, has the same WAL up
// to a position as the server that gave it. It reports whether there was a promotion since.
func (db *database) checkHistory(ctx context.Context, at logPosition, now history) (promoted bool, err error) {
	lost := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s; reset the task", etl.ErrHistoryLost, fmt.Sprintf(format, args...))
	}
	switch {
	case at.History == now, at.History == history{}:
		return false, nil
	case at.History.System != now.System:
		return false, lost("the task has followed the cluster %s, and this is %s", at.History.System, now.System)
	case at.History.Timeline > now.Timeline:
		return false, lost("the task has followed timeline %d, and this server is on the earlier timeline %d", at.History.Timeline, now.Timeline)
	}
	conn, err := db.dialReplication(ctx, new(socket))
	if err != nil {
		return false, err
	}
	defer hangUp(conn)
	file, err := pglogrepl.TimelineHistory(ctx, conn, now.Timeline)
	if err != nil {
		return false, err
	}
	end, found := timelineEnd(string(file.Content), at.History.Timeline)
	switch {
	case !found:
		return false, lost("the server's timeline %d does not descend from the task's timeline %d", now.Timeline, at.History.Timeline)
	case at.LSN > end, at.LSN == end && at.Skip > 0:
		return false, lost("the server was promoted at %s and the task had read to %s, so it has delivered changes that this server never had "+
			"(synchronized_standby_slots prevents that)", end, at.LSN)
	}
	return true, nil
}

// timelineEnd finds where an ancestor ended in a timeline's history file. That
// has a line for each ancestor: its number, the LSN at which it ended, and a reason.
func timelineEnd(file string, ancestor int32) (end pglogrepl.LSN, found bool) {
	for line := range strings.Lines(file) {
		fields := strings.Fields(line)
		if len(fields) >= 2 && fields[0] == strconv.Itoa(int(ancestor)) {
			end, err := pglogrepl.ParseLSN(fields[1])
			return end, err == nil
		}
	}
	return 0, false
}
