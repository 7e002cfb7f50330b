package etl

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Schedule says when [Task.Run] works.
type Schedule interface {
	// Next returns the first tick after t, or the zero time if there is none.
	Next(t time.Time) time.Time
}

// Every returns a schedule that ticks d after the start of each run.
func Every(d time.Duration) Schedule { return interval(d) }

type interval time.Duration

func (d interval) Next(t time.Time) time.Time { return t.Add(time.Duration(d)) }

func (d interval) Validate() error {
	if d <= 0 {
		return errors.New("the interval must be positive")
	}
	return nil
}

// Cron parses a five-field cron expression such as "*/5 * * * *", or a name such
// as "@daily". Its times are in zone, or in UTC if zone is nil, unless it starts
// with a zone of its own, as in "CRON_TZ=Europe/Oslo 0 6 * * *".
func Cron(expr string, zone *time.Location) (Schedule, error) {
	spec := strings.Join(strings.Fields(expr), " ")
	ownZone := strings.HasPrefix(spec, "TZ=") || strings.HasPrefix(spec, "CRON_TZ=")
	if ownZone && !strings.Contains(spec, " ") { // the parser would panic
		return nil, fmt.Errorf("cron expression %q: it has no fields", expr)
	}
	s, err := cron.ParseStandard(spec)
	if err != nil {
		return nil, fmt.Errorf("cron expression %q: %w", expr, err)
	}
	if s, ok := s.(*cron.SpecSchedule); ok && !ownZone {
		if s.Location = zone; zone == nil {
			s.Location = time.UTC
		}
	}
	// The parser looks five years ahead, and from this date that includes a 29 February.
	if s.Next(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("cron expression %q: that date never comes", expr)
	}
	return s, nil
}
