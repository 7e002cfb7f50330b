package file

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/ledger"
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
	replaced   error // the same, where they may well be versions of one document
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
	// owner is the collection in which lookups may have found a bare id, and moved says that now is in another.
	owner string
	moved bool
}

// entrant is the best record so far.
type entrant struct {
	print  uint64 // 0 for no document
	number uint32
	aside  bool
	gone   bool
	buried bool
	local  bool
	held   bool
}

// contestBytes is the memory of a contest with its slot, and room to grow.
const contestBytes = 192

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

// apart reports whether a record competes only with those of its own collection.
func (f *feed) apart(file *file, r *record) bool {
	return r.is(isLocal) && isBare(r.id) && file.collection != "" && f.aside(file, r)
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
	e := entrant{number: number, aside: d.feed.aside(p.file, r), gone: p.gone, buried: l.buried != nil && l.buried[number], local: r.is(isLocal), held: r.is(isHeld)}
	if !e.buried && (!r.is(isDelete) || r.id == "") {
		e.print = r.hash ^ xxh3.HashString(r.collection(p.file)) | 1
		if e.held {
			e.print ^= 2 // rescans and refreshes passed it over, so it is delivered again when it is back
		}
	}
	return e
}

// key stands for a record's id, or else for its place.
func (d *differ) key(p *piece, r *record) xxh3.Uint128 {
	if d.feed.apart(p.file, r) {
		return xxh3.HashString128Seed(r.id, ledger.Key(p.file.collection))
	}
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
	if d.clash != nil {
		return etl.Permanent(d.clash)
	}
	if d.replaced != nil {
		d.feed.Logger.Warn("a later file replaces documents of another collection", "cause", d.replaced)
	}
	return nil
}

func (d *differ) runShare(ctx context.Context, share, shares uint64) error {
	// each visits the records of this share that have a contest, or with enter set starts one for them.
	each := func(l *listing, wanted func(*piece) bool, enter func(*piece, *record) bool, visit func(*contest, *piece, uint32, *record)) error {
		return d.walk(ctx, l, wanted, func(p *piece, number uint32, r *record) {
			key := d.key(p, r)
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
		case !isNew(p, r) || e.aside || e.buried || e.held:
		case number > c.cut:
			if d.after.picked[number] = true; r.is(isDelete) && c.owner != "" && !c.moved {
				if p.owners == nil {
					p.owners = map[int]string{}
				}
				p.owners[r.start] = c.owner
			}
		case c.file != p.file && !c.old.gone && !c.now.buried && !c.now.held:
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
	if d.feed.lookups && isBare(r.id) && !r.is(isDelete) {
		c.owner = strings.Clone(r.collection(p.file))
	}
}

func (d *differ) enterNew(c *contest, p *piece, number uint32, r *record, isNew bool) {
	e := d.entrant(d.after, p, number, r)
	if d.clash == nil && c.now.isPlain() && e.isPlain() && r.id != "" && !strings.EqualFold(c.file.collection, p.file.collection) {
		d.noteClash(c.file, p.file, r.id)
	}
	if c.now.challenge(e) {
		c.file = p.file
		c.moved = c.owner != "" && r.collection(p.file) != "" && !strings.EqualFold(c.owner, r.collection(p.file))
	}
	if r.hash == c.ghostHash {
		c.ghostHash = 0
	}
	// A version that has only moved is not delivered again, nor are the ones before it.
	if moved := c.old.gone && c.old.print == e.print; !e.aside && (moved || !isNew) {
		c.cut, c.matched = number, c.matched || moved
	}
}

func (d *differ) noteClash(first, second *file, id string) {
	// An id such as orders/1 says what it names, so files that were not asked for by name may be parts of one collection.
	found := &d.clash
	if d.feed.Collections == nil && !isBare(id) {
		found = &d.replaced
	}
	if *found == nil {
		*found = fmt.Errorf("%s and %s both have the id %q, so one document would replace the other; "+
			"read each collection in a task of its own, or make ids unique across collections, as in \"orders/1\"", first.name, second.name, id)
	}
}

// decide picks what the sink needs to end up right. The versions on the way there are picked later, by cut.
func (d *differ) decide(c *contest) {
	lookups := d.feed.lookups
	if c.now.buried || c.now.held || c.old.gone && !c.matched {
		c.cut = math.MaxUint32
	}
	haunted := c.ghostHash != 0
	d.haunted = d.haunted || haunted
	if c.now.held || c.old.print == c.now.print && !haunted {
		return
	}
	if c.now.print != 0 && (lookups || !c.now.aside) {
		d.after.picked[c.now.number] = true
	}
	switch {
	case c.moved && c.old.print != 0:
		// Those that loaded "<collection>/<id>" must hear of it.
		d.before.picked[c.old.number] = true
	case c.now.print == 0 && c.now.number > c.cut && !c.now.aside:
		// It is a new delete, and goes out as written.
	case c.old.print != 0 && (c.now.print == 0 && (lookups || !c.old.aside) || c.now.aside && !c.old.aside):
		d.before.picked[c.old.number] = true
	case c.now.print == 0 && haunted:
		d.before.picked[c.ghost] = true
	}
}
