package main

import (
	"context"
	"strings"

	"github.com/etl/etl"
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

func lookup(ctx context.Context, feed etl.Feed, ids []string) ([]*etl.Document, error) {
	if l, ok := feed.(etl.Lookuper); ok {
		return l.Lookup(ctx, ids)
	}
	return nil, etl.Permanent(etl.ErrNoLookup)
}

// printer is the sink of etl test, and its own writer.
type printer struct{ console *console }

func (p printer) Open(_ context.Context, env etl.Env) (etl.Writer, error) {
	return p, env.Declare(etl.SinkTraits{Log: true})
}

func (printer) Prepare(context.Context, etl.Checkpoint) error { return nil }
func (printer) Commit(context.Context) error                  { return nil }
func (printer) Close() error                                  { return nil }

func (p printer) Write(_ context.Context, results []etl.Result) error {
	var text strings.Builder
	for _, r := range results {
		for _, line := range r.Log {
			text.WriteString(printable(r.Doc.ID+" output: "+line) + "\n")
		}
		for _, row := range r.Rows {
			text.WriteString(printable(r.Doc.ID+" "+rowtext.Line(row)) + "\n")
		}
	}
	return etl.Permanent(p.console.print(text.String()))
}
