package delta

import (
	"context"
	"time"

	"github.com/etl/etl/internal/table"
)

// A tombstone is the record of a removed file. It keeps another program's VACUUM from deleting
// the file within the retention period. Every checkpoint repeats them all, and a busy table
// gets a hundred each second. So above maxTombstones, two kinds of our own are dropped early:
//
//   - That of a file which was replaced soon after it was written. VACUUM spares
//     every file that is younger than the period, so the tombstone adds next to nothing.
//   - Unless the user has set a period, any that is older than the least which the engine promises.
//
// Those of other programs stay, because their removals may yet have to be undone.
const maxTombstones = 1000

// lifetimes knows for how long removed files were in the table, as far as the replayed versions tell.
type lifetimes struct {
	byTombstone map[fileID]time.Duration
	// marked has the time at which each data file got its present vector, in Unix milliseconds.
	marked map[string]int64
}

// note is called with a version's actions before they are applied to the files.
func (l lifetimes) note(files map[string]*add, actions []action) {
	stays := map[string]bool{}
	for _, a := range addsIn(actions) {
		stays[a.Path] = true
	}
	for _, a := range actions {
		if a.Remove == nil {
			continue
		}
		id := a.Remove.id()
		// Copies are not found under their own paths. They need their tombstones, by which they are deleted.
		live := files[id.path]
		if live == nil {
			continue
		}
		born := live.Modified
		if stays[live.Path] {
			// Only the vector goes.
			born = max(born, l.marked[id.path])
			l.marked[id.path] = a.Remove.Deleted
		} else {
			delete(l.marked, id.path)
		}
		l.byTombstone[id] = time.Duration(a.Remove.Deleted-born) * time.Millisecond
	}
}

// expire forgets old tombstones. It deletes the converted copies among them, which no writer knows of.
func (l *Log) expire(ctx context.Context, now time.Time) error {
	s := l.state
	crowded := len(s.tombstones) > maxTombstones
	copies := map[string]bool{}
	for id, r := range s.tombstones {
		age := now.Sub(time.UnixMilli(r.Deleted))
		lifetime, known := s.lifetimes.byTombstone[id]
		shortLived := known && lifetime < min(l.retention()/10, table.MinRetention)
		dispensable := shortLived || l.Retention == 0 && age > table.MinRetention
		if age > l.retention() || crowded && r.isOurs() && dispensable {
			delete(s.tombstones, id)
			delete(s.lifetimes.byTombstone, id)
			if isCopy(id.path) {
				copies[id.path] = true
			}
		}
	}
	// The same copy may be in the table, or have left it lately, with another vector.
	return l.deleteUnlessListed(ctx, copies)
}
