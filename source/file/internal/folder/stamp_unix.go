//go:build unix

package folder

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// ReadStamp returns the stamp of the file at path.
func ReadStamp(path string) (Stamp, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return Stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return Stamp{Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano(), Inode: st.Ino}, nil
}
