package reducetree

// An updated document comes as removals and as adds. Left at that, its entries would move
// to the first leaf with room, and two paths of the tree would be reduced again. So a few
// entries go back where the old ones were, and a leaf that comes out the same is left alone.
// Entries that are too many for that are compared with the stored ones beforehand.

import (
	"bytes"
	"context"
	"slices"
)

// inPlaceBytes limits what a document may put back into a leaf that is full, and with that the size of leaves.
const inPlaceBytes = 2 << 10

// matchUpdates sets u.removals and u.adds to the work that is left once each document's two are matched.
func (u *Updater) matchUpdates(ctx context.Context, removals []Removal, adds []Add) error {
	u.removals, u.adds = removals, adds
	if len(removals) == 0 || len(adds) == 0 {
		return nil
	}
	first := make(map[uint64]*Removal, len(removals))
	for i := range slices.Backward(removals) {
		r := &removals[i]
		r.next = first[r.OwnerHash]
		first[r.OwnerHash] = r
	}
	u.adds = nil
	for len(adds) > 0 {
		n, size := 0, 0
		for ; n < len(adds) && adds[n].OwnerHash == adds[0].OwnerHash; n++ {
			size += len(adds[n].Stored)
		}
		if err := u.match(ctx, first[adds[0].OwnerHash], adds[:n], size); err != nil {
			return err
		}
		adds = adds[n:]
	}
	u.removals = slices.DeleteFunc(removals, func(r Removal) bool { return r.needless })
	return nil
}

// match takes one document's first removal, if it has any, and its adds, which have so many bytes.
func (u *Updater) match(ctx context.Context, first *Removal, adds []Add, size int) error {
	// A removal that is matched already belongs to another document with the same hash.
	if first == nil || first.adds != nil || first.needless {
		u.adds = append(u.adds, adds...)
		return nil
	}
	if size > inPlaceBytes || first.next != nil {
		same, err := u.isStored(ctx, first, adds)
		if err != nil {
			return err
		}
		if same {
			for r := first; r != nil; r = r.next {
				r.needless = true
			}
			return nil
		}
	}
	if size > inPlaceBytes {
		u.adds = append(u.adds, adds...)
	} else {
		first.adds = adds
	}
	return nil
}

// isStored reports whether the removals from first on would take out just the entries of adds.
func (u *Updater) isStored(ctx context.Context, first *Removal, adds []Add) (bool, error) {
	for r := first; r != nil; r = r.next {
		if err := u.readLeaf(ctx, r.Leaf.index()); err != nil {
			return false, err
		}
		in := Reader{Rest: u.old}
		for len(in.Rest) > 0 {
			e, stored := in.Entry()
			if !bytes.Equal(e.Owner, r.Owner) {
				continue
			}
			if len(adds) == 0 || !bytes.Equal(stored, adds[0].Stored) {
				return false, in.Err
			}
			adds = adds[1:]
		}
	}
	return len(adds) == 0, nil
}
