package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const peakVariable = "ETL_TEST_PEAK"

// PeakMemory runs work in a process of its own, and fails the test if that
// process's resident memory ever exceeds limitMiB. It needs Linux. The child runs
// the calling test again from its start, so do all setup inside work.
//
// The race detector multiplies memory, so under it only work's own checks count.
func PeakMemory(t *testing.T, limitMiB int, work func(t *testing.T)) {
	t.Helper()
	if os.Getenv(peakVariable) == t.Name() {
		work(t)
		status, err := os.ReadFile("/proc/self/status")
		if err != nil {
			t.Fatal(err)
		}
		fmt.Printf("%s\n", status)
		return
	}
	var pattern []string
	for name := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(name)+"$")
	}
	child := exec.Command(os.Args[0], "-test.run="+strings.Join(pattern, "/"))
	child.Env = append(os.Environ(), peakVariable+"="+t.Name())
	out := Run(t, child)
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(out)
	if match == nil {
		t.Fatalf("the child did not report its peak:\n%s", out)
	}
	kiB, _ := strconv.Atoi(string(match[1]))
	t.Logf("the peak was %d MiB", kiB>>10)
	if kiB>>10 > limitMiB && !Race {
		t.Errorf("the process's peak was %d MiB, and the limit is %d", kiB>>10, limitMiB)
	}
}
