package file

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
)

// listing is the records of a view, numbered from 1 in the order in which they override each other.
type listing struct {
	pieces []piece
	count  int
	picked []bool
	buried []bool // by a tombstone; nil if there are none
}

func newListing(pieces []piece) *listing {
	l := &listing{pieces: pieces}
	for i := range pieces {
		l.count += pieces[i].block.Count
	}
	l.picked = make([]bool, l.count+1)
	for i, n := 0, 1; i < len(pieces); i++ {
		pieces[i].picked = l.picked[n : n+pieces[i].block.Count]
		n += pieces[i].block.Count
	}
	return l
}

// differ picks the records that turn one listing into another. It reads only the catalog.
type differ struct {
	feed          *feed
	before, after *listing
	// everything means that any id may have changed, and not only those in new or gone blocks.
	everything bool
	// winnersOnly leaves out the versions that later ones replace.
	winnersOnly bool
	// newOnly means that only new records can be changes, so before may be left empty.
	newOnly bool

	// The sieves' findings. Each is nil if it was not used.
	buckets   []bool
	unrelated map[uint64]bool

	records  []record
	slots    map[xxh3.Uint128]int32
	contests []contest

	haunted    bool // a lookup may have seen a version that never reaches the feed
	overridden int  // new records that lose to a later file
	example    [2]string
	clash      error // two files give one id to documents of different collections
}

// contest is between the records with one id.
type contest struct {
	old, now entrant
	// cut is the last record that the sink has seen, or that makes earlier ones pointless.
	cut     uint32
	matched bool
	ghost   uint32
	// ghostHash is 0 unless the ghost's text is nowhere in the folder.
	ghostHash uint64
	file      *file // of now
}

// entrant is the best record so far.
type entrant struct {
	print  uint64 // 0 for no document
	number uint32
	aside  bool
	gone   bool
	buried bool
	local  bool
}

// contestBytes is the memory of a contest with its slot, and room to grow.
const contestBytes = 160

func (e *entrant) challenge(by entrant) bool {
	if wins := e.number == 0 || e.aside || !by.aside; !wins {
		return false
	}
	*e = by
	return true
}

// isPlain reports whether it is a document that the task reads for its file's name.
func (e *entrant) isPlain() bool { return e.local && !e.aside && e.print != 0 }

// aside reports whether a record is there only for lookups. Such a record never
// overrides another, or order 1 would be replaced by the user with id 1.
func (f *feed) aside(file *file, r *record) bool {
	switch {
	case !r.is(isLocal) || f.wants(file.collection):
		return false
	case r.id == "": // a dead letter, unless the file is not about documents at all
		return file.blocks[0].Anonymous
	case r.is(isDelete): // it applies to any collection, unless the file is one of its own
		return file.blocks[0].Plain
	}
	return true
}

func (f *feed) wants(collection string) bool {
	for _, name := range f.Collections {
		if strings.EqualFold(name, collection) {
			return true
		}
	}
	return f.Collections == nil
}

func (d *differ) walk(ctx context.Context, l *listing, wanted func(*piece) bool, visit func(p *piece, number uint32, r *record)) error {
	first := 1
	for i := range l.pieces {
		p := &l.pieces[i]
		if wanted == nil || wanted(p) {
			var err error
			if d.records, err = loadRecords(ctx, d.feed.store, d.records, &p.block); err != nil {
				return err
			}
			for j := range d.records {
				visit(p, uint32(first+j), &d.records[j])
			}
		}
		first += p.block.Count
	}
	return ctx.Err()
}

// bury marks the records that a later tombstone names.
func (d *differ) bury(ctx context.Context, l *listing) error {
	stones := map[xxh3.Uint128]uint32{}
	key := func(id, collection string) xxh3.Uint128 {
		return xxh3.HashString128(strings.ToLower(id + "\x00" + collection))
	}
	err := d.walk(ctx, l, func(p *piece) bool { return p.block.Tombstones && p.file.name != "" }, func(_ *piece, number uint32, r *record) {
		if r.is(isTombstone) && r.id != "" {
			stones[key(r.id, r.label)] = number
		}
	})
	if err != nil || len(stones) == 0 {
		return err
	}
	l.buried = make([]bool, l.count+1)
	return d.walk(ctx, l, nil, func(_ *piece, number uint32, r *record) {
		l.buried[number] = stones[key(r.id, r.label)] > number || stones[key(r.id, "")] > number
	})
}

func (d *differ) entrant(l *listing, p *piece, number uint32, r *record) entrant {
	e := entrant{number: number, aside: d.feed.aside(p.file, r), gone: p.gone, buried: l.buried != nil && l.buried[number], local: r.is(isLocal)}
	if !e.buried && (!r.is(isDelete) || r.id == "") {
		e.print = r.hash ^ xxh3.HashString(r.collection(p.file)) | 1
	}
	return e
}

// key stands for a record's id, or else for its place.
func (r *record) key(p *piece) xxh3.Uint128 {
	if r.id == "" {
		return xxh3.HashString128Seed(r.place(p.file, &p.block), uint64(r.line))
	}
	return xxh3.HashString128(r.id)
}

func hasNew(p *piece) bool { return p.block.end() > p.file.resume || p.index >= p.file.kept }

func isNew(p *piece, r *record) bool { return p.index >= p.file.kept || p.file.isNew(&p.block, r) }

func isGone(p *piece) bool { return p.gone }

