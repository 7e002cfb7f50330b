package etl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

// describedSource gives its feeds the types of some collections, as a source of the user's own would.
type describedSource struct {
	etl.Source
	schemas map[string]*etl.Schema
}

type describedFeed struct {
	etl.Feed
	etl.Lookuper
	schemas map[string]*etl.Schema
}

func (s describedSource) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	feed, err := s.Source.Open(ctx, req)
	if err != nil {
		return nil, err
	}
	return describedFeed{feed, feed.(etl.Lookuper), s.schemas}, nil
}

func (f describedFeed) Describe() map[string]*etl.Schema { return f.schemas }

func orderSchema() *etl.Schema {
	line := etl.Column{Kind: etl.KindStruct, Fields: []etl.Column{{Name: "due", Kind: etl.KindDate}}}
	return etl.NewSchema(
		etl.Column{Name: "net", Kind: etl.KindDecimal, Precision: 10, Scale: 2},
		etl.Column{Name: "lines", Kind: etl.KindList, Fields: []etl.Column{line}},
		etl.Column{Name: "note", Kind: etl.KindString},
		etl.Column{Name: "loose"},
	)
}

func TestTypesReachEveryCopiedValue(t *testing.T) {
	r, failing := newRig(t), true
	r.cfg.Source = describedSource{r.src, map[string]*etl.Schema{"orders": orderSchema()}}
	r.cfg.Transforms[0].Transformer = transform.Func(func(ctx context.Context, doc *etl.Document, out *etl.Output) error {
		loaded, err := out.Load(ctx, doc.ID)
		if failing || err != nil {
			return errors.New("not yet")
		}
		nodes := []etl.Node{doc.Get("net"), loaded.Get("net"), doc.Get("lines"), doc.Get("note"), doc.Get("loose"), doc.Get("other"), doc.Get("absent")}
		for line := range doc.Get("lines").Items() {
			nodes = append(nodes, line.Get("due"))
		}
		var seen []string
		for _, n := range nodes {
			v, name := n.Value(), "none"
			if v.SourceType() != nil {
				name = v.SourceType().Type()
			}
			seen = append(seen, fmt.Sprint(v.Kind(), " ", name))
		}
		out.Write("T", nil, etl.F("Name", etl.String(strings.Join(seen, "; ")+"; "+doc.Get("net").Value().Written())))
		return nil
	})
	r.src.Put("orders", "orders/1", `{"net": 0.10, "lines": [{"due": "2024-01-02"}], "note": null, "loose": 1, "other": 1}`)
	if _, err := r.task().RunOnce(t.Context()); !errors.Is(err, etl.ErrDeadLetters) {
		t.Fatal(err)
	}
	// The retry takes the document, and its types, from the state.
	failing = false
	check(t, r.task().RetryDeadLetters(t.Context()))
	r.sink.take()
	r.once("a orders/1")
	r.await(map[string]string{"a orders/1": row("float64 decimal(10, 2); float64 decimal(10, 2); json list<struct<due: date>>; " +
		"null string; int64 none; int64 none; null none; string date; 0.10")})
}

// listedTables is a sink that notes Checkpoint.Tables.
type listedTables struct {
	stateWriter
	tables []string
}

func (s *listedTables) Open(context.Context, etl.Env) (etl.Writer, error) { return s, nil }

func (s *listedTables) Prepare(_ context.Context, at etl.Checkpoint) error {
	for _, shape := range at.Tables {
		s.tables = append(s.tables, fmt.Sprint(shape.Table, shape.Keys, etl.Column{Kind: etl.KindStruct, Fields: shape.Columns}.Type()))
	}
	return nil
}

func TestAMirrorListsTablesThatHaveNoRows(t *testing.T) {
	r := newRig(t)
	sink := &listedTables{stateWriter: stateWriter{sink: r.sink}}
	r.cfg.Sink, r.cfg.Exclude = sink, etl.Exclusions{"audit", "a/b.lines.due", "a/b.net", "a/b.loose"}
	r.cfg.Source = describedSource{r.src, map[string]*etl.Schema{"a/b": orderSchema(), "audit": orderSchema()}}
	r.cfg.Transforms = []etl.Transform{{Transformer: transform.Copy{Partitions: map[string]transform.Partition{"A/B": {Column: "NOTE"}}}}}
	r.once("")
	if got := fmt.Sprint(sink.tables); got != "[a%2Fb[note]struct<lines: list<struct<>>, note: string>]" {
		t.Error(got)
	}
	r.cfg.Transforms = []etl.Transform{{Transformer: transform.Copy{Partitions: map[string]transform.Partition{"a/b": {Column: "nte"}}}}}
	if _, err := r.task().RunOnce(t.Context()); !etl.IsPermanent(err) || !strings.Contains(err.Error(), `no column "nte"`) {
		t.Error(err)
	}
}
