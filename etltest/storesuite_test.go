package etltest_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
)

func TestMemoryStoreConforms(t *testing.T) {
	etltest.TestStore(t, func(*testing.T) etltest.StoreHarness { return etltest.StoreHarness{Store: etltest.NewStore()} })
}

func TestEmbeddedStoreConforms(t *testing.T) {
	etltest.TestStore(t, func(t *testing.T) etltest.StoreHarness {
		dir, closeStore := t.TempDir(), func() error { return nil }
		t.Cleanup(func() { _ = closeStore() })
		open := func() etl.Store {
			if err := closeStore(); err != nil {
				t.Fatal(err)
			}
			store, err := etl.OpenStateDir(dir)
			if err != nil {
				t.Fatal(err)
			}
			closeStore = store.Close
			return store
		}
		return etltest.StoreHarness{Store: open(), Reopen: open}
	})
}

type brokenStore struct {
	etl.Store
	fault string
}

func (s brokenStore) Apply(ctx context.Context, writes map[string][]byte) error {
	for key, value := range writes {
		switch {
		case s.fault == "folds case":
			key = strings.ToLower(key)
		case s.fault == "never deletes" && len(value) == 0:
			continue
		case s.fault == "writes one by one":
			time.Sleep(200 * time.Microsecond)
		}
		if err := s.Store.Apply(ctx, map[string][]byte{key: value}); err != nil {
			return err
		}
	}
	return nil
}

func (s brokenStore) Scan(ctx context.Context, from, to string, visit func(string, []byte) bool) error {
	if s.fault == "includes the end" && to != "" {
		to += "\x00"
	}
	return s.Store.Scan(ctx, from, to, func(key string, value []byte) bool { return visit(key, value) || s.fault == "never stops" })
}

func (brokenStore) Acquire(context.Context) (<-chan struct{}, func(), error) {
	return nil, func() {}, nil
}

func (brokenStore) Holder(context.Context) (string, error) { return "node", nil }

func TestStoreSuiteCatchesFaults(t *testing.T) {
	for _, c := range []struct{ fault, rule, want string }{
		{"never deletes", "Writes", `Get("b")`},
		{"folds case", "Bytes", `Get("A")`},
		{"includes the end", "Scan", "visited"},
		{"never stops", "Scan", "visited"},
		{"writes one by one", "Atomic", "of one Apply"},
		{"forgets", "Reopen", "kept"},
		{"needs no lease", "Lease", "after the lease was released"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			h := etltest.StoreHarness{Store: brokenStore{etltest.NewStore(), c.fault}, Reopen: etltest.NewStore}
			if got := etltest.StoreComplaint(t, c.rule, h); !strings.Contains(got, c.want) {
				t.Errorf("%s says %q, want a complaint with %q", c.rule, got, c.want)
			}
		})
	}
}
