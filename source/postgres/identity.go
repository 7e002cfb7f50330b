package postgres

import (
	"fmt"
	"slices"
	"strings"
)

// A table's replica identity is what the server logs of the old row in an update or a
// delete: a key, all columns (FULL), or nothing. Once a table that logs nothing is
// published, the server refuses its updates and deletes. So such a table is never
// published, and the source never alters it either: it says which statement would do.

// part is a table, or one of its partitions.
type part struct {
	OID uint32
	// Name is quoted where it must be.
	Name string
	// Identity is pg_class.relreplident.
	Identity         string
	Owned, Published bool
	// Virtual means that it has a generated column which cannot be logged, and which the server does not accept under FULL.
	Virtual bool
	// Indexes are those that are unique over columns which cannot be null. The primary key comes first.
	Indexes []index
}

// The replica identities other than the default, which is the primary key.
const (
	identityFull    = "f"
	identityIndex   = "i"
	identityNothing = "n"
)

type index struct {
	Name              string
	Primary, Identity bool
	// Deferrable and Generated each keep it from being a key. The latter means that a column cannot be streamed.
	Deferrable, Generated bool
	Columns, Types        []string
}

// find returns the first index that can be a key and that suits, or the zero index.
func (p *part) find(suits func(index) bool) index {
	for _, ix := range p.Indexes {
		if !ix.Deferrable && !ix.Generated && suits(ix) {
			return ix
		}
	}
	return index{}
}

// key returns the index that the part's owner has made its key, or the zero index.
func (p *part) key() index {
	return p.find(func(ix index) bool {
		if p.Identity == identityIndex {
			return ix.Identity
		}
		return ix.Primary && p.Identity != identityNothing
	})
}

// logs reports whether the part's updates and deletes name the given key or, if that is nil, the whole row.
func (p *part) logs(key []string) bool {
	if p.Identity == identityFull {
		return !p.Virtual
	}
	return key != nil && containsAll(p.key().Columns, key)
}

func containsAll[T comparable](list, wanted []T) bool {
	return !slices.ContainsFunc(wanted, func(v T) bool { return !slices.Contains(list, v) })
}

// identify gives t its key, or makes it keyless. It fails, with the remedy, if the server cannot replicate it as it is.
func (d *described) identify(t *table) error {
	root, stored := &d.Parts[0], d.Parts
	key := root.key()
	if d.Partitioned {
		stored = d.Parts[1:]
	} else if key.Columns == nil && root.Identity == identityFull {
		// Every column is logged, so any unique index will do.
		key = root.find(func(ix index) bool { return !slices.ContainsFunc(ix.Columns, t.excludes) })
	}
	t.Key, t.KeyTypes, t.Keyless = key.Columns, key.Types, key.Columns == nil

	var first *part
	var remedies []string
	for i := range stored {
		if p := &stored[i]; !p.logs(t.Key) {
			if first == nil {
				first = p
			}
			remedies = append(remedies, p.remedy(t))
		}
	}
	if first == nil {
		return nil
	}
	return fmt.Errorf("table %s has no usable key: %s. Publishing it would make its updates and deletes fail, or leave them without a row to apply to; run %s",
		first.Name, first.fault(t), strings.Join(remedies, "; "))
}

// fault says why a part of t does not log enough.
func (p *part) fault(t *table) string {
	switch {
	case p.Identity == identityFull:
		return "the server does not accept REPLICA IDENTITY FULL with a virtual generated column"
	case p.Identity == identityNothing:
		return "its REPLICA IDENTITY is NOTHING"
	case p.key().Columns != nil:
		return "its replica identity is not the key of the partitioned table " + t.Name
	case p.Identity == identityIndex:
		return "the index of its REPLICA IDENTITY is gone, or has a generated column"
	case len(p.Indexes) == 0 || !p.Indexes[0].Primary:
		return "it has no primary key, and no other REPLICA IDENTITY"
	case p.Indexes[0].Deferrable:
		return "its primary key is deferrable"
	}
	return "its primary key has a generated column, which this server cannot replicate"
}

// remedy returns the statement that makes a part of t log enough.
func (p *part) remedy(t *table) string {
	alter := "ALTER TABLE " + p.Name
	ix := p.find(func(ix index) bool {
		return !slices.ContainsFunc(ix.Columns, t.excludes) && (!t.Partitioned || t.Key != nil && containsAll(ix.Columns, t.Key))
	})
	switch {
	case ix.Primary:
		return alter + " REPLICA IDENTITY DEFAULT"
	case ix.Columns != nil:
		return alter + " REPLICA IDENTITY USING INDEX " + ix.Name
	case !p.Virtual:
		return alter + " REPLICA IDENTITY FULL"
	case t.Partitioned:
		return alter + " REPLICA IDENTITY DEFAULT, after giving the partitioned table a primary key"
	}
	return alter + " ADD row_id bigint GENERATED ALWAYS AS IDENTITY CONSTRAINT " + quote(t.Relation+"_row_id") + " UNIQUE; " +
		alter + " REPLICA IDENTITY USING INDEX " + quote(t.Relation+"_row_id")
}
