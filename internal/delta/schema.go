package delta

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/pqfile"
	"github.com/etl/etl/partition"
)

type tableSchema struct {
	Type   string  `json:"type"`
	Fields []field `json:"fields"`
}

type field struct {
	Name     string          `json:"name"`
	Type     string          `json:"type"`
	Nullable bool            `json:"nullable"`
	Metadata json.RawMessage `json:"metadata"`
}

// typeOf returns a column's Delta type.
func typeOf(c etl.Column) string {
	c = pqfile.Signed(c)
	switch c.Kind {
	case etl.KindBool:
		return "boolean"
	case etl.KindInt8:
		return "byte"
	case etl.KindInt16:
		return "short"
	case etl.KindInt32:
		return "integer"
	case etl.KindInt64:
		return "long"
	case etl.KindFloat32:
		return "float"
	case etl.KindFloat64:
		return "double"
	case etl.KindDecimal:
		if c.Precision == 0 {
			return "decimal(38,18)"
		}
		return fmt.Sprintf("decimal(%d,%d)", c.Precision, c.Scale)
	case etl.KindTimestamp, etl.KindDate, etl.KindBinary:
		return c.Kind.String()
	default:
		return "string"
	}
}

// evolve returns the metadata for a table that consists of the remaining and
// the added files. It returns old, which may be nil, if that still holds.
func evolve(old *metaData, shape etl.Shape, remaining iter.Seq[*add], added []*add, now int64) (*metaData, error) {
	next := metaData{ID: uuid.NewString(), Created: now}
	var before tableSchema
	if old != nil {
		if err := json.Unmarshal([]byte(old.Schema), &before); err != nil {
			return nil, fmt.Errorf("another program gave the table a schema that cannot be kept: %w", err)
		}
		next = *old
	}
	var columns []field
	if anyOf(remaining, func(*add) bool { return true }) {
		if !slices.Equal(old.PartitionColumns, shape.Keys) {
			return nil, fmt.Errorf("the table is partitioned by %q, not %q", old.PartitionColumns, shape.Keys)
		}
		columns = slices.DeleteFunc(slices.Clone(before.Fields), func(f field) bool { return slices.Contains(shape.Keys, f.Name) })
	}
	for _, c := range shape.Columns {
		if c.Kind == etl.KindNull {
			continue
		}
		switch i := slices.IndexFunc(columns, func(f field) bool { return strings.EqualFold(f.Name, c.Name) }); {
		case i < 0:
			columns = append(columns, before.field(c.Name, typeOf(c)))
		case columns[i].Name == c.Name && columns[i].Type == typeOf(c):
		case anyOf(remaining, func(a *add) bool { return a.hasColumn(columns[i].Name) }):
			return nil, fmt.Errorf("the column %q is %s here, but %q is %s in files of another writer; declare its type in all of them",
				c.Name, typeOf(c), columns[i].Name, columns[i].Type)
		default:
			columns[i] = before.field(c.Name, typeOf(c))
		}
	}
	for _, key := range shape.Keys {
		if slices.ContainsFunc(columns, func(f field) bool { return strings.EqualFold(f.Name, key) }) {
			return nil, fmt.Errorf("%q is both a column and a partition key", key)
		}
		columns = append(columns, before.field(key, keyType(key, before, remaining, added)))
	}

	same := slices.EqualFunc(columns, before.Fields, func(a, b field) bool { return a.Name == b.Name && a.Type == b.Type })
	if old != nil && same && slices.Equal(old.PartitionColumns, shape.Keys) {
		return old, nil
	}
	text, err := json.Marshal(tableSchema{"struct", columns})
	next.Schema, next.PartitionColumns = string(text), append([]string{}, shape.Keys...)
	next.Format = format{"parquet", textMap{}}
	if next.Configuration == nil {
		next.Configuration = textMap{}
	}
	return &next, err
}

// field makes a field, which keeps any comment that s has on its name.
func (s tableSchema) field(name, typ string) field {
	f := field{name, typ, true, json.RawMessage("{}")}
	if i := slices.IndexFunc(s.Fields, func(f field) bool { return f.Name == name }); i >= 0 && s.Fields[i].Metadata != nil {
		f.Metadata = s.Fields[i].Metadata
	}
	return f
}

func anyOf(files iter.Seq[*add], test func(*add) bool) bool {
	for a := range files {
		if test(a) {
			return true
		}
	}
	return false
}

// hasColumn reports whether the file may store the column, even as typed nulls.
func (a *add) hasColumn(column string) bool {
	var stats fileStats
	if a.Stats == nil || json.Unmarshal([]byte(*a.Stats), &stats) != nil || len(stats.Nulls) == 0 {
		return true
	}
	_, ok := stats.Nulls[column]
	return ok
}

// keyType returns a type that holds a key's values in all files. The log has
// them as text, so the type can widen without any file being rewritten.
func keyType(key string, before tableSchema, remaining iter.Seq[*add], added []*add) string {
	kind := etl.KindNull
	for _, a := range added {
		if text := a.PartitionValues[key]; text != nil {
			kind = KeyKind(kind, *text)
		}
	}
	typ := typeOf(etl.Column{Kind: kind})
	switch i := slices.IndexFunc(before.Fields, func(f field) bool { return f.Name == key }); {
	case i < 0 || before.Fields[i].Type == typ:
		return typ
	case kind == etl.KindNull:
		return before.Fields[i].Type
	case anyOf(remaining, func(a *add) bool { return a.PartitionValues[key] != nil }):
		return "string"
	default:
		return typ
	}
}

// KeyKind returns the kind of a partition key that has had values of the given
// kind, at first KindNull, and now has text. It is a bool, int64 or date only
// while every value is spelled exactly as that kind spells it, so 007 stays text.
func KeyKind(kind etl.Kind, text string) etl.Kind {
	this := etl.KindString
	if i, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(i, 10) == text {
		this = etl.KindInt64
	} else if _, ok := isotime.Days(text); ok && !strings.HasPrefix(text, "0000") {
		this = etl.KindDate
	} else if text == "true" || text == "false" {
		this = etl.KindBool
	}
	if kind != etl.KindNull && kind != this {
		return etl.KindString
	}
	return this
}

// partitionValues reads a file's partition from its folders, in which keys may be escaped too.
func partitionValues(file string, keys []string) (textMap, error) {
	folders := strings.Split(file, "/")
	if len(folders) != len(keys)+1 {
		return nil, fmt.Errorf("%s is not partitioned by %q", file, keys)
	}
	values := make(textMap, len(keys))
	for i, key := range keys {
		value, ok := strings.CutPrefix(decodePath(folders[i]), key+"=")
		if !ok {
			return nil, fmt.Errorf("%s is not partitioned by %q", file, keys)
		}
		// The protocol reads an empty value as null, whatever the type.
		values[key] = nil
		if value != "" && !strings.HasSuffix(folders[i], "="+partition.Null) {
			values[key] = &value
		}
	}
	return values, nil
}
