package parquet

import (
	"errors"

	"github.com/etl/etl/internal/lake"
)

// CollideKeys leaves the index only four keys to tell documents apart.
func (s *Sink) CollideKeys() { s.ignoredKeyBits = 1<<62 - 1 }

// DistrustArrow makes the sink act as if arrow-go had changed.
func (s *Sink) DistrustArrow() { s.checkFastWriter = func() error { return errors.New("injected") } }

// StoreOf returns a destination as the table engine sees it.
func StoreOf(to Destination, owner Owner) lake.Store { return &store{to, owner, func() {}, minPath} }
