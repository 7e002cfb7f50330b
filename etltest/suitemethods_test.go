package etltest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/source/memory"
)

type (
	lookupOfOne     struct{ etl.Feed }
	lookupInCaps    struct{ etl.Feed }
	lookupSwapped   struct{ etl.Feed }
	deleteDocuments struct{ etl.Feed }
	deleteOnPointer struct{ etl.Feed }
	lagInSeconds    struct{ etl.Feed }
	headOnFeed      struct{ etl.Feed }
	unrelated       struct{ etl.Feed }
)

func (lookupOfOne) Lookup(context.Context, string) (*etl.Document, error)       { return nil, nil }
func (lookupInCaps) LookUp(context.Context, []string) ([]etl.Document, error)   { return nil, nil }
func (lookupSwapped) Lookpu(context.Context, []string) ([]*etl.Document, error) { return nil, nil }
func (deleteDocuments) DeleteDocuments(context.Context, []etl.Document) error   { return nil }
func (*deleteOnPointer) Delete(context.Context, []etl.Document) error           { return nil }
func (lagInSeconds) Lag() float64                                               { return 0 }
func (headOnFeed) Head(context.Context) (etl.Position, error)                   { return nil, nil }
func (unrelated) Log() string                                                   { return "" }
func (unrelated) LookupCount() int                                              { return 0 }
func (unrelated) Archive(context.Context, []etl.Document) error                 { return nil }

// feedWrapper is a source with no optional methods but those that wrap gives its feeds.
type feedWrapper struct {
	source etl.Source
	wrap   func(etl.Feed) etl.Feed
}

func (s feedWrapper) Open(ctx context.Context, req etl.Request) (etl.Feed, error) {
	feed, err := s.source.Open(ctx, req)
	return s.wrap(feed), err
}

type (
	headAsBytes    struct{ etl.Source }
	pingOnPointer  struct{ etl.Source }
	validates      struct{ etl.Source }
	retireNoArg    struct{ etl.Source }
	lookupOnSource struct{ etl.Source }
)

func (headAsBytes) Head(context.Context) ([]byte, error)                         { return nil, nil }
func (*pingOnPointer) Ping(context.Context) error                                { return nil }
func (validates) Validates() error                                               { return nil }
func (retireNoArg) Retire(context.Context) error                                 { return nil }
func (lookupOnSource) Lookup(context.Context, []string) ([]*etl.Document, error) { return nil, nil }

func memoryHarness(docs *memory.Source, source etl.Source) etltest.SourceHarness {
	return etltest.SourceHarness{
		Source: source, Collection: "Items",
		Put: func(key int, value string) string {
			docs.Put("Items", fmt.Sprint("items/", key), map[string]string{"value": value})
			return fmt.Sprint("items/", key)
		},
		Delete: func(key int) { docs.Delete(fmt.Sprint("items/", key)) },
	}
}

func TestSourceSuiteCatchesMistypedMethods(t *testing.T) {
	const (
		lookup = "Lookup(context.Context, []string) ([]*etl.Document, error)"
		remove = "Delete(context.Context, []etl.Document) error"
		head   = "Head(context.Context) (etl.Position, error)"
	)
	docs := memory.New()
	feeds := func(wrap func(etl.Feed) etl.Feed) etl.Source { return feedWrapper{docs, wrap} }
	plain := feeds(func(f etl.Feed) etl.Feed { return unrelated{f} })
	for _, c := range []struct {
		source     etl.Source
		rule, want string
	}{
		{feeds(func(f etl.Feed) etl.Feed { return lookupOfOne{f} }), "Lookup", lookup},
		{feeds(func(f etl.Feed) etl.Feed { return lookupInCaps{f} }), "Lookup", lookup},
		{feeds(func(f etl.Feed) etl.Feed { return lookupSwapped{f} }), "Lookup", lookup},
		{feeds(func(f etl.Feed) etl.Feed { return deleteDocuments{f} }), "Delete", remove},
		{feeds(func(f etl.Feed) etl.Feed { return deleteOnPointer{f} }), "Delete", "a value was given. It needs " + remove},
		{feeds(func(f etl.Feed) etl.Feed { return lagInSeconds{f} }), "Methods", "it has Lag() float64. It needs Lag() etl.Lag"},
		{feeds(func(f etl.Feed) etl.Feed { return headOnFeed{f} }), "Methods", head},
		{headAsBytes{plain}, "Head", head},
		{pingOnPointer{plain}, "Methods", "Ping(context.Context) error"},
		{validates{plain}, "Methods", "Validate() error"},
		{retireNoArg{plain}, "Methods", "Retire(context.Context, etl.Request) error"},
		{lookupOnSource{plain}, "Methods", lookup + ", but the task looks for that on etltest_test.unrelated"},
	} {
		for _, rule := range []string{"Methods", c.rule} {
			if got := etltest.SourceComplaint(t, rule, memoryHarness(docs, c.source)); !strings.Contains(got, c.want) {
				t.Errorf("%s says %q, want a complaint with %q", rule, got, c.want)
			}
		}
	}
	for _, sound := range []etl.Source{plain, &pingOnPointer{plain}, docs} {
		if got := etltest.SourceComplaint(t, "Methods", memoryHarness(docs, sound)); got != "" {
			t.Errorf("%T: %s", sound, got)
		}
	}
}