// run picks the records. To stay within its memory it takes the ids a share at a time.
func (d *differ) run(ctx context.Context) error {
	dirty := 0
	for _, l := range []*listing{d.before, d.after} {
		count := 0
		for i := range l.pieces {
			if p := &l.pieces[i]; p.gone || l == d.after && hasNew(p) {
				count, d.everything = count+p.block.Count, d.everything || p.block.Tombstones
			}
		}
		if err := d.bury(ctx, l); err != nil {
			return err
		}
		dirty = max(dirty, count)
	}
	if d.everything {
		dirty = max(d.before.count, d.after.count)
	} else {
		err := d.siftBlocks(ctx, dirty)
		if err == nil {
			dirty, err = d.siftIDs(ctx, dirty)
		}
		if err != nil {
			return err
		}
	}
	shares := uint64(int64(dirty)*contestBytes/d.feed.Memory + 1)
	d.slots = make(map[xxh3.Uint128]int32, dirty/int(shares))
	for share := range shares {
		clear(d.slots)
		d.contests = d.contests[:0]
		if err := d.runShare(ctx, share, shares); err != nil {
			return err
		}
	}
	if d.clash != nil && d.feed.Collections != nil {
		return etl.Permanent(d.clash)
	}
	// Unless both collections were asked for by name, the files may well be parts of one.
	if d.clash != nil {
		d.feed.Logger.Warn("a later file replaces documents of another collection", "cause", d.clash)
	}
	return nil
}

func (d *differ) runShare(ctx context.Context, share, shares uint64) error {
	// each visits the records of this share that have a contest, or with enter set starts one for them.
	each := func(l *listing, wanted func(*piece) bool, enter func(*piece, *record) bool, visit func(*contest, *piece, uint32, *record)) error {
		return d.walk(ctx, l, wanted, func(p *piece, number uint32, r *record) {
			key := r.key(p)
			if d.buckets != nil && !d.buckets[bucketOf(key, len(d.buckets))] || shares > 1 && key.Lo%shares != share || r.is(isTombstone) {
				return
			}
			slot, ok := d.slots[key]
			if !ok {
				if enter == nil || !d.everything && !enter(p, r) {
					return
				}
				slot = int32(len(d.contests))
				d.slots[key], d.contests = slot, append(d.contests, contest{})
			}
			visit(&d.contests[slot], p, number, r)
		})
	}
	enterOnly := func(*contest, *piece, uint32, *record) {}
	always := func(*piece, *record) bool { return true }

	err := each(d.after, hasNew, isNew, enterOnly)
	if err == nil {
		err = each(d.before, isGone, always, enterOnly)
	}
	if err == nil {
		err = each(d.before, d.related, func(*piece, *record) bool { return false }, d.enterOld)
	}
	if err == nil {
		err = each(d.after, d.related, func(*piece, *record) bool { return false }, func(c *contest, p *piece, number uint32, r *record) {
			d.enterNew(c, p, number, r, isNew(p, r))
		})
	}
	if err != nil {
		return err
	}
	for i := 0; i < len(d.contests) && !d.newOnly; i++ {
		d.decide(&d.contests[i])
	}
	if d.winnersOnly {
		return nil
	}
	return each(d.after, hasNew, nil, func(c *contest, p *piece, number uint32, r *record) {
		switch e := d.entrant(d.after, p, number, r); {
		case !isNew(p, r) || e.aside || e.buried:
		case number > c.cut:
			d.after.picked[number] = true
		case c.file != p.file && !c.old.gone && !c.now.buried:
			d.overridden, d.example = d.overridden+1, [2]string{p.file.name, c.file.name}
		}
	})
}

func (d *differ) enterOld(c *contest, p *piece, number uint32, r *record) {
	if p.file.name != "" {
		c.old.challenge(d.entrant(d.before, p, number, r))
	} else if r.id != "" {
		c.ghost, c.ghostHash = number, r.hash
	}
}

func (d *differ) enterNew(c *contest, p *piece, number uint32, r *record, isNew bool) {
	e := d.entrant(d.after, p, number, r)
	if d.clash == nil && c.now.isPlain() && e.isPlain() && r.id != "" && !strings.EqualFold(c.file.collection, p.file.collection) {
		d.clash = fmt.Errorf("%s and %s both have the id %q, so one document would replace the other; "+
			"make ids unique across collections, as in \"orders/1\"", c.file.name, p.file.name, r.id)
	}
	if c.now.challenge(e) {
		c.file = p.file
	}
	if r.hash == c.ghostHash {
		c.ghostHash = 0
	}
	// A version that has only moved is not delivered again, nor are the ones before it.
	if moved := c.old.gone && c.old.print == e.print; !e.aside && (moved || !isNew) {
		c.cut, c.matched = number, c.matched || moved
	}
}

// decide picks what the sink needs to end up right. The versions on the way there are picked later, by cut.
func (d *differ) decide(c *contest) {
	lookups := d.feed.lookups
	if c.now.buried || c.old.gone && !c.matched {
		c.cut = math.MaxUint32
	}
	haunted := c.ghostHash != 0
	d.haunted = d.haunted || haunted
	if c.old.print == c.now.print && !haunted {
		return
	}
	if c.now.print != 0 && (lookups || !c.now.aside) {
		d.after.picked[c.now.number] = true
	}
	switch {
	case c.now.print == 0 && c.now.number > c.cut && !c.now.aside:
		// It is a new delete, and goes out as written.
	case c.old.print != 0 && (c.now.print == 0 && (lookups || !c.old.aside) || c.now.aside && !c.old.aside):
		d.before.picked[c.old.number] = true
	case c.now.print == 0 && haunted:
		d.before.picked[c.ghost] = true
	}
}
