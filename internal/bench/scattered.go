package main

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

//go:embed scan.py
var scanProgram string

// edited is the number of orders in each commit of scattered.
const edited = 1000

// totals is what the command follow prints.
type totals struct {
	Commits, Files, Bytes int64
	CommitTime            time.Duration
}

// follower is the command follow, running.
type follower struct {
	*exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

func (b *bench) follow(format, data, work string) (*follower, error) {
	f := &follower{Cmd: exec.Command(filepath.Join(b.dir, "follow"), format, data, filepath.Join(work, "out"), filepath.Join(work, "state"))}
	f.Stderr = os.Stderr
	var err error
	if f.in, err = f.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := f.StdoutPipe()
	if err != nil {
		return nil, err
	}
	f.out = json.NewDecoder(bufio.NewReader(out))
	return f, f.Start()
}

// await returns when the process has committed that many orders after its first load.
func (f *follower) await(orders int) (t totals, _ error) {
	if _, err := fmt.Fprintln(f.in, orders); err != nil {
		return t, err
	}
	return t, f.out.Decode(&t)
}

func (f *follower) stop() error { return errors.Join(f.in.Close(), f.Wait()) }

// live is the figures of one table. Those of commits are averages.
type live struct {
	load, loadCPU time.Duration
	table, state  int64
	// visible is the time from the edits to their commit's end, of which commit is the commit itself.
	visible, slowest, commit, cpu time.Duration
	files, bytes, peak            int64
	// scan and freshScan are the seconds that Polars takes for the table after the commits, and after a first load.
	scan, freshScan float64
}

// scattered loads the lines job, and then follows commits of orders that are chosen at random.
func (b *bench) scattered() error {
	if _, _, err := execute("", "", "go", "build", "-o", b.dir+string(filepath.Separator), module+"internal/bench/follow"); err != nil {
		return err
	}
	for format := range strings.SplitSeq(b.formats, ",") {
		full, err := b.liveTable(format, b.orders, b.commits)
		if err != nil {
			return fmt.Errorf("%s: %w", format, err)
		}
		tenth, err := b.liveTable(format, b.orders/10, max(b.commits/5, 1))
		if err != nil {
			return fmt.Errorf("%s, a tenth: %w", format, err)
		}
		ms := time.Duration.Milliseconds
		fmt.Printf("%s: %d orders, %d commits of %d\n", format, b.orders, b.commits, edited)
		fmt.Printf("  first load        %d ms, %d ms of CPU; table %.1f MB, state %.1f MB\n", ms(full.load), ms(full.loadCPU), float64(full.table)/1e6, float64(full.state)/1e6)
		fmt.Printf("  written a commit  %.2f MB in %d files\n", float64(full.bytes)/1e6, full.files)
		fmt.Printf("  edit to visible   1/%.0f of the first load; the slowest took %d ms\n", float64(full.load)/float64(full.visible), ms(full.slowest))
		for _, row := range []struct {
			name        string
			full, tenth time.Duration
		}{{"edit to visible", full.visible, tenth.visible}, {"the commit alone", full.commit, tenth.commit}, {"CPU a commit", full.cpu, tenth.cpu}} {
			fmt.Printf("  %-17s %d ms, %.2f times the %d ms of a tenth of the table\n", row.name, ms(row.full), float64(row.full)/float64(row.tenth), ms(row.tenth))
		}
		fmt.Printf("  peak memory       %d MiB\n", full.peak>>20)
		fmt.Printf("  scan by Polars    %.2f s, %.2f times the %.2f s of a fresh table\n", full.scan, full.scan/full.freshScan, full.freshScan)
	}
	return nil
}

func (b *bench) liveTable(format string, orders, commits int) (l live, _ error) {
	work := filepath.Join(b.dir, fmt.Sprint(format, "-", orders))
	data, fresh, followed := filepath.Join(work, "data"), filepath.Join(work, "fresh"), filepath.Join(work, "followed")
	if err := emptyDir(work); err != nil {
		return l, err
	}
	g := newGenerator(data)
	g.shop(orders)
	if g.err != nil {
		return l, g.err
	}

	// One process only loads, which gives the fresh table and the cost of that part of the other.
	settle()
	start := time.Now()
	loader, err := b.follow(format, data, fresh)
	if err != nil {
		return l, err
	}
	_, err = loader.await(0)
	l.load = time.Since(start)
	if err := errors.Join(err, loader.stop()); err != nil {
		return l, err
	}
	l.loadCPU = loader.ProcessState.UserTime() + loader.ProcessState.SystemTime()
	if l.table, err = folderSize(filepath.Join(fresh, "out")); err != nil {
		return l, err
	}
	if l.state, err = folderSize(filepath.Join(fresh, "state")); err != nil {
		return l, err
	}

	f, err := b.follow(format, data, followed)
	if err != nil {
		return l, err
	}
	if err := errors.Join(l.edit(f, g, orders, commits), f.stop()); err != nil {
		return l, err
	}
	l.cpu = (f.ProcessState.UserTime() + f.ProcessState.SystemTime() - l.loadCPU) / time.Duration(commits)
	l.peak = peakMemory(f.ProcessState)

	_, out, err := execute("", scanProgram, b.python, "-", format, filepath.Join(followed, "out", "Sales"), filepath.Join(fresh, "out", "Sales"))
	if err != nil {
		return l, err
	}
	var rows, freshRows int
	if _, err := fmt.Sscan(out, &rows, &l.scan, &freshRows, &l.freshScan); err != nil {
		return l, fmt.Errorf("%w: %s", err, out)
	}
	for _, lines := range g.lines {
		rows -= lines
	}
	if rows != 0 {
		return l, fmt.Errorf("the table's row count is off by %d", rows)
	}
	return l, os.RemoveAll(data)
}

// edit waits for the first load, and then makes the commits one after another.
func (l *live) edit(f *follower, g *generator, orders, commits int) error {
	loaded, err := f.await(0)
	if err != nil {
		return err
	}
	var last totals
	var times []time.Duration
	for i := range commits {
		g.write("Orders", edited, func(int) int { return g.between(1, orders) }, g.order)
		start := time.Now()
		last, err = f.await((i + 1) * edited)
		if err := errors.Join(g.err, err); err != nil {
			return err
		}
		times = append(times, time.Since(start))
		l.visible += times[i] / time.Duration(commits)
	}
	// Edits that were split between two commits count as one.
	n := int64(commits)
	l.slowest, l.commit = slices.Max(times), (last.CommitTime-loaded.CommitTime)/time.Duration(n)
	l.files, l.bytes = (last.Files-loaded.Files)/n, (last.Bytes-loaded.Bytes)/n
	return nil
}

func folderSize(dir string) (size int64, _ error) {
	err := filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}