type (
	withTraits      struct{ etl.Sink }
	withFingerprint struct{ etl.Sink }
	pingNoContext   struct{ etl.Sink }
	halfALease      struct{ etl.Store }
)

func (*withTraits) Traits() etl.SinkTraits                { return etl.SinkTraits{} }
func (withFingerprint) Fingerprint() string               { return "" }
func (pingNoContext) Ping() error                         { return nil }
func (halfALease) Holder(context.Context) (string, error) { return "", nil }

func TestSinkAndStoreSuitesCatchMistypedMethods(t *testing.T) {
	for sink, want := range map[etl.Sink]string{
		withTraits{}:      "env.Declare(etl.SinkTraits{",
		withFingerprint{}: "env.Declare(etl.SinkTraits{",
		pingNoContext{}:   "Ping(context.Context) error",
	} {
		h := etltest.SinkHarness{Delivery: etltest.ExactlyOnce, New: func() etl.Sink { return sink }, Read: func() []string { return nil }}
		if got := etltest.SinkComplaint(t, "Methods", h); !strings.Contains(got, want) {
			t.Errorf("%T: the complaint is %q, want one with %q", sink, got, want)
		}
	}
	for _, rule := range []string{"Methods", "Lease"} {
		got := etltest.StoreComplaint(t, rule, etltest.StoreHarness{Store: halfALease{etltest.NewStore()}})
		if !strings.Contains(got, "Acquire(context.Context) (<-chan struct {}, func(), error)") {
			t.Errorf("%s says %q", rule, got)
		}
	}
}

// aliasFeed also knows the document "items/1" as "#1", and refuses the id "bad", unless it has a fault.
type aliasFeed struct {
	etl.Feed
	fault string
	asked bool
}

func (f *aliasFeed) Lookup(ctx context.Context, names []string) ([]*etl.Document, error) {
	f.asked = true
	var ids []string
	for _, name := range names {
		switch {
		case name == "bad" && f.fault == "plain error":
			return nil, etl.Permanent(fmt.Errorf("%s is bad", name))
		case name == "bad" && f.fault != "takes bad for missing", name == "no such document":
			return nil, fmt.Errorf("%s: %w", name, etl.ErrBadLookup)
		}
		ids = append(ids, strings.Replace(name, "#", "items/", 1))
	}
	docs, err := f.Feed.(etl.Lookuper).Lookup(ctx, ids)
	if f.fault == "takes missing for bad" && slices.Contains(docs, nil) {
		return nil, etl.ErrBadLookup
	}
	return docs, err
}

func (f *aliasFeed) Next(ctx context.Context) (etl.Batch, error) {
	batch, err := f.Feed.Next(ctx)
	for _, c := range batch.Changes {
		if f.fault == "forgets at a restart" && !f.asked || f.fault == "no alias for a delete" && c.Op == etl.OpDelete {
			continue
		}
		alias := etl.Document{ID: strings.Replace(c.ID, "items/", "#", 1), JSON: c.JSON}
		batch.Changes = append(batch.Changes, etl.Change{Op: etl.OpAlias, Document: alias})
	}
	return batch, err
}

func aliasHarness(fault string) etltest.SourceHarness {
	docs := memory.New()
	h := memoryHarness(docs, feedWrapper{docs, func(f etl.Feed) etl.Feed { return &aliasFeed{Feed: f, fault: fault} }})
	h.Alias = func(key int) string { return fmt.Sprint("#", key) }
	h.BadID = "bad"
	return h
}

func TestSourceSuitePassesAliasesAndBadLookups(t *testing.T) {
	etltest.TestSource(t, func(*testing.T) etltest.SourceHarness { return aliasHarness("") })
}

func TestSourceSuiteCatchesFaultsInAliasesAndBadLookups(t *testing.T) {
	for _, c := range []struct{ fault, rule, want string }{
		{"forgets at a restart", "Alias", "gave up waiting"},
		{"no alias for a delete", "Alias", "gave up waiting"},
		{"plain error", "BadLookup", "matches etl.ErrBadLookup"},
		{"takes bad for missing", "BadLookup", "matches etl.ErrBadLookup"},
		{"takes missing for bad", "Lookup", "Lookup failed"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			h := aliasHarness(c.fault)
			if c.rule == "Alias" {
				h.Patience = time.Second
			}
			if got := etltest.SourceComplaint(t, c.rule, h); !strings.Contains(got, c.want) {
				t.Errorf("%s says %q, want a complaint with %q", c.rule, got, c.want)
			}
		})
	}
}
