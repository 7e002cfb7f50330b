//go:build !linux

package kv

func unmapPages(uintptr, int64) {}
