package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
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
		if _, bare := qualified(id); bare != "" {
			keys = append(keys, ledger.Key(bare))
		}
	}
	slices.Sort(keys)
	pairs, err := x.pairs.Find(ctx, slices.Compact(keys))
	if err != nil {
		return nil, err
	}
	candidates, err := f.candidates(ctx, pairs)
	if err != nil {
		return nil, err
	}
	type answer struct {
		*candidate
		rival *candidate
		slot  int
	}
	answers := make([]answer, 0, len(ids))
	for slot, id := range ids {
		winner, rival := f.choose(id, "", candidates)
		if collection, bare := qualified(id); winner == nil && bare != "" {
			winner, rival = f.choose(bare, collection, candidates)
		}
		if winner != nil {
			answers = append(answers, answer{winner, rival, slot})
		}
	}
	slices.SortFunc(answers, func(a, b answer) int { return byRank(*a.candidate, *b.candidate) })

	parser := tape.Parser{MaxDepth: f.MaxDepth}
	docs := make([]*etl.Document, len(ids))
	for _, a := range answers {
		if docs[a.slot], err = f.fetch(a.candidate, &parser); err != nil {
			return nil, err
		}
		if !isBare(ids[a.slot]) && isBare(a.id) {
			// The task tells answers apart by id and text, and two collections may agree in both.
			docs[a.slot].ID = docs[a.slot].Collection + "/" + docs[a.slot].ID
		}
		if a.rival != nil && !hook.OwnIDs(ctx) {
			return nil, &sharedIDError{a.id, a.collection(a.file), a.rival.collection(a.rival.file)}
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

type sharedIDError struct{ id, one, other string }

func (e *sharedIDError) Error() string {
	return fmt.Sprintf("%s and %s both have the id %q; load %q or %q", e.one, e.other, e.id, e.one+"/"+e.id, e.other+"/"+e.id)
}

func (*sharedIDError) Unwrap() error { return etl.ErrBadLookup }

// qualified splits "<collection>/<bare id>". It returns nothing if no document can be meant by that.
func qualified(id string) (collection, bare string) {
	collection, bare, _ = strings.Cut(id, "/")
	if collection = strings.Trim(collection, `"`); collection == "" || !isBare(bare) {
		return "", ""
	}
	return collection, bare
}

// choose returns the document with that id, or else the last one whose id differs only in case. If
// collection is empty it looks in all, and rival is another collection's document with the same id.
func (f *feed) choose(id, collection string, candidates []candidate) (winner, rival *candidate) {
	key := ledger.Key(id)
	from := sort.Search(len(candidates), func(i int) bool { return candidates[i].key >= key })
	to := from
	for to < len(candidates) && candidates[to].key == key {
		to++
	}
	candidates = candidates[from:to]
	winner, rival = f.holders(id, collection, candidates)
	tried := []string{id}
	for i := len(candidates) - 1; i >= 0 && winner == nil; i-- {
		if c := &candidates[i]; strings.EqualFold(c.id, id) && !slices.Contains(tried, c.id) {
			winner, rival = f.holders(c.id, collection, candidates)
			tried = append(tried, c.id)
		}
	}
	return winner, rival
}

// holders returns up to two documents with an id. One that the task reads comes first, since refreshes ask for it.
func (f *feed) holders(id, collection string, candidates []candidate) (first, second *candidate) {
	scopes := append(make([]string, 0, 8), "")
	for i := range candidates {
		if scope := f.scope(&candidates[i]); !slices.ContainsFunc(scopes, func(s string) bool { return strings.EqualFold(s, scope) }) {
			scopes = append(scopes, scope)
		}
	}
	for _, scope := range scopes {
		switch c := f.winner(id, scope, candidates); {
		case c == nil, collection != "" && !strings.EqualFold(collection, c.collection(c.file)):
		case first == nil:
			first = c
		case !strings.EqualFold(first.collection(first.file), c.collection(c.file)):
			return first, c
		}
	}
	return first, nil
}

// scope is the collection of a record that stands apart, and else empty.
func (f *feed) scope(c *candidate) string {
	if f.apart(c.file, &c.record) {
		return c.file.collection
	}
	return ""
}

// winner applies the feed's rules to the records of one id and scope.
func (f *feed) winner(id, scope string, candidates []candidate) *candidate {
	var (
		best   entrant
		winner *candidate
	)
	for i := range candidates {
		switch c := &candidates[i]; {
		case !c.is(isTombstone):
			if c.id == id && strings.EqualFold(f.scope(c), scope) && best.challenge(entrant{number: 1, aside: f.aside(c.file, &c.record)}) {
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
	if c.is(isHeld) {
		return nil, fmt.Errorf("%w: the document was in the part of %s that is missing or cannot be read", etl.ErrBadLookup, c.file.name)
	}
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
