//go:build !linux

package kv

import "go.etcd.io/bbolt"

// mapping leaves the memory map's pages to the system.
type mapping struct{}

func (*mapping) touch(*bbolt.Tx, int) {}
