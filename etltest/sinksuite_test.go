package etltest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
)

func values(results etltest.Results) (all []string) {
	for _, row := range results.Rows("Items") {
		all = append(all, row.Get("value").Text())
	}
	return all
}

func TestRecordingSinkConforms(t *testing.T) {
	for _, delivery := range []etltest.Delivery{etltest.ExactlyOnce, etltest.Mirror} {
		t.Run(fmt.Sprint("delivery ", delivery), func(t *testing.T) {
			etltest.TestSink(t, func(*testing.T) etltest.SinkHarness {
				sink := &etltest.Sink{Mirror: delivery == etltest.Mirror}
				return etltest.SinkHarness{Delivery: delivery, New: func() etl.Sink { return sink }, Read: func() []string {
					if sink.Mirror {
						return values(sink.Results().Current())
					}
					return values(sink.Results())
				}}
			})
		})
	}
}

// listSink appends to a list exactly once, unless it has a fault.
type listSink struct {
	fault           string
	visible, staged []string
	pending         []etl.Row
	state           etl.Store
}

func (s *listSink) Open(ctx context.Context, env etl.Env) (etl.Writer, error) {
	s.state, s.pending = env.State, nil
	intent, err := env.State.Get(ctx, "intent")
	if err == nil && (intent != nil && s.fault != "no recovery" || s.fault == "recovers without intent") {
		err = s.Commit(ctx)
	}
	s.staged = nil
	return s, err
}

func (s *listSink) Write(_ context.Context, results []etl.Result) error {
	for _, r := range results {
		for _, row := range r.Rows {
			if s.fault != "keeps the task's slices" {
				row.Values = slices.Clone(row.Values)
			}
			s.pending = append(s.pending, row)
		}
	}
	return nil
}

func (s *listSink) Prepare(ctx context.Context, _ etl.Checkpoint) error {
	s.staged = nil
	for _, row := range s.pending {
		s.staged = append(s.staged, row.Get("value").Text())
	}
	if s.pending = nil; s.fault == "sends in Prepare" {
		s.visible, s.staged = append(s.visible, s.staged...), nil
	}
	return s.state.Apply(ctx, map[string][]byte{"intent": []byte("+" + strings.Join(s.staged, " "))})
}

func (s *listSink) Commit(ctx context.Context) error {
	if intent, _ := s.state.Get(ctx, "intent"); s.fault == "commit is not idempotent" {
		s.staged = strings.Fields(strings.TrimPrefix(string(intent), "+"))
	}
	s.visible, s.staged = append(s.visible, s.staged...), nil
	return s.state.Apply(ctx, map[string][]byte{"intent": nil})
}

func (s *listSink) Close() error {
	if s.fault == "Close drops prepared work" {
		s.staged = nil
	}
	return nil
}

func (s *listSink) harness(delivery etltest.Delivery) etltest.SinkHarness {
	return etltest.SinkHarness{Delivery: delivery, New: func() etl.Sink { return s }, Read: func() []string { return s.visible }}
}

func TestSinkSuitePassesSoundSinks(t *testing.T) {
	t.Run("exactly once", func(t *testing.T) {
		etltest.TestSink(t, func(*testing.T) etltest.SinkHarness { return new(listSink).harness(etltest.ExactlyOnce) })
	})
	t.Run("at least once", func(t *testing.T) {
		etltest.TestSink(t, func(*testing.T) etltest.SinkHarness {
			return (&listSink{fault: "sends in Prepare"}).harness(etltest.AtLeastOnce)
		})
	})
}

func TestSinkSuiteCatchesFaults(t *testing.T) {
	const missing, doubled, unwanted = `missing: ["v`, `doubled: ["v`, `unwanted: ["v`
	for _, c := range []struct {
		fault, rule, want string
		delivery          etltest.Delivery
	}{
		{"no recovery", "CrashBeforeCommit", missing, etltest.ExactlyOnce},
		{"no recovery", "RetryBeforeCommit", missing, etltest.AtLeastOnce},
		{"recovers without intent", "CrashAfterPrepare", doubled, etltest.ExactlyOnce},
		{"recovers without intent", "RetryBeforeStateWrite", doubled, etltest.ExactlyOnce},
		{"sends in Prepare", "CrashBeforeStateWrite", unwanted, etltest.ExactlyOnce},
		{"Close drops prepared work", "CrashAfterStateWrite", missing, etltest.ExactlyOnce},
		{"Close drops prepared work", "RetryAfterStateWrite", missing, etltest.ExactlyOnce},
		{"commit is not idempotent", "CrashAfterCommit", doubled, etltest.ExactlyOnce},
		{"commit is not idempotent", "RetryBeforeLastStateWrite", doubled, etltest.ExactlyOnce},
		{"keeps the task's slices", "Resume", missing, etltest.ExactlyOnce},
		{"appends instead of replacing", "Resume", unwanted, etltest.Mirror},
	} {
		t.Run(c.fault+" in "+c.rule, func(t *testing.T) {
			if got := etltest.SinkComplaint(t, c.rule, (&listSink{fault: c.fault}).harness(c.delivery)); !strings.Contains(got, c.want) {
				t.Errorf("the complaint is %q, want one with %q", got, c.want)
			}
		})
	}
}
