package etl

import (
	"cmp"
	"context"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/tape"
)

// loader is one TransformFunc's view of the lookup cache, which it reads without locks.
//
// A load's time goes to the processor's cache misses, so the views are in a
// table of their own, with all that a hit needs side by side. A map costs twice as many.
type loader struct {
	cache         *lookupCache
	sweeps, drops uint64 // the cache's, as of this document
	slots         []lookupSlot
	count, size   int

	run     uint64        // counts documents, to note each load once per document
	loads   []ledger.Load // what this document loaded
	failure error

	last    hook.LastLoad
	scratch tape.Parser
	guesser guesser
}

type lookupSlot struct {
	hash uint64
	view *lookupView
}

type lookupView struct {
	entry *lookupEntry
	doc   Document
	memo  any
	found bool
	// short holds the id if that fits; shortLen is its length, or -1.
	shortLen int8
	short    [30]byte
	lastRun  uint64
	drops    uint64 // the loader's, when entry was last seen to be fresh
	load     ledger.Load
}

func (v *lookupView) is(id string) bool {
	if v.shortLen < 0 {
		return v.entry.id == id
	}
	return string(v.short[:v.shortLen]) == id
}

func (l *loader) begin() {
	l.run++
	l.loads, l.failure, l.drops = l.loads[:0], nil, l.cache.drops.Load()
	// Stale views are replaced only when asked for again, so size bounds the others.
	if sweeps := l.cache.sweeps.Load(); sweeps != l.sweeps || l.size > 2*l.cache.budget {
		l.sweeps = sweeps
		l.forget()
	}
}

func (l *loader) forget() { l.slots, l.count, l.size = nil, 0, 0 }

// slot returns the id's slot, or the empty one where it belongs.
func (l *loader) slot(hash uint64, id string) *lookupSlot {
	for i := hash; ; i++ {
		if s := &l.slots[i&uint64(len(l.slots)-1)]; s.view == nil || s.hash == hash && s.view.is(id) {
			return s
		}
	}
}

func (l *loader) grow() {
	old := l.slots
	l.slots = make([]lookupSlot, max(2*len(old), 64))
	for _, s := range old {
		if s.view != nil {
			*l.slot(s.hash, s.view.entry.id) = s
		}
	}
}

func (l *loader) load(ctx context.Context, id string) (*Document, error) {
	if 4*l.count >= 3*len(l.slots) {
		l.grow()
	}
	hash := xxh3.HashStringSeed(id, l.cache.seed)
	s := l.slot(hash, id)
	// Within one document, an id keeps its first answer.
	if v := s.view; v == nil || v.lastRun != l.run {
		if v == nil || v.drops != l.drops && v.entry.stale.Load() {
			if err := l.fill(ctx, s, hash, id); err != nil {
				return nil, err
			}
			v = s.view
		}
		v.lastRun, v.drops = l.run, l.drops
		l.loads = append(l.loads, v.load)
	}
	if !s.view.found {
		return nil, s.view.entry.bad
	}
	l.last = hook.LastLoad{Root: tape.Node(s.view.doc.Root), Memo: &s.view.memo}
	return &s.view.doc, nil
}

func (l *loader) fill(ctx context.Context, s *lookupSlot, hash uint64, id string) error {
	const viewBytes = 600 // with the entry that it keeps alive
	earlier := l.failure
	l.failure = errLookupPanicked // unless get returns
	e := l.cache.get(ctx, id, &l.scratch, func() []string { return l.guesser.guess(id) })
	if l.failure = cmp.Or(earlier, e.failure); e.failure != nil {
		return e.failure
	}
	v := &lookupView{entry: e, load: e.load, found: e.found && e.bad == nil, shortLen: -1}
	if len(id) <= len(v.short) {
		v.shortLen = int8(copy(v.short[:], id))
	}
	if v.found {
		v.doc = e.doc
	}
	if l.size += viewBytes + 2*len(v.doc.JSON); s.view == nil {
		l.count++
	}
	*s = lookupSlot{hash, v}
	return nil
}
