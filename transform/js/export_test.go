package js

// Slowest returns the script as it runs on a goja whose internals have changed.
func (s *Script) Slowest() *Script { return &Script{s.compiled.Slowest()} }
