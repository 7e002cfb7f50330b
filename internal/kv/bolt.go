package kv

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/etl/etl/internal/fsync"
)

// ErrInUse means that another process or task has the state open.
var ErrInUse = errors.New("the state is in use by another process or task")

const bucketName = "etl"

// Bolt is the embedded Store: one bbolt file in a folder.
type Bolt struct{ db *bbolt.DB }

// OpenBolt opens or creates the store in dir, and locks it.
func OpenBolt(dir string) (*Bolt, error) {
	path := filepath.Join(dir, "state.db")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createBolt(dir, path); err != nil {
			return nil, fmt.Errorf("create the state in %s: %w", dir, err)
		}
	}
	// The wait covers a predecessor that was just killed.
	options := &bbolt.Options{Timeout: 500 * time.Millisecond, FreelistType: bbolt.FreelistMapType}
	if runtime.GOOS != "windows" { // where the file would grow to match
		options.InitialMmapSize = 256 << 20 // remapping copies the transaction, and waits for readers
	}
	db, err := bbolt.Open(path, 0o600, options)
	if errors.Is(err, berrors.ErrTimeout) {
		err = ErrInUse
	}
	if err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", dir, err)
	}
	db.AllocSize = 1 << 20 // the step in which the file grows
	return &Bolt{db}, nil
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

// Get implements Store.
func (b *Bolt) Get(_ context.Context, key string) (value []byte, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket([]byte(bucketName)); bucket != nil {
			value = bytes.Clone(bucket.Get([]byte(key)))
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
		c := bucket.Cursor()
		for key, value := c.Seek([]byte(from)); key != nil && (to == "" || string(key) < to); key, value = c.Next() {
			if !visit(string(key), value) {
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
