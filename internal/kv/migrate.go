package kv

import "bytes"

// The first release kept each key as it was, in the legacy bucket, and read the key "task"
// there before any other. In the present format that bucket holds only a task record that
// the first release refuses, so that it cannot take the file for a new state.
const (
	legacyBucket  = "etl"
	legacyTaskKey = "task"
	refusedTask   = `{"Format":2}`
)

// migrate brings a new or legacy file to the present format. Each transaction moves some keys
// and records that, so after a kill it goes on where it was. The first one moves the task record.
func (b *Bolt) migrate() error {
	for {
		var done bool
		err := b.view(func(t *tx) error {
			done = t.Migrated
			return nil
		})
		if err != nil || done {
			return err
		}
		if err := b.write(nil, (*tx).migrateSome); err != nil {
			return err
		}
	}
}

// migrateSome takes some keys out of the legacy bucket, and returns them.
func (t *tx) migrateSome() (moved map[string][]byte, err error) {
	legacy, err := t.bolt.CreateBucketIfNotExists([]byte(legacyBucket))
	if err != nil {
		return nil, t.damaged("has no bucket of keys: %w", err)
	}
	moved = map[string][]byte{}
	if t.cursor == nil {
		task := legacy.Get([]byte(legacyTaskKey))
		data, err := t.bolt.CreateBucket([]byte(dataBucket))
		if err != nil || string(task) == refusedTask {
			return nil, t.damaged("has lost its bucket of records")
		}
		t.cursor = data.Cursor()
		moved[legacyTaskKey] = bytes.Clone(task)
		if err := legacy.Put([]byte(legacyTaskKey), []byte(refusedTask)); err != nil {
			return nil, err
		}
	}

	size, cursor := 0, legacy.Cursor()
	key, value := cursor.First()
	for ; key != nil && size < stepBytes; key, value = cursor.Next() {
		if string(key) != legacyTaskKey {
			moved[string(key)] = value
			size += len(key) + len(value) + entryOverhead
		}
	}
	t.Migrated = key == nil
	t.store.mapping.touch(t.bolt, 2*size)
	for key := range moved {
		if key == legacyTaskKey {
			continue
		}
		// A key that cannot be found would be moved again and again.
		if legacy.Get([]byte(key)) == nil {
			return nil, t.damaged("has the key %q out of order", key)
		}
		if err := legacy.Delete([]byte(key)); err != nil {
			return nil, err
		}
	}
	return moved, nil
}
