// Package destinationtest checks that a [parquet.Destination] keeps its contract:
//
//	func TestDestination(t *testing.T) {
//		destinationtest.Run(t, func(t *testing.T) func() parquet.Destination {
//			folder := newEmptyFolder(t)
//			return func() parquet.Destination { return mystore.New(folder) }
//		})
//	}
package destinationtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl/sink/parquet"
)

// Run checks each rule of the contract in a subtest. For each, setup makes an empty
// folder, and returns a function that opens it. That function is called again
// wherever another process would take over, so it should return a new value each time.
func Run(t *testing.T, setup func(t *testing.T) (open func() parquet.Destination)) {
	t.Helper()
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			if failure := r.try(t.Context(), setup(t)); failure != "" {
				t.Errorf("%s\nThe contract: %s", failure, r.contract)
			}
		})
	}
}

// A rule is one part of the contract, with a check of it.
type rule struct {
	name, contract string
	check          func(*folder)
}

// failure is what a check panics with to end early.
type failure string

// patience bounds one check, so that a destination that hangs fails.
const patience = 2 * time.Minute

// try returns "" if the destination keeps the rule.
func (r rule) try(ctx context.Context, open func() parquet.Destination) (result failure) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	f := &folder{ctx: ctx, open: open, Destination: open()}
	defer func() {
		f.closeIdle()
		switch p := recover().(type) {
		case nil:
		case failure:
			result = p
		default:
			panic(p)
		}
	}()
	r.check(f)
	return ""
}

// folder is the destination under test, with helpers that end the check when a call fails.
type folder struct {
	parquet.Destination
	ctx  context.Context
	open func() parquet.Destination
}

func failf(format string, args ...any) { panic(failure(fmt.Sprintf(format, args...))) }

func must(call string, err error) {
	if err != nil {
		failf("%s failed: %v", call, err)
	}
}

// reopen lets another process take over.
func (f *folder) reopen() {
	f.closeIdle()
	f.Destination = f.open()
}

func (f *folder) closeIdle() {
	if c, ok := f.Destination.(parquet.IdleCloser); ok {
		c.CloseIdleConnections()
	}
}

// stage overwrites its buffer afterwards, as the sink does.
func (f *folder) stage(owner parquet.Owner, path, content string) parquet.Staged {
	data := []byte(content)
	staged, err := f.Stage(f.ctx, owner, path, data)
	must("Stage", err)
	clear(data)
	if staged.Path != path || staged.Size != int64(len(content)) {
		failf("Stage of %d bytes for %q returned %+v", len(content), path, staged)
	}
	return staged
}

func (f *folder) publish(files ...parquet.Staged) {
	must("Publish", f.Publish(f.ctx, files, nil))
}

func (f *folder) create(path, content string) {
	data := []byte(content)
	must("Create", f.Create(f.ctx, me, path, data))
	clear(data)
}

func (f *folder) wantContent(path, want string) {
	data, err := f.Read(f.ctx, path)
	if err != nil || string(data) != want {
		failf("Read of %.80q gave %.40q and the error %v, want %.40q", path, data, err, want)
	}
}

func (f *folder) wantMissing(path string) {
	if data, err := f.Read(f.ctx, path); !errors.Is(err, fs.ErrNotExist) {
		failf("Read of %.80q gave %.40q and the error %v, want fs.ErrNotExist", path, data, err)
	}
}

func (f *folder) list(name string) (files []parquet.File) {
	for file, err := range f.List(f.ctx, name) {
		must("List", err)
		files = append(files, file)
	}
	return files
}

func (f *folder) wantListed(name string, want ...string) {
	var got []string
	for _, file := range f.list(name) {
		got = append(got, file.Path)
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		failf("List of %q gave %d files, want %d: %.400s", name, len(got), len(want), strings.Join(got, ", "))
	}
}
