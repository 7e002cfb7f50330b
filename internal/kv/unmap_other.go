//go:build !linux

package kv

func mappedNow() int64 { return 0 }

func unmapPages(uintptr, int64) {}
