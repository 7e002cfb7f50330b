package parquet_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/sink/parquet"
)

// bucket is a destination in memory, for the tests that make too many commits for a disk.
type bucket struct {
	name   string
	mu     sync.Mutex
	files  map[string][]byte
	staged map[string]upload
	// optimized counts the calls of optimize.
	optimized int64
}

type upload struct {
	owner parquet.Owner
	data  []byte
}

func newBucket(name string) *bucket {
	return &bucket{name: name, files: map[string][]byte{}, staged: map[string]upload{}}
}

func (b *bucket) String() string { return b.name }

func (b *bucket) Stage(_ context.Context, owner parquet.Owner, path string, data []byte) (parquet.Staged, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	token := rand.Text()
	b.staged[token] = upload{owner, bytes.Clone(data)}
	return parquet.Staged{Path: path, Size: int64(len(data)), Token: token}, nil
}

func (b *bucket) Publish(_ context.Context, files []parquet.Staged, remove []string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range files {
		if u, ok := b.staged[f.Token]; ok {
			b.files[f.Path] = u.data
			delete(b.staged, f.Token)
		} else if int64(len(b.files[f.Path])) != f.Size {
			return fmt.Errorf("%s: %w", f.Path, parquet.ErrStagedGone)
		}
	}
	for _, path := range remove {
		delete(b.files, path)
	}
	return nil
}

func (b *bucket) Discard(_ context.Context, owner parquet.Owner) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.staged, func(_ string, u upload) bool { return u.owner.ID == owner.ID && u.owner.Epoch < owner.Epoch })
	return nil
}

func (b *bucket) Create(_ context.Context, _ parquet.Owner, path string, data []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.files[path] != nil {
		return fs.ErrExist
	}
	b.files[path] = bytes.Clone(data)
	return nil
}

func (b *bucket) Read(_ context.Context, path string) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.files[path] == nil {
		return nil, fs.ErrNotExist
	}
	return bytes.Clone(b.files[path]), nil
}

func (b *bucket) List(_ context.Context, folder string) iter.Seq2[parquet.File, error] {
	return func(yield func(parquet.File, error) bool) {
		for path, data := range b.snapshot() {
			if strings.HasPrefix(path, folder+"/") && !yield(parquet.File{Path: path, Size: int64(len(data)), Modified: time.Now()}, nil) {
				return
			}
		}
	}
}

func (b *bucket) snapshot() map[string][]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.files)
}

// tableFiles returns all data files, whether or not a Delta log lists them.
func (b *bucket) tableFiles() map[string][]byte {
	files := b.snapshot()
	maps.DeleteFunc(files, func(path string, _ []byte) bool {
		return !strings.HasSuffix(path, ".parquet") || strings.Contains(path, "/_delta_log/")
	})
	return files
}

// rows returns what a reader sees: through the log if delta is set.
func (b *bucket) rows(t testing.TB, delta bool) (rows []parquettest.Row) {
	t.Helper()
	if delta {
		return parquettest.DeltaRows(t, b.snapshot())
	}
	for path, data := range b.tableFiles() {
		rows = append(rows, parquettest.Decode(t, path, data)...)
	}
	return rows
}

var errInjected = errors.New("injected failure")

// faults gives each step of destinations and stores a chance to fail, before or after it takes effect.
type faults struct {
	mu   sync.Mutex
	fail func(step string) error
}

func (f *faults) set(fail func(step string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fail = fail
}

func (f *faults) at(step string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fail == nil {
		return nil
	}
	return f.fail(step)
}

func (f *faults) around(step string, do func() error) error {
	if err := f.at("before " + step); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return f.at("after " + step)
}

type faultyDestination struct {
	parquet.Destination
	*faults
}

func (d faultyDestination) Stage(ctx context.Context, owner parquet.Owner, path string, data []byte) (s parquet.Staged, err error) {
	err = d.around("stage in "+d.String(), func() error {
		s, err = d.Destination.Stage(ctx, owner, path, data)
		return err
	})
	return s, err
}

// Publish goes one file at a time, so that it can fail halfway.
func (d faultyDestination) Publish(ctx context.Context, files []parquet.Staged, remove []string) error {
	for i := range files {
		if err := d.around("publish in "+d.String(), func() error { return d.Destination.Publish(ctx, files[i:i+1], nil) }); err != nil {
			return err
		}
	}
	return d.around("remove in "+d.String(), func() error { return d.Destination.Publish(ctx, nil, remove) })
}

func (d faultyDestination) Discard(ctx context.Context, owner parquet.Owner) error {
	return d.around("discard in "+d.String(), func() error { return d.Destination.Discard(ctx, owner) })
}

func (d faultyDestination) Create(ctx context.Context, owner parquet.Owner, path string, data []byte) error {
	return d.around("create in "+d.String(), func() error { return d.Destination.Create(ctx, owner, path, data) })
}

func (d faultyDestination) Read(ctx context.Context, path string) ([]byte, error) {
	if err := d.at("read in " + d.String()); err != nil {
		return nil, err
	}
	return d.Destination.Read(ctx, path)
}

func (d faultyDestination) List(ctx context.Context, folder string) iter.Seq2[parquet.File, error] {
	if err := d.at("list in " + d.String()); err != nil {
		return func(yield func(parquet.File, error) bool) { yield(parquet.File{}, err) }
	}
	return d.Destination.List(ctx, folder)
}

type faultyStore struct {
	etl.Store
	*faults
}

func (s faultyStore) Get(ctx context.Context, key string) ([]byte, error) {
	if err := s.at("get"); err != nil {
		return nil, err
	}
	return s.Store.Get(ctx, key)
}

func (s faultyStore) Scan(ctx context.Context, from, to string, visit func(string, []byte) bool) error {
	if err := s.at("scan"); err != nil {
		return err
	}
	return s.Store.Scan(ctx, from, to, visit)
}

func (s faultyStore) Apply(ctx context.Context, writes map[string][]byte) error {
	return s.around("apply", func() error { return s.Store.Apply(ctx, writes) })
}
