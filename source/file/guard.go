package file

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/source/file/internal/catalog"
	"github.com/etl/etl/source/file/internal/decode"
	"github.com/etl/etl/source/file/internal/record"
)

// guardAgainstLoss keeps text that has gone by accident from turning into deletes.
func (p *planner) guardAgainstLoss(ctx context.Context) error {
	if !p.pass.dropped {
		return nil
	}
	if err := p.checkNotAllGone(ctx); err != nil {
		return err
	}
	for _, file := range p.pass.files {
		old := p.view.File(file.Name)
		if old == nil || file.kept >= len(old.Blocks) {
			continue
		}
		if len(old.Blocks) > 0 && file.Stamp.Size == 0 {
			p.Logger.Warn("the file is now empty, so its documents are deleted", "file", file.Name)
		}
		if file.cutShort() {
			if err := p.hold(ctx, file, old.Blocks[file.kept:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// cutShort reports whether the file has a part that is missing or cannot be read.
func (f *passFile) cutShort() bool {
	return f.Waiting > 0 || f.torn || len(f.Blocks) > 0 && f.Blocks[len(f.Blocks)-1].Unfinished
}

// hold keeps a file that is cut short from deleting anything. The records of lost blocks
// whose ids it no longer has stay at its end, in blocks without text, until it changes again.
func (p *planner) hold(ctx context.Context, file *passFile, lost []record.Block) (err error) {
	var (
		present []uint64
		records []record.Record
		end     int64
	)
	for i := range file.Blocks {
		end = file.Blocks[i].End()
		if end <= file.newFrom {
			continue
		}
		if records, err = p.catalog.Records(ctx, records[:0], &file.Blocks[i]); err != nil {
			return err
		}
		for j := range records {
			if records[j].Start >= file.newFromIn(&file.Blocks[i]) {
				present = append(present, xxh3.HashString(records[j].ID))
			}
		}
	}
	slices.Sort(present)
	// Once a file has keys, no ids from the content can come back.
	hasKeys := file.Keys != decode.NoKeys && file.Contents().Has(record.BareIDs|record.SlashIDs)
	for i := range lost {
		if records, err = p.catalog.Records(ctx, records[:0], &lost[i]); err != nil {
			return err
		}
		var held []record.Record
		for _, r := range records {
			_, found := slices.BinarySearch(present, xxh3.HashString(r.ID))
			if r.ID != "" && (!found || r.Has(record.Tombstone)) && (!hasKeys || !r.Has(record.Keyless)) {
				held = append(held, record.Record{Hash: r.Hash, ID: r.ID, Label: r.Label, Flags: r.Flags | record.Held})
			}
		}
		if len(held) == 0 {
			continue
		}
		b := record.Block{Offset: end, Count: len(held), Contents: record.ContentsOf(held), Refused: true, Unfinished: true}
		if err := p.catalog.AddBlock(ctx, &b, record.Encode(nil, held)); err != nil {
			return err
		}
		file.Blocks = append(file.Blocks, b)
	}
	return nil
}

// checkNotAllGone refuses a pass in which no file is left of those with the task's
// documents, and none takes their place. A wrong folder is likelier than that.
func (p *planner) checkNotAllGone(ctx context.Context) error {
	listed := map[string]bool{}
	for _, file := range p.pass.files {
		if p.pass.rules.Reads(file.Collection) {
			return nil
		}
		listed[file.Name] = true
	}
	var gone, left []*catalog.File
	for _, old := range p.view.Files() {
		if listed[old.Name] {
			left = append(left, old)
		} else {
			gone = append(gone, old)
		}
	}
	lost, err := p.firstRead(ctx, gone)
	if lost == nil {
		return err
	}
	if other, err := p.firstRead(ctx, append(left, p.pass.snapshot().Files...)); other != nil || err != nil {
		return err
	}
	return etl.Permanent(fmt.Errorf("%s has gone from %s, and no file with the task's documents is left; "+
		"to delete all their rows, reset the task or leave an empty file of that name", lost.Name, p.root))
}

// firstRead returns the first file with a document that the task reads, or nil.
func (p *planner) firstRead(ctx context.Context, files []*catalog.File) (_ *catalog.File, err error) {
	rules := &p.pass.rules
	isRead := func(r record.Record) bool {
		return r.ID != "" && !r.Has(record.Local|record.Deleted|record.Tombstone) && rules.Reads(r.Label)
	}
	var records []record.Record
	for _, file := range files {
		if rules.Reads(file.Collection) && file.Contents().Has(record.LocalDocuments) {
			return file, nil
		}
		for i := range file.Blocks {
			if !file.Blocks[i].Contents.Has(record.Labels) {
				continue
			}
			if records, err = p.catalog.Records(ctx, records[:0], &file.Blocks[i]); err != nil {
				return nil, err
			}
			if slices.ContainsFunc(records, isRead) {
				return file, nil
			}
		}
	}
	return nil, nil
}
