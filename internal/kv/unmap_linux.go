package kv

import "syscall"

// unmapPages drops pages of a shared, read-only mapping, which come back from the cache when they are read.
func unmapPages(address uintptr, size int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, address, uintptr(size), syscall.MADV_DONTNEED) // it is only advice
}
