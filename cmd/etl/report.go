package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/aggregate"
)

// errLeftOut ends a job that did its work, apart from some collections that it has warned of.
var errLeftOut = errors.New("a collection was left out")

// report prints the dead letters and the summary, and returns the job's outcome.
func (j *job) report(ctx context.Context, before etl.Status, took time.Duration, failure error) error {
	fresh, older := 0, 0
	seen := map[string]bool{} // an unreadable line is a dead letter of every task
	causes := map[string]bool{}
	for _, task := range j.tasks {
		for letter, err := range task.DeadLetters(ctx) {
			if err != nil {
				return cmp.Or(failure, err)
			}
			text := letter.String()
			if seen[text] {
				continue
			}
			if len(j.tasks) > 1 {
				seen[text], causes[letter.Cause] = true, true
			}
			if letter.New || j.lasts() && letter.Time.After(time.Now().Add(-took)) {
				fresh++
			} else {
				older++
			}
			if letter.New && !j.lasts() || !letter.New && j.retry {
				j.console.deadLetter(letter)
			}
		}
	}
	status, err := j.main().Status(ctx)
	if err != nil {
		return cmp.Or(failure, err)
	}
	stats := status.Stats
	if !j.test && (failure == nil || stats.Rows > 0) {
		j.console.summarize(status, j.to, took, fresh > 0, j.retry)
	}
	if failure != nil {
		return failure
	}
	if j.test {
		j.printer.printTables(status.Widenings)
	}
	failedGroups, err := j.reportGroups(ctx, causes)
	if err != nil {
		return err
	}
	j.warnOfTables(ctx, stats)
	if before.Transforms[0].OlderRows && !j.reset {
		j.console.warn("earlier rows came from another version of the script or --custom-partition-value; --reset transforms their documents again")
	}
	if older > 0 && !j.retry {
		j.console.warn("%s from earlier runs; --retry-dead-letters lists them and tries again", count(older, "dead letter"))
	}
	if fresh > 0 {
		j.console.warn("%s", count(fresh, "new dead letter"))
	}
	if fresh+failedGroups > 0 {
		return etl.ErrDeadLetters
	}
	if len(status.LeftOut) > 0 {
		return errLeftOut
	}
	return nil
}

// reportGroups prints and counts the groups whose reduce fails, unless that is the cause of a
// dead letter. It is not if the script's task started after the failure, as with --new-only.
func (j *job) reportGroups(ctx context.Context, causes map[string]bool) (failed int, _ error) {
	for _, task := range j.indexes() {
		cfg := task.Config()
		groups, err := cfg.Sink.(*aggregate.Index).Failures(ctx, aggregate.Range{})
		if err != nil && !errors.Is(err, aggregate.ErrNotOpen) {
			return 0, err
		}
		for _, g := range groups {
			if cause := fmt.Sprintf("aggregate %s: %v for the key %s: %s", cfg.Name, aggregate.ErrReduce, g.Key, g.Failure); !causes[cause] {
				j.console.warn("%s", cause)
				failed++
			}
		}
	}
	return failed, nil
}

// warnOfTables points out the tables that were named and not written.
func (j *job) warnOfTables(ctx context.Context, stats etl.Stats) {
	known := slices.Collect(maps.Keys(stats.Tables))
	for _, c := range j.idColumns {
		if sink, ok := j.sink.(tableSink); ok && !containsFold(known, c.name) {
			shapes, err := sink.Tables(ctx)
			if err == nil && !slices.ContainsFunc(shapes, func(s etl.Shape) bool { return strings.EqualFold(s.Table, c.name) }) {
				j.console.warn("--id-column names the table %s, which has not been written", c.name)
			}
		}
	}
}
