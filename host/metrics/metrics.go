// Package metrics reports tasks through OpenTelemetry.
package metrics

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/etl/etl"
)

// Register has the provider's readers observe the tasks, until the result is
// unregistered. Do that before closing them. Every point has the attribute
// etl.task, and a shard's also etl.shard. Nothing is added to a task's hot path.
func Register(provider metric.MeterProvider, tasks ...*etl.Task) (metric.Registration, error) {
	b := &builder{meter: provider.Meter("github.com/etl/etl")}
	var (
		read        = b.counter("etl.changes", "{change}", "Changes read from the source")
		documents   = b.counter("etl.documents", "{document}", "Documents committed, by operation")
		rows        = b.counter("etl.rows", "{row}", "Rows or events committed, by table")
		bytes       = b.counter("etl.bytes", "By", "Bytes that the sink wrote or sent")
		counters    = b.counter("etl.counters", "1", "The sink's and source's other figures, by name")
		commits     = b.counter("etl.commits", "{commit}", "Commits that had changes")
		commitTime  = b.counter("etl.commit.time", "s", "Time spent in those commits")
		retries     = b.counter("etl.retries", "{retry}", "Attempts that failed and were retried")
		deadLetters = b.counter("etl.dead_letters", "{document}", "Dead letters recorded")
		standing    = b.gauge("etl.dead_letters.standing", "{document}", "Dead letters not yet cleared")
		lagTime     = b.gauge("etl.lag.time", "s", "How far the feed is behind the source")
		lagBytes    = b.gauge("etl.lag.bytes", "By", "How much of the source the feed has yet to read")
		phase       = b.gauge("etl.phase", "1", "1 for the phase that the task is in on this node")
	)
	if b.err != nil {
		return nil, b.err
	}
	return b.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		for _, task := range tasks {
			status, err := statusOf(ctx, task)
			attrs := []attribute.KeyValue{attribute.String("etl.task", status.Name)}
			shard := task.Config().Shard
			if shard.Count > 1 {
				attrs = append(attrs, attribute.Int("etl.shard", shard.Index))
			}
			observe := func(instrument metric.Float64Observable, value float64, more ...attribute.KeyValue) {
				o.ObserveFloat64(instrument, value, metric.WithAttributes(append(more, attrs...)...))
			}
			s := status.Stats
			observe(read, float64(s.Read))
			for operation, n := range map[string]int64{"put": s.Documents, "delete": s.Deleted, "refresh": s.Refreshed} {
				observe(documents, float64(n), attribute.String("etl.operation", operation))
			}
			for table, n := range s.Tables {
				observe(rows, float64(n), attribute.String("etl.table", table))
			}
			observe(bytes, float64(s.Counters["bytes"]))
			delete(s.Counters, "bytes")
			for name, n := range s.Counters {
				observe(counters, float64(n), attribute.String("etl.counter", name))
			}
			observe(commits, float64(s.Commits))
			observe(commitTime, s.CommitTime.Seconds())
			observe(retries, float64(s.Retries))
			observe(deadLetters, float64(s.DeadLetters))
			observe(lagTime, status.Lag.Time.Seconds())
			observe(lagBytes, float64(status.Lag.Bytes))
			observe(phase, 1, attribute.String("etl.phase", string(status.Phase)))
			// An error would cost the host all its other metrics, just when the state is down.
			if err == nil {
				observe(standing, float64(status.DeadLetters))
			}
		}
		return nil
	}, b.all...)
}

// statusOf does not wait long for the task's state. Past the reader's own
// deadline, the host would lose all its other metrics too.
func statusOf(ctx context.Context, task *etl.Task) (etl.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return task.Status(ctx)
}

// builder makes instruments, and keeps them and their errors for one check at the end.
type builder struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (b *builder) counter(name, unit, description string) metric.Float64Observable {
	return b.add(b.meter.Float64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

func (b *builder) gauge(name, unit, description string) metric.Float64Observable {
	return b.add(b.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

func (b *builder) add(instrument metric.Float64Observable, err error) metric.Float64Observable {
	b.all = append(b.all, instrument)
	b.err = errors.Join(b.err, err)
	return instrument
}
