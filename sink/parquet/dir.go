package parquet

import (
	"cmp"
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

func (d *dir) Location() (string, error) {
	if d.root == "" {
		return "", errNoFolder
	}
	return fileURL(d.root)
}

func fileURL(folder string) (string, error) {
	absolute, err := filepath.Abs(folder)
	return "file:///" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"), err
}

func (d *dir) Stage(ctx context.Context, owner Owner, p string, data []byte) (Staged, error) {
	staged, err := d.StageAll(ctx, owner, []Upload{Upload(lake.BytesUpload(p, data))})
	if err != nil {
		return Staged{}, err
	}
	return staged[0], nil
}

func (d *dir) StageAll(ctx context.Context, owner Owner, files []Upload) ([]Staged, error) {
	temps, err := d.writeTemps(ctx, owner, files)
	if err != nil || len(files) == 0 {
		return nil, err
	}
	staged := make([]Staged, len(files))
	for i, f := range files {
		staged[i] = Staged{Path: f.Path, Size: f.Content.Size(), Token: filepath.Base(temps[i])}
	}
	return staged, d.syncStaged(filepath.Dir(temps[0]))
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

// concurrentSyncs lets the file system and the disk serve many syncs with one write.
const concurrentSyncs = 16

// writeTemps returns the names of synced copies in the staging folder. It writes them
// all before it syncs any, which takes half the time, since they share their metadata's blocks.
func (d *dir) writeTemps(ctx context.Context, owner Owner, files []Upload) (names []string, err error) {
	defer func() {
		if err != nil {
			// On a full disk, the space is needed back.
			for _, name := range names {
				err = errors.Join(err, unlessMissing(os.Remove(name)))
			}
		}
	}()
	folder, err := d.local(stagedFolder)
	for _, f := range files {
		_, outside := d.local(f.Path)
		err = cmp.Or(err, outside)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if err := makeDurable(folder); err != nil {
		return nil, err
	}
	for _, f := range files {
		name := filepath.Join(folder, fmt.Sprintf("%s-%d-%s.tmp", owner.ID, owner.Epoch, rand.Text()))
		names = append(names, name)
		if err := cmp.Or(writeNew(name, f.Content), ctx.Err()); err != nil {
			return names, err
		}
	}
	return names, lake.Parallel(len(names), concurrentSyncs, func(i int) error { return syncFile(names[i]) })
}

func writeNew(name string, content *io.SectionReader) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, io.NewSectionReader(content, 0, content.Size()), content.Size())
	return errors.Join(err, f.Close())
}

func syncFile(name string) error {
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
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
	g.SetLimit(concurrentSyncs)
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
	temps, err := d.writeTemps(ctx, owner, []Upload{Upload(lake.BytesUpload(p, data))})
	if err != nil {
		return err
	}
	temp := temps[0]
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
	return data, explainLength(err)
}

func explainLength(err error) error {
	if errors.Is(err, syscall.ENAMETOOLONG) {
		return fmt.Errorf("%w: %w", ErrPathTooLong, err)
	}
	return err
}

func (d *dir) ReadRange(ctx context.Context, p string, buffer []byte, offset int64) (size int64, _ error) {
	name, err := d.local(p)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return 0, err
	}
	f, err := os.Open(name)
	if err != nil {
		return 0, explainLength(err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	_, err = f.ReadAt(buffer[:min(int64(len(buffer)), max(info.Size()-offset, 0))], offset)
	return info.Size(), err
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
