package main

import (
	"os"
	"syscall"
)

func peakMemory(state *os.ProcessState) int64 {
	return int64(state.SysUsage().(*syscall.Rusage).Maxrss) << 10 //nolint:unconvert // it is 32 bits wide on some machines
}

// settle writes out what earlier runs left in the page cache, so that the next one's fsyncs do not pay for it.
func settle() { syscall.Sync() }
