package lookup

import (
	"errors"
	"slices"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/multimap"
	"github.com/etl/etl/source/file/internal/diff"
	"github.com/etl/etl/source/file/internal/identity"
	"github.com/etl/etl/source/file/internal/record"
)

func TestResolve(t *testing.T) {
	rules := &identity.Rules{Collections: []string{"orders", "sales", "notes"}, Qualified: []string{"Sales"}}
	documents := [][2]string{
		{"orders", "1"}, {"users", "1"}, {"users", "2"}, {"sales", "3"}, {"users", "sales/3"}, {"users", "4"}, {"notes", "users/4"}, {"notes", "ab"}, {"notes", "AB"},
	}
	var order []multimap.Pair
	for i, d := range documents {
		order = append(order, multimap.Pair{Key: diff.Key(d[1]), Value: uint64(i)})
	}
	multimap.Sort(order)
	var c candidates
	for _, p := range order {
		name, id := documents[p.Value][0], documents[p.Value][1]
		file := &identity.File{Name: name, Collection: name, Rules: rules, Read: rules.Reads(name)}
		c.keys = append(c.keys, p.Key)
		c.versions = append(c.versions, identity.Version{ID: id, File: file, Flags: record.Local, Index: int32(p.Value)})
	}
	for id, want := range map[string][]string{ // for a load, and as one of the feed's own ids
		"1":        {"ambiguous", "1 in orders"},
		"Orders/1": {"orders/1 in orders", "none"},
		"2":        {"2 in users", "none"},
		"orders/2": {"none", "none"},
		"3":        {"3 in sales", "none"},
		"sales/3":  {"Sales/3 in sales", "Sales/3 in sales"},
		"users/4":  {"users/4 in notes", "users/4 in notes"},
		"ab":       {"ab in notes", "ab in notes"},
		"aB":       {"AB in notes", "AB in notes"},
	} {
		var got []string
		for _, ownID := range []bool{false, true} {
			switch v, name, err := c.resolve(rules, id, ownID); {
			case errors.Is(err, etl.ErrBadLookup):
				got = append(got, "ambiguous")
			case v == nil:
				got = append(got, "none")
			default:
				got = append(got, name+" in "+v.File.Name)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s gave %q, want %q", id, got, want)
		}
	}
}
