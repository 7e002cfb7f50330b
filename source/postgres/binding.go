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
	layouts []*boundLayout
	// compared names the tables that the relation has been compared with.
	compared []string
	// strayLabels are the labels in its rows that its enums turned out not to have any more.
	strayLabels map[string]bool
}

// boundLayout is a layout of the stream.
type boundLayout struct {
	*layout
	// contents is set if the rows have no key, and are known by their content.
	contents *contentHasher
	// enums has the labels that the catalog gave for each column that holds an enum.
	enums map[int]map[string]bool
}

// is reports whether rel is t, or a table that t has replaced, or a partition that is published in t's place.
func (rel *relation) is(t *table) bool {
	return rel.oid == t.OID || rel.schema == t.Schema && rel.name == t.Relation || rel.isPartitionOf(t)
}

func (rel *relation) isPartitionOf(t *table) bool { return t.ByPartition && t.hasFile(rel.oid) }

// differs reports whether rel is t in another form than its own, apart from columns added at the end.
func (rel *relation) differs(t *table) bool {
	if !rel.is(t) {
		return false
	}
	columns := slices.DeleteFunc(slices.Clone(t.Columns), func(c column) bool { return !t.shows(c.Name) })
	fields := slices.DeleteFunc(slices.Clone(rel.fields), func(f field) bool { return !t.shows(f.name) })
	partition := rel.isPartitionOf(t)
	for i, f := range fields {
		if partition { // It may have its columns in another order.
			i = slices.IndexFunc(columns, func(c column) bool { return c.Name == f.name })
		}
		if i < 0 || i >= len(columns) || columns[i].Name != f.name || columns[i].Type != f.typeOID {
			return true
		}
	}
	return rel.oid != t.OID && !partition || !rel.identifies(t.Key) && !rel.isKeyless(t)
}

func (rel *relation) identifies(key []string) bool {
	return len(key) > 0 && containsAll(rel.identity, key)
}

// isKeyless reports whether t has no key, and rel's changes carry the whole of each old row.
// The root of a partitioned table does not say what its partitions' changes carry.
func (rel *relation) isKeyless(t *table) bool {
	return t.Keyless && (rel.full || t.Partitioned && rel.oid == t.OID && len(rel.identity) == 0)
}

// keyOf returns the columns that make the ids of t's rows in rel, or nil if it lacks them.
func (rel *relation) keyOf(t *table) []string {
	for _, key := range [][]string{t.Key, t.FormerKey} {
		if rel.identifies(key) && !rel.isKeyless(t) && !slices.ContainsFunc(key, t.excludes) {
			return key
		}
	}
	return nil
}

// announce notes a relation. A partition is announced straight after its root, under whose name its changes come.
func (bs *bindings) announce(ctx context.Context, rel relation) error {
	if known := bs.byOID[rel.oid]; known == nil || !reflect.DeepEqual(known.relation, rel) {
		bs.byOID[rel.oid] = &binding{relation: rel, strayLabels: map[string]bool{}}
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
			l, err := bs.newLayout(ctx, &b.relation, t)
			if err != nil {
				return nil, err
			}
			b.layouts = append(b.layouts, l)
		}
	}
	return b, nil
}

func (bs *bindings) newLayout(ctx context.Context, rel *relation, t *table) (*boundLayout, error) {
	var names []string
	for _, f := range rel.fields {
		names = append(names, f.name)
	}
	if strangers := t.strangers(names); len(strangers) > 0 {
		t = new(*t)
		t.excluded = slices.Concat(t.excluded, strangers)
	}
	l, err := bs.watcher.db.newLayout(ctx, t, rel.keyOf(t), rel.fields)
	if err != nil {
		return nil, err
	}
	bound := &boundLayout{layout: l}
	if rel.isKeyless(t) {
		bound.contents = newContentHasher(t, names)
	}
	for i, f := range rel.fields {
		if c := t.column(f.name); c.Type == f.typeOID && l.codecs[i].scalarKind() == kindEnum {
			if bound.enums == nil {
				bound.enums = map[int]map[string]bool{}
			}
			bound.enums[i] = c.labelSet()
		}
	}
	return bound, nil
}

// checkLabels looks for labels that the catalog did not have. Mostly they have just been
// added. But one that was added and renamed between two syncs shows nowhere else.
func (bs *bindings) checkLabels(ctx context.Context, b *binding, l *boundLayout, r row) error {
	for i, known := range l.enums {
		var unknown []string
		l.codecs[i].scalars(r[i], func(text []byte) {
			if text != nil && !known[string(text)] && !b.strayLabels[string(text)] {
				unknown = append(unknown, string(text))
			}
		})
		if unknown == nil {
			continue
		}
		lacksOne := func(t *table) (lacks bool) {
			if t.Name != l.table.Name {
				return false
			}
			labels := t.column(l.names[i]).labelSet()
			for _, text := range unknown {
				if !labels[text] {
					b.strayLabels[text], lacks = true, true
				}
			}
			return lacks
		}
		if err := bs.watcher.sync(ctx, syncRequest{stale: lacksOne}); err != nil {
			return err
		}
	}
	return nil
}
