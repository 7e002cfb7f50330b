package parquet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/fsync"
	"github.com/etl/etl/internal/lake"
)

// Dir returns a local folder as a [Destination]. The folder is made when there
// is something to write. It must lie on one file system that has hard links.
func Dir(path string) Destination { return &dir{root: path} }

// A dir stages a file as _etl/staged/<owner>-<epoch>-<random>.tmp, and publishes it by renaming.
type dir struct {
	root string

	// Files that are staged together share one sync of their folder.
	mu       sync.Mutex
	begun    atomic.Uint64
	finished uint64
}

const stagedFolder = lake.MetaFolder + "/staged"

var errNoFolder = etl.Permanent(errors.New("the folder's path is empty"))

func (d *dir) String() string { return d.root }

func (d *dir) Validate() error {
	if d.root == "" {
		return errNoFolder
	}
	// Other failures may pass, and are retried when the folder is used.
	if info, err := os.Stat(d.root); err == nil && !info.IsDir() || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s cannot be a folder: a file is in its way", d.root)
	}
	return nil
}

// local returns the system's path, or an error for one that leads out of the folder.
func (d *dir) local(p string) (string, error) {
	if d.root == "" {
		return "", errNoFolder
	}
	rel, err := filepath.Localize(p)
	if err != nil {
		return "", fmt.Errorf("%q is not a path inside %s: %w", p, d, err)
	}
	return filepath.Join(d.root, rel), nil
}

func (d *dir) Stage(ctx context.Context, owner Owner, p string, data []byte) (Staged, error) {
	if _, err := d.local(p); err != nil {
		return Staged{}, err
	}
	temp, err := d.writeTemp(ctx, owner, data)
	if err != nil {
		return Staged{}, err
	}
	return Staged{Path: p, Size: int64(len(data)), Token: filepath.Base(temp)}, d.syncStaged(filepath.Dir(temp))
}

// syncStaged returns once a sync of the folder has finished that began after the call.
func (d *dir) syncStaged(folder string) error {
	tooEarly := d.begun.Load()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.finished > tooEarly {
		return nil
	}
	n := d.begun.Add(1)
	if err := fsync.Dir(folder); err != nil {
		return err
	}
	d.finished = n
	return nil
}

func (d *dir) writeTemp(ctx context.Context, owner Owner, data []byte) (string, error) {
	name, err := d.local(fmt.Sprintf("%s/%s-%d-%s.tmp", stagedFolder, owner.ID, owner.Epoch, rand.Text()))
	if err = errors.Join(err, ctx.Err()); err != nil {
		return "", err
	}
	if err := makeDurable(filepath.Dir(name)); err != nil {
		return "", err
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return "", err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		// On a full disk, the space is needed back.
		return "", errors.Join(err, os.Remove(name))
	}
	return name, nil
}

// folders is a set of folders whose entries have changed.
type folders map[string]bool

