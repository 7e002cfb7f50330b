package format

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/etl/etl/internal/lake"
)

// folder is one table's place in one store. Its methods take paths that are relative to
// the table, whereas Iceberg's metadata names every file by its absolute location.
type folder struct {
	store lake.Store
	table string
	// location is the absolute location of the folder itself.
	location string
}

func (f folder) inStore(file string) string { return f.table + "/" + file }

func (f folder) absolute(file string) string { return f.location + "/" + file }

// relative undoes absolute. It reports false for a file that lies elsewhere.
func (f folder) relative(location string) (string, bool) {
	file, ok := strings.CutPrefix(withoutScheme(location), withoutScheme(f.location)+"/")
	return file, ok && fs.ValidPath(file)
}

// withoutScheme evens out the spellings of other programs, such as file:/ for file:/// and s3a:// for s3://.
func withoutScheme(location string) string {
	scheme, rest, ok := strings.Cut(location, ":/")
	if ok && !strings.Contains(scheme, "/") {
		location = rest
	}
	return strings.Trim(location, "/")
}

// readAbsolute reads a file that the metadata names.
func (f folder) readAbsolute(ctx context.Context, location string) ([]byte, error) {
	file, ok := f.relative(location)
	if !ok {
		return nil, fmt.Errorf("the table's file %s lies outside its folder", location)
	}
	return f.store.Read(ctx, f.inStore(file))
}

// readIfExists returns nil for a file that does not exist, and for no other.
func (f folder) readIfExists(ctx context.Context, file string) ([]byte, error) {
	data, err := f.store.Read(ctx, f.inStore(file))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err == nil && data == nil:
		return []byte{}, nil
	}
	return data, err
}

// createUnique writes a file whose name is random. If that is taken, a repeated request has met its own first try.
func (f folder) createUnique(ctx context.Context, file string, data []byte) error {
	if err := f.store.Create(ctx, f.inStore(file), data); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// list returns the files in one of the table's folders.
func (f folder) list(ctx context.Context, name string) (files []lake.File, _ error) {
	for file, err := range f.store.List(ctx, f.inStore(name)) {
		if err != nil {
			return nil, err
		}
		file.Path = strings.TrimPrefix(file.Path, f.table+"/")
		files = append(files, file)
	}
	return files, nil
}

func (f folder) remove(ctx context.Context, files ...string) error {
	paths := make([]string, len(files))
	for i, file := range files {
		paths[i] = f.inStore(file)
	}
	return f.store.Publish(ctx, nil, paths)
}
