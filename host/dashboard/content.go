package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/transform/js"
)

// pageSize is the most dead letters, groups or test rows in one answer.
const pageSize = 100

// tableSink is a sink that can describe its tables, as the Parquet sink can.
type tableSink interface {
	Tables(context.Context) ([]etl.Shape, error)
}

type tableView struct {
	Name          string       `json:"name"`
	PartitionKeys []string     `json:"partitionKeys"`
	Columns       []columnView `json:"columns"`
}

type columnView struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

func tables(ctx context.Context, c *call) (any, error) {
	sink, ok := c.task.Config().Sink.(tableSink)
	if !ok {
		return nil, statusError{http.StatusNotFound, "the task writes no tables"}
	}
	shapes, err := sink.Tables(ctx)
	views := []tableView{}
	for _, shape := range shapes {
		v := tableView{Name: shape.Table, PartitionKeys: append([]string{}, shape.Keys...)}
		for _, column := range shape.Columns {
			kind := column.Kind.String()
			if column.Kind == etl.KindDecimal {
				kind = fmt.Sprintf("decimal(%d,%d)", column.Precision, column.Scale)
			}
			v.Columns = append(v.Columns, columnView{column.Name, kind})
		}
		views = append(views, v)
	}
	return views, err
}

type letterView struct {
	ID        string    `json:"id"`
	Transform string    `json:"transform"`
	Place     string    `json:"place,omitempty"`
	Line      int       `json:"line,omitempty"`
	Cause     string    `json:"cause"`
	Time      time.Time `json:"time"`
}

func deadLetters(ctx context.Context, c *call) (any, error) {
	skip, _ := strconv.Atoi(c.URL.Query().Get("skip")) // Without the parameter it is 0.
	views := []letterView{}
	for l, err := range c.task.DeadLetters(ctx) {
		if err != nil || len(views) == pageSize {
			return views, err
		}
		if skip > 0 {
			skip--
			continue
		}
		views = append(views, letterView{l.ID, l.Transform, l.Place, l.Line, l.Cause, l.Time})
	}
	return views, nil
}

// indexSink is an *aggregate.Index, or a Typed one, whose own Scan hides that of its Index.
type indexSink interface {
	Untyped() *aggregate.Index
}

// indexKey returns the task's index, and a query parameter as a key, or nil if it is absent.
func indexKey(c *call, parameter string) (*aggregate.Index, any, error) {
	sink, ok := c.task.Config().Sink.(indexSink)
	if !ok {
		return nil, nil, statusError{http.StatusNotFound, "the task keeps no aggregate"}
	}
	key := []byte(c.URL.Query().Get(parameter))
	switch {
	case len(key) == 0:
		return sink.Untyped(), nil, nil
	case json.Valid(key):
		return sink.Untyped(), json.RawMessage(key), nil
	default:
		return sink.Untyped(), string(key), nil
	}
}

func groups(ctx context.Context, c *call) (any, error) {
	ix, after, err := indexKey(c, "after")
	if err != nil {
		return nil, err
	}
	found, err := ix.Scan(ctx, aggregate.Range{After: after, Limit: pageSize})
	if errors.Is(err, aggregate.ErrReduce) {
		err = nil // Each group carries its own failure.
	}
	// Keys and results go as text, since a browser would round long numbers.
	type groupView struct {
		Key     string `json:"key"`
		Value   string `json:"value"`
		Entries int64  `json:"entries"`
		Failure string `json:"failure,omitempty"`
	}
	views := []groupView{}
	for _, g := range found {
		views = append(views, groupView{string(g.Key), string(g.Value), g.Entries, g.Failure})
	}
	return views, err
}

func tree(ctx context.Context, c *call) (any, error) {
	ix, key, err := indexKey(c, "key")
	if err != nil {
		return nil, err
	}
	root, err := ix.Explain(ctx, key)
	if root == nil && err == nil {
		err = statusError{http.StatusNotFound, "no group has that key"}
	}
	return root, err
}

// scripts gives the source of the task's scripts by transform, to start a test from.
func scripts(_ context.Context, c *call) (any, error) {
	sources := map[string]string{}
	for _, t := range c.task.Config().Transforms {
		if script, ok := t.Transformer.(*js.Script); ok {
			sources[t.Name] = script.Source()
		}
	}
	return sources, nil
}

type testView struct {
	Document string    `json:"document,omitempty"`
	Rows     []rowView `json:"rows"`
	RowCount int       `json:"rowCount"`
	Output   []string  `json:"output,omitempty"`
	Failure  string    `json:"failure,omitempty"`
}

type rowView struct {
	Table  string   `json:"table"`
	Keys   []string `json:"keys"`
	Values string   `json:"values"`
}

func testScript(ctx context.Context, c *call) (any, error) {
	script, err := js.Compile("test.js", c.body.Script)
	if err != nil {
		return nil, statusError{http.StatusBadRequest, err.Error()}
	}
	result, err := c.task.Try(ctx, script, c.body.ID)
	if err != nil {
		return nil, err
	}
	v := testView{Document: string(result.Doc.JSON), Rows: []rowView{}, RowCount: len(result.Rows), Output: result.Log}
	if result.Err != nil {
		v.Failure = result.Err.Error()
	}
	for _, row := range result.Rows[:min(len(result.Rows), pageSize)] {
		keys := make([]string, len(row.Keys))
		for i, value := range row.Keys {
			keys[i] = row.Shape.Keys[i] + "=" + value.String()
		}
		v.Rows = append(v.Rows, rowView{row.Shape.Table, keys, string(row.AppendJSON(nil))})
	}
	return v, nil
}
