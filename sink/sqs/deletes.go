package sqs

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// routes remembers where each document's events went. No transform runs for a
// deleted document, yet its delete event must follow them into the same queues
// and, on a FIFO queue, into the same group.
//
// The state's format: "route/" and the digest of transform and document id, to a history as JSON.
type routes struct {
	cfg     *Config
	state   etl.Store
	unsaved map[string][]byte
}

// history is what a document has sent to queues with DeleteEvents.
type history struct {
	// Revision is the last one seen. It gives different ids to two deletes of a
	// document that came back in between, even if deletes carry no revision.
	Revision []byte  `json:"r,omitempty"`
	Routes   []route `json:"to,omitempty"`
	// OutboxDelete means that the task itself is deleting the document, which sends no event.
	OutboxDelete bool `json:"c,omitempty"`
}

type route struct {
	Queue        string `json:"q"`
	PartitionKey string `json:"k"`
	Source       string `json:"s"`
}

func routeKey(r *etl.Result) string { return "route/" + documentDigest(r) }

// get returns a document's history. A deleted document that has none is older than
// the task or the option. Any queue's consumers may know it, so it gets a route to each.
func (rs *routes) get(ctx context.Context, r *etl.Result) (h history, err error) {
	key := routeKey(r)
	value, ok := rs.unsaved[key]
	if !ok {
		value, err = rs.state.Get(ctx, key)
		if err != nil {
			return h, err
		}
	}
	if len(value) > 0 {
		if err := json.Unmarshal(value, &h); err != nil {
			return h, etl.Permanent(kv.Damaged("the record of the queues that %q sent to cannot be read: %w", r.Doc.ID, err))
		}
	} else if r.Deleted {
		for _, q := range rs.cfg.Queues {
			if !q.DeleteProcessed {
				h.Routes = append(h.Routes, route{Queue: q.Name})
			}
		}
	}
	h.Routes = slices.DeleteFunc(h.Routes, func(to route) bool { return !rs.cfg.options(to.Queue).DeleteEvents })
	return h, nil
}

// put adds a result's messages to the document's history.
func (rs *routes) put(r *etl.Result, h history, sent []message) (err error) {
	if r.Deleted {
		rs.unsaved[routeKey(r)] = nil
		return nil
	}
	h.Revision = []byte(r.Doc.Revision)
	h.OutboxDelete = false
	// Only the latest keys of a queue are kept, so a history does not grow with the number of versions.
	h.Routes = slices.DeleteFunc(h.Routes, func(to route) bool {
		return slices.ContainsFunc(sent, func(m message) bool { return m.queue == to.Queue })
	})
	added := map[route]bool{}
	for _, m := range sent {
		to := route{m.queue, m.partitionKey, m.source.String()}
		if !added[to] && rs.cfg.options(m.queue).DeleteEvents {
			added[to] = true
			h.Routes = append(h.Routes, to)
		}
	}
	rs.unsaved[routeKey(r)], err = json.Marshal(h)
	return err
}

// noteOutboxDelete takes all transforms' results for one change. If one of them has
// the document deleted, none of them may announce that.
func (rs *routes) noteOutboxDelete(ctx context.Context, results []etl.Result) error {
	if !slices.ContainsFunc(results, func(r etl.Result) bool { return r.DeleteFromSource }) ||
		slices.ContainsFunc(results, func(r etl.Result) bool { return r.Err != nil }) {
		return nil
	}
	for i := range results {
		if results[i].Deleted {
			continue
		}
		h, err := rs.get(ctx, &results[i])
		if err != nil {
			return err
		}
		h.OutboxDelete = true
		rs.unsaved[routeKey(&results[i])], err = json.Marshal(h)
		if err != nil {
			return err
		}
	}
	return nil
}

func (rs *routes) save(ctx context.Context) error {
	defer clear(rs.unsaved)
	return rs.state.Apply(ctx, rs.unsaved)
}

// addDeletes encodes a delete event for each of a document's routes.
func (w *writer) addDeletes(r *etl.Result, h history) error {
	if h.OutboxDelete {
		return nil
	}
	for _, to := range h.Routes {
		row := etl.Row{
			Shape: &etl.Shape{
				Table: to.Queue, Event: true,
				Keys: []string{"type", "subject", "partitionkey", "source"}, Columns: []etl.Column{{Name: "id"}, {Name: "collection"}},
			},
			Keys:   []etl.Value{etl.String(TypeDelete), etl.String(asAttribute(r.Doc.ID)), orNull(to.PartitionKey), orNull(to.Source)},
			Values: []etl.Value{etl.String(r.Doc.ID), orNull(r.Doc.Collection)},
		}
		place := appendParts(nil, "delete", string(h.Revision), to.PartitionKey, to.Source)
		if err := w.add(r, row, string(place)); err != nil {
			return fmt.Errorf("delete event for queue %s: %w", to.Queue, err)
		}
	}
	return nil
}

func orNull(s string) etl.Value {
	if s == "" {
		return etl.Value{}
	}
	return etl.String(s)
}
