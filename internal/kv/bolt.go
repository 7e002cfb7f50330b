package kv

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/etl/etl/internal/fsync"
)

// ErrInUse means that another process or task has the state open.
var ErrInUse = errors.New("the state is in use by another process or task")

const bucketName = "etl"

// Bolt is the embedded Store: one bbolt file in a folder.
type Bolt struct {
	db *bbolt.DB
	// touched estimates the bytes of the file that were mapped in since the last look.
	touched atomic.Int64
	// base is what the process had mapped after the last release.
	base atomic.Int64
}

// OpenBolt opens or creates the store in dir, and locks it.
func OpenBolt(dir string) (*Bolt, error) {
	path := filepath.Join(dir, "state.db")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createBolt(dir, path); err != nil {
			return nil, fmt.Errorf("create the state in %s: %w", dir, err)
		}
	}
	// The wait covers a predecessor that was just killed.
	options := &bbolt.Options{Timeout: 500 * time.Millisecond}
	if runtime.GOOS != "windows" { // where the file would grow to match
		// Remapping copies the transaction and waits for readers, and address space costs nothing.
		options.InitialMmapSize = min(8<<30, math.MaxInt/8)
	}
	db, err := bbolt.Open(path, 0o600, options)
	if errors.Is(err, berrors.ErrTimeout) {
		err = ErrInUse
	}
	if err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", dir, err)
	}
	db.AllocSize = 1 << 20 // the step in which the file grows
	return &Bolt{db: db}, nil
}

// createBolt makes the file appear whole: bbolt cannot open one that a kill or a
// full disk cut short while it wrote the first pages.
func createBolt(dir, path string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temp := path + "." + rand.Text()
	defer func() { _ = os.Remove(temp) }()
	db, err := bbolt.Open(temp, 0o600, nil)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	// Unlike a rename, a link cannot replace the file of a process that got here first.
	if err := os.Link(temp, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(fsync.Dir(dir), fsync.Dir(filepath.Dir(filepath.Clean(dir))))
}

// Close releases the file.
func (b *Bolt) Close() error { return b.db.Close() }

// The system maps the pages around one that is read, and counts them against the
// process for as long as it has no other use for the memory.
const seekBytes, mappedBytes = 64 << 10, 24 << 20

// touch keeps the mapped part of the file small. The pages stay in the system's cache.
func (b *Bolt) touch(tx *bbolt.Tx, n int) {
	if size := tx.Size(); size > mappedBytes && b.touched.Add(int64(n)) > mappedBytes/4 {
		b.touched.Store(0)
		// The estimate also counts pages that were mapped already, as in a run of small commits.
		if mappedNow()-b.base.Load() > mappedBytes {
			unmapPages(b.db.Info().Data, size)
			b.base.Store(mappedNow())
		}
	}
}

// Get implements Store.
func (b *Bolt) Get(_ context.Context, key string) (value []byte, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket([]byte(bucketName)); bucket != nil {
			value = bytes.Clone(bucket.Get([]byte(key)))
			b.touch(tx, len(value)+seekBytes)
		}
		return nil
	})
	return value, err
}

// Scan implements Store.
func (b *Bolt) Scan(_ context.Context, from, to string, visit func(string, []byte) bool) error {
	return b.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(bucketName))
		if bucket == nil {
			return nil
		}
		b.touch(tx, seekBytes)
		c := bucket.Cursor()
		for key, value := c.Seek([]byte(from)); key != nil && (to == "" || string(key) < to); key, value = c.Next() {
			if b.touch(tx, len(value)); !visit(string(key), value) {
				break
			}
		}
		return nil
	})
}

// Apply implements Store.
func (b *Bolt) Apply(_ context.Context, writes map[string][]byte) error {
	if len(writes) == 0 {
		return nil
	}
	return b.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(bucketName))
		if err != nil {
			return err
		}
		defer b.touch(tx, len(writes)*seekBytes)
		bucket.FillPercent = 0.9 // most writes are runs of new keys
		// bbolt splits pages only at the commit, so unsorted inserts take quadratic time.
		for _, key := range slices.Sorted(maps.Keys(writes)) {
			if value := writes[key]; len(value) == 0 {
				err = bucket.Delete([]byte(key))
			} else {
				err = bucket.Put([]byte(key), value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
