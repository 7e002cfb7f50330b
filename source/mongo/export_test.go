package mongo

import "time"

// SetTimeout changes how long the server may leave a request unanswered.
func (s *Source) SetTimeout(d time.Duration) { s.timeout = d }
