package pgstate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etl/etl"
)

// While a copy is under way, the key that every task reads first holds a record that no task accepts.
const (
	taskKey    = "task"
	unfinished = `{"Format":-1}`
)

// Copy copies a task's state from one store to another, such as from
// [etl.OpenStateDir] to a [Store] or back. The task must not be running on
// either, and to must be empty. No task runs on a copy that was interrupted;
// call Copy again. Afterwards use only the copy: both would drive the same source and sink.
func Copy(ctx context.Context, to, from etl.Store) error {
	if err := copyState(ctx, to, from); err != nil {
		return fmt.Errorf("copy the state: %w", err)
	}
	return nil
}

func copyState(ctx context.Context, to, from etl.Store) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if page, _, err := readPage(ctx, from, ""); err != nil || len(page) == 0 {
		return cmp.Or(err, errors.New("the source is empty"))
	}
	for _, store := range []etl.Store{from, to} {
		lease, ok := store.(etl.Lease)
		if !ok {
			continue
		}
		if node, err := lease.Holder(ctx); err != nil || node != "" {
			return cmp.Or(err, fmt.Errorf("node %s is running the task; stop it first", node))
		}
		lost, release, err := lease.Acquire(ctx)
		if err != nil {
			return err
		}
		defer release()
		go func() {
			select {
			case <-lost: // a node is about to change the state
				cancel()
			case <-ctx.Done():
			}
		}()
	}
	task, err := from.Get(ctx, taskKey)
	if err != nil || string(task) == unfinished {
		return cmp.Or(err, errors.New("the source is itself an unfinished copy"))
	}
	if err := claim(ctx, to); err != nil {
		return err
	}
	if err := eachPage(ctx, from, func(page map[string][]byte) error { return to.Apply(ctx, page) }); err != nil {
		return err
	}
	// A node that took the source over during a pause of this process would have rewritten its record.
	if now, err := from.Get(ctx, taskKey); err != nil || !bytes.Equal(now, task) {
		return cmp.Or(err, errors.New("the source changed meanwhile"))
	}
	return to.Apply(ctx, map[string][]byte{taskKey: task})
}

// claim marks an empty store as an unfinished copy, or empties one that is marked already.
func claim(ctx context.Context, to etl.Store) error {
	mark, err := to.Get(ctx, taskKey)
	if err != nil {
		return err
	}
	occupied := errors.New("the target is not empty")
	if mark != nil && string(mark) != unfinished {
		return occupied
	}
	err = eachPage(ctx, to, func(page map[string][]byte) error {
		if mark == nil {
			return occupied
		}
		for key := range page {
			page[key] = nil
		}
		return to.Apply(ctx, page)
	})
	if err != nil {
		return err
	}
	return to.Apply(ctx, map[string][]byte{taskKey: []byte(unfinished)})
}

// eachPage visits all keys of a store but taskKey, a few megabytes at a time.
func eachPage(ctx context.Context, store etl.Store, visit func(map[string][]byte) error) error {
	for from := ""; ; {
		page, next, err := readPage(ctx, store, from)
		if err != nil {
			return err
		}
		delete(page, taskKey)
		if len(page) > 0 {
			err = visit(page)
		}
		if err != nil || next == "" {
			return err
		}
		from = next
	}
}

// readPage also returns the key at which the next page starts, or "".
func readPage(ctx context.Context, store etl.Store, from string) (page map[string][]byte, next string, err error) {
	page, size := map[string][]byte{}, 0
	err = store.Scan(ctx, from, "", func(key string, value []byte) bool {
		if size > 4<<20 {
			next = key
			return false
		}
		page[key] = bytes.Clone(value)
		size += len(key) + len(value) + 64
		return true
	})
	return page, next, err
}
