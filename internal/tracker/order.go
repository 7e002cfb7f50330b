package tracker

// Streams is what a session can pump to the sink. Each call returns once its stream has caught up.
type Streams struct {
	// Rescan gives one transform the existing documents, and Deferred what it missed while it was disabled.
	Rescan, Deferred func(*Transform) error
	Main             func() error
}

// CatchUp brings every transform to the main feed's position, in an order that
// keeps each document's versions in sequence. It reads the main feed only if readMain
// is set or a rescan needs that, and reports whether it did.
func (tr *Tracker) CatchUp(streams Streams, readMain bool) (didReadMain bool, err error) {
	var waiting []*Transform
	for _, t := range tr.Transforms {
		if t.Disabled || t.Removed {
			continue
		}
		// Whatever was deferred came after the start of a rescan that is under way.
		if t.Rebuild != nil && !t.Rebuild.Main && t.Rebuild.Started {
			if err := streams.Rescan(t); err != nil {
				return false, err
			}
		}
		if t.hasDeferred {
			if err := streams.Deferred(t); err != nil {
				return false, err
			}
			t.hasDeferred = false
		}
		if t.Rebuild != nil && !t.Rebuild.Main {
			waiting = append(waiting, t)
		}
	}
	if !readMain && len(waiting) == 0 {
		return false, nil
	}
	// The nearer the main feed is to the present, the less it repeats of a rescan.
	if err := streams.Main(); err != nil {
		return true, err
	}
	for _, t := range waiting {
		if err := streams.Rescan(t); err != nil {
			return true, err
		}
	}
	return true, nil
}
