package aggregate

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/reducetree"
	"github.com/etl/etl/internal/tape"
)

// pending holds the results written since the last flush, sorted into groups.
type pending struct {
	form  keyForm
	entry entryForm
	seed  uint64

	docs   []pendingDoc
	owners []byte
	groups map[string]*group // by stored key
	// spelled finds a group by its key's JSON, which saves parsing that for each entry.
	spelled map[string]*group
	// named does the same for a key that is one string, which saves quoting it too.
	named      map[string]*group
	entries    int
	entryBytes int64
	// repeats means that some document is superseded.
	repeats bool
	// spare are the blocks that the last flush emptied.
	spare [][]byte
	size  int64 // bytes held, and needed to flush them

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

	before, after record
}

type stagedEntry struct {
	group *group
	end   int // in values
}

// What a document, an entry and a group take in memory besides their own bytes, up to the end of a flush.
const docOverhead, entryOverhead, groupOverhead = 80, 72, 384

func newPending(form keyForm, entry entryForm, seed uint64) *pending {
	return &pending{
		form: form, entry: entry, seed: seed,
		groups: map[string]*group{}, spelled: map[string]*group{}, named: map[string]*group{},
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
	clear(p.named)
	clear(p.spelled)
	p.docs, p.owners, p.repeats = p.docs[:0], p.owners[:0], false
	p.entries, p.entryBytes, p.size = 0, 0, 0
}

func (p *pending) owner(doc int) []byte { return p.owners[p.docs[doc].from:p.docs[doc].to] }

// add replaces a document's entries with rows, or with nothing if one of them is refused.
func (p *pending) add(transform int, id string, rows []etl.Row) (hash uint64, refusal error) {
	from, doc := len(p.owners), uint64(len(p.docs))
	p.owners = append(binary.AppendUvarint(p.owners, uint64(transform)), id...)
	owner := p.owners[from:]
	hash = xxh3.HashSeed(owner, p.seed)
	p.docs = append(p.docs, pendingDoc{hash: hash, from: from, to: len(p.owners)})
	p.size += int64(docOverhead + len(owner))
	if err := p.stage(rows); err != nil {
		return hash, err
	}
	from = 0
	for _, e := range p.staged {
		g, value := e.group, p.values[from:e.end]
		p.reserve(g, 8+3*binary.MaxVarintLen32+len(owner)+len(value))
		g.tail = reducetree.AppendEntry(binary.AppendUvarint(binary.LittleEndian.AppendUint64(g.tail, hash), doc), owner, value)
		p.size, p.entryBytes, from = p.size+entryOverhead, p.entryBytes+int64(len(owner)+len(value)), e.end
	}
	p.entries += len(p.staged)
	return hash, nil
}

// A group's blocks grow up to blockBytes, so a small group stays small and a large one is never copied.
const blockBytes = 2 << 10

func (p *pending) reserve(g *group, n int) {
	if cap(g.tail)-len(g.tail) >= n {
		return
	}
	if len(g.tail) > 0 {
		g.full = append(g.full, g.tail)
	}
	size := max(n, min(4*cap(g.tail), blockBytes))
	if last := len(p.spare) - 1; size == blockBytes && last >= 0 {
		g.tail, p.spare[last], p.spare = p.spare[last], nil, p.spare[:last]
	} else {
		g.tail = make([]byte, 0, size)
	}
	p.size += int64(size)
}

func (p *pending) stage(rows []etl.Row) error {
	p.values, p.staged = p.values[:0], p.staged[:0]
	for i := range rows {
		g, err := p.groupOf(rows[i].Keys)
		if err != nil {
			return err
		}
		if p.values, err = p.entry.append(p.values, &p.object, rows[i]); err != nil {
			return err
		}
		p.staged = append(p.staged, stagedEntry{g, len(p.values)})
	}
	return nil
}

func (p *pending) groupOf(parts []etl.Value) (_ *group, err error) {
	named := len(parts) == 1 && parts[0].Kind() == etl.KindString
	if named {
		if g := p.named[parts[0].Text()]; g != nil {
			return g, nil
		}
	}
	if p.text, err = p.form.appendParts(p.text[:0], parts); err != nil {
		return nil, err
	}
	if g := p.spelled[string(p.text)]; g != nil {
		return g, nil
	}
	key, err := p.form.fromJSON(&p.parser, p.text)
	if err != nil {
		return nil, err
	}
	g := p.group(key)
	if p.size += int64(len(p.text)); named {
		p.named[strings.Clone(parts[0].Text())] = g
	} else {
		p.spelled[string(p.text)] = g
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
				p.docs[a.Value].superseded, p.repeats = true, true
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
			if _, stored := in.Entry(); !p.repeats || !p.docs[doc].superseded {
				dst = append(dst, reducetree.Add{Doc: hash, Stored: stored})
			}
		}
	}
	return dst
}
