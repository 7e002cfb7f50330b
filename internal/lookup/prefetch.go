package lookup

import (
	"iter"
	"slices"
	"strings"

	"github.com/etl/etl/internal/tape"
)

// Prefetcher guesses which ids the next documents will load. A wrong guess costs only its fetch.
type Prefetcher struct {
	// Upcoming yields the present document and those like it in the rest of its
	// chunk: the body, and its root if that has been parsed. It may be nil.
	Upcoming iter.Seq2[[]byte, tape.Node]

	root   tape.Node // of the present document
	misses int
	fields []string // those tried in this chunk
	ids    []string
	parser tape.Parser
}

const (
	// loneMisses is how many of a chunk's misses go alone, since a warm cache has a few too.
	loneMisses = 2
	maxFields  = 8
)

// NewChunk makes the prefetcher start over.
func (p *Prefetcher) NewChunk() { p.misses, p.fields = 0, p.fields[:0] }

// after returns ids that will probably be loaded soon after one that was missing. They are valid until the next call.
func (p *Prefetcher) after(id string) []string {
	p.misses++
	if p.misses <= loneMisses || p.Upcoming == nil || len(p.fields) == maxFields {
		return nil
	}
	field, prefix, found := p.origin(id)
	if !found || slices.Contains(p.fields, field) {
		return nil
	}
	p.fields, p.ids = append(p.fields, field), p.ids[:0]
	// A database starts to watch each table that it is asked about, so guesses stay in this one.
	table := id[:strings.LastIndexByte(id, '/')+1]
	for body, root := range p.Upcoming {
		if root.Kind() == tape.Missing {
			p.parser.Reset()
			root, _ = p.parser.Parse(body) // The document's own turn reports a failure.
		}
		for n := range root.Descendants {
			if n.Key() != field {
				continue
			}
			if text := idPart(n); text != "" && (prefix != "" || strings.HasPrefix(text, table)) {
				p.ids = append(p.ids, prefix+text)
			}
		}
	}
	return p.ids
}

// origin finds the field that an id came from. The id is the field's value, or that after a prefix, as in 'users/' + this.UserId.
func (p *Prefetcher) origin(id string) (field, prefix string, found bool) {
	longest := 0
	for n := range p.root.Descendants {
		text := idPart(n)
		before, ok := strings.CutSuffix(id, text)
		if ok && len(text) > longest && (before == "" || strings.HasSuffix(before, "/")) {
			field, prefix, longest = n.Key(), before, len(text)
		}
	}
	return field, prefix, longest > 0
}

func idPart(n tape.Node) string {
	if n.Kind() == tape.Number {
		return n.Raw()
	}
	return n.Text()
}
