package aggregate

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/internal/reducetree"
	"github.com/etl/etl/internal/tape"
)

// pending holds the results written since the last flush, sorted into groups.
type pending struct {
	form keyForm
	seed uint64

	docs   []pendingDoc
	owners []byte
	groups map[string]*group // by stored key
	// spelled finds a group by its key's JSON, which saves parsing that for each entry.
	spelled map[string]*group
	entries int
	size    int64 // bytes held, and needed to flush them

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
	// entries holds, for each new entry, its document's index as a uvarint and its stored form.
	entries  []byte
	removals []reducetree.Removal

	before, after record
}

type stagedEntry struct {
	group *group
	end   int // in values
}

// What a document, an entry and a group take in memory besides their own bytes, up to the end of a flush.
const docOverhead, entryOverhead, groupOverhead = 80, 48, 384

func newPending(form keyForm, seed uint64) *pending {
	return &pending{form: form, seed: seed, groups: map[string]*group{}, spelled: map[string]*group{}}
}

func (p *pending) reset() {
	clear(p.groups)
	clear(p.spelled)
	p.docs, p.owners, p.entries, p.size = p.docs[:0], p.owners[:0], 0, 0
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
		held := cap(e.group.entries)
		e.group.entries = reducetree.AppendEntry(binary.AppendUvarint(e.group.entries, doc), owner, p.values[from:e.end])
		p.size += int64(entryOverhead + cap(e.group.entries) - held)
		from = e.end
	}
	p.entries += len(p.staged)
	return hash, nil
}

func (p *pending) stage(rows []etl.Row) error {
	p.values, p.staged = p.values[:0], p.staged[:0]
	for i := range rows {
		text, err := p.form.appendParts(p.text[:0], rows[i].Keys)
		if err != nil {
			return err
		}
		p.text = text
		g := p.spelled[string(text)]
		if g == nil {
			key, err := p.form.fromJSON(&p.parser, bytes.Clone(text))
			if err != nil {
				return err
			}
			g = p.group(key)
			p.spelled[string(text)] = g
			p.size += int64(len(text))
		}
		if p.values, err = p.object.append(p.values, rows[i]); err != nil {
			return err
		}
		p.staged = append(p.staged, stagedEntry{g, len(p.values)})
	}
	return nil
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
				p.docs[a.Value].superseded = true
				continue next
			}
		}
		live = append(live, a)
	}
	return live
}

// adds appends the entries of g that still count.
func (p *pending) adds(dst []reducetree.Add, g *group) []reducetree.Add {
	for in := (reducetree.Reader{Rest: g.entries}); len(in.Rest) > 0; {
		doc := &p.docs[in.Uint()]
		if _, stored := in.Entry(); !doc.superseded {
			dst = append(dst, reducetree.Add{Doc: doc.hash, Stored: stored})
		}
	}
	return dst
}

// objectWriter is [etl.Row.AppendJSON], but quotes a shape's names once and refuses what JSON cannot hold.
type objectWriter struct {
	shape *etl.Shape
	names [][]byte
}

func (w *objectWriter) append(dst []byte, row etl.Row) ([]byte, error) {
	if row.Shape != w.shape {
		w.shape, w.names = row.Shape, w.names[:0]
		for _, c := range row.Shape.Columns {
			w.names = append(w.names, append(tape.AppendQuoted(nil, c.Name), ':'))
		}
	}
	dst = append(dst, '{')
	for i, v := range row.Values {
		if err := finite(row.Shape.Columns[i].Name, v); err != nil {
			return dst, err
		}
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = v.AppendJSON(append(dst, w.names[i]...))
	}
	return append(dst, '}'), nil
}

// finite refuses the numbers that JSON would turn into null.
func finite(name string, v etl.Value) error {
	if k := v.Kind(); k != etl.KindFloat64 && k != etl.KindFloat32 || math.Abs(v.Float()) <= math.MaxFloat64 {
		return nil
	}
	return fmt.Errorf("%s is %s, which an index cannot hold", name, v)
}
