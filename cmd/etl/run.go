package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform/js"
)

// job is the tasks of one command: one for each aggregate, and last the script's.
type job struct {
	*options
	console *console
	tasks   []*etl.Task
}

func (j *job) main() *etl.Task      { return j.tasks[len(j.tasks)-1] }
func (j *job) indexes() []*etl.Task { return j.tasks[:len(j.tasks)-1] }

// lasts reports whether the job goes on until it is interrupted.
func (j *job) lasts() bool { return !j.test && (j.follow || j.schedule != nil) }

func execute(ctx context.Context, o *options, c *console) (err error) {
	j := &job{options: o, console: c}
	defer func() {
		for _, task := range slices.Backward(j.tasks) {
			if closeErr := task.Close(); closeErr != nil {
				err = closeErr
			}
		}
	}()
	if err := j.build(); err != nil {
		return err
	}
	if folder, ok := o.from.(*file.Source); ok {
		if err := folder.Ping(ctx); err != nil {
			return err
		}
	}
	before, err := j.prepare(ctx)
	if err != nil {
		return err
	}
	began, stopProgress := time.Now(), c.showProgress(ctx, j.tasks, !o.test)
	err = j.run(ctx)
	stopProgress()
	return j.report(context.WithoutCancel(ctx), before, time.Since(began), err)
}

func readScript(path string) (string, error) {
	code, err := os.ReadFile(path)
	if err == nil {
		code, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), code)
	}
	return string(code), err
}

func (j *job) build() error {
	code, err := readScript(j.script)
	if err != nil {
		return err
	}
	script, err := js.Compile(filepath.Base(j.script), code)
	if err != nil {
		return err
	}
	cfg := etl.Config{
		Source: j.from, Transforms: []etl.Transform{{Collections: j.collections, Transformer: script}},
		Sink: j.sink, StateDir: j.state, FromNow: j.newOnly, Schedule: j.schedule,
	}
	if j.test {
		cfg.Source, cfg.Sink, cfg.FromNow, cfg.Schedule = listing{j.from}, printer{j.console}, false, nil
	}
	if len(j.aggregates) > 0 {
		if cfg.Source, err = j.buildAggregates(cfg.Source, code); err != nil {
			return err
		}
	}
	return j.add(cfg)
}

// buildAggregates adds their tasks, and returns a source that has their results as well as the documents.
func (j *job) buildAggregates(documents etl.Source, script string) (etl.Source, error) {
	all, rest := &union{}, slices.Clone(j.collections)
	var mapped []string
	for _, a := range j.aggregates {
		code, err := readScript(a.value)
		if err != nil {
			return nil, err
		}
		index, err := aggregate.Compile(a.name, code)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.value, err)
		}
		err = j.add(etl.Config{
			Name: a.name, Source: documents, Transforms: index.Transforms(), Sink: index,
			StateDir: filepath.Join(j.state, "aggregates", strings.ToLower(a.name)),
		})
		if err != nil {
			return nil, err
		}
		all.members = append(all.members, member{name: a.name, source: index.Results(), collections: []string{a.name}})
		rest = slices.DeleteFunc(rest, func(c string) bool { return strings.EqualFold(c, a.name) })
		for _, t := range index.Transforms() {
			mapped = append(mapped, t.Collections...)
		}
	}
	// A second feed from a database is not free, so there is one only if the script can have use for it.
	if loads, _ := regexp.MatchString(`\bload(Path)?\b`, script); loads || len(rest) > 0 || j.collections == nil {
		if len(rest) == 0 && j.collections != nil {
			rest = mapped
		}
		all.members = append(all.members, member{source: documents, collections: rest})
	}
	if j.lasts() && !j.follow {
		all.before = j.updateIndexes
	}
	return all, nil
}

func (j *job) add(cfg etl.Config) error {
	cfg.CustomPartitionValue, cfg.Logger = j.partitionValue, j.console.logger(j.lasts())
	cfg.MaxFailures = j.maxFailures
	if j.test {
		cfg.StateDir, cfg.State, cfg.MaxFailures, cfg.Retry.Attempts = "", new(kv.Buffer), -1, 1
	}
	task, err := etl.NewTask(cfg)
	if err == nil {
		j.tasks = append(j.tasks, task)
	}
	return err
}

// prepare takes the state, which refuses a second process, and makes the changes to it that were asked for.
func (j *job) prepare(ctx context.Context) (etl.Status, error) {
	status, err := j.main().Status(ctx)
	for _, task := range j.tasks {
		if err == nil && !j.reset {
			err = j.checkDropped(ctx, task)
		}
	}
	for _, task := range j.tasks {
		if err == nil && j.reset {
			err = task.Reset(ctx, "")
		}
		if err == nil && j.retry {
			err = task.RetryDeadLetters(ctx)
		}
	}
	return status, err
}

// checkDropped keeps a misspelt collection from ending the rows of the one that was meant.
func (j *job) checkDropped(ctx context.Context, task *etl.Task) error {
	status, err := task.Status(ctx)
	if err != nil || status.LastCommit.IsZero() {
		return err
	}
	t, names := status.Transforms[0], "--collection"
	if len(t.Dropped) == 0 {
		return nil
	}
	if task != j.main() {
		names = "the aggregate " + task.Config().Name
	}
	return fmt.Errorf("earlier runs read %q, and %s now names %q. If that is meant, --reset removes what came from the rest", t.Dropped, names, t.Collections)
}

func (j *job) run(ctx context.Context) error {
	err := j.updateIndexes(ctx)
	switch {
	case !j.lasts() && err == nil:
		return runOnce(ctx, j.main())
	case !j.lasts() || err != nil && ctx.Err() == nil:
		return err
	case !j.follow:
		return j.main().Run(ctx)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range j.tasks {
		group.Go(func() error { return task.Run(ctx) })
	}
	return group.Wait()
}

func (j *job) updateIndexes(ctx context.Context) error {
	for _, task := range j.indexes() {
		if err := runOnce(ctx, task); err != nil {
			return fmt.Errorf("aggregate %s: %w", task.Config().Name, err)
		}
	}
	return nil
}

// runOnce leaves dead letters to the report.
func runOnce(ctx context.Context, task *etl.Task) error {
	_, err := task.RunOnce(ctx)
	if errors.Is(err, etl.ErrDeadLetters) && !errors.Is(err, etl.ErrTooManyFailures) {
		return nil
	}
	return err
}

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
	stats := j.main().Stats()
	if !j.test && (failure == nil || stats.Rows > 0) {
		j.console.summarize(stats, j.to, took, fresh > 0, j.retry)
	}
	if failure != nil {
		return failure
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
		if sink, ok := j.sink.(*parquet.Sink); ok && !containsFold(known, c.name) {
			shapes, err := sink.Tables(ctx)
			if err == nil && !slices.ContainsFunc(shapes, func(s etl.Shape) bool { return strings.EqualFold(s.Table, c.name) }) {
				j.console.warn("--id-column names the table %s, which the script has not written", c.name)
			}
		}
	}
}
