// Command etl mirrors a folder or a database, or runs a script over its documents, and
// writes the rows to Parquet tables or to SQS. See docs/command.md, or etl help.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/etl/etl"
)

// The exit statuses.
const (
	exitDone        = 0
	exitFailed      = 1
	exitUsage       = 2
	exitDeadLetters = 3
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(command(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func command(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	c := newConsole(stdout, stderr)
	o, err := parseOptions(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		_, _ = io.WriteString(stdout, usage)
		return exitDone
	case err != nil:
		c.warn("%v", err)
		_, _ = io.WriteString(stderr, synopsis+"\nSee: etl help\n")
		return exitUsage
	}
	switch err := execute(ctx, o, c); {
	case err == nil:
		return exitDone
	case errors.Is(err, etl.ErrDeadLetters), errors.Is(err, errLeftOut):
		return exitDeadLetters
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		c.warn("interrupted before it had caught up")
	case errors.Is(err, etl.ErrHistoryLost):
		c.warn("%v; --reset reads the source again", err)
	case errors.Is(err, etl.ErrTooManyFailures):
		c.warn("%v; mend the script or the data, or let the failures through with --max-failures -1", err)
	default:
		c.warn("%v", err)
	}
	return exitFailed
}
