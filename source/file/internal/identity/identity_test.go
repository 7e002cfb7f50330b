package identity

import (
	"strings"
	"testing"

	"github.com/etl/etl/source/file/internal/record"
)

// replay takes records as "file id", with -id for a delete and !id for a tombstone, and perhaps
// a label after it. It returns the documents that lookups find, as their DocumentID and file.
func replay(rules Rules, lines ...string) string {
	var (
		summary  Summary
		versions []Version
		replayer Replayer
	)
	for _, line := range lines {
		words := append(strings.Fields(line), "")
		r := record.Record{ID: strings.TrimLeft(words[1], "-!"), Label: words[2]}
		r.Flags = map[byte]record.Flags{'-': record.Deleted, '!': record.Tombstone}[words[1][0]]
		if r.Label == "" && !r.Has(record.Tombstone) {
			r.Flags |= record.Local
		}
		file := &File{Name: words[0], Collection: words[0], Rules: &rules, Read: rules.Reads(words[0])}
		summary.Add(file, record.ContentsOf([]record.Record{r}))
		versions = append(versions, file.Version(&r))
	}
	for _, v := range versions {
		v.File.Reach = summary.Reach(v.File.Collection)
	}
	var found []string
	for _, h := range replayer.Replay(versions) {
		if v := h.Answer(); v != nil {
			found = append(found, v.DocumentID()+" in "+v.File.Name)
		}
	}
	return strings.Join(found, ", ")
}

func TestReplay(t *testing.T) {
	all, orders := Rules{}, Rules{Collections: []string{"Orders"}}
	qualified := Rules{Qualified: []string{"Orders", "users"}}
	for _, c := range []struct {
		why   string
		rules Rules
		lines []string
		want  string
	}{
		{"a collection that is not read stands apart", orders, []string{"orders 1", "users 1"}, "1 in orders, 1 in users"},
		{"so do qualified ones", qualified, []string{"orders 1", "users 1", "notes 1"}, "Orders/1 in orders, users/1 in users, 1 in notes"},
		{"a label moves a document", all, []string{"orders 1", "changes 1 Archive"}, "1 in changes"},
		{"an id with a slash is one document, and one that is read wins", orders, []string{"orders x/1", "users x/1", "users -x/1"}, "x/1 in orders"},
		{"a delete keeps to its collection", all, []string{"orders 1", "users -1"}, "1 in orders"},
		{"also among qualified ones", qualified, []string{"orders 1", "users 1", "users -1"}, "Orders/1 in orders"},
		{"and if it names it", orders, []string{"orders 1", "users 1", "changes -1 Users"}, "1 in orders"},
		{"a collection's delete spares a labelled document", orders, []string{"export 1 Orders", "users 2", "users -1"}, "1 in export, 2 in users"},
		{"a file of changes deletes one", orders, []string{"export 1 Orders", "changes -1"}, ""},
		{"a list of deletes reaches all that is read", qualified, []string{"orders 1", "users 1", "deleted-2 -1"}, ""},
		{"but nothing else", orders, []string{"orders 1", "users 1", "removed -1"}, "1 in users"},
		{"a tombstone ignores case, and minds the collection", all, []string{"a X/1 C", "a x/1 D", "b !x/1 c"}, "x/1 in a"},
	} {
		if got := replay(c.rules, c.lines...); got != c.want {
			t.Errorf("%s: %q gave %q, want %q", c.why, c.lines, got, c.want)
		}
	}
}
