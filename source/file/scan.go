package file

import (
	"context"
	"slices"
	"time"

	"github.com/etl/etl/source/file/internal/catalog"
	"github.com/etl/etl/source/file/internal/decode"
	"github.com/etl/etl/source/file/internal/diff"
	"github.com/etl/etl/source/file/internal/folder"
	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

// Between thorough scans, a file above this size that grew has only its last block compared.
const trustedSize = 32 << 20

// pass takes the feed from the delivered view to the folder as it was listed once.
type pass struct {
	files []*passFile
	rules identity.Rules
	era   uint64
	age   time.Duration // of the latest change, when the folder was listed

	changed bool
	dropped bool // text that was delivered has gone
	reached int  // the files before this one are in a checkpoint
}

// passFile is a file with what a pass has found out about it. Its Blocks grow as they are cut.
type passFile struct {
	*catalog.File
	unread  bool          // it needs cutting
	kept    int           // the number of blocks that still stand
	newFrom int64         // where they end
	recut   *record.Block // the last of them, if it has left Blocks for the first new one to take in
	torn    bool          // see decode.Ending
}

// scan lists the folder, and works out how much of a view still stands.
func (s *session) scan(ctx context.Context, view *catalog.View, thorough bool) (*pass, error) {
	listed, err := s.list()
	if err != nil {
		return nil, err
	}
	p := &pass{era: view.Era, age: time.Hour, rules: identity.Rules{Collections: s.Collections, Qualified: view.Rules.Qualified}}
	known := 0
	for _, entry := range listed {
		file, old, settings := new(passFile), view.File(entry.Name), s.pool.Fingerprint(entry.Name)
		if old == nil {
			file.File = catalog.NewFile(entry)
		} else {
			file.File = old.Relisted(entry)
		}
		file.Settings, file.Reader = settings, catalog.ReaderVersion
		if old != nil && old.Stamp == file.Stamp && (!old.Unsure || !thorough) && old.ReadAs(settings) {
			file.Status, file.Blocks = old.Status, slices.Clip(old.Blocks)
		} else {
			if err := folder.Settle(ctx, file.Stamp); err != nil {
				return nil, err
			}
			p.age = min(p.age, file.Stamp.Age().Abs())
			if err := s.keepBlocks(ctx, file.File, old, thorough); err != nil {
				return nil, err
			}
		}
		if old != nil {
			known++
			p.dropped = p.dropped || len(file.Blocks) < len(old.Blocks)
		}
		p.changed = p.changed || !file.Done
		file.prepare()
		p.files = append(p.files, file)
	}
	slices.SortFunc(p.files, func(a, b *passFile) int { return catalog.Compare(a.File, b.File) })
	if p.dropped || known < view.Len() {
		p.dropped, p.changed, p.era = true, true, p.era+1
	}
	return p, nil
}

// keepBlocks gives a file that has changed the old blocks that it still starts with.
func (s *session) keepBlocks(ctx context.Context, file, old *catalog.File, thorough bool) error {
	if old == nil || old.Format() != decode.Lines || old.Contents() == 0 || !old.ReadAs(file.Settings) {
		return nil
	}
	// How a file starts decides how all of it is read, and new lines may be a part of its start.
	format, keys, err := s.pool.Sniff(ctx, file.Listed(), decode.Lines)
	if format != decode.Lines || keys != old.Keys || err != nil {
		return err
	}
	file.Reach, file.Keys = old.Reach, old.Keys
	grew := file.Stamp.Size > old.Stamp.Size && file.Stamp.Inode == old.Stamp.Inode
	// A new row of a CSV file may change the type of a column in any of the others.
	if !thorough && grew && old.Stamp.Size > trustedSize && !decode.IsCSV(file.Name) {
		standing, err := s.pool.Standing(ctx, file.Listed(), old.Blocks[len(old.Blocks)-1:])
		if standing == 1 || err != nil {
			file.Blocks, file.Unsure = slices.Clip(old.Blocks), true
			return err
		}
	}
	standing, err := s.pool.Standing(ctx, file.Listed(), old.Blocks)
	file.Blocks = slices.Clip(old.Blocks[:standing])
	return err
}

// prepare decides where cutting starts. From here on, Done is what it will be at the end of the pass.
func (f *passFile) prepare() {
	f.unread, f.kept, f.Done = !f.Done, len(f.Blocks), true
	if f.kept == 0 {
		return
	}
	last := &f.Blocks[f.kept-1]
	f.newFrom, f.unread = last.End(), f.unread && !last.Unfinished
	if f.unread && f.Format() == decode.Lines && decode.IsSmall(last) && f.Stamp.Size > last.End() {
		f.recut, f.Blocks = last, slices.Clip(f.Blocks[:f.kept-1])
	}
}

// newFromIn returns the offset in a block that was just cut from which its records are new.
func (f *passFile) newFromIn(b *record.Block) int { return int(max(f.newFrom-b.Offset, 0)) }

// snapshot returns the folder as the pass leaves it, as far as that is cut.
func (p *pass) snapshot() catalog.Snapshot {
	s := catalog.Snapshot{Rules: p.rules, Era: p.era}
	for _, file := range p.files {
		s.Files = append(s.Files, file.File)
	}
	return s
}

// advanceTo returns what the pass has delivered since the last call, up to and with a piece.
func (p *pass) advanceTo(last piece) catalog.Snapshot {
	s := catalog.Snapshot{Rules: p.rules, Era: p.era, Partial: true}
	for ; p.files[p.reached] != last.file; p.reached++ {
		s.Files = append(s.Files, p.files[p.reached].File)
	}
	part := *last.file.File
	part.Blocks, part.Done, part.Waiting = part.Blocks[:last.index+1], false, 0
	s.Files = append(s.Files, &part)
	return s
}

// pieces returns all blocks of the pass, and marks as new what a view does not have.
func (p *pass) pieces(view *catalog.View) []piece {
	var pieces []piece
	for _, file := range p.files {
		var old []record.Block
		if delivered := view.File(file.Name); delivered != nil {
			old = delivered.Blocks
		}
		for i, b := range catalog.Listing([]*catalog.File{file.File}, p.rules) {
			if i >= len(old) || old[i].Serial != b.Serial {
				b.NewFrom = file.newFromIn(b.Block)
			}
			pieces = append(pieces, piece{Marks: diff.Marks{Block: b}, file: file, index: i})
		}
	}
	return pieces
}

// summary returns the kinds of record that the pass has catalogued.
func (p *pass) summary() *identity.Summary {
	summary := new(identity.Summary)
	for _, file := range p.files {
		contents := file.Contents()
		if file.recut != nil {
			contents |= file.recut.Contents
		}
		summary.Add(file.Identity(&p.rules), contents)
	}
	return summary
}
