package postgres

import (
	"context"
	"reflect"
	"slices"
)

// binding ties a relation to the watched tables that it is, which are several if it is known by several names.
type binding struct {
	relation
	to      *watched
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
func (s *stream) announce(ctx context.Context, rel relation, previous *binding) error {
	if known := s.relations[rel.oid]; known == nil || !reflect.DeepEqual(known.relation, rel) {
		s.relations[rel.oid] = &binding{relation: rel}
	}
	s.announced = s.relations[rel.oid]
	tables := s.watcher.streamed.Load().Tables
	if previous == nil || slices.ContainsFunc(tables, rel.is) {
		return nil
	}
	// If it is not a partition any more, its rows have gone unannounced.
	lacks := func(t *table) bool { return previous.is(t) && t.Partitioned && !t.hasFile(rel.oid) }
	if slices.ContainsFunc(tables, lacks) {
		return s.watcher.sync(ctx, request{stale: lacks})
	}
	return nil
}

// bound returns a relation with its layouts up to date.
func (s *stream) bound(ctx context.Context, oid uint32) (*binding, error) {
	b := s.relations[oid]
	if b == nil {
		return nil, errMalformed
	}
	if b.to == s.watcher.streamed.Load() {
		return b, nil
	}
	for _, t := range s.watcher.streamed.Load().Tables {
		// Either the table was altered just now, or these rows are in an old form that must not be their last.
		if !slices.Contains(b.compared, t.Name) && b.differs(t) {
			b.compared = append(b.compared, t.Name)
			if err := s.watcher.sync(ctx, request{stale: b.differs}); err != nil {
				return nil, err
			}
		}
	}
	b.to, b.layouts = s.watcher.streamed.Load(), nil
	for _, t := range b.to.Tables {
		if b.is(t) {
			l, err := s.db.newLayout(ctx, t, b.keyOf(t), b.columns, b.types)
			if err != nil {
				return nil, err
			}
			b.layouts = append(b.layouts, l)
		}
	}
	return b, nil
}
