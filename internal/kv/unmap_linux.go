package kv

import (
	"fmt"
	"os"
	"syscall"
)

// mappedNow returns the bytes of files that the process has in its memory, or 0 if that cannot be told.
func mappedNow() int64 {
	var size, resident, shared int64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return shared * int64(os.Getpagesize())
}

// unmapPages drops pages of a shared, read-only mapping, which come back from the cache when they are read.
func unmapPages(address uintptr, size int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, address, uintptr(size), syscall.MADV_DONTNEED) // it is only advice
}
