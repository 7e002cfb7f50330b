package folder

import (
	"cmp"
	"context"
	"time"
)

// QuietTime is how long a file must stay as it is before its writer is taken to have finished.
const QuietTime = 200 * time.Millisecond

// Stamp changes whenever a file's content does. It is stored as JSON.
type Stamp struct {
	Size     int64
	Modified int64
	// Changed and Inode are 0 where the system has none. Unlike Modified, Changed is not set back by tools that copy files.
	Changed int64  `json:",omitempty"`
	Inode   uint64 `json:",omitempty"`
}

// Age returns how long ago the file changed.
func (s Stamp) Age() time.Duration { return time.Since(time.Unix(0, cmp.Or(s.Changed, s.Modified))) }

// Settle waits until the file system's clock has ticked since a stamp's time, so
// that any later change gives another stamp. It does not wait for a time in the future.
func Settle(ctx context.Context, s Stamp) error {
	tick := 16 * time.Millisecond
	if cmp.Or(s.Changed, s.Modified)%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	if age := s.Age(); age > -tick {
		return Sleep(ctx, tick-age)
	}
	return nil
}

// AtRest reports whether a file's writer seems to have finished, and waits a moment to see.
func AtRest(ctx context.Context, f File) bool {
	if Sleep(ctx, min(QuietTime-f.Stamp.Age(), QuietTime)) != nil {
		return false
	}
	now, err := ReadStamp(f.Path)
	return err == nil && now == f.Stamp
}

// Sleep waits in real time, which is what files go by.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
