package file

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/kv"
)

// plan starts a pass of the main feed, and works out which records it carries.
func (f *feed) plan(ctx context.Context, p *pass, ghosts []piece) error {
	f.start(p)
	// first is the first file that can override what is new, or be overridden by it.
	first, behind, ahead := -1, false, p.dropped || f.lookups
	for i, file := range p.files {
		if old := f.view.files[file.name]; old != nil && len(old.blocks) > 0 && file.Stamp.Size == 0 {
			f.Logger.Warn("the file is now empty, so its documents are deleted", "file", file.name)
		}
		behind = behind || first >= 0 && file.kept > 0
		if file.unread && first < 0 {
			first = i
		}
		ahead = ahead || file.unread && file.format == formatDump
	}
	if !ahead && !behind && !f.readsSeveral(p.files, func(*file) bool { return true }) {
		return nil
	}
	if err := f.runAhead(ctx, p); err != nil {
		return err
	}
	if err := f.checkNotAllGone(ctx, p); err != nil {
		return err
	}
	for _, file := range p.files {
		if err := f.hold(ctx, file); err != nil {
			return err
		}
	}
	sums, anywhere := map[uint64]bool{}, p.dropped
	for i := range p.todo {
		next := &p.todo[i]
		sums[next.block.sum] = true
		anywhere = anywhere || next.block.Tombstones || f.lookups && (next.block.loose || next.block.Local && !f.wants(next.file.collection))
		p.whole = p.whole || next.block.Tombstones
	}
	ghosts = slices.DeleteFunc(ghosts, func(g piece) bool { return sums[g.block.sum] })
	mayClash := f.readsSeveral(p.files, func(file *file) bool {
		return slices.ContainsFunc(file.blocks, func(b block) bool { return b.Local })
	})
	if anywhere = anywhere || len(ghosts) > 0; anywhere || mayClash {
		first = 0
	} else if !behind {
		return nil
	}

	d := differ{feed: f, newOnly: !anywhere}
	d.before, d.after = f.listings(p.files[first:], anywhere, ghosts)
	if err := d.run(ctx); err != nil {
		return err
	}
	if d.overridden > 0 {
		f.Logger.Warn("new lines are ignored, because a file with a later name has the same ids",
			"lines", d.overridden, "file", d.example[0], "later", d.example[1])
	}
	p.todo, p.whole = nil, p.whole || p.dropped || d.haunted
	for _, l := range []*listing{d.before, d.after} {
		for _, next := range l.pieces {
			if slices.Contains(next.picked, true) {
				next.gone, next.block.Era = l == d.before, p.era
				p.todo, p.whole = append(p.todo, next), p.whole || next.gone || next.index < next.file.saved
			}
		}
	}
	return nil
}

// readsSeveral reports whether the task reads two collections that matching files are named after.
func (f *feed) readsSeveral(files []*file, match func(*file) bool) bool {
	first := ""
	for _, file := range files {
		if f.wants(file.collection) && match(file) {
			if first != "" && !strings.EqualFold(first, file.collection) {
				return true
			}
			first = file.collection
		}
	}
	return false
}

// listings returns the delivered view and the pass's. The first is needed only if a change can show anywhere.
func (f *feed) listings(files []*file, anywhere bool, ghosts []piece) (before, after *listing) {
	var old, now []piece
	kept := map[string]int{}
	for _, file := range files {
		now, kept[file.name] = file.pieces(now, 0), file.kept
	}
	if anywhere {
		for _, file := range f.view.sorted() {
			old = file.pieces(old, 0)
		}
		for i := range old {
			old[i].gone = old[i].index >= kept[old[i].file.name]
		}
		old = append(old, ghosts...)
	}
	// A delete is dated by when it was noticed.
	for i := range old {
		if i == 0 || old[i].file.name == "" || old[i].file.name != old[i-1].file.name {
			dated := *old[i].file
			dated.Stamp.Modified = f.Clock.Now().UnixNano()
			old[i].file = &dated
		} else {
			old[i].file = old[i-1].file
		}
	}
	return newListing(old), newListing(now)
}

// findGhosts returns the blocks that an earlier attempt catalogued and did not
// commit. Lookups were answered from them, so those that have gone are changes.
// Each is in a file without a name.
func (f *feed) findGhosts(ctx context.Context) (ghosts []piece, err error) {
	var records []record
	var damage error
	err = f.store.Scan(ctx, kv.Key(recordsPrefix, f.view.last+1), kv.End(recordsPrefix), func(key string, blob []byte) bool {
		d := decoder{rest: blob}
		records, damage = d.records(records[:0])
		b := block{Serial: kv.Number(key), Count: len(records), sum: xxh3.Hash(blob)}
		b.describe(records)
		b.Tombstones = false // they bury nothing
		ghosts = append(ghosts, piece{file: &file{collection: string(d.rest), blocks: []block{b}}, block: b, gone: true})
		return damage == nil
	})
	return ghosts, cmp.Or(err, damage)
}
