package parquet

// CollideKeys leaves the index only four keys to tell documents apart.
func (s *Sink) CollideKeys() { s.ignoredKeyBits = 1<<62 - 1 }
