package reducetree

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/klauspost/compress/s2"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
)

// Add is a new entry.
type Add struct {
	// OwnerHash identifies the entry's document. One document's Adds stand together.
	OwnerHash uint64
	// Stored is the entry, from [AppendEntry].
	Stored []byte
}

// Removal takes a document's entries out of a leaf.
type Removal struct {
	Leaf      LeafID
	OwnerHash uint64
	Owner     []byte

	adds  []Add // what takes their place
	found bool
	// next is the document's removal from a later leaf.
	next *Removal
	// needless means that the document has the same entries as before.
	needless bool
}

// Reducer reduces the nodes of the tree that is being updated. An error ends the
// update; a failure that belongs to the data is a [Partial] with Failed set.
type Reducer interface {
	// Reduce combines the values of the entries in leaf, or, if that is nil, those
	// of a node's children. It sets Value and Failed, and keeps no argument.
	Reduce(values [][]byte, leaf []byte) (Partial, error)
}

// Updater changes trees, one after another and each at most once. It only reads
// the store: its exported results are for the caller to apply.
type Updater struct {
	Writes map[string][]byte
	// Linked and Unlinked pair documents with the leaves that they entered and left.
	Linked, Unlinked []multimap.Pair
	// Reduced counts the nodes that were reduced.
	Reduced int64

	store   etl.Store
	layout  Layout
	reducer Reducer

	group    uint64
	key      string
	removals []Removal // those not yet applied, in order of Leaf
	adds     []Add     // those not yet placed

	// These are scratch space. old and new are the entries of the leaf being visited.
	byOwner          map[string]*Removal
	old, new, packed []byte
	values           [][]byte
	levels           []scratch
}

// scratch holds the children of the node being visited on one level.
type scratch struct {
	children []Partial
	records  []byte
}

// NewUpdater returns an Updater for the trees in store, which they have to themselves.
func NewUpdater(store etl.Store, layout Layout, reducer Reducer) *Updater {
	return &Updater{
		Writes: map[string][]byte{}, store: store, layout: layout, reducer: reducer, byOwner: map[string]*Removal{},
	}
}

// Update applies removals, which are in order of Leaf, and adds, and uses both
// slices up. A new tree starts from a Root with only a Group. A tree whose new
// Root has no entries is gone.
func (u *Updater) Update(ctx context.Context, root Root, key string, removals []Removal, adds []Add) (Root, error) {
	u.group, u.key = root.Group, key
	if err := u.matchUpdates(ctx, removals, adds); err != nil {
		return root, err
	}
	top, err := u.visit(ctx, root.Height, 0, root.Partial, nil)
	// Entries that are left over did not fit, so the tree grows a new root above the old one.
	grown := len(u.adds) > 0
	for err == nil && len(u.adds) > 0 {
		first := top
		u.putPartial(root.Height, 0, first)
		root.Height++
		top, err = u.visit(ctx, root.Height, 0, Partial{}, &first)
	}
	// A tree of one leaf keeps its result in the Root alone.
	if grown || root.Height > 0 && !top.equal(root.Partial) {
		u.putPartial(root.Height, 0, top)
	}
	root.Partial = top
	return root, err
}

func (u *Updater) putPartial(level, index int, p Partial) {
	var record []byte
	if p.Entries > 0 {
		record = p.Append(make([]byte, 0, len(p.Value)+8))
	}
	u.Writes[nodeKey(u.group, level, index)] = record
}

// visit brings a subtree up to date and returns its result. If the tree has just
// grown, the node is a new root and formerRoot is its only child.
func (u *Updater) visit(ctx context.Context, level, index int, old Partial, formerRoot *Partial) (Partial, error) {
	if level == 0 {
		return u.visitLeaf(ctx, index, old)
	}
	first := index * u.layout.Fanout
	var children []Partial
	var err error
	if formerRoot != nil {
		children = []Partial{*formerRoot}
	} else if old.Entries > 0 {
		if children, err = u.children(ctx, level-1, first); err != nil {
			return Partial{}, err
		}
	}
	span := 1 // leaves under one child
	for range level - 1 {
		span *= u.layout.Fanout
	}
	changed := formerRoot != nil
	for i := range u.layout.Fanout {
		if i == len(children) {
			if len(u.adds) == 0 {
				break
			}
			children = append(children, Partial{})
		}
		removes := len(u.removals) > 0 && u.removals[0].Leaf.index()/span == first+i
		if !removes && (len(u.adds) == 0 || children[i].full) {
			continue
		}
		child, err := u.visit(ctx, level-1, first+i, children[i], nil)
		if err != nil {
			return Partial{}, err
		}
		if !child.equal(children[i]) {
			children[i], changed = child, true
			u.putPartial(level-1, first+i, child)
		}
	}
	if !changed {
		return old, nil
	}
	return u.combine(children)
}

