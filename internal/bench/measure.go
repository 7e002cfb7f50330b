package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// sample is one run of a whole process.
type sample struct {
	wall, cpu time.Duration
	peak      int64 // resident bytes
}

func execute(dir, stdin string, args ...string) (sample, string, error) {
	cmd := exec.Command(args[0], args[1:]...)
	var out bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, strings.NewReader(stdin), &out, &out
	start := time.Now()
	if err := cmd.Run(); err != nil {
		return sample{}, "", fmt.Errorf("%s: %w\n%s", cmd, err, &out)
	}
	state := cmd.ProcessState
	return sample{time.Since(start), state.UserTime() + state.SystemTime(), peakMemory(state)}, out.String(), nil
}

// summarise gives the median times and the highest peak.
func summarise(samples []sample) (s sample) {
	var walls, cpus []time.Duration
	for _, one := range samples {
		walls, cpus, s.peak = append(walls, one.wall), append(cpus, one.cpu), max(s.peak, one.peak)
	}
	slices.Sort(walls)
	slices.Sort(cpus)
	s.wall, s.cpu = walls[len(walls)/2], cpus[len(cpus)/2]
	return s
}

// sameRows checks that two folders hold the same multiset of rows, in the columns that want has.
func sameRows(want, got string) error {
	read := func(dir string) string {
		return "read_parquet('" + strings.ReplaceAll(filepath.Join(dir, "*", "**", "*.parquet"), "'", "''") + "', hive_partitioning = true)"
	}
	_, out, err := execute("", fmt.Sprintf(`
		CREATE VIEW want AS FROM %s;
		SET VARIABLE names = (SELECT list(column_name) FROM (DESCRIBE want) WHERE column_name <> '_lastModifiedTime');
		CREATE VIEW a AS SELECT COLUMNS(getvariable('names')) FROM want;
		CREATE VIEW b AS SELECT COLUMNS(getvariable('names')) FROM %s;
		SELECT (SELECT count(*) > 0 FROM a), (SELECT count(*) FROM (FROM a EXCEPT ALL FROM b)), (SELECT count(*) FROM (FROM b EXCEPT ALL FROM a));`,
		read(want), read(got)), "duckdb", "-bail", "-csv", "-noheader")
	if out = strings.TrimSpace(out); err == nil && out != "true,0,0" {
		err = fmt.Errorf("%s differs from %s (any rows, missing, extra): %s", got, want, out)
	}
	return err
}

func emptyDir(dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o755)
}
