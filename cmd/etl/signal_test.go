//go:build unix

package main

import (
	"os"
	"syscall"
	"testing"

	"github.com/etl/etl/internal/testenv"
)

func TestSignalsStopGracefully(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		p := newProject(t, copyN)
		p.add("data/Orders.jsonl", `{"id":"a","N":1}`)
		cmd, out := p.process("", "--follow"), new(output)
		cmd.Stdout, cmd.Stderr = out, out
		testenv.Start(t, cmd)
		p.await("T N=1 _id=a")
		must(t, cmd.Process.Signal(signal))
		must(t, cmd.Wait())
		contains(t, out.String(), []string{"1 document: wrote 1 row"})
	}
}
