package folder

import (
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// ReadStamp returns the stamp of the file at path.
func ReadStamp(path string) (Stamp, error) {
	f, err := os.Open(path)
	if err != nil {
		return Stamp{}, err
	}
	defer f.Close()
	handle := windows.Handle(f.Fd())
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return Stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	stamp := Stamp{
		Size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
		Modified: info.LastWriteTime.Nanoseconds(),
		Inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
	}
	// This is FILE_BASIC_INFO, whose times count 100 ns from 1601. FAT has no time of change.
	var basic struct{ created, accessed, written, changed, attributes int64 }
	err = windows.GetFileInformationByHandleEx(handle, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	if err == nil && basic.changed != 0 {
		changed := windows.Filetime{LowDateTime: uint32(basic.changed), HighDateTime: uint32(basic.changed >> 32)}
		stamp.Changed = changed.Nanoseconds()
	}
	return stamp, nil
}
