package kv

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/etl/etl/internal/testenv"
)

// limited runs work in a process of its own, under a limit that is given as to the shell's ulimit.
func limited(t *testing.T, limit string, work func()) {
	const variable = "ETL_TEST_LIMITED"
	if os.Getenv(variable) != "" {
		work()
		return
	}
	child := exec.Command("sh", "-c", "ulimit "+limit+` && exec "$0" "$1"`, os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestLimitedAddressSpace(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector itself needs more address space")
	}
	limited(t, "-v 4000000", func() {
		b, m := mustOpen(t, t.TempDir()), model{}
		defer b.Close()
		must(t, b.Apply(t.Context(), m.batch(rand.New(rand.NewPCG(1, 1)), 1000, 1000)))
		must(t, m.compare(t, b, "", ""))
	})
}

// A limit on the size of files stands in for a full disk.
func TestFullDiskIsAnErrorThatPasses(t *testing.T) {
	limited(t, "-S -f 8192", func() {
		b, random, m := mustOpen(t, t.TempDir()), rand.New(rand.NewPCG(1, 1)), model{}
		defer b.Close()
		var writes map[string][]byte
		var err error
		for err == nil {
			writes = m.batch(random, 200, 1e9)
			err = b.Apply(t.Context(), writes)
		}
		if errors.Is(err, ErrDamaged) {
			t.Fatalf("a full disk was taken for damage: %v", err)
		}
		var limit syscall.Rlimit
		must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit.Max, Max: limit.Max}))
		must(t, b.Apply(t.Context(), writes))
		must(t, m.compare(t, b, "", ""))
	})
}
