package file_test

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// measure reports the processor time of a run, and the process's peak of resident memory during it.
func measure(b *testing.B, name string, run func()) {
	spent := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	debug.FreeOSMemory()
	must(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // This resets the peak.
	before := spent()
	run()
	b.ReportMetric((spent() - before).Seconds(), name+"-cpu-s")
	status, err := os.ReadFile("/proc/self/status")
	must(b, err)
	kiB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	must(b, err)
	b.ReportMetric(float64(kiB>>10), name+"-MiB")
}

// BenchmarkNightlyExport has the default settings. Run it with -benchtime 1x.
func BenchmarkNightlyExport(b *testing.B) {
	for _, documents := range []int{500_000, 5_000_000} {
		b.Run(fmt.Sprint(documents), func(b *testing.B) {
			for b.Loop() {
				nightly{TB: b, dir: b.TempDir()}.nights(documents, func(name string, run func()) { measure(b, name, run) })
			}
		})
	}
}

// BenchmarkUnchangedFiles is a run with nothing new.
func BenchmarkUnchangedFiles(b *testing.B) {
	f := newFolder(b)
	for i := range 100_000 {
		f.write(fmt.Sprintf("%d/%d.jsonl", i/1000, i), fmt.Sprintf(`{"@metadata":{"@id":"a/%d","@collection":"A"}}`, i))
	}
	f.restart()
	f.skim()
	for b.Loop() {
		measure(b, "run", func() {
			if f.skim() != 0 {
				b.Fatal("documents are repeated")
			}
		})
	}
}

// BenchmarkNightlyFeed is the source's own part of BenchmarkNightlyExport.
func BenchmarkNightlyFeed(b *testing.B) {
	for _, documents := range []int{150_000, 1_500_000} {
		b.Run(fmt.Sprint(documents), func(b *testing.B) {
			for b.Loop() {
				f := newFolder(b)
				f.restart()
				for night, name := range []string{"load", "change"} {
					nightly{TB: b, dir: f.dir}.export(documents, night)
					measure(b, name, func() {
						if f.skim() != documents {
							b.Fatal("documents are missing")
						}
					})
				}
			}
		})
	}
}
