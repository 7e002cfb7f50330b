// Package leakcheck fails a package's tests if they leave goroutines running.
package leakcheck

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

// Main runs the tests, waits for their goroutines to end, and exits. Call it from TestMain.
func Main(m *testing.M) {
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	deadline := time.Now().Add(10 * time.Second)
	for leaked := others(); len(leaked) > 0; leaked = others() {
		if time.Now().After(deadline) {
			fmt.Fprintf(os.Stderr, "FAIL: the tests left goroutines running:\n\n%s\n", strings.Join(leaked, "\n\n"))
			os.Exit(1)
		}
		time.Sleep(10 * time.Millisecond)
	}
	os.Exit(0)
}

// others returns the stacks of all goroutines but the caller's and those that wait for signals.
func others() (stacks []string) {
	dump := make([]byte, 1<<20)
	dump = dump[:runtime.Stack(dump, true)]
	for _, stack := range strings.Split(string(dump), "\n\n")[1:] {
		if !strings.Contains(stack, "os/signal.") && !strings.Contains(stack, "runtime.ensureSigM") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}
