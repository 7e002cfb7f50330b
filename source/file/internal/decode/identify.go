package decode

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/record"
)

var (
	errNotObject = errors.New("the document is not a JSON object")
	errNoID      = errors.New("the document has no id: it needs @metadata.@id, id, Id or _id, as text or a number")
)

// LastModified returns the @last-modified of a document's text, or the zero time.
func LastModified(text []byte, p *tape.Parser) time.Time {
	if !bytes.Contains(text, []byte("-modified")) {
		return time.Time{}
	}
	p.Reset()
	root, _ := p.Parse(text) // a broken document has none
	return readMetadata(new(record.Record), root.Get("@metadata"))
}

// identify fills in what a parsed document says about itself, and returns its
// @last-modified or the zero time.
func identify(r *record.Record, root tape.Node) time.Time {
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
	metadata = tape.Node{}
	var ids [3]tape.Node
	for c = root.Children(); c.Next(); {
		slot := 0
		switch c.Key() {
		case "@metadata":
			metadata = c.Node
			continue
		case "id":
		case "Id":
			slot = 1
		case "_id":
			slot = 2
		default:
			continue
		}
		if ids[slot].Kind() == tape.Missing {
			ids[slot] = c.Node
		}
	}
	modified := readMetadata(r, metadata)
	for i := 0; r.ID == "" && i < len(ids); i++ {
		r.ID = idText(ids[i])
	}
	return modified
}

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
			case "@last-modified":
				modified, _ = isotime.Parse(c.Text())
			case "@deleted":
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

func idText(n tape.Node) string {
	switch n.Kind() {
	case tape.Number:
		// Spreadsheets and data frames write 7 as 7.0.
		var digits [20]byte
		if whole, ok := n.Int(); ok && string(strconv.AppendInt(digits[:0], whole, 10)) != n.Raw() {
			return strconv.FormatInt(whole, 10)
		}
		return n.Raw()
	case tape.Object:
		return n.Get("$oid").Text() // as mongoexport writes it
	default:
		return n.Text()
	}
}

// glance identifies a document from its ends alone, if they settle the matter.
// For valid JSON it then agrees with identify. It also names many broken lines.
func glance(r *record.Record, text []byte, p *tape.Parser) bool {
	const key = `"@metadata":`
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return false
	}
	found := *r
	at := bytes.Index(text, []byte(key[1:len(key)-2])) - 1
	if at < 0 {
		const head = `{"id":`
		if !bytes.HasPrefix(text, []byte(head)) || mayOverride(text) {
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
// One that is not about a document is left without an id.
func identifyTombstone(r *record.Record, root tape.Node) {
	r.ID = root.Text()
	if r.ID != "" {
		return
	}
	if kind := root.Get("Type"); kind.Kind() == tape.Missing || kind.Text() == "Document" {
		r.ID, r.Label = root.Get("Key").Text(), root.Get("Collection").Text()
	}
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
