package delta

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/etl/etl"
)

// columns returns the table's columns, partition keys included. m is nil for a new table.
func (m *metaData) columns() (fields, error) {
	if m == nil {
		return nil, nil
	}
	var row dataType
	if err := json.Unmarshal([]byte(m.Schema), &row); err != nil {
		return nil, conflict(fmt.Errorf("another program gave the table a schema that cannot be kept: %w", err))
	}
	return row.Fields, nil
}

// agreeWith reports whether each of the shape's columns is new, has only been null, or has the type that it has here.
func (all fields) agreeWith(shape etl.Shape) bool {
	return !slices.ContainsFunc(shape.Columns, func(c etl.Column) bool {
		f := all.find(c.Name)
		return f != nil && !isUntyped(c) && !f.equal(fieldOf(c))
	})
}

// evolve returns the metadata for a table that consists of the remaining and the added files, and
// whose columns have the shape's types. It returns old, which may be nil, if that still holds.
func evolve(old *metaData, shape etl.Shape, remaining iter.Seq[*add], added []*add, now int64) (*metaData, error) {
	before, err := old.columns()
	if err != nil {
		return nil, err
	}
	var columns fields
	if anyOf(remaining, func(*add) bool { return true }) {
		if !slices.Equal(old.PartitionColumns, shape.Keys) {
			return nil, fmt.Errorf("the table is partitioned by %q, not %q", old.PartitionColumns, shape.Keys)
		}
		columns = slices.DeleteFunc(slices.Clone(before), func(f field) bool { return slices.Contains(shape.Keys, f.Name) })
	}
	for _, c := range shape.Columns {
		next := before.update(fieldOf(c), isUntyped(c))
		if f := columns.find(c.Name); f != nil {
			*f = next
		} else {
			columns = append(columns, next)
		}
	}
	for _, key := range shape.Keys {
		if columns.find(key) != nil {
			return nil, fmt.Errorf("%q is both a column and a partition key", key)
		}
		columns = append(columns, before.update(newField(key, keyType(key, before, remaining, added)), false))
	}

	if old != nil && slices.EqualFunc(columns, before, field.equal) && slices.Equal(old.PartitionColumns, shape.Keys) {
		return old, nil
	}
	next := metaData{ID: uuid.NewString(), Created: now}
	if old != nil {
		next = *old
	}
	text, err := json.Marshal(dataType{Name: structType, Fields: columns})
	next.Schema, next.PartitionColumns = string(text), append([]string{}, shape.Keys...)
	next.Format = format{"parquet", textMap{}}
	if next.Configuration == nil {
		next.Configuration = textMap{}
	}
	return &next, err
}

// find returns the field with a name, ignoring case, or nil.
func (all fields) find(name string) *field {
	if i := slices.IndexFunc(all, func(f field) bool { return strings.EqualFold(f.Name, name) }); i >= 0 {
		return &all[i]
	}
	return nil
}

// update returns what takes the place of next's namesake. It keeps any comment, and
// also the type if next is untyped, since another writer may have had values for it.
func (all fields) update(next field, untyped bool) field {
	old := all.find(next.Name)
	if old == nil {
		return next
	}
	if old.Metadata != nil {
		next.Metadata = old.Metadata
	}
	if untyped || old.equal(next) {
		next.Name, next.Type = old.Name, old.Type
	}
	return next
}

func anyOf(files iter.Seq[*add], test func(*add) bool) bool {
	for a := range files {
		if test(a) {
			return true
		}
	}
	return false
}
