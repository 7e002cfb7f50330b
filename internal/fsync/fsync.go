// Package fsync makes changes to folders durable.
package fsync

import (
	"errors"
	"os"
	"runtime"
)

// Dir syncs a folder's entries. Windows has no such call, and journals them by itself.
func Dir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
