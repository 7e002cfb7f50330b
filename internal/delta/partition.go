package delta

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/partition"
)

// keyType returns a type that holds a key's values in all files. The log has
// them as text, so the type can widen without any file being rewritten.
func keyType(key string, before fields, remaining iter.Seq[*add], added []*add) dataType {
	kind := etl.KindNull
	for _, a := range added {
		if text := a.PartitionValues[key]; text != nil {
			kind = KeyKind(kind, *text)
		}
	}
	typ := typeOf(etl.Column{Kind: kind})
	switch old := before.find(key); {
	case old == nil || old.Type.Name == typ.Name:
		return typ
	case kind == etl.KindNull:
		return old.Type
	case anyOf(remaining, func(a *add) bool { return a.PartitionValues[key] != nil }):
		return typeOf(etl.Column{Kind: etl.KindString})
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
