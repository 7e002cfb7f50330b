// Package folder finds the data files below a path, and tells when one has changed.
//
// Files are listed in the order in which they override each other, which depends
// on their names alone. Each has a stamp, made of its size, times and inode. A
// file system's clock is coarse, so a stamp vouches for a file's content only
// once that clock has ticked again; [Settle] waits for that.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etl/etl"
)

// File is a file as it was listed.
type File struct {
	Name  string // from the root, with slashes
	Path  string
	Stamp Stamp
}

// SplitName returns a name without its extensions, and the one that tells its format, in lower case.
func SplitName(name string) (stem, extension string) {
	extension = path.Ext(name)
	if isCompression(extension) {
		name = strings.TrimSuffix(name, extension)
		extension = path.Ext(name)
	}
	return strings.TrimSuffix(name, extension), strings.ToLower(extension)
}

// isCompression reports whether an extension is one that may follow a format's own.
func isCompression(extension string) bool {
	return strings.EqualFold(extension, ".gz") || strings.EqualFold(extension, ".zst") || strings.EqualFold(extension, ".zstd")
}

// Collection returns the collection that a file is named after.
func Collection(name string) string {
	stem, _ := SplitName(name)
	return path.Base(stem)
}

// SortKey sorts names as people do: without case or extension, and part-2 before part-10.
func SortKey(name string) string {
	stem, _ := SplitName(name)
	var key []byte
	for rest := strings.ToLower(stem); rest != ""; {
		after := strings.TrimLeft(rest, "0123456789")
		if len(after) == len(rest) {
			key, rest = append(key, rest[0]), rest[1:]
			continue
		}
		digits := strings.TrimLeft(strings.TrimSuffix(rest, after), "0")
		key = append(append(key, '0', byte(len(digits))), digits...)
		rest = after
	}
	return string(key) + "\x00" + name
}

// Ping checks that root exists and can be read.
func Ping(root string) error {
	if _, err := statRoot(root); err != nil {
		return err
	}
	f, err := os.Open(root)
	if err != nil {
		return classify(err)
	}
	return f.Close()
}

func classify(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: %w", etl.ErrNotFound, err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: %w", etl.ErrDenied, err)
	}
	return err
}

func statRoot(root string) (fs.FileInfo, error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, classify(err)
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, etl.Permanent(fmt.Errorf("%s is neither a file nor a folder; a pipe cannot be read again after a failure", root))
	}
	return info, nil
}

// List returns the files below root whose names isData accepts, in no order, and the
// others without their stamps. If root is a file, it is returned whatever its name. progress is called for each file.
func List(root string, isData func(name string) bool, progress func()) (files, others []File, err error) {
	info, err := statRoot(root)
	if err != nil {
		return nil, nil, err
	}
	w := walker{isData: isData, progress: progress}
	if info.IsDir() {
		err = w.walk(root, "", []fs.FileInfo{info})
	} else {
		err = w.add(root, filepath.Base(root))
	}
	return w.files, w.others, classify(err)
}

type walker struct {
	isData   func(name string) bool
	progress func()
	files    []File
	others   []File
}

func (w *walker) add(fullPath, name string) error {
	stamp, err := ReadStamp(fullPath)
	if err == nil {
		w.files = append(w.files, File{name, fullPath, stamp})
	}
	w.progress()
	return err
}

// walk adds the files in dir. Links are followed, except to the folders above.
func (w *walker) walk(dir, prefix string, above []fs.FileInfo) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if prefix != "" && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "state.db" }) {
		return nil // a task's state
	}
	for _, entry := range entries {
		if strings.ContainsAny(entry.Name()[:1], ".~#") {
			continue
		}
		fullPath := filepath.Join(dir, entry.Name())
		if err := w.visit(entry, fullPath, prefix+entry.Name(), above); err != nil {
			// What was removed just now is left out. A link that leads nowhere is not taken for a removal.
			if _, gone := os.Lstat(fullPath); !errors.Is(gone, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func (w *walker) visit(entry fs.DirEntry, fullPath, name string, above []fs.FileInfo) error {
	isData := w.isData(name)
	if entry.Type().IsRegular() && isData {
		return w.add(fullPath, name)
	}
	if entry.Type().IsRegular() {
		w.others = append(w.others, File{Name: name, Path: fullPath})
		return nil
	}
	info, err := os.Stat(fullPath)
	switch {
	case err != nil && (isData || entry.IsDir()):
		return err
	case info == nil: // a broken link, under a name that is not read anyway
	case info.Mode().IsRegular() && isData:
		return w.add(fullPath, name)
	case info.IsDir() && entry.Name()[0] != '_':
		if !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }) {
			return w.walk(fullPath, name+"/", append(above, info))
		}
	}
	return nil
}
