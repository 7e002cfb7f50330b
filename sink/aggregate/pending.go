package aggregate

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/sink/aggregate/internal/reducetree"
)

// pending holds the results written since the last flush, sorted into groups.
//
// A first build passes every entry through here, so entries are packed into blocks
// of bytes, which cost the garbage collector nothing. If a document is written twice,
// its first entries stay in their blocks, and the flush skips them.
type pending struct {
	key   keyFormat
	value valueFormat
	seed  uint64

	docs   []pendingDoc
	owners []byte            // of all docs, end to end
	groups map[string]*group // by stored key
	// byJSON finds a group by its key's JSON, which saves parsing that for each entry.
	byJSON map[string]*group
	// byString does the same for a key that is one string, which saves quoting it too.
	byString   map[string]*group
	entries    int
	entryBytes int64
	// anySuperseded means that some document is superseded.
	anySuperseded bool
	// spare are the blocks that the last flush emptied.
	spare [][]byte
	size  int64 // bytes held, and needed to flush them

	// These are scratch space for one document.
	object       objectWriter
	parser       tape.Parser
	text, values []byte
	staged       []stagedEntry
}

type pendingDoc struct {
	hash     uint64
	from, to int // its owner, in owners
	// superseded means that a later result replaces this one.
	superseded bool
}

// group is a group that a flush may change.
type group struct {
	key string
	// The new entries are in the blocks of full, and then in tail: for each, its
	// document's hash in eight bytes, its index as a uvarint, and its stored form.
	full     [][]byte
	tail     []byte
	removals []reducetree.Removal

	// The flush sets these to the group's stored record and its new one.
	before, after record
}

// stagedEntry is an entry of a document whose other entries may yet be refused.
type stagedEntry struct {
	group *group
	end   int // in values
}

// What a document, an entry and a group take in memory besides their own bytes, up to the end of a flush.
const docOverhead, entryOverhead, groupOverhead = 80, 72, 384

func newPending(key keyFormat, value valueFormat, seed uint64) *pending {
	return &pending{
		key: key, value: value, seed: seed,
		groups: map[string]*group{}, byJSON: map[string]*group{}, byString: map[string]*group{},
	}
}

func (p *pending) reset() {
	clear(p.spare)
	p.spare = p.spare[:0]
	for _, g := range p.groups {
		for _, block := range g.full {
			if cap(block) == blockBytes {
				p.spare = append(p.spare, block[:0])
			}
		}
	}
	clear(p.groups)
	clear(p.byString)
	clear(p.byJSON)
	p.docs, p.owners, p.anySuperseded = p.docs[:0], p.owners[:0], false
	p.entries, p.entryBytes, p.size = 0, 0, 0
}

func (p *pending) owner(doc int) []byte { return p.owners[p.docs[doc].from:p.docs[doc].to] }

// add replaces a document's entries with rows, or with nothing if one of them is refused.
func (p *pending) add(transform int, id string, rows []etl.Row) (hash uint64, err error) {
	from, doc := len(p.owners), uint64(len(p.docs))
	p.owners = append(binary.AppendUvarint(p.owners, uint64(transform)), id...)
	owner := p.owners[from:]
	hash = xxh3.HashSeed(owner, p.seed)
	p.docs = append(p.docs, pendingDoc{hash: hash, from: from, to: len(p.owners)})
	p.size += int64(docOverhead + len(owner))
	if err := p.stage(rows); err != nil {
		return hash, err
	}
	start := 0
	for _, e := range p.staged {
		g, value := e.group, p.values[start:e.end]
		start = e.end
		p.reserve(g, 8+3*binary.MaxVarintLen32+len(owner)+len(value))
		tail := binary.LittleEndian.AppendUint64(g.tail, hash)
		tail = binary.AppendUvarint(tail, doc)
		g.tail = reducetree.AppendEntry(tail, owner, value)
		p.size += entryOverhead
		p.entryBytes += int64(len(owner) + len(value))
	}
	p.entries += len(p.staged)
	return hash, nil
}

// A group's blocks grow up to blockBytes, so a small group stays small and a large one is never copied.
const blockBytes = 2 << 10

// reserve makes room for n bytes in g.tail.
func (p *pending) reserve(g *group, n int) {
	if cap(g.tail)-len(g.tail) >= n {
		return
	}
	if len(g.tail) > 0 {
		g.full = append(g.full, g.tail)
	}
	size := max(n, min(4*cap(g.tail), blockBytes))
	if size == blockBytes && len(p.spare) > 0 {
		last := len(p.spare) - 1
		g.tail = p.spare[last]
		p.spare = slices.Delete(p.spare, last, last+1)
	} else {
		g.tail = make([]byte, 0, size)
	}
	p.size += int64(size)
}

// stage encodes rows into p.staged and p.values.
func (p *pending) stage(rows []etl.Row) error {
	p.values, p.staged = p.values[:0], p.staged[:0]
	for i := range rows {
		g, err := p.groupOf(rows[i].Keys)
		if err != nil {
			return err
		}
		if p.values, err = p.value.append(p.values, &p.object, rows[i]); err != nil {
			return err
		}
		p.staged = append(p.staged, stagedEntry{g, len(p.values)})
	}
	return nil
}

func (p *pending) groupOf(parts []etl.Value) (_ *group, err error) {
	isString := len(parts) == 1 && parts[0].Kind() == etl.KindString
	if isString {
		if g, ok := p.byString[parts[0].Text()]; ok {
			return g, nil
		}
	}
	if p.text, err = p.key.appendParts(p.text[:0], parts); err != nil {
		return nil, err
	}
	if g, ok := p.byJSON[string(p.text)]; ok {
		return g, nil
	}
	key, err := p.key.fromJSON(&p.parser, p.text)
	if err != nil {
		return nil, err
	}
	g := p.group(key)
	p.size += int64(len(p.text))
	if isString {
		p.byString[strings.Clone(parts[0].Text())] = g
	} else {
		p.byJSON[string(p.text)] = g
	}
	return g, nil
}

func (p *pending) group(key string) *group {
	g := p.groups[key]
	if g == nil {
		g = &group{key: key}
		p.groups[key] = g
		p.size += int64(groupOverhead + len(key))
	}
	return g
}

// latest marks the documents that were written again, and returns the others' hashes and indexes, sorted.
func (p *pending) latest() []multimap.Pair {
	pairs := make([]multimap.Pair, len(p.docs))
	for i, d := range p.docs {
		pairs[i] = multimap.Pair{Key: d.hash, Value: uint64(i)}
	}
	multimap.Sort(pairs)
	live := pairs[:0]
next:
	for i, a := range pairs {
		for _, b := range pairs[i+1:] {
			if b.Key != a.Key {
				break
			}
			if bytes.Equal(p.owner(int(a.Value)), p.owner(int(b.Value))) {
				p.docs[a.Value].superseded, p.anySuperseded = true, true
				continue next
			}
		}
		live = append(live, a)
	}
	return live
}

// adds appends the entries of g that still count.
func (p *pending) adds(dst []reducetree.Add, g *group) []reducetree.Add {
	for i := range len(g.full) + 1 {
		in := reducetree.Reader{Rest: g.tail}
		if i < len(g.full) {
			in.Rest = g.full[i]
		}
		for len(in.Rest) > 0 {
			hash, doc := in.Fixed(), in.Uint()
			_, stored := in.Entry()
			if !p.anySuperseded || !p.docs[doc].superseded {
				dst = append(dst, reducetree.Add{OwnerHash: hash, Stored: stored})
			}
		}
	}
	return dst
}
