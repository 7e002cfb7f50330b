package state

import (
	"context"
	"encoding/json"
	"time"

	"github.com/etl/etl/internal/kv"
	"github.com/etl/etl/internal/tape"
)

// Op says what a Change does. The numbers are stored, and the first four are those of etl.Op.
type Op uint8

// The operations.
const (
	Put Op = iota
	Delete
	Mark
	Sweep
	// Displace stands for a put that the transform does not read. It still
	// matters if the id used to name a document that the transform did read.
	Displace
	// Withdraw ends the rows of a document that still exists, but is no longer the transform's.
	Withdraw
)

// Change is an etl.Change in the form that the runner's parts keep and pass.
type Change struct {
	Op                       Op           `json:",omitempty"`
	ID, Collection, Revision string       `json:",omitempty"`
	Modified                 time.Time    `json:",omitzero"`
	JSON                     []byte       `json:",omitempty"`
	Schema                   *tape.Schema `json:",omitempty"`
	Place                    string       `json:",omitempty"`
	Line                     int          `json:",omitempty"`
	Err                      string       `json:",omitempty"`
}

// DropUnreadable forgets the body of a change that cannot be read, which may be too large to keep.
func (c *Change) DropUnreadable() {
	if c.Err != "" {
		c.JSON = nil
	}
}

// Queue is JSON records in the order of their numbers, under one prefix.
type Queue[T any] struct {
	Store  kv.Store
	Prefix string
}

// Put adds a record, or replaces the one with that number.
func (q Queue[T]) Put(ctx context.Context, number uint64, record T) error {
	return kv.PutJSON(ctx, q.Store, kv.Key(q.Prefix, number), record)
}

// Remove deletes a record.
func (q Queue[T]) Remove(ctx context.Context, number uint64) error {
	return kv.Put(ctx, q.Store, kv.Key(q.Prefix, number), nil)
}

// After returns the first record with a higher number than the one given. Its number is 0 if there is none.
func (q Queue[T]) After(ctx context.Context, after uint64) (number uint64, record T, err error) {
	var bad error
	err = q.Store.Scan(ctx, kv.Key(q.Prefix, after+1), kv.End(q.Prefix), func(key string, value []byte) bool {
		number = kv.Number(key)
		if err := json.Unmarshal(value, &record); err != nil {
			bad = kv.Damaged("the record %q cannot be read: %w", key, err)
		}
		return false
	})
	if err == nil {
		err = bad
	}
	return number, record, err
}
