package etl

import (
	"slices"
	"strings"

	"github.com/etl/etl/internal/tape"
)

// guesser spares a cold lookup cache a round trip for each document. When a load
// misses, it finds the field that the id came from, and reads the same field of
// the documents that follow in the chunk. A wrong guess costs only its fetch.
type guesser struct {
	ahead  []Change // the present document, and the rest of its chunk
	misses int
	fields []string // those tried in this chunk
	ids    []string
	parser tape.Parser
}

// The first misses of a chunk go alone, since a warm cache has a few too.
const loneMisses, maxGuessedFields = 2, 8

func (g *guesser) reset() { g.misses, g.fields = 0, g.fields[:0] }

// guess returns ids that will probably be loaded soon. They are valid until the next call.
func (g *guesser) guess(id string) []string {
	if g.misses++; g.misses <= loneMisses || len(g.ahead) < 2 || len(g.fields) == maxGuessedFields {
		return nil
	}
	// The id is a field's value, or that after a prefix, as in 'users/' + this.UserId.
	var field, prefix string
	longest := 0
	for n := range tape.Node(g.ahead[0].Root).Descendants {
		text := idPart(n)
		if before, ok := strings.CutSuffix(id, text); ok && len(text) > longest && (before == "" || strings.HasSuffix(before, "/")) {
			field, prefix, longest = n.Key(), before, len(text)
		}
	}
	if longest == 0 || slices.Contains(g.fields, field) {
		return nil
	}
	g.fields, g.ids = append(g.fields, field), g.ids[:0]
	// A database starts to watch each table that it is asked about, so guesses stay in this one.
	table := id[:strings.LastIndexByte(id, '/')+1]
	for i := range g.ahead {
		if c := &g.ahead[i]; c.Op == OpPut && c.Collection == g.ahead[0].Collection {
			root := tape.Node(c.Root)
			if !c.Root.Exists() {
				g.parser.Reset()
				root, _ = g.parser.Parse(c.JSON) // its own turn reports a failure
			}
			for n := range root.Descendants {
				if n.Key() != field {
					continue
				}
				if text := idPart(n); text != "" && (prefix != "" || strings.HasPrefix(text, table)) {
					g.ids = append(g.ids, prefix+text)
				}
			}
		}
	}
	return g.ids
}

func idPart(n tape.Node) string {
	if n.Kind() == tape.Number {
		return n.Raw()
	}
	return n.Text()
}
