package decode

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/record"
)

var errNotObject = errors.New("the document is not a JSON object")

// identify fills in what a parsed document says about itself, and returns its
// time of change or the zero time.
func (g *Reading) identify(r *record.Record, root tape.Node) time.Time {
	// The metadata mostly comes last, and then no other name needs a look.
	var metadata tape.Node
	c := root.Children() // a loop's own variable would be copied on each turn
	for c.Next() {
		metadata = c.Node
	}
	if metadata.Kind() == tape.Object && metadata.Key() == "@metadata" {
		if modified := readMetadata(r, metadata); r.ID != "" {
			return modified
		}
	}
	modified := readMetadata(r, root.Get("@metadata"))
	if r.ID == "" {
		g.setID(r, root)
	}
	return modified
}

// readMetadata takes the names of RavenDB 3.x where the later ones are missing.
func readMetadata(r *record.Record, metadata tape.Node) (modified time.Time) {
	r.ID, r.Label, r.Flags = "", "", r.Flags&record.SharesLine
	if metadata.Kind() == tape.Object {
		c := metadata.Children()
		for c.Next() {
			switch c.Key() {
			case "@id":
				r.ID = idText(c.Node)
			case "@collection":
				r.Label = c.Text()
			case "Raven-Entity-Name":
				r.Label = cmp.Or(r.Label, c.Text())
			case "@last-modified":
				modified, _ = isotime.Parse(c.Text())
			case "Last-Modified", "Raven-Last-Modified":
				if modified.IsZero() {
					modified = parseOldTime(c.Text())
				}
			case "@deleted", "Raven-Delete-Marker":
				if c.Kind() == tape.True {
					r.Flags |= record.Deleted
				}
			}
		}
	}
	if r.Label == "" {
		r.Flags |= record.Local
	}
	return modified
}

func parseOldTime(text string) time.Time {
	if at, ok := isotime.Parse(text); ok {
		return at
	}
	at, _ := time.Parse(time.RFC1123, text) // A failure gives the zero time.
	return at.UTC()
}

// glance identifies a document from its ends alone, if they settle the matter.
// For valid JSON it then agrees with identify. It also names many broken lines.
func (g *Reading) glance(r *record.Record, text []byte, p *tape.Parser) bool {
	const key = `"@metadata":`
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return false
	}
	found := *r
	at := bytes.Index(text, []byte(key[1:len(key)-2])) - 1
	if at < 0 {
		const head = `{"id":`
		isKey := len(g.idFields) == 0 && !g.NoID && !g.isExcluded("id", "")
		if !isKey || !bytes.HasPrefix(text, []byte(head)) || mayOverride(text) {
			return false
		}
		id, _, _ := p.ParsePrefix(text[len(head):]) // a failure leaves no id
		readMetadata(&found, tape.Node{})
		found.ID = idText(id)
	} else {
		before := trimSpace(text[:at])
		if len(before) == 0 || !bytes.HasPrefix(text[at:], []byte(key)) {
			return false
		}
		rest := text[at+len(key):]
		metadata, end, _ := p.ParsePrefix(rest)
		// After a comma or a brace the quote opens a name, and one closing brace makes that the last at the top.
		last := len(trimSpace(rest[end:])) == 1 && (before[len(before)-1] == ',' || len(before) == 1)
		if !last && (len(before) > 1 || mayOverride(rest)) {
			return false
		}
		readMetadata(&found, metadata)
	}
	if found.ID != "" {
		*r = found
	}
	return found.ID != ""
}

// mayOverride reports whether text could hold an @metadata, however it is spelled, or a second document.
func mayOverride(text []byte) bool {
	for _, sign := range [...]string{"@metadata", `\u00`, "}{", "\r{"} {
		if bytes.Contains(text, []byte(sign)) {
			return true
		}
	}
	return false
}

// identifyTombstone reads an item of an export's Tombstones, or of the older DocsDeletions.
func identifyTombstone(r *record.Record, root tape.Node) {
	r.ID, r.Label = cmp.Or(root.Text(), root.Get("Key").Text()), root.Get("Collection").Text()
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func trimSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}
