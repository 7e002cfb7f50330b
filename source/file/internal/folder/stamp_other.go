//go:build !unix && !windows

package folder

import "os"

// ReadStamp returns the stamp of the file at path.
func ReadStamp(path string) (Stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Stamp{}, err
	}
	return Stamp{Size: info.Size(), Modified: info.ModTime().UnixNano()}, nil
}
