package etltest

import (
	"slices"
	"sync"
	"time"
)

// Clock is an [etl.Clock] that moves only when it is told to. It is safe for concurrent use.
type Clock struct {
	mu     sync.Mutex
	now    time.Time
	timers []timer // soonest first
}

type timer struct {
	due  time.Time
	fire chan time.Time
}

// NewClock returns a clock that stands at now.
func NewClock(now time.Time) *Clock { return &Clock{now: now} }

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// After returns a channel that gets the time once the clock has advanced by d.
func (c *Clock) After(d time.Duration) <-chan time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := timer{c.now.Add(d), make(chan time.Time, 1)}
	at, _ := slices.BinarySearchFunc(c.timers, t.due, func(t timer, due time.Time) int { return t.due.Compare(due) })
	c.timers = slices.Insert(c.timers, at, t)
	c.fire()
	return t.fire
}

// Advance moves the clock by d and fires the timers that are due.
func (c *Clock) Advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	c.fire()
}

func (c *Clock) fire() {
	for len(c.timers) > 0 && !c.timers[0].due.After(c.now) {
		c.timers[0].fire <- c.now
		c.timers = c.timers[1:]
	}
}

// Pending returns when the unfired timers are due, soonest first. A task sets
// its timers on other goroutines, so wait for one to appear before you Advance.
func (c *Clock) Pending() []time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := make([]time.Time, len(c.timers))
	for i, t := range c.timers {
		due[i] = t.due
	}
	return due
}
