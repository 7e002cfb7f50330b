package file

import (
	"cmp"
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

type format uint8

const (
	formatUnknown format = iota
	formatLines
	formatValues
	formatDump
)

// splitName returns a name without its extensions, and the format that they stand for.
func splitName(name string) (stem string, f format) {
	ext := path.Ext(name)
	if strings.EqualFold(ext, ".gz") {
		name = name[:len(name)-len(ext)]
		ext = path.Ext(name)
	}
	switch strings.ToLower(ext) {
	case ".jsonl", ".ndjson":
		f = formatLines
	case ".json":
		f = formatValues
	case ".ravendbdump":
		f = formatDump
	}
	return name[:len(name)-len(ext)], f
}

// stamp changes whenever a file's content does.
type stamp struct {
	Size     int64
	Modified int64
	// Changed and Inode are 0 where the system has none. No program can set Changed back.
	Changed int64  `json:",omitempty"`
	Inode   uint64 `json:",omitempty"`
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

// list returns the data files at root, in the order in which they override each other.
func list(root string) ([]*file, error) {
	info, err := statRoot(root)
	if err != nil {
		return nil, err
	}
	var files []*file
	if info.IsDir() {
		err = walk(root, "", []fs.FileInfo{info}, &files)
	} else {
		files = append(files, newFile(root, filepath.Base(root)))
		files[0].Stamp, err = readStamp(root)
	}
	sortFiles(files)
	return files, classify(err)
}

// walk adds the files in dir. Links are followed, except to the folders above.
func walk(dir, prefix string, above []fs.FileInfo, files *[]*file) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if prefix != "" && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "state.db" }) {
		return nil // a task's state
	}
	for _, entry := range entries {
		name := entry.Name()
		_, format := splitName(name)
		if strings.ContainsAny(name[:1], ".~#") || entry.Type().IsRegular() && format == formatUnknown {
			continue
		}
		full := filepath.Join(dir, name)
		info, err := os.Stat(full)
		switch {
		case err != nil && format == formatUnknown && !entry.IsDir():
			continue
		case err != nil:
		case info.IsDir() && name[0] != '_' && !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			err = walk(full, prefix+name+"/", append(above, info), files)
		case info.Mode().IsRegular() && format != formatUnknown:
			f := newFile(full, prefix+name)
			if f.Stamp, err = readStamp(full); err == nil {
				*files = append(*files, f)
			}
		}
		// What was removed just now is left out. A link that leads nowhere is not taken for a removal.
		if err != nil {
			if _, gone := os.Lstat(full); !errors.Is(gone, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func sortFiles(files []*file) {
	slices.SortFunc(files, func(a, b *file) int {
		return cmp.Or(strings.Compare(a.order, b.order), strings.Compare(a.name, b.name))
	})
}

// orderKey sorts names as people do: without case or extension, and part-2 before part-10.
func orderKey(stem string) string {
	var key []byte
	for rest := strings.ToLower(stem); rest != ""; {
		after := strings.TrimLeft(rest, "0123456789")
		if len(after) == len(rest) {
			key, rest = append(key, rest[0]), rest[1:]
			continue
		}
		digits := strings.TrimLeft(rest[:len(rest)-len(after)], "0")
		key, rest = append(append(key, '0', byte(len(digits))), digits...), after
	}
	return string(key)
}