func (s folders) make(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(folder) == folder {
		return err
	}
	if err := s.make(filepath.Dir(folder)); err != nil {
		return err
	}
	s[filepath.Dir(folder)] = true
	if err := os.Mkdir(folder, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// touch adds the folders between root and a file. An earlier attempt may have made them and not synced them.
func (s folders) touch(root, file string) {
	root = filepath.Clean(root)
	for file != root {
		file = filepath.Dir(file)
		s[file] = true
	}
}

func (s folders) sync() error {
	var g errgroup.Group
	g.SetLimit(16)
	for folder := range s {
		g.Go(func() error { return unlessMissing(fsync.Dir(folder)) })
	}
	return g.Wait()
}

func makeDurable(folder string) error {
	changed := folders{}
	if err := changed.make(folder); err != nil {
		return err
	}
	return changed.sync()
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *dir) Publish(ctx context.Context, files []Staged, remove []string) error {
	// All that can be done beforehand is, so that nothing slow lies between the first visible step and the last.
	changed := folders{}
	from, to, gone := make([]string, len(files)), make([]string, len(files)), make([]string, len(remove))
	var err error
	for i, f := range files {
		if from[i], err = d.local(path.Join(stagedFolder, f.Token)); err != nil {
			return err
		}
		if to[i], err = d.local(f.Path); err != nil {
			return err
		}
		if err = changed.make(filepath.Dir(to[i])); err != nil {
			return err
		}
		changed[filepath.Dir(from[i])] = true
		changed.touch(d.root, to[i])
	}
	for i, p := range remove {
		if gone[i], err = d.local(p); err != nil {
			return err
		}
		changed.touch(d.root, gone[i])
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, f := range files {
		if err := move(from[i], to[i], f.Size); err != nil {
			return err
		}
	}
	for _, name := range gone {
		if err := unlessMissing(os.Remove(name)); err != nil {
			return err
		}
	}
	for _, name := range gone {
		// Removing a folder fails unless it is empty.
		folder := filepath.Dir(name)
		for folder != filepath.Clean(d.root) && os.Remove(folder) == nil {
			folder = filepath.Dir(folder)
		}
	}
	return changed.sync()
}

func move(from, to string, size int64) error {
	err := os.Rename(from, to)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, staged := os.Stat(from); !errors.Is(staged, fs.ErrNotExist) {
		return err
	}
	if info, err := os.Stat(to); err != nil || info.Size() != size {
		return fmt.Errorf("%s: %w", to, ErrStagedGone)
	}
	return nil
}

func (d *dir) Discard(_ context.Context, owner Owner) error {
	folder, err := d.local(stagedFolder)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return unlessMissing(err)
	}
	for _, e := range entries {
		rest, mine := strings.CutPrefix(e.Name(), owner.ID+"-")
		digits, _, _ := strings.Cut(rest, "-")
		if epoch, err := strconv.ParseUint(digits, 10, 64); mine && err == nil && epoch < owner.Epoch {
			if err := unlessMissing(os.Remove(filepath.Join(folder, e.Name()))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *dir) Create(ctx context.Context, owner Owner, p string, data []byte) error {
	name, err := d.local(p)
	if err != nil {
		return err
	}
	temp, err := d.writeTemp(ctx, owner, data)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	changed := folders{filepath.Dir(name): true}
	if err := changed.make(filepath.Dir(name)); err != nil {
		return err
	}
	// Unlike a rename, a link refuses to replace.
	return errors.Join(os.Link(temp, name), changed.sync())
}

func (d *dir) Read(ctx context.Context, p string) ([]byte, error) {
	name, err := d.local(p)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(name)
	if errors.Is(err, syscall.ENAMETOOLONG) {
		return nil, fmt.Errorf("%w: %w", ErrPathTooLong, err)
	}
	return data, err
}

func (d *dir) List(ctx context.Context, folder string) iter.Seq2[File, error] {
	return func(yield func(File, error) bool) {
		if err := d.walk(ctx, folder, yield); err != nil && !errors.Is(err, fs.SkipAll) {
			yield(File{}, err)
		}
	}
}

// walk reads each folder a little at a time, unlike fs.WalkDir. Every commit asks for
// a table's first file, and a Delta log may have hundreds of thousands.
func (d *dir) walk(ctx context.Context, folder string, yield func(File, error) bool) error {
	name, err := d.local(folder)
	if err != nil {
		return err
	}
	f, err := os.Open(name)
	if err != nil {
		return unlessMissing(err)
	}
	defer f.Close()
	for ctx.Err() == nil {
		entries, err := f.Readdir(32)
		for _, e := range entries {
			p := path.Join(folder, e.Name())
			if e.IsDir() {
				if err := d.walk(ctx, p, yield); err != nil {
					return err
				}
			} else if !yield(File{Path: p, Size: e.Size(), Modified: e.ModTime()}, nil) {
				return fs.SkipAll
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return unlessMissing(err)
		}
	}
	return ctx.Err()
}

// Ping writes a file to the folder, or to the nearest one above it that exists, and removes it.
func (d *dir) Ping(context.Context) error {
	folder := filepath.Clean(d.root)
	f, err := os.CreateTemp(folder, ".etl-ping-*")
	for errors.Is(err, fs.ErrNotExist) && filepath.Dir(folder) != folder {
		folder = filepath.Dir(folder)
		f, err = os.CreateTemp(folder, ".etl-ping-*")
	}
	switch {
	case err == nil:
		return errors.Join(f.Close(), os.Remove(f.Name()))
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: %w", etl.ErrDenied, err)
	default:
		return fmt.Errorf("%w: %w", etl.ErrNotFound, err)
	}
}
