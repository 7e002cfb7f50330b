package postgres

import (
	"context"
	"reflect"
	"slices"
)

// bindings holds the relations that a stream has described.
type bindings struct {
	watcher *watcher
	byOID   map[uint32]*binding
	// announced is the relation that the last message described, if it did.
	announced *binding
}

// binding ties a relation to the feed's tables that it is, which are several if it is known by several names.
type binding struct {
	relation
	// tables is the set that layouts were made for.
	tables  *tableSet
	layouts []*layout
	// compared names the tables that the relation has been compared with.
	compared []string
}

// is reports whether rel is t, or a table that t has replaced.
func (rel *relation) is(t *table) bool {
	return rel.oid == t.OID || rel.schema == t.Schema && rel.name == t.Relation
}

// differs reports whether rel is t in another form than its own, apart from columns added at the end.
func (rel *relation) differs(t *table) bool {
	if !rel.is(t) {
		return false
	}
	columns := slices.DeleteFunc(slices.Clone(t.Columns), func(c column) bool { return slices.Contains(t.Omitted, c.Name) })
	for i, name := range rel.columns {
		if i >= len(columns) || columns[i].Name != name || columns[i].Type != rel.types[i] {
			return true
		}
	}
	return rel.oid != t.OID || !rel.identifies(t.Key)
}

func (rel *relation) identifies(key []string) bool {
	return len(key) > 0 && !slices.ContainsFunc(key, func(name string) bool { return !slices.Contains(rel.identity, name) })
}

// keyOf returns the columns that make the ids of t's rows in rel, or nil if it lacks them.
func (rel *relation) keyOf(t *table) []string {
	for _, key := range [][]string{t.Key, t.FormerKey} {
		if rel.identifies(key) {
			return key
		}
	}
	return nil
}

// announce notes a relation. A partition is announced straight after its root, under whose name its changes come.
func (bs *bindings) announce(ctx context.Context, rel relation) error {
	if known := bs.byOID[rel.oid]; known == nil || !reflect.DeepEqual(known.relation, rel) {
		bs.byOID[rel.oid] = &binding{relation: rel}
	}
	previous := bs.announced
	bs.announced = bs.byOID[rel.oid]
	tables := bs.watcher.streamed.Load().Tables
	if previous == nil || slices.ContainsFunc(tables, rel.is) {
		return nil
	}
	// If it is not a partition any more, its rows have left the table without a word in the stream.
	lacks := func(t *table) bool { return previous.is(t) && t.Partitioned && !t.hasFile(rel.oid) }
	if slices.ContainsFunc(tables, lacks) {
		return bs.watcher.sync(ctx, syncRequest{stale: lacks})
	}
	return nil
}

// get returns a relation with its layouts up to date.
func (bs *bindings) get(ctx context.Context, oid uint32) (*binding, error) {
	b := bs.byOID[oid]
	if b == nil {
		return nil, errMalformed
	}
	if b.tables == bs.watcher.streamed.Load() {
		return b, nil
	}
	for _, t := range bs.watcher.streamed.Load().Tables {
		// Either the table was altered just now, or these rows are in an old form that must not be their last.
		if !slices.Contains(b.compared, t.Name) && b.differs(t) {
			b.compared = append(b.compared, t.Name)
			if err := bs.watcher.sync(ctx, syncRequest{stale: b.differs}); err != nil {
				return nil, err
			}
		}
	}
	b.tables, b.layouts = bs.watcher.streamed.Load(), nil
	for _, t := range b.tables.Tables {
		if b.is(t) {
			l, err := bs.watcher.db.newLayout(ctx, t, b.keyOf(t), b.columns, b.types)
			if err != nil {
				return nil, err
			}
			b.layouts = append(b.layouts, l)
		}
	}
	return b, nil
}
