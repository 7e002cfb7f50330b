package main

import (
	"context"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/dryrun"
	"github.com/etl/etl/internal/rowtext"
)

// listing reads a source's existing documents and leaves no trace there, such as a replication slot.
type listing struct{ etl.Source }

func (s listing) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	req.Rescan, req.FromNow = true, false
	feed, err := s.Source.Open(ctx, req)
	if err != nil {
		return nil, err
	}
	return &listingFeed{Feed: feed}, nil
}

type listingFeed struct {
	etl.Feed
	ended bool
}

func (f *listingFeed) Next(ctx context.Context) (etl.Batch, error) {
	if f.ended {
		<-ctx.Done()
		return etl.Batch{}, ctx.Err()
	}
	batch, err := f.Feed.Next(ctx)
	f.ended = batch.CaughtUp
	return batch, err
}

func (*listingFeed) Ack(context.Context, etl.Position) error { return nil }

func (f *listingFeed) Lookup(ctx context.Context, ids []string) ([]*etl.Document, error) {
	return lookup(ctx, f.Feed, ids)
}

func (f *listingFeed) Describe() map[string]*etl.Schema {
	if describer, ok := f.Feed.(etl.Describer); ok {
		return describer.Describe()
	}
	return nil
}

func lookup(ctx context.Context, feed etl.Feed, ids []string) ([]*etl.Document, error) {
	if l, ok := feed.(etl.Lookuper); ok {
		return l.Lookup(ctx, ids)
	}
	return nil, etl.Permanent(etl.ErrNoLookup)
}

// printer is the sink of etl test, and its own writer. It refuses what the job's tables would refuse.
type printer struct {
	*options
	console *console
	checked *dryrun.Tables
}

func (p *printer) Open(ctx context.Context, env etl.Env) (_ etl.Writer, err error) {
	if p.checked, err = dryrun.New(ctx, p.tables); err != nil {
		return nil, err
	}
	p.checked.RefuseEvents = len(p.to) > 0
	return p, env.Declare(etl.SinkTraits{Log: true})
}

func (p *printer) Prepare(ctx context.Context, at etl.Checkpoint) error {
	return p.checked.Declare(ctx, at.Tables)
}
func (*printer) Commit(context.Context) error { return nil }
func (*printer) Close() error                 { return nil }

func (p *printer) Write(ctx context.Context, results []etl.Result) (err error) {
	var text strings.Builder
	for i := range results {
		r := &results[i]
		var folders []string
		if !p.toQueues() {
			if folders, err = p.checked.Check(ctx, r); err != nil {
				return err
			}
		}
		for _, line := range r.Log {
			text.WriteString(printable(r.Doc.ID+" output: "+line) + "\n")
		}
		for j, row := range r.Rows {
			folder := rowtext.Keys(row)
			if folders != nil {
				folder = folders[j]
			}
			text.WriteString(printable(r.Doc.ID+" "+rowtext.Line(row, folder)) + "\n")
		}
	}
	return etl.Permanent(p.console.print(text.String()))
}

// printTables ends the output with each table's columns, and how they came to be.
func (p *printer) printTables(widenings []etl.Widening) {
	var lines []string
	for _, table := range p.checked.Tables() {
		lines = append(lines, "", "Table "+table.Table)
		for _, key := range table.Keys {
			lines = append(lines, "  "+key+": partition key")
		}
		for _, column := range table.Columns {
			lines = append(lines, "  "+column.Name+": "+column.Type())
		}
	}
	if len(widenings) > 0 {
		lines = append(lines, "")
	}
	for _, w := range widenings {
		lines = append(lines, w.String())
	}
	for _, line := range lines {
		_ = p.console.print(printable(line) + "\n") // The rows have been printed, whether or not anybody reads on.
	}
}
