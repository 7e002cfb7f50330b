package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/etl/etl"
)

// console keeps messages, the progress line and text from documents from spoiling each other.
type console struct {
	stdout, stderr io.Writer
	mu             sync.Mutex
	shown          int // the width of the progress line
}

func newConsole(stdout, stderr io.Writer) *console { return &console{stdout: stdout, stderr: stderr} }

// printable escapes what a terminal would act on, in a way that leaves JSON valid.
func printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// redact hides the credentials in any URL or connection string that a message quotes.
func redact(text string) string {
	if strings.Contains(text, ":/") {
		text = regexp.MustCompile(`(\w:/+)[^/:\s]*:.*@`).ReplaceAllString(text, "$1***@")
	}
	if lower := strings.ToLower(text); strings.Contains(lower, "password") || strings.Contains(lower, "token") || strings.Contains(lower, "secret") {
		text = regexp.MustCompile(`(?i)((?:password|token|secret)\w*=|_TOKEN:)('[^']*'|[^&\s"]+)`).ReplaceAllString(text, "$1***")
	}
	return text
}

func (c *console) print(text string) error {
	_, err := io.WriteString(c.stdout, text)
	return err
}

// show replaces the progress line, and is given a whole line if it is to stay.
func (c *console) show(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	erase := ""
	if c.shown > 0 {
		erase = "\r" + strings.Repeat(" ", c.shown) + "\r"
	}
	c.shown = len(text)
	if strings.HasSuffix(text, "\n") {
		c.shown = 0
	}
	_, _ = io.WriteString(c.stderr, erase+text) // there is nowhere else to say so
}

func (c *console) warn(format string, args ...any) {
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
	c.show("etl: " + printable(redact(text)) + "\n")
}

func (c *console) deadLetter(letter etl.DeadLetter) { c.show("dead letter: " + letter.String() + "\n") }

// showProgress keeps a line up to date on a terminal, until stop is called.
func (c *console) showProgress(ctx context.Context, tasks []*etl.Task, wanted bool) (stop func()) {
	if f, ok := c.stderr.(*os.File); !ok || !wanted || !term.IsTerminal(int(f.Fd())) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-tick:
				c.show(progress(ctx, tasks))
			case <-ctx.Done():
				c.show("")
				return
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

func progress(ctx context.Context, tasks []*etl.Task) string {
	var (
		status    etl.Status
		read, lag int64
	)
	for _, task := range tasks {
		status, _ = task.Status(ctx) // what is shown does not come from the state
		read, lag = read+status.Stats.Read, lag+status.Lag.Bytes
	}
	text := fmt.Sprintf("%d read, %s committed", read, count(status.Stats.Rows, "row"))
	if lag > 0 {
		text += ", " + size(lag) + " to go"
	}
	if !status.NextRun.IsZero() {
		text += ", next run in " + time.Until(status.NextRun).Round(time.Second).String()
	}
	return text
}

func (c *console) summarize(status etl.Status, to []string, took time.Duration, deadLetters, retried bool) {
	var b strings.Builder
	stats, unit := status.Stats, "row"
	if strings.HasPrefix(to[0], "sqs:") {
		unit = "event"
	}
	for _, table := range slices.Sorted(maps.Keys(stats.Tables)) {
		fmt.Fprintf(&b, "%s: %s\n", printable(table), count(stats.Tables[table], unit))
	}
	for _, w := range status.Widenings {
		if w.New {
			b.WriteString(printable(w.String()) + "\n")
		}
	}
	if n := stats.Counters["replaced records"]; n > 0 {
		b.WriteString(count(n, "record") + " replaced by a later one with the same id\n")
	}
	for _, l := range status.LeftOut {
		b.WriteString(printable(l.Collection) + ": left out\n")
	}
	did := []string{count(stats.Documents, "document")}
	if stats.Deleted > 0 {
		did = append(did, fmt.Sprint(stats.Deleted, " deleted"))
	}
	if stats.Refreshed > 0 && retried {
		did = append(did, fmt.Sprint(stats.Refreshed, " retried or refreshed"))
	} else if stats.Refreshed > 0 {
		did = append(did, fmt.Sprint(stats.Refreshed, " refreshed"))
	}
	wrote := count(stats.Rows, unit)
	if unit == "row" {
		wrote += " in " + count(stats.Counters["files"], "file")
	}
	if stats.Documents+stats.Deleted+stats.Refreshed+stats.Counters["bytes"] == 0 && !deadLetters {
		b.WriteString("Nothing new.\n")
	} else {
		fmt.Fprintf(&b, "%s: wrote %s (%s) to %s in %s.\n", strings.Join(did, ", "), wrote, size(stats.Counters["bytes"]),
			printable(strings.Join(to, " and ")), took.Round(time.Millisecond))
	}
	_ = c.print(b.String()) // the work is done, whether or not anybody reads this
}

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func size(bytes int64) string {
	value, units := float64(bytes)/1000, "kMGT"
	for ; value >= 1000 && len(units) > 1; units = units[1:] {
		value /= 1000
	}
	return fmt.Sprintf("%.1f %cB", value, units[0])
}

// logger prints warnings. A job that ends by itself lists its dead letters and widenings then, and not as they happen.
func (c *console) logger(lasts bool) *slog.Logger {
	return slog.New(&handler{console: c, lasts: lasts})
}

type handler struct {
	console *console
	lasts   bool
}

func (*handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (h *handler) WithAttrs([]slog.Attr) slog.Handler             { return h }
func (h *handler) WithGroup(string) slog.Handler                  { return h }

func (h *handler) Handle(_ context.Context, r slog.Record) error {
	text, values := r.Message, map[string]string{}
	for a := range r.Attrs {
		if d, ok := a.Value.Any().(time.Duration); ok {
			a.Value = slog.DurationValue(d.Round(time.Millisecond))
		}
		values[a.Key] = a.Value.String()
		text += " " + a.String()
	}
	switch {
	case r.Message == "collection left out":
		h.console.warn("%s is left out: %s", values["collection"], values["reason"])
	case r.Message != "dead letter" && r.Message != "column widened":
		h.console.warn("%s", text)
	case !h.lasts:
	case r.Message == "column widened":
		h.console.warn("%s", etl.Widening{Table: values["table"], Column: values["column"], From: values["from"], To: values["to"], ID: values["id"]})
	default:
		line, _ := strconv.Atoi(values["line"]) // 0 if there is none
		h.console.deadLetter(etl.DeadLetter{ID: values["id"], Place: values["place"], Line: line, Cause: values["cause"]})
	}
	return nil
}
