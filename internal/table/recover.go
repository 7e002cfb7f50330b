package table

import (
	"context"
	"fmt"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/lake"
	"github.com/etl/etl/internal/schema"
)

// recover finishes a commit that was decided, drops what was only staged, and makes
// sure that the destinations hold what the state says.
func (w *Writer) recover(ctx context.Context) error {
	written, err := w.state.schemas(ctx)
	if err != nil {
		return err
	}
	if _, err := kv.GetJSON(ctx, w.state, intentKey, &w.publisher.intent); err != nil {
		return err
	}
	if w.publisher.intent != nil {
		// The tables come first, so that nothing is published under changed settings.
		if err := w.tables.openWritten(ctx, written); err != nil {
			return err
		}
		if err := w.publisher.publish(ctx); err != nil {
			return err
		}
		clear(w.tables.byName)
	}
	if w.cfg.Restarted {
		if written, err = w.forgetDeleted(ctx, written); err != nil {
			return err
		}
	}
	if err := w.tables.openWritten(ctx, written); err != nil {
		return err
	}
	err = w.cfg.Stores.Each(func(_ int, store lake.Store) error {
		steps := []func() error{func() error { return w.checkMarker(ctx, store) }, func() error { return store.Discard(ctx) }}
		return lake.Parallel(len(steps), len(steps), func(i int) error { return steps[i]() })
	})
	if err != nil {
		return err
	}
	tables := w.tables.inUse()
	return lake.Parallel(len(tables), lake.Requests, func(i int) error { return w.tables.checkPresence(ctx, tables[i]) })
}

// forgetDeleted drops from the state each table that is in no store, and returns the others.
func (w *Writer) forgetDeleted(ctx context.Context, tables []*schema.Schema) (kept []*schema.Schema, _ error) {
	for _, t := range tables {
		lacking, err := w.tables.catalog.Lacking(ctx, t.Name)
		if err != nil {
			return nil, err
		}
		if len(lacking) < len(w.cfg.Stores) {
			kept = append(kept, t)
		} else if err := w.state.forget(ctx, t.Name); err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// checkMarker refuses a store that has missed commits, and a state that has.
func (w *Writer) checkMarker(ctx context.Context, store lake.Store) error {
	last, err := w.publisher.readMarker(ctx, store)
	known := w.state.head.Commit
	switch {
	case err != nil:
		return err
	case last < known && (len(w.tables.byName) > 0 || !w.mode.rebuildable()):
		return etl.Permanent(fmt.Errorf("this destination is not up to date: it has commit %d of %d. "+
			"Make it an exact copy of another one, or start again with a new state", last, known))
	case last > known:
		// This is not permanent, because a node that has just been replaced gets it too.
		return fmt.Errorf("the state is older than the tables: it knows commit %d, and they have %d. "+
			"Use the latest state, or delete the tables and start again with a new one", known, last)
	}
	return nil
}
