package file

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
)

// cutShort reports whether the file has a part that is missing or cannot be read.
func (f *file) cutShort() bool {
	return f.Waiting > 0 || f.torn || len(f.blocks) > 0 && f.blocks[len(f.blocks)-1].Unfinished
}

// hold keeps a file that is cut short from deleting anything. The records whose ids
// it has lost stay at its end, in blocks without text, until it changes again.
func (f *feed) hold(ctx context.Context, now *file) error {
	old := f.view.files[now.name]
	if old == nil || now.kept >= len(old.blocks) || !now.cutShort() {
		return nil
	}
	var (
		present []uint64
		records []record
		end     int64
		err     error
	)
	for i := now.kept; i < len(now.blocks); i++ {
		if records, err = loadRecords(ctx, f.store, records, &now.blocks[i]); err != nil {
			return err
		}
		for j := range records {
			present = append(present, xxh3.HashString(records[j].id))
		}
	}
	slices.Sort(present)
	if n := len(now.blocks); n > 0 {
		end = now.blocks[n-1].end()
	}
	for i := now.kept; i < len(old.blocks); i++ {
		if records, err = loadRecords(ctx, f.store, records, &old.blocks[i]); err != nil {
			return err
		}
		k := f.newChunk(now)
		for _, r := range records {
			if _, found := slices.BinarySearch(present, xxh3.HashString(r.id)); r.id != "" && (!found || r.is(isTombstone)) {
				k.records = append(k.records, record{hash: r.hash, id: r.id, label: r.label, flags: r.flags | isHeld})
			}
		}
		if len(k.records) > 0 {
			k.block = block{Offset: end, Refused: true, Unfinished: true}
			k.seal()
			if err := f.register(ctx, k); err != nil {
				return err
			}
		}
		k.recycle()
	}
	return nil
}

// checkNotAllGone refuses a pass in which no file is left of those with the task's
// documents, and none takes their place. A wrong folder is likelier than that.
func (f *feed) checkNotAllGone(ctx context.Context, p *pass) error {
	if !p.dropped || slices.ContainsFunc(p.files, func(now *file) bool { return f.wants(now.collection) }) {
		return nil
	}
	listed := map[string]bool{}
	for _, now := range p.files {
		listed[now.name] = true
	}
	var gone, left []*file
	for _, old := range f.view.sorted() {
		if listed[old.name] {
			left = append(left, old)
		} else {
			gone = append(gone, old)
		}
	}
	lost, err := f.firstRead(ctx, gone)
	if lost == nil {
		return err
	}
	if other, err := f.firstRead(ctx, append(left, p.files...)); other != nil || err != nil {
		return err
	}
	return etl.Permanent(fmt.Errorf("%s has gone from %s, and no file with the task's documents is left; "+
		"to delete all their rows, reset the task or leave an empty file of that name", lost.name, f.source.path))
}

// firstRead returns the first file with a document that the task reads, or nil.
func (f *feed) firstRead(ctx context.Context, files []*file) (_ *file, err error) {
	var records []record
	for _, file := range files {
		for i := range file.blocks {
			if file.blocks[i].Plain && !f.wants(file.collection) {
				continue
			}
			if records, err = loadRecords(ctx, f.store, records, &file.blocks[i]); err != nil {
				return nil, err
			}
			if slices.ContainsFunc(records, func(r record) bool { return r.id != "" && !r.is(isDelete|isTombstone) && f.wants(r.collection(file)) }) {
				return file, nil
			}
		}
	}
	return nil, nil
}
