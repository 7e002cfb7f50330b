package file

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/ledger"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/tape"
)

// candidate is a record whose id has the hash of one that was asked for.
type candidate struct {
	*located
	record
	key     uint64
	ordinal int
}

func byRank(a, b candidate) int { return cmp.Or(a.rank-b.rank, a.ordinal-b.ordinal) }

// Lookup implements etl.Lookuper.
func (f *feed) Lookup(ctx context.Context, ids []string) ([]*etl.Document, error) {
	x := &f.index
	for x.mu.RLock(); !x.current; x.mu.RLock() {
		x.mu.RUnlock()
		if err := f.updateIndex(ctx); err != nil {
			return nil, err
		}
	}
	defer x.mu.RUnlock()

	keys := make([]uint64, len(ids))
	for i, id := range ids {
		keys[i] = ledger.Key(id)
	}
	slices.Sort(keys)
	pairs, err := x.pairs.Find(ctx, keys)
	if err != nil {
		return nil, err
	}
	candidates, err := f.candidates(ctx, pairs)
	if err != nil {
		return nil, err
	}
	type answer struct {
		*candidate
		slot int
	}
	answers := make([]answer, 0, len(ids))
	for slot, id := range ids {
		key := ledger.Key(id)
		from := sort.Search(len(candidates), func(i int) bool { return candidates[i].key >= key })
		to := from
		for to < len(candidates) && candidates[to].key == key {
			to++
		}
		if winner := f.choose(id, candidates[from:to]); winner != nil {
			answers = append(answers, answer{winner, slot})
		}
	}
	slices.SortFunc(answers, func(a, b answer) int { return byRank(*a.candidate, *b.candidate) })

	parser := tape.Parser{MaxDepth: f.MaxDepth}
	docs := make([]*etl.Document, len(ids))
	for _, a := range answers {
		if docs[a.slot], err = f.fetch(a.candidate, &parser); err != nil {
			return nil, err
		}
	}
	return docs, ctx.Err()
}

// candidates returns the records that pairs point to, by key and then by rank.
func (f *feed) candidates(ctx context.Context, pairs []multimap.Pair) ([]candidate, error) {
	slices.SortFunc(pairs, func(a, b multimap.Pair) int { return cmp.Compare(a.Value, b.Value) })
	found := make([]candidate, 0, len(pairs))
	var records []record
	for _, p := range pairs {
		at, ordinal := f.index.blocks[p.Value>>ordinalBits], int(p.Value%(1<<ordinalBits))
		if at == nil {
			continue
		}
		if len(found) == 0 || found[len(found)-1].located != at {
			var err error
			if records, err = f.records(ctx, at.block); err != nil {
				return nil, err
			}
		}
		if ordinal >= len(records) {
			return nil, errDamagedState
		}
		found = append(found, candidate{at, records[ordinal], p.Key, ordinal})
	}
	slices.SortFunc(found, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.key, b.key), byRank(a, b)) })
	return found, nil
}

// choose returns the document with that id, or else the last one whose id differs only in case.
func (f *feed) choose(id string, candidates []candidate) *candidate {
	if winner := f.winner(id, candidates); winner != nil {
		return winner
	}
	tried := []string{id}
	for _, c := range slices.Backward(candidates) {
		if strings.EqualFold(c.id, id) && !slices.Contains(tried, c.id) {
			if winner := f.winner(c.id, candidates); winner != nil {
				return winner
			}
			tried = append(tried, c.id)
		}
	}
	return nil
}

// winner applies the feed's rules to the records of one id.
func (f *feed) winner(id string, candidates []candidate) *candidate {
	var (
		best   entrant
		winner *candidate
	)
	for i := range candidates {
		switch c := &candidates[i]; {
		case !c.is(isTombstone):
			if c.id == id && best.challenge(entrant{number: 1, aside: f.aside(c.file, &c.record)}) {
				winner = c
			}
		case winner != nil && strings.EqualFold(c.id, id) && (c.label == "" || strings.EqualFold(c.label, winner.label)):
			winner = nil
		}
	}
	if winner == nil || winner.is(isDelete) {
		return nil
	}
	return winner
}

func (f *feed) fetch(c *candidate, parser *tape.Parser) (*etl.Document, error) {
	text := make([]byte, c.end-c.start)
	if !c.block.Refused {
		read := f.index.handles.read
		if c.block.Coded {
			read = f.index.spool.read
		}
		if err := read(text, c); errors.Is(err, io.EOF) || err == nil && xxh3.Hash(text) != c.hash {
			return nil, changedError(c.file)
		} else if err != nil {
			return nil, err
		}
	}
	// A broken line is handed over as it is, and fails the documents that load it.
	revisions := newRevisions(c.file, c.block, 1)
	doc := &etl.Document{ID: c.id, Collection: c.collection(c.file), Revision: revisions.of(&c.record), Modified: c.file.modified(), JSON: text}
	if strings.Contains(frozen(text), "-modified") {
		parser.Reset()
		root, _ := parser.Parse(text)
		if modified := new(record).readMetadata(root.Get("@metadata")); !modified.IsZero() {
			doc.Modified = modified
		}
	}
	return doc, nil
}