// children reads the nodes of a level from first on, up to the last that has the same parent.
// They are valid until the next call for that level.
func (u *Updater) children(ctx context.Context, level, first int) ([]Partial, error) {
	for len(u.levels) <= level {
		u.levels = append(u.levels, scratch{})
	}
	children, records := u.levels[level].children[:0], u.levels[level].records[:0]
	var damage error
	from, to := nodeKey(u.group, level, first), nodeKey(u.group, level, first+u.layout.Fanout)
	err := u.store.Scan(ctx, from, to, func(key string, record []byte) bool {
		_, index := parseNodeKey(key)
		records = append(records, record...)
		r := Reader{Rest: records[len(records)-len(record):]}
		absent := index - first - len(children)
		children = append(children, make([]Partial, absent)...)
		children = append(children, r.Partial())
		damage = r.Err
		return damage == nil
	})
	u.levels[level] = scratch{children, records}
	return children, cmp.Or(err, damage)
}

// combine returns the result of a node. If a child has failed, that is the first such failure.
func (u *Updater) combine(children []Partial) (p Partial, err error) {
	var entries int64
	full := len(children) == u.layout.Fanout
	u.values = u.values[:0]
	for _, child := range children {
		entries += child.Entries
		full = full && child.full
		if child.Entries > 0 && !p.Failed {
			p = child
			u.values = append(u.values, child.Value)
		}
	}
	if len(u.values) > 1 && !p.Failed {
		u.Reduced++
		p, err = u.reducer.Reduce(u.values, nil)
	} else {
		p.Value = bytes.Clone(p.Value) // It points into scratch space.
	}
	p.Entries, p.full = entries, full
	return p, err
}

// visitLeaf applies a leaf's removals, fills it with adds, and returns its result.
func (u *Updater) visitLeaf(ctx context.Context, index int, old Partial) (Partial, error) {
	if index >= 1<<leafBits {
		return Partial{}, etl.Permanent(errors.New("a group has more entries than an index can hold"))
	}
	key, leaf := nodeKey(u.group, leafLevel, index), LeafID(u.group<<leafBits|uint64(index))
	u.old = u.old[:0]
	if old.Entries > 0 {
		if err := u.readLeaf(ctx, index); err != nil {
			return Partial{}, err
		}
	}
	count, err := u.replace(leaf, int(old.Entries))
	if err != nil {
		return Partial{}, err
	}
	count = u.fill(leaf, count)
	switch {
	case bytes.Equal(u.old, u.new):
		return old, nil
	case count == 0:
		u.Writes[key] = nil
		return Partial{}, nil
	}
	u.packed = s2.Encode(u.packed[:cap(u.packed)], u.new)
	u.Writes[key] = append(AppendField(make([]byte, 0, 2+len(u.key)+len(u.packed)), u.key), u.packed...)

	u.values = u.values[:0]
	for r := (Reader{Rest: u.new}); len(r.Rest) > 0; {
		e, _ := r.Entry()
		u.values = append(u.values, e.Value)
	}
	u.Reduced++
	p, err := u.reducer.Reduce(u.values, u.new)
	p.Entries, p.full = int64(count), u.exceeds(1, count)
	return p, err
}

// readLeaf puts a stored leaf's entries in u.old.
func (u *Updater) readLeaf(ctx context.Context, index int) error {
	record, err := u.store.Get(ctx, nodeKey(u.group, leafLevel, index))
	if err != nil {
		return err
	}
	u.old, err = unpack(u.old[:0], record)
	return err
}

// exceeds reports whether the new leaf is at least so many times full.
func (u *Updater) exceeds(times, count int) bool {
	return count >= times*u.layout.LeafEntries || len(u.new) >= times*leafBytes
}

// replace makes the new leaf from the old one and its removals, and returns the number of entries.
func (u *Updater) replace(leaf LeafID, count int) (int, error) {
	n := 0
	for n < len(u.removals) && u.removals[n].Leaf == leaf {
		n++
	}
	if n == 0 {
		u.new = append(u.new[:0], u.old...)
		return count, nil
	}
	removals := u.removals[:n]
	u.removals, u.new = u.removals[n:], u.new[:0]
	clear(u.byOwner)
	for i := range removals {
		u.byOwner[string(removals[i].Owner)] = &removals[i]
	}
	putBack := func(r *Removal) {
		for _, a := range r.adds {
			u.new = append(u.new, a.Stored...)
			count++
		}
	}
	in := Reader{Rest: u.old}
	for len(in.Rest) > 0 {
		e, stored := in.Entry()
		r := u.byOwner[string(e.Owner)]
		if r == nil {
			u.new = append(u.new, stored...)
			continue
		}
		count--
		if !r.found {
			r.found = true
			putBack(r)
		}
	}
	for i := range removals {
		r := &removals[i]
		if !r.found {
			putBack(r) // Another document with the same hash is in this leaf.
		} else if r.adds == nil {
			u.Unlinked = append(u.Unlinked, multimap.Pair{Key: r.OwnerHash, Value: uint64(leaf)})
		}
	}
	return count, in.Err
}

// fill adds entries while the leaf has room. It overfills rather than split a document.
func (u *Updater) fill(leaf LeafID, count int) int {
	n := 0
	for ; n < len(u.adds); n++ {
		a := u.adds[n]
		if n == 0 || a.OwnerHash != u.adds[n-1].OwnerHash {
			if u.exceeds(1, count) {
				break
			}
			u.Linked = append(u.Linked, multimap.Pair{Key: a.OwnerHash, Value: uint64(leaf)})
		} else if u.exceeds(2, count) {
			break
		}
		u.new = append(u.new, a.Stored...)
		count++
	}
	u.adds = u.adds[n:]
	return count
}
