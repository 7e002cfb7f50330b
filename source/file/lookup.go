package file

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
	"strings"
	"sync"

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

	r := fetcher{spool: &x.spool, parser: tape.Parser{MaxDepth: f.MaxDepth}}
	defer r.close()
	docs := make([]*etl.Document, len(ids))
	for _, a := range answers {
		if docs[a.slot], err = r.fetch(a.candidate); err != nil {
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

// fetcher reads the documents of one lookup.
type fetcher struct {
	spool  *spool
	parser tape.Parser
	file   *file
	handle *os.File
}

func (r *fetcher) close() {
	if r.handle != nil {
		_ = r.handle.Close() // it was only read
	}
}

func (r *fetcher) read(text []byte, c *candidate) (err error) {
	if c.block.Coded {
		return r.spool.read(text, c)
	}
	if r.file != c.file {
		r.close()
		if r.handle, err = os.Open(c.file.path); err != nil {
			return err
		}
		r.file = c.file
	}
	_, err = r.handle.ReadAt(text, c.block.Offset+int64(c.start))
	return err
}

func (r *fetcher) fetch(c *candidate) (*etl.Document, error) {
	text := make([]byte, c.end-c.start)
	if !c.block.Refused {
		if err := r.read(text, c); errors.Is(err, io.EOF) || err == nil && xxh3.Hash(text) != c.hash {
			return nil, changedError(c.file)
		} else if err != nil {
			return nil, err
		}
	}
	revisions := newRevisions(c.file, c.block, 1)
	doc := &etl.Document{ID: c.id, Collection: c.collection(c.file), Revision: revisions.of(&c.record), Modified: c.file.modified(), JSON: text}
	// A broken line is handed over as it is, and fails the documents that load it.
	if strings.Contains(frozen(text), "last-modified") {
		r.parser.Reset()
		root, _ := r.parser.Parse(text)
		if modified := new(record).readMetadata(root.Get("@metadata")); !modified.IsZero() {
			doc.Modified = modified
		}
	}
	return doc, nil
}

// spool keeps the blocks of coded files in a temporary file, where they can be
// read in any order. A file is copied when a lookup first needs it.
type spool struct {
	mu      sync.Mutex
	temp    *os.File
	unlink  string // its name, where an open file cannot be removed
	offsets map[uint64]int64
	size    int64
}

func (s *spool) read(text []byte, c *candidate) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.offsets[c.block.Serial]; !ok {
		if err := s.add(c.file); err != nil {
			return err
		}
	}
	_, err := s.temp.ReadAt(text, s.offsets[c.block.Serial]+int64(c.start))
	return err
}

func (s *spool) add(f *file) error {
	if s.temp == nil {
		temp, err := os.CreateTemp("", "etl-lookup-")
		if err != nil {
			return err
		}
		if s.temp, s.offsets = temp, map[uint64]int64{}; os.Remove(temp.Name()) != nil {
			s.unlink = temp.Name()
		}
	}
	from, err := openStream(f)
	if err != nil {
		return err
	}
	defer from.close()
	for i := range f.blocks {
		b := &f.blocks[i]
		if _, ok := s.offsets[b.Serial]; ok || b.Refused {
			continue
		}
		data, err := from.load(b)
		if err != nil {
			return err
		}
		if _, err := s.temp.WriteAt(data, s.size); err != nil {
			return err
		}
		s.offsets[b.Serial] = s.size
		s.size += b.Size
	}
	return nil
}

// keep empties the spool if most of it has left the folder.
func (s *spool) keep(blocks map[uint64]*located) error {
	var live int64
	for serial := range s.offsets {
		if at := blocks[serial]; at != nil {
			live += at.block.Size
		}
	}
	if live >= s.size/2 {
		return nil
	}
	return s.close()
}

func (s *spool) close() (err error) {
	if s.temp != nil {
		err = s.temp.Close()
	}
	if s.unlink != "" {
		err = errors.Join(err, os.Remove(s.unlink))
	}
	s.temp, s.unlink, s.offsets, s.size = nil, "", nil, 0
	return err
}
