package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	recode "golang.org/x/text/transform"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform"
	"github.com/etl/etl/transform/js"
)

// job is the tasks of one command: one for each aggregate, and last the script's.
type job struct {
	*options
	console *console
	tasks   []*etl.Task
	printer *printer // the sink of etl test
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
		code, _, err = recode.Bytes(unicode.BOMOverride(recode.Nop), code)
	}
	return string(code), err
}

// transformer returns the script and its code, or else a mirror.
func (j *job) transformer() (_ etl.Transformer, code string, err error) {
	if j.script == "" {
		return transform.Copy{}, "", nil
	}
	if code, err = readScript(j.script); err != nil {
		return nil, "", err
	}
	script, err := js.Compile(filepath.Base(j.script), code)
	return script, code, err
}

func (j *job) build() error {
	transformer, code, err := j.transformer()
	if err != nil {
		return err
	}
	cfg := etl.Config{
		Source: j.from, Transforms: []etl.Transform{{Collections: j.collections, Transformer: transformer}},
		Sink: j.sink, StateDir: j.state, FromNow: j.newOnly, Schedule: j.schedule,
	}
	if j.test {
		j.printer = &printer{options: j.options, console: j.console}
		cfg.Source, cfg.Sink, cfg.FromNow, cfg.Schedule = listing{j.from}, j.printer, false, nil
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
	cfg.MaxFailures, cfg.Exclude = j.maxFailures, j.exclude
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
	if err == nil && j.script == "" && status.Transforms[0].OlderRows && !j.reset {
		return status, errors.New("earlier runs had a --script, or another --custom-partition-value. If a mirror is to replace their rows, add --reset")
	}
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
